// Steps through each function, keeping the current value of every storage.

#include "ingot/Passes/Functionalize.h"

#include "FinalStates.h"
#include "Hazards.h"
#include "Storages.h"
#include "ingot/Analysis/ViewOrigins.h"
#include "ingot/Dialect/Prim/Effects.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/Sequence.h"

using namespace mlir;

namespace ingot {

#define GEN_PASS_DEF_FUNCTIONALIZEPASS
#define GEN_PASS_DEF_ORDERWRITESPASS
#include "ingot/Passes/Functionalize.h.inc"

namespace functionalize {
namespace {

using aten::CallOp;
using aten::referenceTypeOf;
using prim::Tensor;

/// What a mutation becomes.
enum class Writes { Values, Stores };

class Functionalizer {
public:
  Functionalizer(func::FuncOp function, SymbolTable &symbols, Writes writes)
      : function(function), symbols(symbols), writes(writes), origins(function),
        builder(function.getLoc(), function.getBody()), storages(builder) {}

  LogicalResult run();

private:
  /// A storage that outlives the call.
  struct Persistent {
    Value root;
    /// The argument or `prim.read`, and the logical tensor within it.
    Value target;
    ViewMap layout;
  };

  bool isStoredTo(Value root) const {
    return writes == Writes::Stores && origins.isWrittenAfter(root, nullptr);
  }
  void addPersistent(Value root, Value target, const ViewMap &layout);
  void convertArgument(BlockArgument argument);
  void convertGlobal(aten::GlobalOp global);
  LogicalResult convertCall(CallOp call);
  LogicalResult checkAliases(CallOp call);
  void convertReturn(func::ReturnOp terminator);

  LogicalResult compute(CallOp call);
  LogicalResult view(CallOp call, OpResult result);
  LogicalResult scatter(CallOp call);
  LogicalResult copy(CallOp call);
  LogicalResult bitcast(CallOp call, Value source, Value result);
  LogicalResult requireCopy(CallOp call, Value source, Value result);
  LogicalResult updateRunningStats(CallOp call);
  FailureOr<ViewMap> getMap(CallOp call, unsigned result, Value source, Sizes shape);
  FailureOr<ViewMap> getStridedMap(CallOp call, Value source, Sizes shape);
  void finish(Value result, Tensor value);

