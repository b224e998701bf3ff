// The gradient of a view, as a view, a pad or a sum of the view's own gradient.
//
// The view's axes are cut into digits, until each index of the source is an affine function of
// them. A digit that no index mentions is a broadcast, and is summed. The others are solved for,
// from the largest stride down; where windows overlap, all digits but one are summed instead.

#include "Step.h"

#include "ingot/Dialect/Prim/Access.h"

using ingot::sym::Atom;
using ingot::sym::Expr;
using ingot::sym::Shape;

namespace ingot::autodiff {
namespace {

struct Digit {
  int64_t axis; ///< Of the gradient, once that is reshaped
  Expr extent, stride;
};

/// An index of the source: `offset` plus each digit times its stride.
struct Index {
  Expr offset;
  llvm::SmallVector<Digit> digits;
};

/// An axis of `shape`, and how many of its positions make a low digit that removes a division.
std::optional<std::pair<size_t, Expr>> findCut(Expr e, Sizes shape) {
  for (const sym::Term &term : e.terms()) {
    for (const Atom *atom : term.factors) {
      if (atom->kind != Atom::FloorDiv && atom->kind != Atom::Mod)
        continue;
      if (auto inner = findCut(atom->lhs, shape))
        return inner;
      Shape variables = axisVariables(shape);
      for (auto [axis, variable] : llvm::enumerate(variables)) {
        if (!atom->lhs.mentions(variable))
          continue;
        std::optional<Expr> step = sym::coefficientOf(atom->lhs, variable);
        std::optional<Expr> low = step ? sym::exactDiv(atom->rhs, *step) : std::nullopt;
        if (low && *low != 1 && *low != shape[axis] && !low->hasVariables() &&
            low->range().min >= 0 && sym::exactDiv(shape[axis], *low))
          return std::pair(axis, *low);
      }
    }
  }
  return std::nullopt;
}

class Inverse {
public:
  /// `map` is over `domain`, which has as many elements as the view. It indexes `source`.
  Inverse(Sizes domain, Sizes map, Sizes source) : shape(domain), map(map), source(source) {}

  bool solve() {
    while (cutOnce()) {
    }
    Shape variables = axisVariables(shape);
    uses.assign(shape.size(), 0);
    for (Expr e : map) {
      Index &index = indices.emplace_back(Index{e});
      for (auto [axis, variable] : llvm::enumerate(variables)) {
        if (!e.mentions(variable))
          continue;
        std::optional<Expr> stride = sym::coefficientOf(e, variable);
        if (!stride || stride->hasVariables() || uses[axis]++ > 0 ||
            (stride->range().min < 0 && stride->range().max > 0))
          return false;
        index.digits.push_back({static_cast<int64_t>(axis), shape[axis], *stride});
        index.offset = index.offset - *stride * variable;
      }
    }
    return true;
  }

  void giveTo(Step &s) {
    llvm::SmallVector<int64_t> broadcast;
    for (auto [axis, count] : llvm::enumerate(uses))
      if (count == 0 && shape[axis] != 1)
        broadcast.push_back(static_cast<int64_t>(axis));
    grad = reduce(Combiner::Sum, s.grad.reshape(shape), broadcast, /*keepAxes=*/true);
    for (Index &index : indices)
      sortDigits(index);

    Sizes whole = s.operand(0).shape();
    if (!llvm::all_of(indices, isDense))
      return s.give(0, spread().reshape(whole));
    Tensor box = asBox();
    Shape start = llvm::map_to_vector<4>(indices, [](const Index &index) { return index.offset; });
    if (Sizes(source) == whole)
      return s.giveBox(0, box, start);
    s.give(0,
           pad(box, source, [&](Sizes at) { return Shape{at[0] - start[0]}; }, 0).reshape(whole));
  }

private:
  bool cutOnce() {
    for (Expr e : map) {
      auto cut = findCut(e, shape);
      if (!cut)
        continue;
      auto [axis, low] = *cut;
      shape[axis] = sym::floorDiv(shape[axis], low);
      shape.insert(shape.begin() + axis + 1, low);
      Shape at = axisVariables(shape);
      at[axis] = at[axis] * low + at[axis + 1];
      at.erase(at.begin() + axis + 1);
      map = applyMap(map, at);
      return true;
    }
    return false;
  }

  /// Makes the strides positive, and puts the largest first.
  void sortDigits(Index &index) {
    for (Digit &digit : index.digits) {
      if (digit.stride.range().min >= 0)
        continue;
      grad = grad.slice(digit.axis, digit.extent - 1, digit.extent, -1);
      index.offset = index.offset + digit.stride * (digit.extent - 1);
      digit.stride = -digit.stride;
    }
    llvm::stable_sort(index.digits, [](const Digit &a, const Digit &b) {
      return estimate(a.stride) > estimate(b.stride);
    });
  }

