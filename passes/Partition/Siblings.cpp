// Merges kernels of which neither needs the other. A backward pass has many: it reads one gradient
// for an input, a weight and a bias, and recomputes an activation beside its derivative.

#include "Grouping.h"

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

class SiblingMerger {
public:
  SiblingMerger(Groups &order, const Storage &storage) : order(order), storage(storage) {}

  void run() {
    for (const auto &group : order)
      for (Group *producer : group->producers)
        consumers[producer].push_back(group.get());
    for (size_t first = 0; first < order.size(); ++first)
      if (isMovable(*order[first]) && sink(first))
        merged.push_back(std::move(order[first]));
    std::erase(order, nullptr);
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
      // What follows may use a size that this gives a value, which no operand shows.
      if (isControl(host.members.front().first))
        break;
      if (llvm::any_of(host.producers, [&](Group *group) { return waiting.contains(group); })) {
        waiting.insert(&host);
        continue;
      }
      if (!fits(guest, host) || !pays(guest, host))
        continue;
      for (Operation *member : guest.members.keys())
        host.members[member] = {0, host.domain.back()};
      host.producers.insert_range(guest.producers);
      for (Group *producer : guest.producers)
        consumers[producer].push_back(&host);
      for (Group *consumer : consumers.lookup(&guest)) {
        consumer->producers.remove(&guest);
        consumer->producers.insert(&host);
        consumers[&host].push_back(consumer);
      }
      auto at = [&](size_t index) {
        return std::next(order.begin(), static_cast<ptrdiff_t>(index));
      };
      std::stable_partition(at(first + 1), at(place + 1),
                            [&](const auto &group) { return !waiting.contains(group.get()); });
      return true;
    }
    return false;
  }

  Groups &order;
  const Storage &storage;
  DenseMap<Group *, SmallVector<Group *>> consumers;
  Groups merged; ///< `consumers` may still point to them
};

} // namespace

void mergeSiblings(Groups &order, const Storage &storage) { SiblingMerger(order, storage).run(); }

} // namespace ingot::partition
