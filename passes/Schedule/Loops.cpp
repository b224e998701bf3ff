#include "Loops.h"

#include "ingot/Dialect/Kernel/Kernel.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using ingot::sym::Expr;

namespace ingot::schedule {

Loops::Loops(Block &body, Location loc, Target target, int64_t width)
    : builder(ImplicitLocOpBuilder::atBlockEnd(loc, &body)), target(target), width(width),
      laneVariable(Expr::variable("lane", width)) {}

Expr Loops::atLane(Expr position, int64_t index) const {
  return position.substitute(lane(), Expr(index));
}

Expr Loops::bind(Value value, Expr extent) {
  Expr variable = Expr::variable("i" + std::to_string(bindings.size()), extent);
  if (!variable.isConstant()) {
    bindings[variable] = value;
    current->variables.push_back(variable);
  }
  return variable;
}

Value Loops::index(Expr expr) {
  if (Value bound = bindings.lookup(expr))
    return bound;
  auto compute = [&]() -> Value {
    if (expr.isConstant())
      return arithmetic.integer(DType::I64, expr.offset());
    if (expr.mentions(lane()))
      return arithmetic.join(
          llvm::map_to_vector(llvm::seq(width), [&](int64_t i) { return index(atLane(expr, i)); }));
    sym::Shape variables;
    SmallVector<Value> values;
    for (const sym::Atom *leaf : expr.leaves()) {
      if (leaf->kind == sym::Atom::Variable) {
        variables.push_back(leaf->self);
        values.push_back(bindings.at(leaf->self));
      }
    }
    return kernel::IndexOp::create(builder, builder.getI64Type(), expr, variables, values);
  };
  return once(nullptr, expr, compute, true);
}

bool Loops::isVectorAccess(Expr position) const {
  return sym::coefficientOf(position, lane()) == Expr(1) &&
         (!target.isGpu() || sym::provablyMultiple(position - lane(), width));
}

Value Loops::load(Value buffer, DType dtype, Expr position) {
  Type element = memoryType(builder.getContext(), dtype);
  auto read = [&](int64_t first, int64_t lanes) -> Value {
    return kernel::LoadOp::create(builder, Arithmetic::withLanes(element, lanes), buffer,
                                  index(atLane(position, first)));
  };
  int64_t lanes = lanesAt(position);
  if (lanes == 1 || isVectorAccess(position))
    return arithmetic.fromMemory(read(0, lanes), dtype);
  auto parts = llvm::map_to_vector(llvm::seq(lanes), [&](int64_t i) { return read(i, 1); });
  return arithmetic.fromMemory(arithmetic.join(parts), dtype);
}

void Loops::store(Value value, Value buffer, DType dtype, Expr position) {
  value = arithmetic.toMemory(value, dtype);
  if (isVectorAccess(position)) {
    kernel::StoreOp::create(builder, arithmetic.broadcast(value, width), buffer,
                            index(position - lane()));
    return;
  }
  for (int64_t i : llvm::seq(lanesAt(position)))
    kernel::StoreOp::create(builder, arithmetic.lane(value, i), buffer, index(atLane(position, i)));
}

void Loops::inside(Block &block, Escapes escapes, function_ref<Value()> body) {
  Scope scope;
  scope.parent = current;
  scope.owner = block.getParentOp();
  scope.escapes = escapes;
  llvm::SaveAndRestore entered(current, &scope);
  OpBuilder::InsertionGuard guard(builder);
  block.clear();
  builder.setInsertionPointToEnd(&block);
  Value result = body();
  runDeferred();
  scf::YieldOp::create(builder, result ? ValueRange(result) : ValueRange());
}

Value Loops::loop(Expr count, Value carried, function_ref<Value(Expr, Value)> body, Expr first,
                  int64_t step) {
  if (count == 0)
    return carried;
  if (count == 1 && first == 0)
    return body(0, carried);
  Value begin = index(first), end = index(count);
  auto loop = scf::ForOp::create(builder, begin, end, index(step),
                                 carried ? ValueRange(carried) : ValueRange());
  // What a loop over nothing reads need not exist.
  inside(*loop.getBody(), count.range().min > 0 ? Escapes::Everything : Escapes::Nothing, [&] {
    return body(bind(loop.getInductionVar(), count), carried ? loop.getRegionIterArg(0) : Value());
  });
  return carried ? loop.getResult(0) : Value();
}

Value Loops::choose(Value condition, Type type, function_ref<Value()> then,
                    function_ref<Value()> otherwise) {
  auto branch = scf::IfOp::create(builder, type, condition, true);
  int64_t lanes = Arithmetic::lanesOf(branch.getResult(0));
  inside(*branch.thenBlock(), Escapes::Nothing,
         [&] { return arithmetic.broadcast(then(), lanes); });
  inside(*branch.elseBlock(), Escapes::Nothing,
         [&] { return arithmetic.broadcast(otherwise(), lanes); });
  return branch.getResult(0);
}

void Loops::when(Value condition, function_ref<void()> body, bool loadsAreSafe) {
  auto branch = scf::IfOp::create(builder, condition, false);
  inside(*branch.thenBlock(), loadsAreSafe ? Escapes::Loads : Escapes::Nothing, [&] {
    body();
    return Value();
  });
}

void Loops::finallyWhen(Value condition, std::function<void()> body) {
  current->deferred.emplace_back(condition, std::move(body));
}

void Loops::runDeferred() {
  for (const auto &[condition, body] : std::exchange(current->deferred, {}))
    when(condition, body);
}

void Loops::finish(ValueRange results) {
  runDeferred();
  kernel::YieldOp::create(builder, results);
}

Value Loops::once(Value key, Expr position, function_ref<Value()> compute, bool isLoad) {
  for (Scope *scope = current; scope; scope = scope->parent)
    if (Value known = scope->known.lookup({key, position}))
      return known;

  OpBuilder::InsertionGuard guard(builder);
  llvm::SaveAndRestore moved(current);
  while (current->escapes >= (isLoad ? Escapes::Loads : Escapes::Everything) &&
         llvm::none_of(current->variables, [&](Expr v) { return position.mentions(v); })) {
    builder.setInsertionPoint(current->owner);
    current = current->parent;
  }
  Value value = compute();
  remember(key, position, value);
  return value;
}

void Loops::remember(Value key, Expr position, Value value) {
  current->known[{key, position}] = value;
}

} // namespace ingot::schedule
