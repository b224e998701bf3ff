// Reads and writes at positions that tensors give.

#include "Formulas.h"
#include "Lowering.h"
#include "Selection.h"

#include "llvm/ADT/StringSwitch.h"

namespace ingot::decompose {
namespace {

/// Counts negative positions from the end. Those still out of range make the run fail.
Tensor wrapped(Tensor index, Expr size) {
  index = index.to(DType::I64);
  return where(index < 0, index + sizeLike(index, size), index);
}

bool isMask(Tensor index) { return index && index.dtype() <= DType::U8; }

/// NumPy's advanced indexing. The index tensors broadcast to one block of axes, which replaces the
/// indexed axes where they are adjacent and otherwise goes first.
class Selection {
public:
  Selection(Tensor x, llvm::ArrayRef<Tensor> list) : rank(x.rank()) {
    expect(std::ssize(list) <= rank, "at most one index for each axis");
    for (auto [axis, index] : llvm::enumerate(list.take_front(rank))) {
      if (!index)
        continue;
      axes.push_back(axis);
      indices.push_back(wrapped(index, x.size(axis)));
      block = broadcastShapes(block, index.shape());
    }
    bool adjacent = !axes.empty() && axes.back() - axes.front() < std::ssize(axes);
    start = adjacent ? axes.front() : 0;
    for (int64_t axis = 0; axis < rank; ++axis)
      if (!llvm::is_contained(axes, axis))
        shape.push_back(x.size(axis));
    shape.insert(shape.begin() + start, block.begin(), block.end());
    for (Tensor &index : indices)
      index = spread(index);
  }

  /// Broadcasts what has the block's shape to the selection's.
  Tensor spread(Tensor x) const {
    return x.expand(block).view(shape,
                                [&](Sizes at) { return Shape(at.slice(start, block.size())); });
  }

  Tensor read(Tensor x) const {
    return axes.empty() ? x : gather(x, shape, [&](Sizes at) { return map(at); }, axes, indices);
  }

  Tensor write(Tensor x, Tensor values, std::optional<Combiner> combiner) const {
    if (sym::product(shape) == 0)
      return x;
    if (combiner)
      combiner = combinerFor(*combiner, x.dtype());
    return scatter(
        x, values.to(x.dtype()).expand(shape), [&](Sizes at) { return map(at); }, axes, indices,
        combiner);
  }

  int64_t lastOfBlock() const { return start + std::ssize(block) - 1; }

  Shape shape;

private:
  Shape map(Sizes at) const {
    Shape source = joined(at.take_front(start), at.drop_front(start + block.size()));
    for (int64_t axis : axes)
      source = inserted(source, axis, 0);
    return source;
  }

