// Merges kernels of which neither needs the other. A backward pass has many: it reads one gradient
// for an input, a weight and a bias, and recomputes an activation beside its derivative.

#include "Siblings.h"

#include "ingot/Dialect/Prim/Effects.h"
#include "ingot/Dialect/Prim/Numerics.h"
#include "ingot/Passes/Autodiff.h"

using namespace mlir;
using namespace ingot::prim;
using ingot::kernel::Kind;

namespace ingot::partition {
namespace {

/// How many launches a kernel may be put off by, which keeps its operands alive that long.
constexpr size_t kReach = 16;
/// A kernel that reads less than this costs little more than its launch.
constexpr int64_t kFewBytes = 1 << 20;
constexpr size_t kMostMembers = 12;

int64_t bytesOf(Value value) {
  return estimate(typeOf(value).getNumElements()) * byteSize(dtypeOf(value));
}

class SiblingMerger {
public:
  SiblingMerger(Groups &order, const Storage &storage) : order(order), storage(storage) {}

  void run() {
    for (size_t first = 0; first < order.size();)
      if (!isMovable(*order[first]) || !sink(first))
        ++first;
    for (auto [place, group] : llvm::enumerate(order))
      group->place = place;
  }

private:
  bool isMovable(const Group &group) const {
    return group.kind <= Kind::Reduction && llvm::all_of(group.members.keys(), [&](Operation *op) {
             return op->getNumResults() == 1 && !storage.isConstant(op) &&
                    (group.kind == Kind::Reduction ||
                     typeOf(op->getResult(0)).getNumElements() == group.domain[0]);
           });
  }

  static bool loops(const Group &group) {
    return llvm::any_of(group.members.keys(), llvm::IsaPred<ReduceOp>);
  }

  bool fits(const Group &guest, const Group &host) const {
    if (guest.members.size() + host.members.size() > kMostMembers)
      return false;
    if (guest.kind == host.kind)
      return guest.domain == host.domain && loops(guest) == loops(host) && isMovable(host);
    return guest.kind == Kind::Pointwise && !loops(guest) &&
           guest.domain[0] == sym::product(host.domain) &&
           (host.kind == Kind::Gemm ? !host.paired : isMovable(host) && host.domain[1] != 1);
  }

  /// What a kernel reads, less the operands of its main loop.
  SetVector<Value> inputsOf(const Group &group) const {
    SetVector<Value> inputs;
    for (Operation *member : group.members.keys())
      if (!isProduct(member))
        for (const Read &read : storage.readsOf(member, std::nullopt))
          if (!group.members.contains(read.tensor.getDefiningOp()))
            inputs.insert(read.tensor);
    return inputs;
  }

  /// Whether the two share most of what the guest reads, or both read little.
  bool pays(const Group &guest, const Group &host) const {
    SetVector<Value> hosted = inputsOf(host);
    int64_t own = 0, shared = 0, others = 0;
    for (Value input : inputsOf(guest))
      (hosted.remove(input) ? shared : own) += bytesOf(input);
    for (Value input : hosted)
      others += bytesOf(input);
    return (shared > 0 && shared >= own) || (guest.kind == host.kind && own < kFewBytes &&
                                             others < kFewBytes * std::ssize(host.members));
  }

  /// Moves a kernel into a later one, and the kernels that need it after that.
  bool sink(size_t first) {
    Group &guest = *order[first];
    DenseSet<Group *> waiting{&guest};
    for (size_t place = first + 1; place < std::min(order.size(), first + kReach); ++place) {
      Group &host = *order[place];
      if (llvm::any_of(host.producers, [&](Group *group) { return waiting.contains(group); })) {
        waiting.insert(&host);
        continue;
      }
      if (!fits(guest, host) || !pays(guest, host))
        continue;
      for (Operation *member : guest.members.keys())
        host.members[member] = {0, host.domain.back()};
      host.producers.insert_range(guest.producers);
      for (const auto &group : order)
        if (group->producers.remove(&guest))
          group->producers.insert(&host);
      auto at = [&](size_t index) {
        return std::next(order.begin(), static_cast<ptrdiff_t>(index));
      };
      std::stable_partition(at(first + 1), at(place + 1),
                            [&](const auto &group) { return !waiting.contains(group.get()); });
      order.erase(at(first));
      return true;
    }
    return false;
  }

  Groups &order;
  const Storage &storage;
};

} // namespace

bool isTraining(Block &body) {
  return body.getParentOp()->getParentOp()->hasAttr(autodiff::kSavedAttribute) &&
         !followsEager(body.getParentOp());
}

bool readsNoMoreThanItsSize(Operation *op, const Storage &storage) {
  int64_t bytes = 0, own = bytesOf(op->getResult(0));
  for (const Read &read : storage.readsOf(op, std::nullopt))
    bytes += bytesOf(read.tensor);
  // The slack is for vectors that are broadcast along rows or columns.
  return bytes <= own + own / 16;
}

void mergeSiblings(Block &body, Groups &order, const Storage &storage) {
  if (isTraining(body) &&
      llvm::none_of(body, [](Operation &op) { return op.hasAttr(kOrderedAttribute); }))
    SiblingMerger(order, storage).run();
}

} // namespace ingot::partition
