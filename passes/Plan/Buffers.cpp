#include "Buffers.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/External.h"

using namespace mlir;
using ingot::prim::lookThroughReshapes;

namespace ingot {

BufferAssignment::BufferAssignment(Block &body) {
  constexpr size_t kAtExit = std::numeric_limits<size_t>::max();
  for (auto [time, op] : llvm::enumerate(body)) {
    if (auto write = dyn_cast<prim::WriteOp>(op)) {
      lastUse[lookThroughReshapes(write.getValue())] = kAtExit;
      writtenTo.try_emplace(lookThroughReshapes(write.getValue()), write.getTarget());
    } else if (!isa<prim::ViewOp>(op)) {
      for (Value operand : op.getOperands()) {
        size_t &last = lastUse[lookThroughReshapes(operand)];
        last = std::max(last, isa<kernel::CallOp>(op) || prim::isOpaque(&op) ? time : kAtExit);
      }
    }
  }
  for (auto [time, op] : llvm::enumerate(body)) {
    SmallVector<int64_t> updates;
    if (auto listed = op.getAttrOfType<DenseI64ArrayAttr>("updates"))
      updates.assign(listed.asArrayRef());
    else if (auto loop = dyn_cast<prim::LoopOp>(op))
      updates = prim::updatesOf(loop);
    else
      continue;
    auto inputs = llvm::map_to_vector(op.getOperands(), lookThroughReshapes);
    for (auto [result, input] : llvm::zip(op.getResults(), updates))
      if (input >= 0 && lastUse[inputs[input]] == time && llvm::count(inputs, inputs[input]) == 1)
        successor[inputs[input]] = result;
  }

  // The caller's memory and the state are updated in place only on the way to their final value.
  for (auto write : body.getOps<prim::WriteOp>()) {
    const SmallVector<Value> chain = chainFrom(write.getTarget());
    if (chain.back() == lookThroughReshapes(write.getValue()))
      for (Value link : chain)
        homes[link] = write.getTarget();
  }
  for (auto [index, result] : llvm::enumerate(body.getTerminator()->getOperands()))
    returnedAs.try_emplace(lookThroughReshapes(result), index);
  for (auto [time, op] : llvm::enumerate(body))
    if (isa<kernel::CallOp, prim::EmptyOp>(op) || prim::isOpaque(&op))
      for (Value result : op.getResults())
        if (!homes.contains(result))
          place(result, time);
}

SmallVector<Value> BufferAssignment::chainFrom(Value first) const {
  SmallVector<Value> chain{first};
  while (Value next = successor.lookup(chain.back()))
    chain.push_back(next);
  return chain;
}

void BufferAssignment::place(Value first, size_t definedAt) {
  const SmallVector<Value> chain = chainFrom(first);
  Value home = first, target = writtenTo.lookup(chain.back());
  if (target && (!lastUse.contains(target) || lastUse[target] < definedAt))
    home = target;
  else if (auto output = returnedAs.find(chain.back()); output != returnedAs.end())
    outputs[home] = output->second;
  for (Value link : chain)
    homes[link] = home;
}

Value BufferAssignment::homeOf(Value tensor) const {
  Value base = lookThroughReshapes(tensor);
  return homes.lookup_or(base, base);
}

std::optional<unsigned> BufferAssignment::outputFor(Value home) const {
  auto found = outputs.find(home);
  return found == outputs.end() ? std::nullopt : std::optional(found->second);
}

} // namespace ingot
