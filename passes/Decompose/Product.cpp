// Matrix products and other contractions.

#include "Formulas.h"
#include "Lowering.h"

#include "ingot/Dialect/Prim/Quantized.h"

#include "llvm/ADT/StringExtras.h"

namespace ingot::decompose {
namespace {

Tensor product(Call &c, Key left, Key right) {
  DType common = c.promoted({left, right});
  return matrixProduct(c.as(left, common), c.as(right, common));
}

/// beta * self + alpha * `term`. A beta of 0 hides NaN in `self`.
Tensor addedToSelf(Call &c, Tensor term) {
  term = scaled(c, term, "alpha");
  return c.constant("beta") == 0.0 ? term : add(term, scaled(c, c.as(0, term.dtype()), "beta"));
}

Tensor addbmm(Call &c) {
  Tensor left = flatten(c.tensor(1).transpose(0, 1), 1, 3), right = flatten(c.tensor(2), 0, 2);
  return addedToSelf(c, matrixProduct(left, right));
}

Tensor groupedProduct(Call &c) {
  Tensor rows = c.tensor(0), weights = c.as(1, rows.dtype());
  if (c.has("bias"))
    return c.refuse("with a bias");
  if (weights.rank() != 3)
    return c.refuse("with groups that split the second operand's columns or the inner axis");
  if (rows.rank() == 3)
    return matrixProduct(rows, weights);
  if (!expect(c.has("offs"), "'offs' to say where each group ends"))
    return {};
  TensorType sums = rows.type().with(c.shape()).with(accumulationType(rows.dtype()));
  return rows.wrap(GroupedMatmulOp::create(rows.getBuilder(), sums, rows.value(),
                                           weights.transpose(1, 2).value(),
                                           c.as("offs", DType::I32).value()));
}

Tensor int8Product(Call &c) {
  Tensor sums = matmul(c.tensor(0), c.as(1, c.tensor(0).dtype()));
  return sums * c.as("scales", sums.dtype());
}

/// The importer has widened the float8 operands.
Tensor scaledProduct(Call &c) {
  if (c.has("scale_result"))
    return c.refuse("with a scale_result");
  Tensor sums = product(c, 0, 1);
  for (auto [key, axis] : {std::pair("scale_a", 0), std::pair("scale_b", 1)}) {
    Tensor scale = c.tensor(key);
    Shape along{1, 1};
    if (scale.numel() != 1)
      along[axis] = sums.size(axis);
    if (!isFloat(scale.dtype()) || (scale.numel() != 1 && scale.shape() != Sizes(along)))
      return c.refuse("unless each operand has one scale, or provably one for each row");
    sums = sums * scale.to(sums.dtype()).reshape(along);
  }
  return affine(sums, {}, c.tensor("bias"));
}

/// Marked as quantized, so that a weight keeps its size.
Tensor fromFloat8(Call &c) {
  Tensor values = decodeFloat8(c.tensor(0)).to(DType::BF16);
  if (values.rank() == 0)
    return values;
  return values.wrap(QuantizeOp::create(values.getBuilder(), values.type(), values.value(),
                                        Encoding::Fp8, /*exact=*/true));
}

Tensor addr(Call &c) { return addedToSelf(c, multiply(c.widened(1).unsqueeze(1), c.widened(2))); }

Tensor vecdot(Call &c) {
  Tensor terms = atLeast1D(multiply(c.widened(0), c.widened(1)));
  return sum(terms, {c.axis("dim", terms.rank())});
}

Tensor cross(Call &c) {
  Tensor a = c.widened(0).expand(c.shape()), b = c.widened(1).expand(c.shape());
  int64_t axis = c.axis("dim", c.rank(), llvm::find(c.shape(), Expr(3)) - c.shape().begin());
  auto ahead = [&](Tensor x, int steps) {
    return viewAlong(x, axis, 3, [&](Expr i) { return mod(i + steps, 3); });
  };
  return ahead(a, 1) * ahead(b, 2) - ahead(a, 2) * ahead(b, 1);
}

Tensor kron(Call &c) {
  Tensor a = withRank(c.as(0, c.dtype()), c.rank()), b = withRank(c.as(1, c.dtype()), c.rank());
  for (int64_t axis = 0; axis < c.rank(); ++axis) {
    Expr size = c.size(axis), block = b.size(axis);
    a = viewAlong(a, axis, size, [&](Expr i) { return floorDiv(i, block); });
    b = viewAlong(b, axis, size, [&](Expr i) { return mod(i, block); });
  }
  return multiply(a, b);
}

Tensor chainProduct(Call &c) {
  Tensors factors = c.tensors(0);
  Tensor result = factors[0];
  for (Tensor factor : llvm::drop_begin(factors))
    result = matrixProduct(result, factor).to(factor.dtype());
  return result;
}

Tensor matrixPower(Call &c) {
  int64_t exponent = c.integer("n");
  if (exponent < 0)
    return c.refuse("with a negative power, which needs an inverse");
  Tensor factor = c.tensor(0), result;
  if (exponent == 0)
    return eq(positions(factor, -1), positions(factor, -2));
  for (; exponent; exponent /= 2, factor = matrixProduct(factor, factor).to(c.dtype()))
    if (exponent % 2)
      result = result ? matrixProduct(result, factor).to(c.dtype()) : factor;
  return result;
}

Tensor vandermonde(Call &c) {
  Tensor columns = widen(c.as(0, c.dtype())).unsqueeze(-1).expand(c.shape());
  Tensor powers = scan(Combiner::Prod, where(eq(positions(columns, -1), 0), 1, columns), -1);
  return c.flag("increasing", true) ? powers : flip(powers, -1);
}

//===- Contractions over labelled axes --------------------------------------------------------===//

/// A tensor with a distinct label for each axis.
struct Labelled {
  /// Takes the diagonal where a label repeats. Axes of size 1 go, which is how they broadcast.
  static Labelled from(Tensor x, Axes labels) {
    Integers distinct;
    Shape shape;
    for (auto [label, size] : llvm::zip(labels, x.shape())) {
      if (size != 1 && !llvm::is_contained(distinct, label)) {
        distinct.push_back(label);
        shape.push_back(size);
      }
    }
    return {Labelled{x, Integers(labels)}.arranged(distinct, shape), distinct};
  }

