// Operators that copy elements to new places: joining, repeating, padding and shuffling.

#include "Formulas.h"
#include "Lowering.h"
#include "Selection.h"

namespace ingot::decompose {
namespace {

//===- Joining --------------------------------------------------------------------------------===//

/// Joins the list of tensors, each prepared by `prepare`.
Tensor join(Call &c, int64_t axis, llvm::function_ref<Tensor(Tensor)> prepare) {
  Tensors parts;
  for (Tensor part : c.tensors(0))
    if (!isEmpty(part))
      parts.push_back(prepare(part.to(c.dtype())));
  auto hasRank = [&](Tensor part) { return part.rank() == c.rank() && axis < c.rank(); };
  if (!expect(!parts.empty() && llvm::all_of(parts, hasRank), "tensors that make up its result"))
    return {};
  // The other sizes are equal, but may be spelled with different symbols.
  for (Tensor &part : parts) {
    Shape shape = replaced(c.shape(), axis, part.size(axis));
    expectEqual(part.numel(), sym::product(shape), shape);
    part = part.expand(shape);
  }
  return concat(parts, axis);
}

Tensor cat(Call &c) {
  return join(c, c.axis("dim", c.rank()), [](Tensor x) { return x; });
}

Tensor stackAlongDim(Call &c) {
  int64_t axis = c.axis("dim", c.rank());
  return join(c, axis, [&](Tensor x) { return x.unsqueeze(std::min(axis, x.rank())); });
}

Tensor vstack(Call &c) {
  return join(c, 0, [](Tensor x) { return withRank(x, 2); });
}

Tensor dstack(Call &c) {
  return join(c, 2, [](Tensor x) { return x.rank() < 3 ? withRank(x, 2).unsqueeze(2) : x; });
}

Tensor columnStack(Call &c) {
  return join(c, 1, [](Tensor x) { return x.rank() < 2 ? x.reshape({x.numel(), 1}) : x; });
}

Tensor chunkCat(Call &c) {
  int64_t axis = c.rank() - 2;
  Expr chunks = c.size(axis);
  return join(c, axis + 1, [&](Tensor x) {
    x = withRank(x, axis + 1);
    x = padAlong(x, axis, ceilDiv(x.size(axis), chunks) * chunks, [](Expr i) { return i; }, 0);
    Expr length = floorDiv(sym::product(x.shape().drop_front(axis)), chunks);
    return x.reshape(joined(x.shape().take_front(axis), {chunks, length}));
  });
}

Tensor blockDiagonal(Call &c) {
  Tensors rows;
  Expr column = 0;
  for (Tensor block : c.tensors(0)) {
    block = withRank(block.to(c.dtype()), 2);
    if (block.size(0) != 0)
      rows.push_back(padAlong(block, 1, c.size(1), [&](Expr i) { return i - column; }, 0));
    column = column + block.size(1);
  }
  c.confirmSize(column, c.size(1));
  return expect(!rows.empty(), "tensors that make up its result") ? concat(rows, 0) : Tensor();
}

Tensor cartesianProduct(Call &c) {
  Tensors factors = c.tensors(0), columns;
  Shape grid;
  for (Tensor factor : factors)
    grid.push_back(factor.numel());
  for (auto [axis, factor] : llvm::enumerate(factors))
    columns.push_back(flatten(alongAxis(factor, axis, grid.size()).expand(grid)));
  return stack(columns, 1).reshape(c.shape());
}

//===- Repeating and reordering ---------------------------------------------------------------===//

Tensor repeat(Call &c) {
  Tensor x = withRank(c.tensor(0), c.rank());
  Shape counts = c.exprs(1);
  counts.insert(counts.begin(), std::max<int64_t>(c.rank() - std::ssize(counts), 0), 1);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    c.confirmSize(x.size(axis) * counts[axis], c.size(axis));
    x = viewAlong(x, axis, c.size(axis), [&](Expr i) { return mod(i, x.size(axis)); });
  }
  return x;
}

/// Position i of the result holds the number of runs that end at or before i.
Tensor runIndices(Call &c, Tensor lengths, Expr total) {
  Tensor ends = scan(Combiner::Sum, lengths.to(DType::I64), 0);
  require(lengths >= 0, "repeat_interleave: a repeat is negative");
  Tensor sum = sumAll(lengths.to(DType::I64));
  if (c.has("output_size"))
    require(eq(sum, sizeLike(sum, total)),
            "repeat_interleave: the repeats do not add up to output_size");
  else
    defineSize(sum, total, std::nullopt);
  Tensor marks =
      scatterAlong(c.full({total + 1}, DType::I64, 0), 0, ends, fullLike(ends, 1), Combiner::Sum);
  return scan(Combiner::Sum, marks, 0).slice(0, 0, total);
}

Tensor repeatInterleave(Call &c) {
  if (!c.has("self"))
    return runIndices(c, c.tensor("repeats"), c.size(0));
  Tensor x = c.has("dim") ? atLeast1D(c.tensor(0)) : flatten(c.tensor(0));
  int64_t axis = c.axis("dim", x.rank());
  Expr total = c.size(axis);
  if (c.isNumber("repeats")) {
    c.confirmSize(x.size(axis) * c.expr("repeats"), total);
    return viewAlong(x, axis, total, [&](Expr i) { return floorDiv(i, c.expr("repeats")); });
  }
  return selectAlong(x, axis, runIndices(c, c.tensor("repeats").expand({x.size(axis)}), total));
}

Tensor rolled(Tensor x, int64_t axis, Expr shift) {
  Expr size = x.size(axis);
  return viewAlong(x, axis, size, [&](Expr i) { return mod(i + mod(-shift, size), size); });
}

Tensor roll(Call &c) {
  Tensor x = c.tensor(0);
  Shape shifts = c.exprs("shifts");
  if (!expect(shifts.size() == std::max<size_t>(c.exprs("dims").size(), 1), "a shift for each dim"))
    return {};
  if (x.rank() == 0 || c.exprs("dims").empty())
    return rolled(flatten(x), 0, shifts[0]).reshape(x.shape());
  for (auto [axis, shift] : llvm::zip(c.axes("dims", x.rank()), shifts))
    x = rolled(x, axis, shift);
  return x;
}

template <int roundUp>
Tensor centerSpectrum(Call &c) {
  Tensor x = atLeast1D(c.tensor(0));
  for (int64_t axis : c.has("dim") ? c.axes("dim", x.rank()) : axesFrom(0, x.rank()))
    x = rolled(x, axis, floorDiv(x.size(axis) + roundUp, 2));
  return x;
}

Tensor flipDims(Call &c) {
  Tensor x = atLeast1D(c.tensor(0));
  for (int64_t axis : c.axes("dims", x.rank()))
    x = flip(x, axis);
  return x;
}

Tensor rot90(Call &c) {
  Tensor x = c.tensor(0);
  Integers plane = c.axes("dims", x.rank());
  if (!expect(plane.size() == 2 && plane[0] != plane[1], "two different axes"))
    return {};
  for (int64_t turns = c.integer("k") & 3; turns > 0; --turns)
    x = flip(x, plane[1]).transpose(plane[0], plane[1]);
  return x;
}

/// Splits the last three axes into `pieces`, reorders those and merges them into the result's.
Tensor shuffle(Call &c, Sizes pieces, Axes order) {
  Tensor x = c.tensor(0);
  Sizes batch = x.shape().drop_back(3);
  Integers full = axesFrom(0, batch.size());
  for (int64_t axis : order)
    full.push_back(batch.size() + axis);
  return x.reshape(joined(batch, pieces)).permute(full).reshape(c.shape());
}

Tensor pixelShuffle(Call &c) {
  Tensor x = c.tensor(0);
  Expr factor = c.expr("upscale_factor");
  return shuffle(c, {c.size(-3), factor, factor, x.size(-2), x.size(-1)}, {0, 3, 1, 4, 2});
}

Tensor pixelUnshuffle(Call &c) {
  Expr factor = c.expr("downscale_factor");
  Sizes image = c.shape().take_back(2);
  return shuffle(c, {c.tensor(0).size(-3), image[0], factor, image[1], factor}, {0, 2, 4, 1, 3});
}

Tensor channelShuffle(Call &c) {
  Tensor x = c.tensor(0);
  Expr groups = c.expr("groups"), each = floorDiv(x.size(1), groups);
  expectEqual(each * groups, x.size(1), x.shape());
  return viewAlong(x, 1, x.size(1),
                   [&](Expr i) { return mod(i, groups) * each + floorDiv(i, groups); });
}

//===- Padding --------------------------------------------------------------------------------===//

Tensor padded(Call &c, llvm::StringRef mode) {
  Tensor x = c.tensor(0);
  Shape amounts = c.exprs(1);
  if (!expect(amounts.size() % 2 == 0 && std::ssize(amounts) <= 2 * x.rank(),
              "two amounts for each axis that it pads"))
    return {};
  Shape sizes(x.shape());
  for (auto [index, amount] : llvm::enumerate(amounts))
    sizes[sizes.size() - 1 - index / 2] = sizes[sizes.size() - 1 - index / 2] + amount;
  for (auto [size, declared] : llvm::zip(sizes, c.shape()))
    c.confirmSize(size, declared);

  auto map = [&](Sizes at) {
    Shape source(at);
    for (int64_t pair = 0; 2 * pair < std::ssize(amounts); ++pair) {
      int64_t axis = x.rank() - 1 - pair;
      Expr before = amounts[2 * pair], i = at[axis] - before, last = x.size(axis) - 1;
      if (mode == "reflect") {
        i = min(max(i, -i), 2 * last - i);
      } else if (mode == "replicate") {
        i = min(max(i, 0), last);
      } else if (mode == "circular") {
        // What wraps around is what is left after negative amounts have cropped.
        Expr first = max(-before, 0), length = last + 1 - first - max(-amounts[2 * pair + 1], 0);
        expect(max(isLess(0, length), isLessEqual(sym::product(c.shape()), 0)),
               "elements to wrap around");
        i = first + mod(i - first, length);
      }
      source[axis] = i;
    }
    return source;
  };
  if (mode != "constant")
    return x.view(c.shape(), map);
  return pad(x, c.shape(), map, c.has("value") ? c.as("value", x.dtype()) : Operand(0));
}

//===- Triangles and diagonals ----------------------------------------------------------------===//

template <bool lower>
Tensor triangle(Call &c) {
  Tensor x = c.tensor(0);
  Expr diagonal = c.expr("diagonal");
  if (diagonal.isConstant())
    diagonal = std::clamp(diagonal.offset(), -kMostElements, kMostElements);
  Tensor above = c.iota(x.shape().take_back(2), [&](Sizes at) { return at[1] - at[0] - diagonal; });
  return where(lower ? above <= 0 : above >= 0, x, 0);
}

/// The last axis of `x` becomes a diagonal of the result's axes `first` and `second`.
Tensor onDiagonal(Call &c, Tensor x, int64_t offset, int64_t first, int64_t second) {
  if (!expect(first != second, "two different axes"))
    return {};
  Shape others = erased(erased(c.shape(), std::max(first, second)), std::min(first, second));
  for (auto [size, declared] : llvm::zip(x.shape(), others))
    c.confirmSize(size, declared);
  for (int64_t axis : {first, second})
    c.confirmSize(x.size(-1) + max(offset, -Expr(offset)), c.size(axis));
  Tensor spread = pad(
      x, c.shape(),
      [&](Sizes at) {
        Shape rest = erased(erased(at, std::max(first, second)), std::min(first, second));
        return joined(rest, at[offset >= 0 ? first : second]);
      },
      0);
  return where(eq(positions(spread, second) - positions(spread, first), offset), spread, 0);
}

Tensor diagEmbed(Call &c) {
  return onDiagonal(c, c.tensor(0), c.integer("offset"), c.axis("dim1", c.rank()),
                    c.axis("dim2", c.rank()));
}

Tensor diag(Call &c) {
  int64_t offset = c.integer(1);
  if (c.rank() == 2)
    return onDiagonal(c, flatten(c.tensor(0)), offset, 0, 1);
  return c.tensor(0).view(c.shape(), [&](Sizes at) {
    return offset >= 0 ? Shape{at[0], at[0] + offset} : Shape{at[0] - offset, at[0]};
  });
}

const Lowering kLowerings[] = {
    {"cat concat concatenate", cat},
    {"stack", stackAlongDim},
    {"hstack", [](Call &c) { return join(c, c.rank() > 1, atLeast1D); }},
    {"vstack row_stack", vstack},
    {"dstack", dstack},
    {"column_stack", columnStack},
    {"_chunk_cat", chunkCat},
    {"block_diag", blockDiagonal},
    {"cartesian_prod", cartesianProduct},

    {"repeat tile", repeat},
    {"repeat_interleave", repeatInterleave},
    {"roll", roll},
    {"fft_fftshift", centerSpectrum<0>},
    {"fft_ifftshift", centerSpectrum<1>},
    {"flip", flipDims},
    {"flipud", [](Call &c) { return flip(c.tensor(0), 0); }},
    {"fliplr", [](Call &c) { return flip(c.tensor(0), 1); }},
    {"rot90", rot90},
    {"pixel_shuffle", pixelShuffle},
    {"pixel_unshuffle", pixelUnshuffle},
    {"channel_shuffle native_channel_shuffle", channelShuffle},

    {"pad", [](Call &c) { return padded(c, c.string("mode")); }},
    {"constant_pad_nd", [](Call &c) { return padded(c, "constant"); }},
    {"reflection_pad1d reflection_pad2d reflection_pad3d",
     [](Call &c) { return padded(c, "reflect"); }},
    {"replication_pad1d replication_pad2d replication_pad3d",
     [](Call &c) { return padded(c, "replicate"); }},
    {"_pad_circular", [](Call &c) { return padded(c, "circular"); }},

    {"tril", triangle<true>},
    {"triu", triangle<false>},
    {"diag_embed", diagEmbed},
    {"diag diagflat", diag},
};

} // namespace

Lowerings movementLowerings() { return kLowerings; }

} // namespace ingot::decompose