  /// Whether the digits count through a range of positions, each once.
  static bool isDense(const Index &index) {
    Expr next = 1;
    for (const Digit &digit : llvm::reverse(index.digits)) {
      if (digit.stride != next)
        return false;
      next = next * digit.extent;
    }
    return true;
  }

  static bool overlaps(const Index &index) {
    Expr reach = 0;
    for (const Digit &digit : llvm::reverse(index.digits)) {
      if (!sym::provablyLess(reach, digit.stride))
        return true;
      reach = reach + digit.stride * (digit.extent - 1);
    }
    return false;
  }

  Tensor asBox() const {
    llvm::SmallVector<Shape> extents;
    for (const Index &index : indices)
      extents.push_back(
          llvm::map_to_vector<4>(index.digits, [](const Digit &digit) { return digit.extent; }));
    return grad.view(llvm::map_to_vector(extents, sym::product), [&](Sizes at) {
      Shape digits(shape.size(), 0);
      for (auto [index, position, sizes] : llvm::zip(indices, at, extents))
        for (auto [digit, value] : llvm::zip(index.digits, sym::delinearize(position, sizes)))
          digits[digit.axis] = value;
      return digits;
    });
  }

  Tensor spread() {
    llvm::SmallVector<std::pair<size_t, Digit>> summed;
    for (auto [axis, index] : llvm::enumerate(indices)) {
      while (overlaps(index)) {
        auto *shortest = llvm::min_element(index.digits, [](const Digit &a, const Digit &b) {
          return estimate(a.extent) < estimate(b.extent);
        });
        summed.emplace_back(axis, *shortest);
        index.digits.erase(shortest);
      }
    }
    Shape domain(source);
    for (const Digit &digit : llvm::make_second_range(summed))
      domain.push_back(digit.extent);

    // What the digits leave of an index must be 0, so it indexes a further axis of size 1.
    Tensor padded = grad.reshape(joined(grad.shape(), Shape(source.size(), 1)));
    auto solve = [&](Sizes at) {
      Shape digits(shape.size(), 0), rest(at.take_front(source.size()));
      for (auto [each, value] : llvm::zip(summed, at.drop_front(source.size()))) {
        digits[each.second.axis] = value;
        rest[each.first] = rest[each.first] - value * each.second.stride;
      }
      for (auto [index, left] : llvm::zip(indices, rest)) {
        left = left - index.offset;
        for (const Digit &digit : index.digits) {
          digits[digit.axis] = sym::floorDiv(left, digit.stride);
          left = sym::mod(left, digit.stride);
        }
      }
      return joined(digits, rest);
    };
    return reduce(Combiner::Sum, pad(padded, domain, solve, 0),
                  llvm::to_vector(llvm::seq<int64_t>(std::ssize(source), std::ssize(domain))));
  }

  Shape shape, map, source;
  llvm::SmallVector<int> uses; ///< How many indices mention each digit
  llvm::SmallVector<Index> indices;
  Tensor grad;
};

/// Right for any map, but updates that may collide run one after another.
Tensor scatterBack(Tensor grad, Sizes source, Sizes map) {
  Expr inside = 1;
  Shape clamped;
  for (auto [index, size] : llvm::zip(map, source)) {
    inside = inside * isWithin(index, size);
    clamped.push_back(sym::min(sym::max(index, 0), size - 1));
  }
  mlir::ImplicitLocOpBuilder &builder = grad.getBuilder();
  grad = widened(grad);
  if (inside != 1)
    grad = where(ne(iota(builder, grad.shape(), [&](Sizes) { return inside; }), 0), grad, 0);
  return scatter(
      full(builder, source, grad.dtype(), 0), grad, [&](Sizes) { return clamped; }, {}, {},
      Combiner::Sum);
}

} // namespace

void differentiateView(Step &s, Sizes map, bool padded) {
  Tensor source = s.operand(0), grad = s.grad;
  if (!s.needs(0) || source.numel() == 0)
    return;
  Expr position = sym::linearize(map, source.shape()), count = grad.numel();
  if (!padded && count == source.numel() && position == genericElement(grad.value()).position)
    return s.give(0, grad.reshape(source.shape()));

  // Axes that do not line up may do so once the view, or then its source, is flat.
  Shape flatIndices = sym::delinearize(axisVariables(count)[0], grad.shape());
  llvm::SmallVector<Inverse, 4> attempts = {{grad.shape(), map, source.shape()},
                                            {count, applyMap(map, flatIndices), source.shape()}};
  if (!padded)
    attempts.append({{grad.shape(), position, source.numel()},
                     {count, applyMap(position, flatIndices), source.numel()}});
  for (Inverse &inverse : attempts)
    if (inverse.solve())
      return inverse.giveTo(s);
  s.give(0, scatterBack(grad, source.shape(), map));
}

} // namespace ingot::autodiff