  int64_t rank, start = 0;
  Integers axes;
  Tensors indices;
  Shape block;
};

/// Puts in each mask's place one index tensor for each of its axes.
Tensors withoutMasks(const Tensors &list, llvm::function_ref<Tensors(Tensor)> indicesOf) {
  Tensors indices;
  for (Tensor index : list)
    llvm::append_range(indices, isMask(index) ? indicesOf(index.to(DType::Bool)) : Tensors{index});
  return indices;
}

/// The selection as it would be if each mask had one true element.
Selection withOneTrue(Call &c) {
  auto first = [&](Tensor mask) { return Tensors(mask.rank(), c.full({1}, DType::I64, 0)); };
  return Selection(c.tensor(0), withoutMasks(c.tensors("indices"), first));
}

/// The selection, where each mask has `count` true elements.
Selection withTrue(Call &c, Expr count) {
  auto found = [&](Tensor mask) { return indicesOfTrue(mask, count); };
  return Selection(c.tensor(0), withoutMasks(c.tensors("indices"), found));
}

bool hasScalarMask(const Tensors &indices) {
  return llvm::any_of(indices, [](Tensor index) { return isMask(index) && index.rank() == 0; });
}

Tensor index(Call &c) {
  Tensor x = c.tensor(0);
  Tensors indices = c.tensors("indices");
  if (llvm::none_of(indices, isMask))
    return Selection(x, indices).read(x);
  if (hasScalarMask(indices))
    return c.refuse("with a mask of rank 0");
  return withTrue(c, c.size(withOneTrue(c).lastOfBlock())).read(x);
}

/// For each true element, how many come before it in row-major order; 0 for the others.
Tensor ranksOfTrue(Tensor mask) {
  Tensor counts = scan(Combiner::Sum, flatten(mask).to(DType::I64), 0).reshape(mask.shape());
  return where(mask, counts - 1, 0);
}

Tensor withoutLeadingOnes(Tensor x, int64_t rank) {
  return x.rank() > rank ? x.reshape(x.shape().take_back(rank)) : x;
}

/// `x[:, ..., mask] = values`, where the mask's axes begin at `first`.
Tensor putUnderMask(Tensor x, int64_t first, Tensor mask, Tensor values, bool accumulate) {
  if (!expect(first + mask.rank() <= x.rank(), "at most one index for each axis"))
    return {};
  for (auto [size, indexed] : llvm::zip(mask.shape(), x.shape().drop_front(first)))
    expectEqual(size, indexed, x.shape());
  int64_t rank = x.rank() - mask.rank() + 1;
  values = withRank(withoutLeadingOnes(values, rank), rank).to(x.dtype());
  if (isEmpty(values))
    return x;
  if (values.size(first) == 1) {
    Shape shape = erased(values.shape(), first);
    shape.insert(shape.begin() + first, mask.rank(), 1);
    values = values.reshape(shape);
  } else {
    // A dynamic number of values may turn out to be 1, which broadcasts, or 0.
    Expr count = values.size(first);
    Tensor trues = sumAll(mask.to(DType::I64)), given = sizeLike(trues, count);
    require(eq(trues, given) | eq(given, 1), "the mask does not select one element for each value");
    values = padAlong(values, first, max(count, 1), [](Expr i) { return i; }, 0);
    values = selectAlong(values, first, minimum(ranksOfTrue(mask), maximum(given - 1, 0)));
  }
  mask = mask.view(x.shape(), [&](Sizes at) { return Shape(at.slice(first, mask.rank())); });
  return where(mask, accumulate ? add(x, values) : values, x);
}

Tensor indexPut(Call &c) {
  Tensor x = c.tensor(0), values = c.tensor("values");
  Tensors indices = c.tensors("indices");
  bool accumulate = c.flag("accumulate");
  auto *mask = llvm::find_if(indices, isMask);
  Expr count = 1;
  if (mask != indices.end()) {
    if (llvm::count_if(indices, [](Tensor index) { return bool(index); }) == 1)
      return putUnderMask(x, mask - indices.begin(), mask->to(DType::Bool), values, accumulate);
    if (hasScalarMask(indices))
      return c.refuse("with a mask of rank 0 beside another index tensor");
    // The other indices say how many elements the mask must select.
    Selection rest = withOneTrue(c);
    if (c.refused())
      return {};
    count = rest.shape[rest.lastOfBlock()];
    if (count == 1)
      return c.refuse("with a mask beside nothing but other masks and single indices");
  }
  Selection selection = withTrue(c, count);
  values = withoutLeadingOnes(values, selection.shape.size());
  return accumulate ? selection.write(widen(x), values, Combiner::Sum)
                    : selection.write(x, values, {});
}

/// The indices of `_unsafe_masked_index` may be out of range where the mask is false.
Selection clampedSelection(Call &c) {
  Tensor x = c.tensor(0);
  Tensors indices = c.tensors("indices");
  for (auto [index, size] : llvm::zip(indices, x.shape()))
    if (index)
      index = clamp(index, sizeLike(index, -size), sizeLike(index, size - 1));
  return Selection(x, indices);
}

Tensor maskedIndex(Call &c) {
  Tensor x = c.tensor(0), fill = c.as("fill", x.dtype());
  if (isEmpty(x))
    return fill.expand(c.shape());
  return where(c.tensor("mask"), clampedSelection(c).read(x), fill);
}

Tensor maskedIndexAdd(Call &c) {
  Tensor values = where(c.tensor("mask"), c.tensor("values"), 0);
  return clampedSelection(c).write(widen(c.tensor(0)), values, Combiner::Sum);
}

Tensor maskedScatter(Call &c) {
  Tensor source = flatten(c.tensor("source")), mask = c.as("mask", DType::Bool).expand(c.shape());
  if (isEmpty(source))
    return c.tensor(0).expand(c.shape());
  // Elements that the mask leaves alone read the first, so a dynamic source needs one.
  if (source.size(0).range().min == 0) {
    require(~mask | (sizeLike(c.range(1), source.size(0)) > 0),
            "masked_scatter: the source is empty");
    source = padAlong(source, 0, max(source.size(0), 1), [](Expr i) { return i; }, 0);
  }
  return where(mask, selectAlong(source, 0, ranksOfTrue(mask)), c.tensor(0));
}

Tensor indexSelect(Call &c) {
  Tensor x = atLeast1D(c.tensor(0));
  return selectAlong(x, c.axis("dim", x.rank()), flatten(c.tensor("index")));
}

Tensor gatherAlongDim(Call &c) {
  Tensor x = atLeast1D(c.tensor(0));
  return gatherAlong(x, c.axis("dim", x.rank()), atLeast1D(c.tensor("index")));
}

Tensor take(Call &c) {
  Tensor x = flatten(c.tensor(0));
  return selectAlong(x, 0, wrapped(c.tensor(1), x.numel())).reshape(c.shape());
}

Tensor takeAlongDim(Call &c) {
  if (!c.has("dim"))
    return take(c);
  Tensor x = atLeast1D(c.tensor(0));
  int64_t axis = c.axis("dim", x.rank());
  return gatherAlong(x.expand(replaced(c.shape(), axis, x.size(axis))), axis,
                     wrapped(c.tensor("indices"), x.size(axis)).expand(c.shape()));
}

Tensor put(Call &c) {
  Tensor x = flatten(c.tensor(0));
  Tensor index = wrapped(flatten(c.tensor("index")), x.numel());
  Tensor source = flatten(c.tensor("source"));
  return (c.flag("accumulate") ? scatterAlong(widen(x), 0, index, source, Combiner::Sum)
                               : scatterAlong(x, 0, index, source))
      .reshape(c.shape());
}

/// Writes `updates` into `x` along `dim`, combining them as `mode` says.
Tensor combineInto(Call &c, Tensor index, Tensor updates, llvm::StringRef mode) {
  Tensor x = atLeast1D(c.tensor(0));
  int64_t axis = c.axis("dim", x.rank());
  if (mode.empty())
    return scatterAlong(x, axis, index, updates);
  x = widen(x);
  auto [combiner, identity] = llvm::StringSwitch<std::pair<Combiner, Operand>>(mode)
                                  .Cases({"amax", "max"}, {Combiner::Max, lowest(x.dtype())})
                                  .Cases({"amin", "min"}, {Combiner::Min, highest(x.dtype())})
                                  .Cases({"prod", "multiply"}, {Combiner::Prod, 1})
                                  .Default({Combiner::Sum, 0});
  bool includeSelf = c.flag("include_self", true);
  if (!includeSelf)
    x = scatterAlong(x, axis, index, c.full({}, x.dtype(), identity));
  x = scatterAlong(x, axis, index, updates, combiner);
  if (mode != "mean")
    return x;
  Tensor counts = scatterAlong(c.full(x.shape(), DType::I64, includeSelf), axis, index,
                               c.full({}, DType::I64, 1), Combiner::Sum);
  counts = maximum(counts, 1);
  return isFloat(x.dtype()) ? x / counts.to(x.dtype()) : floorDivide(x.to(DType::I64), counts);
}

Tensor scatterAlongDim(Call &c) {
  Tensor index = atLeast1D(c.tensor("index"));
  if (isEmpty(index))
    return c.tensor(0);
  // `src` may be larger than `index`.
  Tensor updates =
      c.has("value")
          ? c.as("value", c.dtype())
          : atLeast1D(c.tensor("src")).view(index.shape(), [](Sizes at) { return Shape(at); });
  return combineInto(c, index, updates, c.name() == "scatter_add" ? "sum" : c.string("reduce"));
}

/// As `combineInto`, where one index serves a whole slice.
Tensor combineSlices(Call &c, Tensor index, Tensor updates, llvm::StringRef mode) {
  Tensor x = atLeast1D(c.tensor(0));
  int64_t axis = c.axis("dim", x.rank());
  index = alongAxis(index, axis, x.rank()).expand(replaced(x.shape(), axis, index.numel()));
  return combineInto(c, index, updates, mode);
}

Tensor indexCopy(Call &c) { return combineSlices(c, c.tensor("index"), c.tensor("source"), ""); }

Tensor indexAdd(Call &c) {
  return combineSlices(c, c.tensor("index"), scaled(c, widen(c.tensor("source")), "alpha"), "sum");
}

Tensor indexReduce(Call &c) {
  return combineSlices(c, c.tensor("index"), c.tensor("source"), c.string("reduce"));
}

Tensor indexFill(Call &c) {
  Tensor x = atLeast1D(c.tensor(0));
  Tensor index = wrapped(c.tensor("index"), x.size(c.axis("dim", x.rank())));
  return combineSlices(c, index, c.as("value", x.dtype()), "");
}

/// Shrinks the rows that are looked up to a norm of at most `max_norm`.
Tensor embeddingRenorm(Call &c) {
  Tensor table = widen(c.tensor(0)), norms = vectorNorm(table, c.real("norm_type"), {1});
  Tensor used = scatterAlong(c.full(norms.shape(), DType::Bool, 0), 0,
                             wrapped(flatten(c.tensor("indices")), table.size(0)),
                             c.full({}, DType::Bool, 1));
  double limit = c.real("max_norm");
  return table * where(used & (norms > limit), limit / (norms + 1e-7), 1).unsqueeze(1);
}

Tensor oneHot(Call &c) {
  Tensor classes = c.as(0, DType::I64);
  Expr count = c.size(-1);
  require((classes >= 0) & (classes < sizeLike(classes, count)),
          "one_hot: a class is negative or not less than num_classes");
  return eq(classes.unsqueeze(-1), c.range(count));
}

/// The results after the first exist for eager's backward pass, and differ between its devices.
Tensor embeddingBag(Call &c) {
  constexpr int64_t kMean = 1, kMax = 2;
  Tensor indices = flatten(c.as("indices", DType::I64)), offsets = c.as("offsets", DType::I64);
  Tensor rows = widen(selectAlong(c.tensor("weight"), 0, indices));
  if (c.has("per_sample_weights"))
    rows = rows * c.as("per_sample_weights", rows.dtype()).reshape({indices.numel(), 1});

  // Padding, and whatever follows the last offset that is included, goes to a spare bag.
  Expr bags = c.size(0);
  Tensor starts = scatterAlong(c.full({indices.numel() + 1}, DType::I64, 0), 0, offsets,
                               fullLike(offsets, 1), Combiner::Sum);
  Tensor bag = scan(Combiner::Sum, starts, 0).slice(0, 0, indices.numel()) - 1;
  // The public operator counts a negative index from the end. To the others, -1 means none.
  Expr padding = c.expr("padding_idx", -1);
  if (c.name() == "embedding_bag" && c.integer("padding_idx") < 0)
    padding = padding + c.tensor("weight").size(0);
  Tensor slot = where(eq(indices, sizeLike(indices, padding)), sizeLike(bag, bags), bag);
  auto perBag = [&](Combiner combiner, Operand identity, Tensor values) {
    Tensor totals = c.full({bags + 1, values.size(1)}, values.dtype(), identity);
    return scatterAlong(totals, 0, slot.unsqueeze(1).expand(values.shape()), values, combiner)
        .slice(0, 0, bags);
  };
  Tensor counts = perBag(Combiner::Sum, 0, c.full({indices.numel(), 1}, DType::I64, 1));
  int64_t mode = c.integer("mode");
  Tensor pooled = mode == kMax ? where(counts > 0, perBag(Combiner::Max, -kInfinity, rows), 0)
                               : perBag(Combiner::Sum, 0, rows);
  return mode == kMean ? pooled / maximum(counts, 1).to(rows.dtype()) : pooled;
}

const Lowering kLowerings[] = {
    {"index _unsafe_index", index},
    {"index_put _unsafe_index_put", indexPut},
    {"_unsafe_masked_index", maskedIndex},
    {"_unsafe_masked_index_put_accumulate", maskedIndexAdd},
    {"masked_scatter", maskedScatter},
    {"embedding", [](Call &c) { return selectAlong(c.tensor("weight"), 0, c.tensor("indices")); }},
    {"embedding_bag _embedding_bag _embedding_bag_forward_only", embeddingBag},
    {"embedding_renorm", embeddingRenorm},
    {"index_select", indexSelect},
    {"gather", gatherAlongDim},
    {"take", take},
    {"take_along_dim", takeAlongDim},
    {"put", put},
    {"scatter scatter_add scatter_reduce", scatterAlongDim},
    {"index_copy", indexCopy},
    {"index_add", indexAdd},
    {"index_reduce", indexReduce},
    {"index_fill", indexFill},
    {"one_hot", oneHot},
};

} // namespace

Lowerings indexingLowerings() { return kLowerings; }

} // namespace ingot::decompose
