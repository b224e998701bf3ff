#include "FinalStates.h"

#include "ingot/Dialect/Aten/Aten.h"

using namespace mlir;

namespace ingot::functionalize {
namespace {

using aten::CallOp;
using aten::referenceTypeOf;

/// The value was traced with its true shape, or with one that has nothing to do with it.
constexpr int64_t kNoSpareAxis = -1, kUnrelated = -2;

void dropAxis(Value value, int64_t axis) {
  aten::TensorType type = referenceTypeOf(value);
  sym::Shape shape(type.getShape()), strides(type.getStrides());
  shape.erase(shape.begin() + axis);
  strides.erase(strides.begin() + axis);
  value.setType(aten::TensorType::get(type.getContext(), shape, type.getElementType(), strides,
                                      type.getOffset()));
}

/// Where `result` was traced with the axis that `state`, already corrected, was traced with at
/// `spare`. Nothing if the call's arguments meant other axes to the tracer.
std::optional<int64_t> follow(CallOp call, Value state, int64_t spare, Value result) {
  const aten::Operator &op = call.getOperator();
  ArrayRef<sym::Expr> given = referenceTypeOf(state).getShape();
  ArrayRef<sym::Expr> traced = referenceTypeOf(result).getShape();
  int64_t rank = std::ssize(given), gained = std::ssize(traced) - rank - 1;
  StringRef name = op.schema.baseName();
  bool isView = op.role == aten::Role::View;

  // A size that the program read from the state would be wrong, so the last two must stay.
  if (call.findArg("size") || call.findArg("shape") || call.findArg("sizes"))
    return isView && rank > 1 && traced.take_back(2) == given.take_back(2)
               ? std::optional(kNoSpareAxis)
               : std::nullopt;
  if (name == "squeeze" && !llvm::is_contained(traced, sym::Expr(1)) &&
      (traced == given || !call.findArg("dim")))
    return kNoSpareAxis;
  if (isView ? op.view == aten::ViewKind::Permute || name == "flatten"
             : op.family == "Indexing" ||
                   (op.family == "Movement" && name != "cat" && name != "stack"))
    return std::nullopt;

  std::optional<aten::Argument> dims = call.findArg("dim");
  SmallVector<int64_t> axes = dims ? dims->integers() : SmallVector<int64_t>();
  if ((op.family == "Reduction" || op.family == "Loss") && traced.empty() && axes.empty())
    return kNoSpareAxis;
  bool before = llvm::all_of(axes, [&](int64_t axis) { return axis >= 0 && axis < spare; });
  bool after = llvm::all_of(axes, [&](int64_t axis) { return axis < 0 && axis + rank >= spare; });
  if (std::optional<aten::Argument> keep = call.findArg("keepdim");
      keep && op.family == "Reduction" && !before && !after && axes.size() == 1 && axes[0] >= 0 &&
      axes[0] < rank) {
    sym::Shape shape(given);
    shape[axes[0]] = 1;
    if (!keep->boolean())
      shape.erase(shape.begin() + axes[0]);
    result.setType(
        aten::TensorType::get(call.getContext(), shape, referenceTypeOf(result).getDType()));
    return kUnrelated;
  }
  // As for softmax, whose result has its operand's shape along any axis.
  bool keepsShape = op.family == "Activation" && name != "glu";
  if ((axes.empty() && gained != 0) || !(before || after || keepsShape))
    return std::nullopt;
  int64_t place = before ? spare + gained : spare;
  return place >= 0 && place < std::ssize(traced) && traced[place] == 1 ? std::optional(place)
                                                                        : std::nullopt;
}

} // namespace

LogicalResult correctFinalStates(ModuleOp module) {
  DenseMap<Value, int64_t> spareAxes;
  auto correct = [&](Value value, int64_t axis) {
    if (axis != kUnrelated)
      dropAxis(value, axis);
    spareAxes[value] = axis;
  };
  WalkResult outcome = module.walk([&](CallOp call) -> WalkResult {
    if (call.getOperator().schema.baseName() == "lstm") {
      for (Value state : call->getResults().drop_front())
        if (isa<aten::TensorType>(state.getType()) && referenceTypeOf(state).getRank() == 4)
          correct(state, 1);
      return WalkResult::advance();
    }
    auto state = llvm::find_if(call.getInputs(), [&](Value v) { return spareAxes.contains(v); });
    if (state == call.getInputs().end())
      return WalkResult::advance();
    // What is written keeps its shape.
    SmallVector<Value> written = call.getWrittenTensors();
    if (!written.empty() && !spareAxes.contains(written[0]))
      return WalkResult::advance();
    bool unclear = llvm::any_of(call.getInputs(), [&](Value input) {
      return referenceTypeOf(input).getRank() > referenceTypeOf(*state).getRank() ||
             spareAxes.lookup(input) == kUnrelated;
    });
    for (Value result : call->getResults()) {
      std::optional<int64_t> axis =
          unclear ? std::nullopt : follow(call, *state, spareAxes.at(*state), result);
      if (!axis)
        return emitError(call.getLoc())
               << call.getOperator().schema.qualifiedName()
               << " is not supported on the final state of an LSTM, which this version of PyTorch "
                  "exported with an extra axis; take the last step of the output instead";
      if (*axis != kNoSpareAxis)
        correct(result, *axis);
    }
    return WalkResult::advance();
  });
  return failure(outcome.wasInterrupted());
}

} // namespace ingot::functionalize
