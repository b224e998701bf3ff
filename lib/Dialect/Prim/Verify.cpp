// The verifiers of the operations of PrimOps.td, but for attention.

#include "Verify.h"

using namespace mlir;

namespace ingot::prim {

LogicalResult expectType(Operation *op, StringRef role, Value value, Sizes shape, DType dtype) {
  auto expected = TensorType::get(op->getContext(), shape, dtype);
  if (!value || value.getType() == expected)
    return success();
  return op->emitOpError("expected ")
         << role << " of type " << expected << ", got " << value.getType();
}

namespace {

LogicalResult expectResult(Operation *op, Sizes shape, DType dtype) {
  return expectType(op, "a result", op->getResult(0), shape, dtype);
}

LogicalResult expectVariables(Operation *op, Sizes exprs, Sizes domain) {
  sym::Shape variables = axisVariables(domain);
  for (sym::Expr expr : exprs)
    for (const sym::Atom *leaf : expr.leaves())
      if (leaf->kind == sym::Atom::Variable && !llvm::is_contained(variables, leaf->self))
        return op->emitOpError("uses ") << leaf->self.serialize() << ", which is not an axis";
  return success();
}

/// `map` takes the indices of `domain` to those of `target`.
LogicalResult expectMap(Operation *op, Sizes map, Value domain, Value target) {
  if (map.size() != shapeOf(target).size())
    return op->emitOpError("expected ")
           << shapeOf(target).size() << " index expressions, got " << map.size();
  if (dtypeOf(domain) != dtypeOf(target))
    return op->emitOpError("cannot change the element type");
  return expectVariables(op, map, shapeOf(domain));
}

LogicalResult expectIndices(Operation *op, ValueRange indices, ArrayRef<int64_t> axes, Value domain,
                            Value target) {
  if (indices.size() != axes.size())
    return op->emitOpError("expected one index tensor for each listed axis");
  for (auto [index, axis] : llvm::zip(indices, axes)) {
    if (axis < 0 || axis >= typeOf(target).getRank() || llvm::count(axes, axis) != 1)
      return op->emitOpError("cannot index axis ") << axis;
    if (failed(expectType(op, "indices", index, shapeOf(domain), DType::I64)))
      return failure();
  }
  return success();
}

LogicalResult expectRows(Operation *op, Value source) {
  return shapeOf(source).empty() ? op->emitOpError("needs at least one axis") : success();
}

LogicalResult expectWideFloatRows(Operation *op, Value source) {
  if (dtypeOf(source) != DType::F32 && dtypeOf(source) != DType::F64)
    return op->emitOpError("expected f32 or f64");
  return failure(failed(expectRows(op, source)) ||
                 failed(expectResult(op, shapeOf(source), dtypeOf(source))));
}

bool accepts(Fn fn, DType dtype) {
  if (fn <= Fn::Round || (fn >= Fn::Pow && fn <= Fn::CopySign))
    return isFloat(dtype);
  if (fn == Fn::Not || (fn >= Fn::And && fn <= Fn::Xor))
    return !isFloat(dtype);
  if (fn == Fn::Shl || fn == Fn::Shr)
    return isInteger(dtype);
  return dtype != DType::Bool || fn >= Fn::Eq || fn == Fn::Max || fn == Fn::Min;
}

} // namespace

LogicalResult GlobalOp::verify() {
  if (!cast<TensorType>(getType()).getNumElements().isConstant())
    return emitOpError("must have a constant size");
  return success();
}

LogicalResult ReadOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto global = symbols.lookupNearestSymbolFrom<GlobalOp>(*this, getGlobalAttr());
  if (!global)
    return emitOpError("names no global");
  if (global.getType() != getType())
    return emitOpError("expected the global's type ") << global.getType() << ", got " << getType();
  return success();
}

LogicalResult WriteOp::verify() {
  if (!isa<BlockArgument>(getTarget()) && !getTarget().getDefiningOp<ReadOp>())
    return emitOpError("can only write an argument or a global");
  return success();
}

LogicalResult AssertOp::verify() {
  return expectType(*this, "a condition", getCondition(), shapeOf(getCondition()), DType::Bool);
}

LogicalResult ConstantOp::verify() {
  if (isa<FloatAttr>(getValue()) != isFloat(dtypeOf(*this)))
    return emitOpError("needs an f64 for a float tensor, and an i64 for any other");
  return success();
}

LogicalResult IotaOp::verify() {
  return failure(failed(expectResult(*this, shapeOf(*this), DType::I64)) ||
                 failed(expectVariables(*this, getValue(), shapeOf(*this))));
}

LogicalResult MapOp::verify() {
  Fn fn = getFn();
  size_t arity = fn <= Fn::Not ? 1 : fn == Fn::Select ? 3 : 2;
  if (getInputs().size() != arity)
    return emitOpError("expected ") << arity << " operands, got " << getInputs().size();
  DType dtype = dtypeOf(getInputs().back());
  if (!accepts(fn, dtype))
    return emitOpError() << stringifyFn(fn) << " does not take " << dtypeName(dtype);
  for (auto [i, input] : llvm::enumerate(getInputs()))
    if (failed(expectType(*this, "an operand", input, shapeOf(*this),
                          fn == Fn::Select && i == 0 ? DType::Bool : dtype)))
      return failure();
  return expectResult(*this, shapeOf(*this), isComparison(fn) ? DType::Bool : dtype);
}

