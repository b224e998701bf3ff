// Formulas that several families of lowerings share. Axes may be negative unless they index a
// shape.

#ifndef INGOT_PASSES_DECOMPOSE_FORMULAS_H
#define INGOT_PASSES_DECOMPOSE_FORMULAS_H

#include "Call.h"

namespace ingot::decompose {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kSeluAlpha = 1.6732632423543772, kSeluScale = 1.0507009873554805;

//===- Shapes ---------------------------------------------------------------------------------===//

Shape replaced(Sizes list, int64_t position, Expr value);
Shape inserted(Sizes list, int64_t position, Expr value);
Shape erased(Sizes list, int64_t position);
Shape joined(Sizes first, Sizes second);
/// `first`, ..., `end - 1`.
Integers axesFrom(int64_t first, int64_t end);
/// The axes that a batch norm takes its statistics over.
Integers allButChannels(Tensor x);
Expr countAlong(Tensor x, Axes axes);
inline bool isEmpty(Tensor x) { return x.numel() == 0; }

//===- Constants ------------------------------------------------------------------------------===//

/// The identities of Max and Min: infinite for floats.
Operand lowest(DType dtype);
Operand highest(DType dtype);
double largestFinite(DType dtype);
double epsilonOf(DType dtype);
Tensor fullLike(Tensor x, Operand value);
/// A size as a tensor of rank 0, with the dtype of `x`.
Tensor sizeLike(Tensor x, Expr size);
/// Each element's index along `axis`, as i64.
Tensor positions(Tensor x, int64_t axis);

//===- Data movement --------------------------------------------------------------------------===//

using AxisMap = llvm::function_ref<Expr(Expr)>;

Tensor atLeast1D(Tensor x);
/// Adds leading axes of size 1.
Tensor withRank(Tensor x, int64_t rank);
Tensor flatten(Tensor x);
/// Merges the axes from `first` to `end - 1`; none give an axis of size 1.
Tensor flatten(Tensor x, int64_t first, int64_t end);
/// A vector that broadcasts along `axis` of a tensor of the given rank.
Tensor alongAxis(Tensor vector, int64_t axis, int64_t rank);
/// Element i along `axis` is element `map(i)` of `x`.
Tensor viewAlong(Tensor x, int64_t axis, Expr size, AxisMap map);
Tensor padAlong(Tensor x, int64_t axis, Expr size, AxisMap map, Operand fill);
Tensor flip(Tensor x, int64_t axis);
Tensor stack(llvm::ArrayRef<Tensor> parts, int64_t axis);
/// `torch.gather` and `torch.index_select`; the index's axes all take the place of `axis`.
Tensor gatherAlong(Tensor x, int64_t axis, Tensor index);
Tensor selectAlong(Tensor x, int64_t axis, Tensor index);
/// `torch.scatter`, for `updates` that broadcast to the shape of `index`.
Tensor scatterAlong(Tensor x, int64_t axis, Tensor index, Tensor updates,
                    std::optional<Combiner> combiner = {});
/// The `count` elements above the diagonal of a square matrix, in row-major order.
Tensor aboveDiagonal(Tensor matrix, Expr count);

//===- Elementwise ----------------------------------------------------------------------------===//

inline Tensor square(Tensor x) { return x * x; }
inline Tensor log1p(Tensor x) { return apply(Fn::Log1p, {x}); }
inline Tensor expm1(Tensor x) { return apply(Fn::Expm1, {x}); }
inline Tensor sin(Tensor x) { return apply(Fn::Sin, {x}); }
inline Tensor cos(Tensor x) { return apply(Fn::Cos, {x}); }
inline Tensor ceil(Tensor x) { return apply(Fn::Ceil, {x}); }
inline Tensor round(Tensor x) { return apply(Fn::Round, {x}); }
inline Tensor fmod(Operand a, Operand b) { return apply(Fn::Rem, {a, b}); }
inline Tensor copySign(Operand a, Operand b) { return apply(Fn::CopySign, {a, b}); }
inline Tensor clamp(Tensor x, Operand low, Operand high) { return minimum(maximum(x, low), high); }
inline Tensor relu(Tensor x) { return maximum(x, 0); }
inline Tensor sigmoid(Tensor x) { return 1 / (1 + exp(-x)); }
inline Tensor logSigmoid(Tensor x) { return minimum(x, 0) - log1p(exp(-abs(x))); }
inline Tensor isNan(Tensor x) { return ne(x, x); }
inline Tensor widen(Tensor x) { return x.to(computeType(x.dtype())); }
Tensor isInf(Tensor x);
/// These also take bools, on which they are "or" and "and".
Tensor add(Tensor a, Tensor b);
Tensor multiply(Tensor a, Tensor b);
Tensor larger(Tensor a, Tensor b);
Tensor smaller(Tensor a, Tensor b);
/// Python's `//` and `%`.
Tensor floorDivide(Tensor a, Tensor b);
Tensor remainder(Tensor a, Tensor b);
Tensor power(Tensor base, double exponent);
Tensor lerp(Tensor from, Tensor to, Tensor weight);
/// x * log(y), but 0 where x is 0 and y is a number.
Tensor xlogy(Tensor x, Tensor y);
Tensor gelu(Tensor x);
/// Makes the run fail with `message` unless every element is true.
void require(Tensor condition, const llvm::Twine &message);
/// `x` times the argument `key`, which is usually 1.
Tensor scaled(Call &call, Tensor x, Key key);

//===- Reductions -----------------------------------------------------------------------------===//

/// The argument `reduction` of a loss.
enum class Reduction { None, Mean, Sum };
inline Reduction reductionOf(Call &call) { return Reduction(call.integer("reduction")); }
/// What a variance of `x` divides by, from the arguments `correction` and `unbiased`.
Tensor degreesOfFreedom(Call &call, Tensor x, Axes axes);

/// Sum and Prod become "any" and "all" on bools.
Combiner combinerFor(Combiner combiner, DType dtype);
Tensor sum(Tensor x, Axes axes, bool keepAxes = false);
Tensor sumAll(Tensor x);
Tensor mean(Tensor x, Axes axes, bool keepAxes = false);
Tensor logSumExp(Tensor x, Axes axes, bool keepAxes = false);
Tensor vectorNorm(Tensor x, double order, Axes axes, bool keepAxes = false);
/// These take f32 or f64.
Tensor softmax(Tensor x, int64_t axis);
Tensor logSoftmax(Tensor x, int64_t axis);
/// Normalizes the last `count` axes together.
Tensor normalize(Tensor x, int64_t count, double epsilon, bool centered);
/// x * weight + bias in the dtype of `x`. Either may be null.
Tensor affine(Tensor x, Tensor weight, Tensor bias);

//===- Products -------------------------------------------------------------------------------===//

/// `torch.matmul`, in the accumulation type.
Tensor matrixProduct(Tensor a, Tensor b);
/// `torch.nn.functional.linear`, in the dtype of `x`. `bias` may be null.
Tensor linear(Tensor x, Tensor weight, Tensor bias);

} // namespace ingot::decompose

#endif
