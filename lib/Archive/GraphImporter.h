// Builds one function from an exported graph. Its methods are spread over Import.cpp (inputs and
// outputs), Values.cpp (arguments and types), Calls.cpp (operators), Numbers.cpp (Python's own
// arithmetic, and assertions), DataSizes.cpp (sizes that depend on data), Regions.cpp (higher-order
// operators) and Branches.cpp (those that branch or loop).
//
// Import goes on past a node that it cannot handle, so as to report the rest too. Such a node's
// results are Invalid items or null values, and whatever is built from those is in turn. Damage
// stops it.

#ifndef INGOT_LIB_ARCHIVE_GRAPHIMPORTER_H
#define INGOT_LIB_ARCHIVE_GRAPHIMPORTER_H

#include "Binding.h"
#include "Limits.h"
#include "Problems.h"
#include "Program.h"
#include "ingot/Symbolic/Budget.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/StringSet.h"

namespace ingot::archive {

class GraphImporter {
public:
  GraphImporter(const Archive &archive, Program &program, llvm::StringMap<prim::GlobalOp> globals,
                Problems &problems, mlir::MLIRContext *context);

  void importFunction(llvm::StringRef name, mlir::ModuleOp module);

  /// Whether any call of a target such as "aten.add_.Tensor" can be imported.
  static bool knowsTarget(llvm::StringRef target);

private:
  using Items = std::vector<Item>;
  using Arguments = std::vector<NamedItem>;

  /// The values of one graph, the outermost or a higher-order operator's.
  struct Scope {
    Json graph;
    llvm::StringMap<Item> items;
    /// The formulas in its tensors' shapes, once they have been asked for.
    llvm::StringSet<> sizeTexts;
  };

  // Import.cpp
  void importInputs();
  void importOutputs();
  void importNodes();
  /// Only a weight that the graph uses needs data.
  Item importLifted(const Lifted &input);
  mlir::Value referTo(prim::GlobalOp global, const StoredTensor &tensor, aten::TensorType type);

  // Values.cpp
  Item lookup(llvm::StringRef name);
  Item readItem(Json argument);
  Item readElement(llvm::StringRef tag, Json payload);
  Arguments readArguments(Json node);
  bool involvesFloats(Json node) const;
  /// Null if it has been refused.
  aten::TensorType readType(llvm::StringRef name);
  /// Null if it makes no sense or is past a limit, which is reported.
  aten::TensorType checkedType(llvm::StringRef name, llvm::ArrayRef<sym::Expr> shape, DType dtype,
                               llvm::ArrayRef<sym::Expr> strides, sym::Expr offset);
  /// The node's results, with lists spread out. Each is a tag and a name, which None lacks.
  static llvm::SmallVector<std::pair<llvm::StringRef, llvm::StringRef>> resultsOf(Json node);
  void define(llvm::StringRef name, Item item);
  void defineResults(Json node, llvm::ArrayRef<Item> results);

  // Calls.cpp
  /// "add.Tensor" for "aten.add.Tensor", and "space::name.default" outside ATen.
  static std::string rowName(llvm::StringRef target);
  void importCall(Json node);
  /// The last `extraResults` of the node are not the operator's.
  void importOperator(Json node, llvm::StringRef name, Arguments arguments,
                      size_t extraResults = 0);
  void importForEach(Json node, llvm::StringRef baseName, const Arguments &arguments);
  void importDropout(Json node, const BoundCall &call, const Item &self);
  void importRebinding(Json node, const Item &self, mlir::Value result);
  /// False, and reported, if the schema does not allow that many.
  bool checkResults(const BoundCall &call, size_t count);
  std::optional<BoundCall> resolve(llvm::StringRef name, Arguments &arguments);
  void copyAcrossDevices(BoundCall &call, Json node, const Item &self);
  void applyAutocast(BoundCall &call, aten::TensorType result);
  aten::CallOp create(const BoundCall &call, llvm::ArrayRef<mlir::Type> results);
  /// Calls a row with positional arguments. `result` is null for an operator without one.
  mlir::Value emit(llvm::StringRef name, llvm::ArrayRef<Item> arguments, aten::TensorType result);
  mlir::Value convert(mlir::Value tensor, DType dtype);
  mlir::Value clone(mlir::Value tensor);

  // Float8.cpp
  bool isFloat8(llvm::StringRef name) const;
  void refuseFloat8AtBoundary(Json argument);
  /// True if that is all there is to do. Otherwise the call goes on, perhaps with other arguments.
  bool importFloat8(Json node, llvm::StringRef name, Arguments &arguments);

  // Numbers.cpp
  static bool isArithmetic(llvm::StringRef target);
  void importArithmetic(Json node);
  void importFolded(Json node, llvm::StringRef baseName, const Arguments &arguments);
  /// What the archive records for a node's result, if it follows from the inputs' sizes.
  std::optional<Item> recordedResult(Json node);
  void require(const Item &condition, llvm::StringRef message);
  /// A number or a tensor of one element, as a tensor of rank 0.
  mlir::Value materialize(const Item &number, std::optional<DType> dtype = std::nullopt);
  Item asScalar(mlir::Value tensor);