LogicalResult CastOp::verify() { return expectResult(*this, shapeOf(getSource()), dtypeOf(*this)); }

LogicalResult BitcastOp::verify() {
  if (byteSize(dtypeOf(getSource())) != byteSize(dtypeOf(*this)))
    return emitOpError("cannot change the width");
  return expectResult(*this, shapeOf(getSource()), dtypeOf(*this));
}

LogicalResult ViewOp::verify() { return expectMap(*this, getMap(), *this, getSource()); }

LogicalResult PadOp::verify() {
  return failure(failed(expectMap(*this, getMap(), *this, getSource())) ||
                 failed(expectType(*this, "a fill", getFill(), shapeOf(*this), dtypeOf(*this))));
}

LogicalResult ConcatOp::verify() {
  sym::Shape shape(shapeOf(*this));
  uint64_t axis = getAxis();
  if (axis >= shape.size() || getInputs().empty())
    return emitOpError("needs operands, and an axis that they have");
  for (Value input : getInputs()) {
    shape[axis] = axis < shapeOf(input).size() ? shapeOf(input)[axis] : 0;
    if (failed(expectType(*this, "an operand", input, shape, dtypeOf(*this))))
      return failure();
  }
  shape[axis] = 0;
  for (Value input : getInputs())
    shape[axis] = shape[axis] + shapeOf(input)[axis];
  return expectResult(*this, shape, dtypeOf(*this));
}

LogicalResult GatherOp::verify() {
  return failure(failed(expectMap(*this, getMap(), *this, getSource())) ||
                 failed(expectIndices(*this, getIndices(), getAxes(), *this, getSource())));
}

LogicalResult ScatterOp::verify() {
  return failure(failed(expectMap(*this, getMap(), getUpdates(), getDest())) ||
                 failed(expectIndices(*this, getIndices(), getAxes(), getUpdates(), getDest())) ||
                 failed(expectResult(*this, shapeOf(getDest()), dtypeOf(getDest()))));
}

LogicalResult ReduceOp::verify() {
  return failure(
      failed(expectRows(*this, getSource())) ||
      failed(expectResult(*this, shapeOf(getSource()).drop_back(), dtypeOf(getSource()))));
}

LogicalResult ScanOp::verify() {
  return failure(failed(expectRows(*this, getSource())) ||
                 failed(expectResult(*this, shapeOf(getSource()), dtypeOf(getSource()))));
}

LogicalResult ArgsortOp::verify() {
  if (failed(expectRows(*this, getSource())) || failed(expectRows(*this, *this)))
    return failure();
  sym::Shape shape(shapeOf(getSource()));
  shape.back() = shapeOf(*this).back();
  return expectResult(*this, shape, DType::I64);
}

LogicalResult MatmulOp::verify() {
  Sizes lhs = shapeOf(getLhs()), rhs = shapeOf(getRhs());
  if (lhs.size() < 2 || lhs.size() != rhs.size())
    return emitOpError("needs operands of one rank, 2 or more");
  sym::Expr columns = rhs[rhs.size() - 2];
  sym::Shape expected(lhs), result(lhs);
  expected[lhs.size() - 2] = result.back() = columns;
  DType dtype = dtypeOf(getLhs());
  return failure(failed(expectType(*this, "a right operand", getRhs(), expected, dtype)) ||
                 failed(expectResult(*this, result, accumulationType(dtype))));
}

LogicalResult GroupedMatmulOp::verify() {
  Sizes lhs = shapeOf(getLhs()), rhs = shapeOf(getRhs());
  if (lhs.size() != 2 || rhs.size() != 3)
    return emitOpError("needs operands of rank 2 and 3");
  DType dtype = dtypeOf(getLhs());
  return failure(
      failed(expectType(*this, "a right operand", getRhs(), {rhs[0], rhs[1], lhs[1]}, dtype)) ||
      failed(expectType(*this, "ends", getEnds(), rhs[0], DType::I32)) ||
      failed(expectResult(*this, {lhs[0], rhs[1]}, accumulationType(dtype))));
}

LogicalResult ConvOp::verify() {
  Sizes input = shapeOf(getInput()), filter = shapeOf(getFilter());
  size_t rank = getStrides().size() + 2;
  if (input.size() != rank || filter.size() != rank || shapeOf(*this).size() != rank ||
      getPadding().size() != rank - 2 || getDilation().size() != rank - 2)
    return emitOpError("expected ") << rank - 2 << " spatial axes throughout";
  if (input.back() != filter.back() * static_cast<int64_t>(getGroups()) ||
      dtypeOf(getInput()) != dtypeOf(getFilter()))
    return emitOpError("has a filter that does not fit the input");
  sym::Shape result(shapeOf(*this));
  result.front() = input.front();
  result.back() = filter.front();
  return expectResult(*this, result, accumulationType(dtypeOf(getInput())));
}

LogicalResult SoftmaxOp::verify() { return expectWideFloatRows(*this, getSource()); }
LogicalResult NormOp::verify() { return expectWideFloatRows(*this, getSource()); }

} // namespace ingot::prim
