// What a lowering sees of one `aten.call`.

#ifndef INGOT_PASSES_DECOMPOSE_CALL_H
#define INGOT_PASSES_DECOMPOSE_CALL_H

#include "ingot/Dialect/Prim/Expectations.h"

namespace ingot::aten {
class Argument;
struct Schema;
} // namespace ingot::aten

namespace ingot::decompose {

using namespace prim;
using sym::Expr;
using sym::Shape;

using Integers = llvm::SmallVector<int64_t, 4>;
using Axes = llvm::ArrayRef<int64_t>;
using Tensors = llvm::SmallVector<Tensor, 4>;

/// An argument's name in the schema, or its position.
struct Key {
  Key(const char *name) : name(name) {}
  Key(int position) : position(position) {}

  llvm::StringRef name;
  int position = -1;
};

/// One lowering serves several overloads, so an argument that the schema lacks reads as None, and
/// None reads as the fallback, an empty list or a null tensor.
///
/// An accessor that cannot give what it is asked for refuses the call and returns a harmless value.
/// The lowering need not check: whatever it builds for a refused call is thrown away.
///
/// Ranks are as lib/Dialect/Aten/Ranks.def says. While a Call lives, what the builders expect of
/// sizes refuses it if that cannot hold, and becomes a guard if it depends on a dynamic size.
class Call {
public:
  Call(mlir::Operation *op, mlir::ImplicitLocOpBuilder &builder);

  /// "add" for `aten.add.Tensor`.
  llvm::StringRef name() const;
  unsigned numResults() const { return op->getNumResults(); }
  bool isUsed(unsigned result) const {
    return result < numResults() && !op->getResult(result).use_empty();
  }
  /// As the archive declares them. An in-place call declares the dtype of the tensor it writes.
  Sizes shape(unsigned result = 0) const { return shapeOf(op->getResult(result)); }
  DType dtype(unsigned result = 0) const { return dtypeOf(op->getResult(result)); }
  int64_t rank() const { return shape().size(); }
  /// Of the first result. `axis` may be negative.
  Expr size(int64_t axis);
  /// Refuses the call unless the size that its arguments give may be the declared one.
  void confirmSize(Expr computed, Expr declared);

  bool has(Key key) const;
  /// True for a Python number, even in a tensor's place, and even if only a run knows its value.
  bool isNumber(Key key) const;
  bool isString(Key key) const;
  /// The value of a number that is known now.
  std::optional<double> constant(Key key) const;

  /// A number gives a tensor of rank 0.
  Tensor tensor(Key key);
  Tensor as(Key key, DType dtype);
  /// In the type that arithmetic on all of the call's tensors is done in: never a 16-bit float.
  Tensor widened(Key key);
  /// As `widened`, but integers become the default float. If the result is an integer too, eager
  /// truncates along the way, and the call is refused.
  Tensor floating(Key key);
  Tensors tensors(Key key);

  /// `torch.result_type` of the arguments that are present.
  DType promoted(llvm::ArrayRef<Key> keys) const;
  /// What eager makes of `dtype` where it needs a float.
  DType toFloat(DType dtype) const;

  bool flag(Key key, bool fallback = false) const;
  llvm::StringRef string(Key key) const;
  double real(Key key, double fallback = 0);
  llvm::SmallVector<double> reals(Key key) const;
  int64_t integer(Key key, int64_t fallback = 0);
  Integers integers(Key key);
  /// One integer for each of `count` axes: a lone value is repeated, and none gives `fallback`.
  Integers perAxis(Key key, int64_t count, int64_t fallback);
  Expr expr(Key key, Expr fallback = 0);
  Shape exprs(Key key) const;

  /// Axes come back counted from the front. A tensor of rank 0 accepts 0 and -1, as in eager.
  int64_t axis(Key key, int64_t rank, int64_t fallback = 0);
  Integers axes(Key key, int64_t rank);
  /// As `axes`, each once and in increasing order, where none means all.
  Integers reducedAxes(Key key, int64_t rank);

  Tensor full(Sizes shape, DType dtype, Operand value) {
    return prim::full(builder, shape, dtype, value);
  }
  Tensor iota(Sizes shape, llvm::function_ref<Expr(Sizes)> element) {
    return prim::iota(builder, shape, element);
  }
  /// 0, 1, ..., length - 1.
  Tensor range(Expr length, DType dtype = DType::I64);

  /// Reports "aten.NAME is not supported `condition`", as in "with a boolean mask".
  Tensor refuse(const llvm::Twine &condition);
  /// Refuses the call, and returns false, unless its first result is a float.
  bool requireFloatResult();
  /// Refuses the call, and returns false, if a loop of `count` steps is too long to write out.
  bool mayUnroll(int64_t count);
  bool refused() const { return wasRefused; }

private:
  const aten::Schema &schema() const;
  std::optional<aten::Argument> find(Key key) const;
  llvm::StringRef nameOf(Key key) const;
  DType promotedTensors() const;
  int64_t toInteger(Key key, Expr value);
  int64_t toAxis(Key key, int64_t axis, int64_t rank);

  mlir::Operation *op;
  mlir::ImplicitLocOpBuilder &builder;
  bool wasRefused = false;
  ExpectationScope expectations;
};

} // namespace ingot::decompose

#endif