  func::FuncOp function;
  SymbolTable &symbols;
  Writes writes;
  ViewOrigins origins;
  ImplicitLocOpBuilder builder;
  Storages storages;
  SmallVector<Persistent, 0> persistent;
};

LogicalResult Functionalizer::run() {
  recordLayouts(function, origins);
  Block &body = function.front();
  SmallVector<Operation *> original = llvm::to_vector(llvm::make_pointer_range(body));
  unsigned references = body.getNumArguments();
  for (unsigned i = 0; i < references; ++i)
    convertArgument(body.getArgument(i));

  for (Operation *op : original) {
    builder.setInsertionPoint(op);
    builder.setLoc(op->getLoc());
    if (auto global = dyn_cast<aten::GlobalOp>(op))
      convertGlobal(global);
    else if (auto terminator = dyn_cast<func::ReturnOp>(op))
      convertReturn(terminator);
    else if (failed(convertCall(cast<CallOp>(op))))
      return failure();
  }

  for (Operation *op : llvm::reverse(original))
    op->erase();
  body.eraseArguments(0, references);
  function.setType(builder.getFunctionType(body.getArgumentTypes(), body.back().getOperandTypes()));
  return success();
}

void Functionalizer::addPersistent(Value root, Value target, const ViewMap &layout) {
  storages.addRoot(root, layout.read({builder, target}).value());
  persistent.push_back({root, target, layout});
  if (isStoredTo(root))
    storages.keepIn(root, target, layout);
}

/// The caller passes a dense input as the example was laid out, and any other as contiguous.
void Functionalizer::convertArgument(BlockArgument argument) {
  aten::TensorType type = referenceTypeOf(argument);
  SmallVector<int64_t> logical = llvm::to_vector(llvm::seq(type.getRank()));
  SmallVector<int64_t> order = type.getDenseOrder().value_or(logical);
  if (order != logical)
    function.setArgAttr(argument.getArgNumber(), "ingot.order",
                        builder.getDenseI64ArrayAttr(order));

  sym::Shape physical = ViewMap::permute(type.getShape(), order).shape;
  for (auto [position, axis] : llvm::enumerate(order))
    logical[axis] = static_cast<int64_t>(position);
  ViewMap layout = ViewMap::permute(physical, logical);

  builder.setLoc(argument.getLoc());
  Value buffer =
      function.front().addArgument(type.getValueType().with(physical), argument.getLoc());
  addPersistent(argument, buffer, layout);
}

void Functionalizer::convertGlobal(aten::GlobalOp global) {
  if (Value first = origins.getParent(global))
    return storages.addAlias(global, first);
  prim::TensorType type = global.getType().getValueType();
  Value value = prim::ReadOp::create(builder, type, global.getGlobalAttr());
  addPersistent(global, value, ViewMap::reshape(type.getShape(), type.getShape()));
  if (origins.isWrittenAfter(global, nullptr))
    symbols.lookup<prim::GlobalOp>(global.getGlobal()).setState(true);
}

void Functionalizer::convertReturn(func::ReturnOp terminator) {
  SmallVector<Value> results = llvm::map_to_vector(
      terminator.getOperands(), [&](Value result) { return storages.read(result).value(); });
  for (const auto &[root, target, layout] : persistent) {
    if (!origins.isWrittenAfter(root, nullptr))
      continue;
    Tensor last = storages.read(root);
    builder.setLoc(last.value().getLoc());
    Value memory = storages.memoryOf(root);
    prim::WriteOp::create(builder, memory ? memory : layout.write({builder, target}, last).value(),
                          target);
  }
  func::ReturnOp::create(builder, terminator.getLoc(), results);
}

/// Later calls take a result's recorded type for that of the tensor which it stands for.
LogicalResult Functionalizer::checkAliases(CallOp call) {
  const aten::Operator &op = call.getOperator();
  bool isView = op.role == aten::Role::View;
  if (isView && op.view == aten::ViewKind::Bitcast)
    return success();
  for (Value result : call->getResults()) {
    Value parent = origins.getParent(result);
    if (op.role == aten::Role::Scatter || op.role == aten::Role::Copy)
      parent = call.arg("self").tensor();
    if (!parent)
      continue;
    aten::TensorType actual = referenceTypeOf(parent), traced = referenceTypeOf(result);
    if (failed(requireOfSizes(call, actual.getDType() == traced.getDType(),
                              "a result of its argument's dtype")) ||
        (!isView && failed(requireShape(call, actual.getShape(), traced.getShape()))))
      return failure();
  }
  return success();
}

LogicalResult Functionalizer::convertCall(CallOp call) {
  if (failed(checkAliases(call)) || failed(checkWrite(call, origins)))
    return failure();
  switch (call.getOperator().role) {
  case aten::Role::Functional:
  case aten::Role::InPlace:
  case aten::Role::Out:
    return compute(call);
  case aten::Role::View:
    return success(llvm::all_of(call->getResults(),
                                [&](OpResult result) { return succeeded(view(call, result)); }));
  case aten::Role::Scatter:
    return scatter(call);
  case aten::Role::Copy:
    return copy(call);
  case aten::Role::Assert: {
    std::optional<aten::Argument> message = call.findArg("assert_msg");
    prim::AssertOp::create(builder, storages.read(call.getInputs()[0]).to(DType::Bool).value(),
                           message ? message->string() : "an assertion in the model failed");
    return success();
  }
  case aten::Role::Folded:
    break;
  }
  llvm_unreachable("the verifier rejects folded operators");
}

/// Stores the value of a result in the tensor that the call writes, or else in a new storage.
void Functionalizer::finish(Value result, Tensor value) {
  Value target = origins.getParent(result);
  if (target) {
    storages.write(target, value);
    return storages.addAlias(result, target);
  }
  storages.addRoot(result, value.value());
  if (isStoredTo(result)) {
    storages.keepIn(result, prim::EmptyOp::create(builder, value.type()),
                    ViewMap::reshape(value.shape(), value.shape()));
    storages.write(result, value);
  }
}

LogicalResult Functionalizer::compute(CallOp call) {
  const aten::Operator &op = call.getOperator();
  const aten::Operator &functional = op.functional ? *op.functional : op;
  if (op.trait == aten::Trait::MayReturnInput && call.getInputs().size() == 1 &&
      llvm::any_of(llvm::concat<Value>(call.getInputs(), ValueRange(call->getResults())),
                   [&](Value tensor) { return origins.isWrittenAfter(tensor, call); }))
    return emitError(call.getLoc())
           << op.schema.qualifiedName() << " may return a view of its argument, and one of the two "
           << "is written later, which is not supported. Clone its result";

  // The operands of an `out=` form end with its outputs, which it does not read.
  ValueRange inputs = call.getInputs();
  if (op.role == aten::Role::Out)
    inputs = inputs.drop_back(call->getNumResults());
  SmallVector<Value> values =
      llvm::map_to_vector(inputs, [&](Value input) { return storages.read(input).value(); });
  SmallVector<Type> types = llvm::map_to_vector(call->getResults(), [&](Value result) -> Type {
    Value target = origins.getParent(result);
    return referenceTypeOf(target ? target : result).getValueType();
  });
  ArrayRef<Attribute> args = call.getArgs().getValue();
  auto pure =
      CallOp::create(builder, types, functional.name(), values,
                     builder.getArrayAttr(args.take_front(functional.schema.arguments.size())));

  if (op.trait == aten::Trait::UpdatesRunningStats && !call.getWrittenTensors().empty() &&
      failed(updateRunningStats(call)))
    return failure();
  for (auto [result, value] : llvm::zip(call->getResults(), pure->getResults()))
    finish(result, {builder, value});
  return success();
}

LogicalResult Functionalizer::updateRunningStats(CallOp call) {
  Tensor input = storages.read(call.arg(0).tensor());
  if (input.numel() == 0)
    return success();
  input = input.to(computeType(input.dtype()));
  // Instance norm takes each sample's statistics, and then their mean over the batch.
  bool perSample = call.findArg("use_input_stats").has_value();
  SmallVector<int64_t> axes = llvm::to_vector(llvm::seq<int64_t>(2, input.rank()));
  if (!perSample)
    axes.insert(axes.begin(), 0);
  auto asFloat = [&](sym::Expr size) { return prim::scalar(builder, size).to(input.dtype()); };
  sym::Expr count = 1;
  for (int64_t axis : axes)
    count = count * input.size(axis);
  auto sum = [&](Tensor x) {
    return prim::reduce(prim::Combiner::Sum, x, axes, /*keepAxes=*/true);
  };
  Tensor mean = sum(input) / asFloat(count);
  Tensor variance = sum((input - mean) * (input - mean)) / asFloat(count - 1);

  double momentum = call.arg("momentum").real();
  for (auto [name, statistic] : {std::pair("running_mean", mean), {"running_var", variance}}) {
    Value running = call.arg(name).tensor();
    if (!running)
      continue;
    if (perSample)
      statistic = prim::reduce(prim::Combiner::Sum, statistic, {0}) / asFloat(input.size(0));
    Tensor old = storages.read(running);
    if (failed(requireShape(call, old.numel(), input.size(1))))
      return failure();
    Tensor updated =
        old.to(input.dtype()) * (1 - momentum) + statistic.reshape(old.shape()) * momentum;
    updated = updated.to(old.dtype());
    // An empty batch has no statistics.
    if (input.numel().range().min == 0)
      updated = prim::where(prim::scalar(builder, input.numel()) > 0, updated, old);
    storages.write(running, updated);
  }
  return success();
}

LogicalResult Functionalizer::view(CallOp call, OpResult result) {
  aten::TensorType type = referenceTypeOf(result);
  Value source = getViewSource(call, result.getResultNumber());
  bool shares = origins.getParent(result) != nullptr;
  aten::ViewKind kind = call.getOperator().view;
  if (isAllocation(call)) {
    finish(result, prim::full(builder, type.getShape(), type.getDType(), 0));
    return success();
  }
  if (kind == aten::ViewKind::Bitcast)
    return bitcast(call, source, result);

  FailureOr<ViewMap> map = getMap(call, result.getResultNumber(), source, type.getShape());
  if (failed(map) || (!shares && failed(requireCopy(call, source, result))))
    return failure();
  if (kind == aten::ViewKind::Strided)
    source = origins.getRoot(source);
  if (shares)
    storages.addView(result, source, *map);
  else
    finish(result, map->read(storages.read(source)).to(type.getDType()));
  return success();
}

LogicalResult Functionalizer::bitcast(CallOp call, Value source, Value result) {
  auto inBytes = [](aten::TensorType type) {
    sym::Shape shape(type.getShape());
    if (shape.empty())
      shape.push_back(1);
    shape.back() = shape.back() * byteSize(type.getDType());
    return shape;
  };
  aten::TensorType from = referenceTypeOf(source), to = referenceTypeOf(result);
  if (failed(requireOfSizes(call, from.getRank() == to.getRank(), "a result of the same rank")) ||
      failed(requireShape(call, inBytes(from), inBytes(to))))
    return failure();
  if (origins.getParent(result))
    storages.addBitcast(result, source);
  else
    finish(result, reinterpret(storages.read(source), to.getShape(), to.getDType()));
  return success();
}

/// An operator that copied during export may give a view once a size is 1. Refuses such sizes where
/// a write would show the difference.
LogicalResult Functionalizer::requireCopy(CallOp call, Value source, Value result) {
  if (!showsSharing(call, source, result, origins))
    return success();
  for (sym::Expr size : referenceTypeOf(source).getShape())
    if (!size.isConstant() && failed(requireOfSizes(call, 1 - sym::isEqual(size, 1),
                                                    size.str() + " != 1 to make a copy")))
      return failure();
  return success();
}

FailureOr<ViewMap> Functionalizer::getMap(CallOp call, unsigned result, Value source, Sizes shape) {
  if (call.getOperator().view == aten::ViewKind::Strided)
    return getStridedMap(call, source, shape);
  return getViewMap(call, result, referenceTypeOf(source).getShape(), shape,
                    [&](Value reference) { return storages.read(reference); });
}

/// A map into the root of `source`, whose strides say where each element of the storage lies.
FailureOr<ViewMap> Functionalizer::getStridedMap(CallOp call, Value source, Sizes shape) {
  aten::TensorType root = referenceTypeOf(origins.getRoot(source));
  std::optional<SmallVector<int64_t>> order = root.getDenseOrder();
  std::optional<sym::Shape> first = storages.locate(source);
  if (!order || !first)
    return emitError(call.getLoc())
           << call.getOperator().schema.qualifiedName() << " is not supported on "
           << (order ? "a view of another dtype, or at a position that depends on data"
                     : "an input or result with gaps or overlaps in its storage");

  ViewMap physical = ViewMap::permute(root.getShape(), *order);
  // `resize_` has neither argument.
  std::optional<aten::Argument> offset = call.findArg("storage_offset"),
                                given = call.findArg("stride");
  sym::Shape strides =
      given ? given->exprs() : sym::Shape(referenceTypeOf(call->getResult(0)).getStrides());
  sym::Expr start = !offset || offset->isNone()
                        ? sym::linearize(prim::applyMap(*physical.inverse, *first), physical.shape)
                        : offset->expr() - root.getOffset();
  if (failed(requireOfSizes(call, strides.size() == shape.size(), "a stride for each size")))
    return failure();
  sym::Expr position = start, last = start, elements = sym::product(physical.shape);
  sym::Expr inside = sym::isLessEqual(0, start) * (start.range().min <= prim::kMostElements);
  for (auto [index, size, stride] : llvm::zip(prim::axisVariables(shape), shape, strides)) {
    position = position + index * stride;
    last = last + (size - 1) * stride;
    inside = sym::min(inside, sym::isLessEqual(0, stride));
    // A larger stride might wrap `last` around to within the storage.
    constexpr int64_t kHarmlessStride = 1 << 12;
    if (stride.range().min > kHarmlessStride)
      inside = sym::min(inside, sym::isLessEqual(size - 1, sym::floorDiv(elements, stride)));
  }
  inside = inside * sym::isLess(last, elements);
  if (failed(requireOfSizes(call, sym::max(inside, sym::isEqual(sym::product(shape), 0)),
                            "to stay within the tensor whose storage it reads")))
    return failure();
  return ViewMap{sym::Shape(shape),
                 prim::applyMap(physical.map, sym::delinearize(position, physical.shape))};
}

LogicalResult Functionalizer::scatter(CallOp call) {
  Value self = call.arg("self").tensor();
  Tensor updates = storages.read(call.arg("src").tensor()).to(referenceTypeOf(self).getDType());
  bool strided = call.getOperator().view == aten::ViewKind::Strided;
  FailureOr<ViewMap> map = getMap(call, 0, self, updates.shape());
  if (failed(map))
    return failure();
  if (!strided) {
    finish(call->getResult(0), map->write(storages.read(self), updates));
    return success();
  }
  // Eager copies the whole storage, writes to the copy, and views that as `self` views its own.
  Tensor copy = map->write(storages.read(origins.getRoot(self)), updates);
  finish(call->getResult(0), storages.readFrom(self, copy));
  return success();
}

/// With `wrap`, the diagonal of a tall matrix starts again after skipping a row.
Tensor isOnDiagonal(ImplicitLocOpBuilder &builder, Sizes shape, bool wrap) {
  auto distance = [&](Sizes at) {
    sym::Expr first = wrap && at.size() == 2 ? sym::mod(at[0], shape[1] + 1) : at[0], total = 0;
    for (sym::Expr index : at.drop_front())
      total = total + 1 - sym::isEqual(index, first);
    return total;
  };
  return prim::eq(prim::iota(builder, shape, distance), 0);
}

LogicalResult Functionalizer::copy(CallOp call) {
  aten::TensorType type = referenceTypeOf(call.arg("self").tensor());
  std::optional<aten::Argument> diagonal = call.findArg("fill_value");
  aten::Argument source = diagonal ? *diagonal : call.arg("src");
  Tensor value;
  if (source.tensor())
    value = storages.read(source.tensor());
  else if (source.isFloat())
    value = prim::full(builder, {}, DType::F64, source.real());
  else
    value = prim::scalar(builder, source.expr());
  sym::Shape wanted(type.getShape());
  wanted.insert(wanted.begin(), std::max<int64_t>(value.rank() - type.getRank(), 0), 1);
  for (auto [size, target] : llvm::zip(llvm::reverse(value.shape()), llvm::reverse(wanted)))
    if (size != 1 && size != target &&
        failed(requireOfSizes(call, sym::isEqual(size, target),
                              "the shape " + prim::spell(value.shape()) + " to broadcast to " +
                                  prim::spell(type.getShape()))))
      return failure();
  value = value.to(type.getDType());
  if (diagonal)
    value = prim::where(isOnDiagonal(builder, type.getShape(), call.arg("wrap").boolean()), value,
                        storages.read(call.arg("self").tensor()));
  finish(call->getResult(0), ViewMap::broadcast(value.shape(), type.getShape()).read(value));
  return success();
}

/// Whether the function still holds references, and nothing but the aten dialect on them.
bool needsConversion(func::FuncOp function) {
  auto isReference = [](Type type) { return isa<aten::TensorType>(type); };
  return !function.isExternal() && llvm::all_of(function.getArgumentTypes(), isReference) &&
         llvm::all_of(function.front(), [&](Operation &op) {
           return isa<CallOp, aten::GlobalOp, func::ReturnOp>(op) &&
                  llvm::all_of(op.getResultTypes(), isReference);
         });
}

LogicalResult convert(ModuleOp module, Writes writes) {
  if (failed(correctFinalStates(module)))
    return failure();
  SymbolTable symbols(module);
  for (auto function : module.getOps<func::FuncOp>())
    if (needsConversion(function) && failed(Functionalizer(function, symbols, writes).run()))
      return failure();
  return success();
}

/// Keeps the work that nothing uses. A view is no work.
void keepDeadCode(Block *block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*block))) {
    if (op.getNumResults() == 0 || !op.use_empty() || isa<prim::StoreOp>(op))
      continue;
    if (isa<prim::ViewOp, prim::ReadOp, prim::ConstantOp, prim::IotaOp>(op)) {
      op.erase();
      continue;
    }
    OpBuilder builder(op.getContext());
    builder.setInsertionPointAfter(&op);
    prim::KeepOp::create(builder, op.getLoc(), op.getResult(0));
  }
}

struct Functionalize : impl::FunctionalizePassBase<Functionalize> {
  void runOnOperation() override {
    if (failed(convert(getOperation(), Writes::Values)))
      signalPassFailure();
  }
};

struct OrderWrites : impl::OrderWritesPassBase<OrderWrites> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(convert(getOperation(), Writes::Stores)))
      return signalPassFailure();
    if (!dce)
      getOperation().walk(keepDeadCode);
    if (!cse)
      getOperation()->setAttr(prim::kKeepRepeatsAttribute, UnitAttr::get(&getContext()));
  }
};

} // namespace
} // namespace functionalize
} // namespace ingot
