// Determinants, inverses and linear systems of small matrices. The elimination is unrolled, one
// step for each column, and runs in f64, which hides the difference from LAPACK's order of
// operations.

#include "Formulas.h"
#include "Lowering.h"

namespace ingot::decompose {
namespace {

constexpr int64_t kLargestOrder = 64;

/// The number of steps to unroll, or 0 once the call has been refused.
int64_t orderOf(Call &c, Tensor matrix) {
  expectEqual(matrix.size(-2), matrix.size(-1), {});
  std::optional<int64_t> order = matrix.size(-1).constant();
  if (order && *order <= kLargestOrder)
    return *order;
  c.refuse("with a matrix whose order is dynamic or above " + llvm::Twine(kLargestOrder));
  return 0;
}

Tensor rowOf(Tensor x, int64_t k) { return x.slice(-2, k, 1); }
Tensor columnOf(Tensor x, int64_t k) { return x.slice(-1, k, 1); }
Tensor identityLike(Tensor x) { return eq(positions(x, -1), positions(x, -2)).to(x.dtype()); }

/// Gauss-Jordan elimination with partial pivoting, on `matrix` and on the columns beside it.
struct Elimination {
  Elimination(Call &c, Tensor matrix, Tensor right = {}) {
    Tensor rows = right ? concat({matrix, right}, -1) : matrix;
    sign = c.full(joined(matrix.shape().drop_back(2), {1, 1}), DType::F64, 1);
    logMagnitude = fullLike(sign, 0);
    info = fullLike(sign, 0);
    int64_t order = orderOf(c, matrix);
    for (int64_t k = 0; k < order; ++k) {
      Tensor at = positions(columnOf(rows, k), -2),
             size = where(at < k, -1, abs(columnOf(rows, k)));
      Tensor isLargest = eq(size, reduce(Combiner::Max, size, {-2}, true));
      Tensor best = reduce(Combiner::Min, where(isLargest, at, order - 1), {-2}, true);
      rows = gatherAlong(rows, -2,
                         where(eq(at, k), best, where(eq(at, best), k, at)).expand(rows.shape()));

      Tensor pivot = columnOf(rowOf(rows, k), k);
      sign = where(eq(pivot, 0), 0, where(eq(pivot < 0, eq(best, k)), -sign, sign));
      info = where(eq(info, 0) & eq(pivot, 0), k + 1, info);
      logMagnitude = logMagnitude + log(abs(pivot));
      Tensor unit = rowOf(rows, k) / where(eq(pivot, 0), 1, pivot);
      rows = where(eq(at, k), unit, rows - columnOf(rows, k) * unit);
    }
    if (right)
      solution = rows.slice(-1, matrix.size(-1), right.size(-1));
  }