  // DataSizes.cpp
  sym::Expr newSymbol(sym::Range range);
  Json recordedSizes(llvm::StringRef tensor) const;
  bool isNeededAsSize(Json number);
  /// Makes a Literal of an integer on the device. A run waits for it.
  Item readBack(const Item &number);
  /// Does so for each argument that `op` takes as a SymInt. False if there was none.
  bool readBackIntegers(const aten::Operator &op, Arguments &arguments);
  /// Binds what the archive records for `name` to what `item` is, and gives the item to define.
  Item reconcile(llvm::StringRef name, Item item);
  /// Binds the size of `result` that `call` is the source of, if there is one.
  void defineNewSizes(const BoundCall &call, llvm::StringRef result);
  void correctUnique(aten::CallOp call);
  sym::Expr sliceLength(const BoundCall &call, size_t axis, sym::Range range);

  // Regions.cpp
  static bool isKnownRegion(llvm::StringRef name);
  void importRegion(Json node, llvm::StringRef name);
  Items inlineGraph(Json argument, llvm::ArrayRef<Item> operands);
  /// For a graph that may be inlined again, where its data gives it other sizes.
  Items inlineInstance(Json argument, llvm::ArrayRef<Item> operands);
  void importFunctionalized(Json node, bool hasBases);
  Item rebuildView(const llvm::StringMap<Item> &given, const Items &bases, std::string prefix);

  // Branches.cpp
  /// Takes what is carried and what is not, and gives what to carry next.
  using LoopBody = llvm::function_ref<Items(Items, const Items &)>;
  Items importCond(Json node, const Item &predicate, Json onTrue, Json onFalse,
                   const Items &operands);
  Items importWhile(Json condition, Json body, const Items &initial, const Items &extra);
  Items importScan(Json node, Json body, Items carried, const Items &sliced, const Items &extra);
  /// Without a count, the first of `carried` says whether to go on.
  Items emitLoop(Items carried, const Items &extra, std::optional<sym::Expr> count, LoopBody step);
  Items inlinePure(Json graph, const Items &operands);
  mlir::func::FuncOp createCallee(llvm::StringRef role);
  /// Has `build` append to `callee`, in a scope of its own.
  void within(mlir::func::FuncOp callee, llvm::function_ref<void()> build);
  /// Adds an argument for each operand that is on the device, and gives the callee's own items.
  Items receive(Items operands);
  void finishCallee(llvm::ArrayRef<mlir::Value> results);
  mlir::ValueRange callControl(llvm::StringRef name, llvm::ArrayRef<Item> arguments,
                               llvm::ArrayRef<mlir::Type> results);
  aten::TensorType joinTypes(llvm::StringRef result, aten::TensorType first,
                             aten::TensorType second, llvm::DenseSet<sym::Expr> &fresh);
  mlir::Value conform(mlir::Value result, aten::TensorType joined,
                      const llvm::DenseSet<sym::Expr> &fresh);
  mlir::Value asWord(const Item &condition);
  mlir::Value selectRow(mlir::Value tensor, const Item &index);

  void refuse(const llvm::Twine &message, llvm::StringRef note = "");
  void refuseOperator();
  void reportDamage(const llvm::Twine &cause);
  void reportLimit(const llvm::Twine &cause);
  /// Reports it if so. Whatever else seems wrong then may only follow from that.
  bool isOverBudget();
  /// Of the current node, as users write it: "aten.linalg_eig".
  llvm::StringRef operatorName() const;
  mlir::Attribute integer(sym::Expr value) { return aten::getIntArgument(context, value); }
  mlir::Attribute integers(llvm::ArrayRef<sym::Expr> values);
  aten::TensorType denseType(llvm::ArrayRef<sym::Expr> shape, DType dtype) {
    return aten::TensorType::get(context, shape, dtype);
  }
  void setOrigin(const Origin &next);

  const Archive &archive;
  Program &program;
  llvm::StringMap<prim::GlobalOp> globals;
  Problems &problems;
  mlir::MLIRContext *context;
  mlir::ImplicitLocOpBuilder builder;
  mlir::func::FuncOp function;

  Scope outermost;
  Scope *scope = &outermost;
  /// How often the current graph is imported, as loops are written out and their tests repeated.
  int64_t copies = 1;
  Origin origin;
  llvm::StringMap<const Lifted *> liftedByNode;
  llvm::DenseMap<mlir::Operation *, mlir::Value> globalReferences;
  /// The tensor objects that outlive a call: inputs, weights and state.
  llvm::DenseSet<mlir::Value> persistent;
  /// Each buffer that the module assigns to, and its new value.
  llvm::SmallVector<std::pair<mlir::Value, mlir::Value>> assignments;
  /// Tensors that were traced in another dtype than eager gives them, with that dtype.
  llvm::DenseMap<mlir::Value, DType> mistyped;
  /// The type that an enclosing `torch.autocast` computes in.
  std::optional<DType> autocast;
  /// False inside `torch.no_grad`.
  bool gradEnabled = true;
};

} // namespace ingot::archive

#endif
