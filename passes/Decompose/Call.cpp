#include "Call.h"

#include "Formulas.h"

#include "ingot/Dialect/Aten/Contracts.h"

namespace ingot::decompose {
namespace {

/// Bools, integers and floats.
int kindOf(DType dtype) { return isFloat(dtype) ? 2 : dtype != DType::Bool; }

/// `torch.promote_types`.
DType promote(DType a, DType b) {
  auto [low, high] = std::minmax(a, b);
  if (low == DType::U8 && high == DType::I8)
    return DType::I16;
  return low == DType::F16 && high == DType::BF16 ? DType::F32 : high;
}

} // namespace

Call::Call(mlir::Operation *op, mlir::ImplicitLocOpBuilder &builder)
    : op(op), builder(builder), expectations([this](Expr holds, const llvm::Twine &what) {
        wasRefused = wasRefused ||
                     failed(aten::requireOfSizes(mlir::cast<aten::CallOp>(this->op), holds, what));
      }) {}

Expr Call::size(int64_t axis) {
  if (!expect(axis >= -rank() && axis < rank(), "a result of a higher rank"))
    return 1;
  return shape()[axis < 0 ? axis + rank() : axis];
}

void Call::confirmSize(Expr computed, Expr declared) {
  if (computed != declared && isEqual(computed, declared) == 0)
    refuse("where its arguments give the size " + computed.str() + " and the archive declares " +
           declared.str());
}

bool Call::mayUnroll(int64_t count) {
  constexpr int64_t kMostSteps = 16384;
  if (count > kMostSteps)
    refuse("where it takes more than " + llvm::Twine(kMostSteps) + " steps, which are unrolled");
  return !refused();
}

const aten::Schema &Call::schema() const {
  return mlir::cast<aten::CallOp>(op).getOperator().schema;
}

llvm::StringRef Call::name() const { return schema().baseName(); }

llvm::StringRef Call::nameOf(Key key) const {
  return key.position < 0 ? key.name : schema().arguments[key.position].name;
}

std::optional<aten::Argument> Call::find(Key key) const {
  std::optional<aten::Argument> found = mlir::cast<aten::CallOp>(op).findArg(nameOf(key));
  return found && !found->isNone() ? found : std::nullopt;
}

bool Call::has(Key key) const { return find(key).has_value(); }

bool Call::isNumber(Key key) const {
  auto found = find(key);
  return found &&
         (found->isBool() || found->isInt() || found->isFloat() || found->isRuntimeScalar());
}

bool Call::isString(Key key) const { return has(key) && find(key)->isString(); }

std::optional<double> Call::constant(Key key) const {
  return isNumber(key) && find(key)->isStatic() ? std::optional(find(key)->real()) : std::nullopt;
}

//===- Tensors --------------------------------------------------------------------------------===//

Tensor Call::tensor(Key key) {
  auto found = find(key);
  if (!found)
    return {};
  if (mlir::Value value = found->tensor())
    return {builder, value};
  if (found->isFloat())
    return full({}, DType::F64, found->real());
  return found->isBool() ? full({}, DType::Bool, found->boolean()) : scalar(builder, found->expr());
}

Tensor Call::as(Key key, DType dtype) {
  if (!has(key))
    return {};
  std::optional<double> known = constant(key);
  // Other integers go through a cast, which wraps those that the type cannot hold.
  if (known && (isFloat(dtype) || (*known >= 0 && *known < 128)))
    return full({}, dtype, *known);
  return tensor(key).to(dtype);
}

Tensor Call::widened(Key key) { return as(key, computeType(promotedTensors())); }

Tensor Call::floating(Key key) {
  if (!isFloat(promotedTensors()))
    requireFloatResult();
  return as(key, computeType(toFloat(promotedTensors())));
}

bool Call::requireFloatResult() {
  if (!isFloat(dtype()))
    refuse("on " + dtypeName(dtype()) + " tensors");
  return !refused();
}

Tensors Call::tensors(Key key) {
  Tensors list;
  if (auto found = find(key))
    for (mlir::Value value : found->tensors())
      list.push_back({builder, value});
  return list;
}

Tensor Call::range(Expr length, DType dtype) {
  return iota({length}, [](Sizes at) { return at[0]; }).to(dtype);
}

//===- Type promotion -------------------------------------------------------------------------===//

DType Call::toFloat(DType type) const {
  // Archives do not record the default dtype, but a result gives it away.
  return isFloat(type) ? type : dtype() == DType::F64 ? DType::F64 : DType::F32;
}

DType Call::promoted(llvm::ArrayRef<Key> keys) const {
  // Tensors with axes come first, then those without, then numbers. A later class counts only if it
  // is of a higher kind.
  std::array<DType, 3> classes = {DType::Bool, DType::Bool, DType::Bool};
  for (Key key : keys) {
    auto found = find(key);
    if (!found)
      continue;
    mlir::Value value = found->tensor();
    DType type = value              ? dtypeOf(value)
                 : found->isFloat() ? DType::F64
                 : found->isBool()  ? DType::Bool
                                    : DType::I64;
    if (!found->isTensor() && isFloat(type))
      type = toFloat(DType::I64);
    DType &merged = classes[!found->isTensor() ? 2 : shapeOf(value).empty()];
    merged = promote(merged, type);
  }
  return *llvm::max_element(classes, [](DType a, DType b) { return kindOf(a) < kindOf(b); });
}

DType Call::promotedTensors() const {
  llvm::SmallVector<Key> keys;
  for (auto [position, parameter] : llvm::enumerate(schema().arguments))
    if (parameter.kind == aten::ValueKind::Tensor && !parameter.list)
      keys.push_back(int(position));
  return promoted(keys);
}

//===- Numbers and lists ----------------------------------------------------------------------===//

bool Call::flag(Key key, bool fallback) const { return has(key) ? find(key)->boolean() : fallback; }

llvm::StringRef Call::string(Key key) const { return has(key) ? find(key)->string() : ""; }

double Call::real(Key key, double fallback) {
  if (has(key) && !constant(key))
    refuse("where '" + nameOf(key) + "' is known only at run time");
  return constant(key).value_or(fallback);
}

llvm::SmallVector<double> Call::reals(Key key) const {
  return has(key) ? find(key)->reals() : llvm::SmallVector<double>();
}

Expr Call::expr(Key key, Expr fallback) {
  auto found = find(key);
  if (!found ||
      !expect(found->isInt() || found->isBool(), "'" + nameOf(key) + "' to be an integer"))
    return fallback;
  return found->expr();
}

Shape Call::exprs(Key key) const { return has(key) ? find(key)->exprs() : Shape(); }

int64_t Call::toInteger(Key key, Expr value) {
  if (!value.isConstant())
    refuse("where '" + nameOf(key) + "' depends on a dynamic size");
  return value.constant().value_or(1);
}

int64_t Call::integer(Key key, int64_t fallback) { return toInteger(key, expr(key, fallback)); }

Integers Call::integers(Key key) {
  return llvm::map_to_vector<4>(exprs(key), [&](Expr value) { return toInteger(key, value); });
}

Integers Call::perAxis(Key key, int64_t count, int64_t fallback) {
  Integers values = integers(key);
  expect(values.size() <= 1 || std::ssize(values) == count,
         "'" + nameOf(key) + "' to have one entry, or " + llvm::Twine(count));
  values.resize(count, values.empty() ? fallback : values[0]);
  return values;
}

int64_t Call::toAxis(Key key, int64_t axis, int64_t rank) {
  rank = std::max<int64_t>(rank, 1);
  if (axis >= -rank && axis < rank)
    return axis < 0 ? axis + rank : axis;
  refuse("where '" + nameOf(key) + "' is " + llvm::Twine(axis) + " and the rank is " +
         llvm::Twine(rank));
  return 0;
}

int64_t Call::axis(Key key, int64_t rank, int64_t fallback) {
  return toAxis(key, integer(key, fallback), rank);
}

Integers Call::axes(Key key, int64_t rank) {
  return llvm::map_to_vector<4>(integers(key),
                                [&](int64_t axis) { return toAxis(key, axis, rank); });
}

Integers Call::reducedAxes(Key key, int64_t rank) {
  Integers listed = axes(key, rank);
  llvm::sort(listed);
  expect(llvm::adjacent_find(listed) == listed.end(), "each axis once");
  return listed.empty() || rank == 0 ? axesFrom(0, rank) : listed;
}

Tensor Call::refuse(const llvm::Twine &condition) {
  if (!std::exchange(wasRefused, true))
    mlir::emitError(op->getLoc()) << schema().qualifiedName() << " is not supported " << condition;
  return {};
}

} // namespace ingot::decompose
