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
      logMagnitude = logMagnitude + log(abs(pivot));
      Tensor unit = rowOf(rows, k) / where(eq(pivot, 0), 1, pivot);
      rows = where(eq(at, k), unit, rows - columnOf(rows, k) * unit);
    }
    if (right)
      solution = rows.slice(-1, matrix.size(-1), right.size(-1));
  }

  /// Of the determinant, with two trailing axes of size 1.
  Tensor sign, logMagnitude;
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

Tensor solved(Call &c, Tensor matrix, Tensor right) {
  Elimination done(c, matrix.expand(joined(right.shape().drop_back(), matrix.size(-1))), right);
  require(ne(done.sign, 0), c.name() + ": the matrix is singular");
  return done.solution;
}

Tensor inverse(Call &c) {
  Tensor matrix = c.as(0, DType::F64);
  return solved(c, matrix, identityLike(matrix));
}

/// X A = B is the transpose of A' X' = B'.
Tensor sided(Call &c, Tensor x) { return c.flag("left") ? x : x.transpose(-1, -2); }

Tensor solve(Call &c) {
  Tensor matrix = sided(c, c.as("A", DType::F64)), right = c.as("B", DType::F64);
  if (right.rank() == 1 || right.shape() == matrix.shape().drop_back())
    return solved(c, matrix, right.expand(c.shape()).unsqueeze(-1)).select(-1, 0);
  return sided(c, solved(c, matrix, sided(c, right.expand(c.shape()))));
}

Tensor solveTriangular(Call &c) {
  Tensor matrix = sided(c, c.as(0, DType::F64));
  Tensor rows = sided(c, c.as("B", DType::F64).expand(c.shape())), at = positions(rows, -2);
  bool upper = c.flag("upper") == c.flag("left");
  int64_t order = orderOf(c, matrix);
  for (int64_t step = 0; step < order; ++step) {
    int64_t k = upper ? order - 1 - step : step;
    Tensor known = rowOf(rows, k);
    if (!c.flag("unitriangular"))
      known = known / columnOf(rowOf(matrix, k), k);
    rows = where(upper ? at < k : at > k, rows - columnOf(matrix, k) * known,
                 where(eq(at, k), known, rows));
  }
  return sided(c, rows);
}

Tensor cholesky(Call &c) {
  auto lower = [&](Tensor x) { return c.flag("upper") ? x.transpose(-1, -2) : x; };
  Tensor x = lower(c.as(0, DType::F64)), row = positions(x, -2), column = positions(x, -1);
  for (int64_t k = 0, order = orderOf(c, x); k < order; ++k) {
    Tensor factor = columnOf(x, k) / sqrt(columnOf(rowOf(x, k), k));
    x = where(column > k, x - factor * factor.transpose(-1, -2), where(eq(column, k), factor, x));
  }
  require(ne(row, column) | (x > 0), c.name() + ": the matrix is not positive definite");
  return lower(where(column > row, 0, x));
}

const Lowering kLowerings[] = {
    {"det linalg_det", determinant},
    {"logdet", logDeterminant},
    {"slogdet linalg_slogdet", signAndLogarithm},
    {"inverse linalg_inv", inverse},
    {"linalg_solve", solve},
    {"linalg_solve_triangular", solveTriangular},
    {"cholesky linalg_cholesky", cholesky},
};

} // namespace

Lowerings solverLowerings() { return kLowerings; }

} // namespace ingot::decompose