  bool has(int64_t label) const { return llvm::is_contained(labels, label); }

  Shape sizes(Axes wanted) const {
    return llvm::map_to_vector<4>(wanted, [&](int64_t label) {
      return tensor.size(llvm::find(labels, label) - labels.begin());
    });
  }

  Tensor arranged(Axes order, Sizes shape) const {
    for (auto [label, size] : llvm::zip(labels, tensor.shape()))
      if (size != 1 && llvm::is_contained(order, label))
        expectEqual(size, shape[llvm::find(order, label) - order.begin()], shape);
    return tensor.view(shape, [&](Sizes at) {
      return llvm::map_to_vector<4>(labels, [&](int64_t label) {
        const auto *found = llvm::find(order, label);
        return found == order.end() ? Expr(0) : at[found - order.begin()];
      });
    });
  }

  /// Sums over the labels that nothing else needs.
  Labelled keeping(llvm::function_ref<bool(int64_t)> needed) const {
    Integers kept, summed;
    for (auto [axis, label] : llvm::enumerate(labels))
      needed(label) ? kept.push_back(label) : summed.push_back(axis);
    return {sum(tensor, summed), kept};
  }

  Tensor tensor;
  Integers labels;
};

Labelled contractPair(Labelled a, Labelled b, Axes needed) {
  auto isNeeded = [&](int64_t label) { return llvm::is_contained(needed, label); };
  a = a.keeping([&](int64_t label) { return isNeeded(label) || b.has(label); });
  b = b.keeping([&](int64_t label) { return isNeeded(label) || a.has(label); });
  Integers batch, rows, columns, inner;
  for (int64_t label : a.labels)
    (!b.has(label) ? rows : isNeeded(label) ? batch : inner).push_back(label);
  llvm::copy_if(b.labels, std::back_inserter(columns), [&](int64_t l) { return !a.has(l); });

  auto chain = [](Axes x, Axes y, Axes z) {
    return llvm::to_vector<4>(llvm::concat<const int64_t>(x, y, z));
  };
  Integers labels = chain(batch, rows, columns);
  Shape shape = joined(joined(a.sizes(batch), a.sizes(rows)), b.sizes(columns));
  if (inner.empty())
    return {multiply(a.arranged(labels, shape), b.arranged(labels, shape)), labels};

  auto matrices = [&](const Labelled &x, Axes outer) {
    Shape split = joined(joined(a.sizes(batch), x.sizes(outer)), a.sizes(inner));
    Shape matrix{sym::product(x.sizes(outer)), sym::product(a.sizes(inner))};
    return x.arranged(chain(batch, outer, inner), split).reshape(joined(a.sizes(batch), matrix));
  };
  Tensor result = matrixProduct(matrices(a, rows), matrices(b, columns).transpose(-1, -2));
  return {result.to(a.tensor.dtype()).reshape(shape), labels};
}

/// Contracts from left to right, into the call's shape.
Tensor contract(Call &c, llvm::ArrayRef<Labelled> operands, Axes output) {
  if (!expect(std::ssize(output) == c.rank(), "a result of rank " + llvm::Twine(output.size())))
    return {};
  Labelled result = operands[0];
  for (size_t next = 1; next < operands.size(); ++next) {
    Integers needed(output);
    for (const Labelled &later : operands.drop_front(next + 1))
      needed.append(later.labels);
    result = contractPair(result, operands[next], needed);
  }
  return result.keeping([&](int64_t label) { return llvm::is_contained(output, label); })
      .arranged(output, c.shape());
}

/// Letters label themselves. The axes of an ellipsis are ..., -2, -1, so they align at the end.
Integers labelsOf(llvm::StringRef term, int64_t rank) {
  auto [before, after] = term.split("...");
  Integers labels(before.begin(), before.end());
  if (term.contains("..."))
    labels.append(axesFrom(int64_t(before.size() + after.size()) - rank, 0));
  labels.append(after.begin(), after.end());
  return labels;
}

Tensor einsum(Call &c) {
  std::string equation = c.string("equation").str();
  llvm::erase_if(equation, llvm::isSpace);
  auto [inputs, output] = llvm::StringRef(equation).split("->");
  std::string implied = "...";
  if (!llvm::StringRef(equation).contains("->")) {
    for (char letter = 'A'; letter <= 'z'; ++letter)
      if (inputs.count(letter) == 1)
        implied += letter;
    output = implied;
  }

  llvm::SmallVector<llvm::StringRef> terms;
  inputs.split(terms, ',');
  Tensors tensors = c.tensors("tensors");
  Integers outputLabels = labelsOf(output, c.rank());
  bool fits = terms.size() == tensors.size() && std::ssize(outputLabels) == c.rank();
  llvm::SmallVector<Labelled> operands;
  for (auto [term, x] : llvm::zip(terms, tensors)) {
    Integers labels = labelsOf(term, x.rank());
    if ((fits &= std::ssize(labels) == x.rank()))
      operands.push_back(Labelled::from(x.to(c.dtype()), labels));
  }
  return fits ? contract(c, operands, outputLabels)
              : c.refuse("with an equation that does not fit its operands");
}

Tensor contractAxes(Call &c, Axes leftAxes, Axes rightAxes) {
  Tensor a = c.as(0, c.dtype()), b = c.as(1, c.dtype());
  if (!expect(leftAxes.size() == rightAxes.size() &&
                  std::ssize(leftAxes) <= std::min(a.rank(), b.rank()),
              "an axis of each operand for each contraction"))
    return {};
  Integers left = axesFrom(0, a.rank()), right = axesFrom(a.rank(), a.rank() + b.rank());
  for (auto [from, to] : llvm::zip(leftAxes, rightAxes))
    right[to] = left[from];
  Integers output;
  for (int64_t label : llvm::concat<int64_t>(left, right))
    if (!llvm::is_contained(leftAxes, label))
      output.push_back(label);
  return contract(c, {Labelled::from(a, left), Labelled::from(b, right)}, output);
}

Tensor tensordot(Call &c) {
  return contractAxes(c, c.axes("dims_self", c.tensor(0).rank()),
                      c.axes("dims_other", c.tensor(1).rank()));
}

Tensor inner(Call &c) {
  int64_t left = c.tensor(0).rank(), right = c.tensor(1).rank();
  return left && right ? contractAxes(c, {left - 1}, {right - 1}) : contractAxes(c, {}, {});
}

Tensor bilinear(Call &c) {
  auto operand = [&](Key key, llvm::StringRef term) {
    Tensor x = c.widened(key);
    return Labelled::from(x, labelsOf(term, x.rank()));
  };
  Tensor result =
      contract(c, {operand("input1", "...i"), operand("weight", "oij"), operand("input2", "...j")},
               labelsOf("...o", c.rank()));
  return affine(result, {}, c.tensor("bias"));
}

const Lowering kLowerings[] = {
    {"linear", [](Call &c) { return linear(c.tensor(0), c.tensor("weight"), c.tensor("bias")); }},
    {"matmul linalg_matmul mm bmm mv _int_mm", [](Call &c) { return product(c, 0, 1); }},
    {"addmm addmv baddbmm", [](Call &c) { return addedToSelf(c, product(c, 1, 2)); }},
    {"_weight_int8pack_mm", int8Product},
    {"_scaled_mm", scaledProduct},
    {"ingot::from_float8", fromFloat8},
    {"ingot::to_float8", [](Call &c) { return encodeFloat8(c.as(0, DType::F32)); }},
    {"addbmm", addbmm},
    {"_grouped_mm transformers::grouped_mm_fallback", groupedProduct},
    {"addr", addr},
    {"dot vdot linalg_vecdot", vecdot},
    {"outer ger", [](Call &c) { return contractAxes(c, {}, {}); }},
    {"cross linalg_cross", cross},
    {"kron", kron},
    {"linalg_multi_dot chain_matmul", chainProduct},
    {"matrix_power linalg_matrix_power", matrixPower},
    {"vander linalg_vander", vandermonde},
    {"einsum", einsum},
    {"tensordot", tensordot},
    {"inner", inner},
    {"bilinear", bilinear},
};

} // namespace

Lowerings productLowerings() { return kLowerings; }

} // namespace ingot::decompose
