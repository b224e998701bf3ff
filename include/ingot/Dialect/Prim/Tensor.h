// A value wrapper that builds prim operations, so that a rewrite reads like its formula.

#ifndef INGOT_DIALECT_PRIM_TENSOR_H
#define INGOT_DIALECT_PRIM_TENSOR_H

#include "ingot/Dialect/Prim/Prim.h"

#include <concepts>
#include <variant>

namespace ingot::prim {

using Sizes = llvm::ArrayRef<sym::Expr>;
/// Takes the indices of an element of the result, and gives those of the source.
using IndexMap = llvm::function_ref<sym::Shape(Sizes)>;

/// A prim value, with the builder (and so the place and origin) for operations on it. Axes may be
/// negative, counting from the end.
class Tensor {
public:
  Tensor() = default;
  Tensor(mlir::ImplicitLocOpBuilder &builder, mlir::Value value) : builder(&builder), ssa(value) {}

  explicit operator bool() const { return static_cast<bool>(ssa); }
  mlir::Value value() const { return ssa; }
  mlir::ImplicitLocOpBuilder &getBuilder() const { return *builder; }
  Tensor wrap(mlir::Value value) const { return {*builder, value}; }

  TensorType type() const { return typeOf(ssa); }
  Sizes shape() const { return shapeOf(ssa); }
  DType dtype() const { return dtypeOf(ssa); }
  int64_t rank() const { return type().getRank(); }
  int64_t axis(int64_t axis) const { return axis < 0 ? axis + rank() : axis; }
  sym::Expr size(int64_t at) const { return shape()[axis(at)]; }
  sym::Expr numel() const { return type().getNumElements(); }

  Tensor to(DType dtype) const;
  Tensor bitcast(DType dtype) const;

  Tensor view(Sizes shape, IndexMap map) const;
  Tensor reshape(Sizes shape) const;
  /// Axis i of the result is axis order[i] of this.
  Tensor permute(llvm::ArrayRef<int64_t> order) const;
  Tensor transpose(int64_t first, int64_t second) const;
  Tensor moveAxis(int64_t from, int64_t to) const;
  /// Broadcasts, aligning the last axes.
  Tensor expand(Sizes shape) const;
  Tensor unsqueeze(int64_t axis) const;
  Tensor slice(int64_t axis, sym::Expr start, sym::Expr length, sym::Expr step = 1) const;
  Tensor select(int64_t axis, sym::Expr index) const;
  /// Asks for the elements to be stored in this order.
  Tensor pack() const { return wrap(PackOp::create(*builder, type(), ssa)); }

private:
  mlir::ImplicitLocOpBuilder *builder = nullptr;
  mlir::Value ssa;
};

/// An operand of an elementwise function. A number takes the type of the tensors beside it.
struct Operand : std::variant<Tensor, double, int64_t> {
  Operand(Tensor tensor) : variant(tensor) {}
  Operand(double number) : variant(number) {}
  template <std::integral T>
  Operand(T number) : variant(static_cast<int64_t>(number)) {}
};

/// `value` is a number, or a tensor to cast and broadcast.
Tensor full(mlir::ImplicitLocOpBuilder &builder, Sizes shape, DType dtype, Operand value);
Tensor iota(mlir::ImplicitLocOpBuilder &builder, Sizes shape,
            llvm::function_ref<sym::Expr(Sizes)> element);
/// A size as an i64 tensor of rank 0.
Tensor scalar(mlir::ImplicitLocOpBuilder &builder, sym::Expr value);

sym::Shape broadcastShapes(Sizes a, Sizes b);
/// Broadcasts the operands. At least one is a tensor, and the tensors have one type, leaving aside
/// Select's condition.
Tensor apply(Fn fn, llvm::ArrayRef<Operand> operands);

inline Tensor operator+(Operand a, Operand b) { return apply(Fn::Add, {a, b}); }
inline Tensor operator-(Operand a, Operand b) { return apply(Fn::Sub, {a, b}); }
inline Tensor operator*(Operand a, Operand b) { return apply(Fn::Mul, {a, b}); }
inline Tensor operator/(Operand a, Operand b) { return apply(Fn::Div, {a, b}); }
inline Tensor operator&(Operand a, Operand b) { return apply(Fn::And, {a, b}); }
inline Tensor operator|(Operand a, Operand b) { return apply(Fn::Or, {a, b}); }
inline Tensor operator^(Operand a, Operand b) { return apply(Fn::Xor, {a, b}); }
inline Tensor operator<(Operand a, Operand b) { return apply(Fn::Lt, {a, b}); }
inline Tensor operator<=(Operand a, Operand b) { return apply(Fn::Le, {a, b}); }
inline Tensor operator>(Operand a, Operand b) { return apply(Fn::Lt, {b, a}); }
inline Tensor operator>=(Operand a, Operand b) { return apply(Fn::Le, {b, a}); }
inline Tensor operator-(Tensor x) { return apply(Fn::Neg, {x}); }
inline Tensor operator~(Tensor x) { return apply(Fn::Not, {x}); }
inline Tensor eq(Operand a, Operand b) { return apply(Fn::Eq, {a, b}); }
inline Tensor ne(Operand a, Operand b) { return apply(Fn::Ne, {a, b}); }
inline Tensor maximum(Operand a, Operand b) { return apply(Fn::Max, {a, b}); }
inline Tensor minimum(Operand a, Operand b) { return apply(Fn::Min, {a, b}); }
inline Tensor where(Tensor c, Operand a, Operand b) { return apply(Fn::Select, {c, a, b}); }
inline Tensor abs(Tensor x) { return apply(Fn::Abs, {x}); }
inline Tensor exp(Tensor x) { return apply(Fn::Exp, {x}); }
inline Tensor log(Tensor x) { return apply(Fn::Log, {x}); }
inline Tensor sqrt(Tensor x) { return apply(Fn::Sqrt, {x}); }
inline Tensor rsqrt(Tensor x) { return apply(Fn::Rsqrt, {x}); }
inline Tensor tanh(Tensor x) { return apply(Fn::Tanh, {x}); }
inline Tensor erf(Tensor x) { return apply(Fn::Erf, {x}); }
inline Tensor floor(Tensor x) { return apply(Fn::Floor, {x}); }

Tensor pad(Tensor source, Sizes shape, IndexMap map, Operand fill);
Tensor concat(llvm::ArrayRef<Tensor> parts, int64_t axis);
/// The index tensors are cast to i64 and broadcast to `shape`. What `map` gives for `axes` is
/// ignored.
Tensor gather(Tensor source, Sizes shape, IndexMap map, llvm::ArrayRef<int64_t> axes,
              llvm::ArrayRef<Tensor> indices);
/// Like `gather`, over the shape of `updates`.
Tensor scatter(Tensor dest, Tensor updates, IndexMap map, llvm::ArrayRef<int64_t> axes = {},
               llvm::ArrayRef<Tensor> indices = {}, std::optional<Combiner> combiner = {});

/// Reduces over exactly the listed axes, which stay with size 1 if `keepAxes`.
Tensor reduce(Combiner combiner, Tensor source, llvm::ArrayRef<int64_t> axes,
              bool keepAxes = false);
Tensor scan(Combiner combiner, Tensor source, int64_t axis);
/// `lhs` is [..., m, k] and `rhs` is [..., n, k]; the batch axes broadcast.
Tensor matmul(Tensor lhs, Tensor rhs);

} // namespace ingot::prim

#endif