  /// Of the determinant, with two trailing axes of size 1.
  Tensor sign, logMagnitude;
  /// As LAPACK reports it: 0, or the number of the first pivot that is 0, counting from 1.
  Tensor info;
  Tensor solution;
};

Tensors signAndLogarithm(Call &c) {
  Elimination done(c, c.as(0, DType::F64));
  return {done.sign.reshape(c.shape()), done.logMagnitude.reshape(c.shape())};
}

Tensor determinant(Call &c) {
  Tensors parts = signAndLogarithm(c);
  return parts[0] * exp(parts[1]);
}

Tensor logDeterminant(Call &c) {
  Tensors parts = signAndLogarithm(c);
  return where(parts[0] < 0, kNaN, parts[1]);
}

/// The `_ex` forms give `info` instead of failing, unless they are asked to check it.
Tensors withInfo(Call &c, Tensor result, Tensor info, const char *failure) {
  if (c.numResults() == 1 || c.flag("check_errors"))
    require(eq(info, 0), c.name() + ": the matrix is " + failure);
  return {result, c.isUsed(1) ? info.reshape(c.shape(1)) : Tensor()};
}

Tensors solved(Call &c, Tensor matrix, Tensor right) {
  Elimination done(c, matrix.expand(joined(right.shape().drop_back(), matrix.size(-1))), right);
  bool isBroadcast = matrix.shape().drop_back() != right.shape().drop_back();
  return withInfo(c, done.solution,
                  isBroadcast && c.isUsed(1) ? Elimination(c, matrix).info : done.info, "singular");
}

Tensors inverse(Call &c) {
  Tensor matrix = c.as(0, DType::F64);
  return solved(c, matrix, identityLike(matrix));
}

Tensor tensorInverse(Call &c) {
  Tensor x = c.as(0, DType::F64);
  int64_t first = c.integer("ind");
  if (!expect(first <= x.rank(), "'ind' to be at most the rank"))
    return {};
  Tensor matrix = flatten(flatten(x, first, x.rank()), 0, first);
  return solved(c, matrix, identityLike(matrix))[0].reshape(c.shape());
}

Tensor tensorSolve(Call &c) {
  Tensor x = c.as(0, DType::F64), right = flatten(c.as("other", DType::F64)).unsqueeze(1);
  Integers last = c.axes("dims", x.rank()), order = axesFrom(0, x.rank());
  llvm::erase_if(order, [&](int64_t axis) { return llvm::is_contained(last, axis); });
  order.append(last);
  return solved(c, x.permute(order).reshape({right.size(0), right.size(0)}), right)[0].reshape(
      c.shape());
}

/// X A = B is the transpose of A' X' = B'.
Tensor sided(Call &c, Tensor x) { return c.flag("left") ? x : x.transpose(-1, -2); }

Tensors solve(Call &c) {
  Tensor matrix = sided(c, c.as("A", DType::F64)), right = c.as("B", DType::F64);
  bool isVector = right.rank() == 1 || right.shape() == matrix.shape().drop_back();
  if (!expect(isVector || c.rank() > 1, "a result of a higher rank"))
    return {};
  right = right.expand(c.shape());
  Tensors results = solved(c, matrix, isVector ? right.unsqueeze(-1) : sided(c, right));
  results[0] = isVector ? results[0].select(-1, 0) : sided(c, results[0]);
  return results;
}

/// Solves `matrix` X = `rows`, reading only one triangle of the matrix.
Tensor substitute(Call &c, Tensor matrix, Tensor rows, bool upper) {
  Tensor at = positions(rows, -2);
  int64_t order = orderOf(c, matrix);
  for (int64_t step = 0; step < order; ++step) {
    int64_t k = upper ? order - 1 - step : step;
    Tensor known = rowOf(rows, k);
    if (!c.flag("unitriangular"))
      known = known / columnOf(rowOf(matrix, k), k);
    rows = where(upper ? at < k : at > k, rows - columnOf(matrix, k) * known,
                 where(eq(at, k), known, rows));
  }
  return rows;
}

Tensor solveTriangular(Call &c) {
  Tensor rows = sided(c, c.as("B", DType::F64).expand(c.shape()));
  return sided(
      c, substitute(c, sided(c, c.as(0, DType::F64)), rows, c.flag("upper") == c.flag("left")));
}

Tensors triangularSolve(Call &c) {
  Tensor matrix = c.as("A", DType::F64), rows = c.as(0, DType::F64).expand(c.shape());
  bool transposed = c.flag("transpose");
  return {substitute(c, transposed ? matrix.transpose(-1, -2) : matrix, rows,
                     c.flag("upper") != transposed),
          matrix.expand(c.shape(1))};
}

/// The lower of a Cholesky factor and its transpose.
Tensor lowerOf(Call &c, Tensor x) { return c.flag("upper") ? x.transpose(-1, -2) : x; }

Tensors cholesky(Call &c) {
  Tensor x = lowerOf(c, c.as(0, DType::F64)), row = positions(x, -2), column = positions(x, -1);
  int64_t order = orderOf(c, x);
  for (int64_t k = 0; k < order; ++k) {
    Tensor factor = columnOf(x, k) / sqrt(columnOf(rowOf(x, k), k));
    x = where(column > k, x - factor * factor.transpose(-1, -2), where(eq(column, k), factor, x));
  }
  Tensor first = reduce(Combiner::Min, where(ne(row, column) | (x > 0), order, row), {-2, -1});
  return withInfo(c, lowerOf(c, where(column > row, 0, x)), where(first < order, first + 1, 0),
                  "not positive definite");
}

Tensor solveWithFactor(Call &c, Key factor, Tensor rows) {
  Tensor lower = lowerOf(c, c.as(factor, DType::F64));
  return substitute(c, lower.transpose(-1, -2), substitute(c, lower, rows.expand(c.shape()), false),
                    true);
}

const Lowering kLowerings[] = {
    {"det linalg_det", determinant},
    {"logdet", logDeterminant},
    {"slogdet linalg_slogdet", signAndLogarithm},
    {"inverse linalg_inv linalg_inv_ex", inverse},
    {"linalg_tensorinv", tensorInverse},
    {"linalg_solve linalg_solve_ex", solve},
    {"linalg_tensorsolve", tensorSolve},
    {"triangular_solve", triangularSolve},
    {"linalg_solve_triangular", solveTriangular},
    {"cholesky linalg_cholesky linalg_cholesky_ex", cholesky},
    {"cholesky_solve", [](Call &c) { return solveWithFactor(c, "input2", c.as(0, DType::F64)); }},
    {"cholesky_inverse",
     [](Call &c) { return solveWithFactor(c, 0, identityLike(c.as(0, DType::F64))); }},
};

} // namespace

Lowerings solverLowerings() { return kLowerings; }

} // namespace ingot::decompose
