// The importer's own calls for sizes, branches and loops.

#include "Lowering.h"
#include "Selection.h"

#include "ingot/Dialect/Prim/Control.h"

namespace ingot::decompose {
namespace {

mlir::ImplicitLocOpBuilder &builderOf(Call &c) { return c.full({}, DType::Bool, 0).getBuilder(); }

ExprAttr optionalExpr(Call &c, Key key) {
  return c.has(key) ? builderOf(c).getAttr<ExprAttr>(c.expr(key)) : nullptr;
}

Tensors size(Call &c) {
  SizeOp::create(builderOf(c), c.tensor("value").value(), c.expr("symbol"),
                 optionalExpr(c, "bound"));
  return {};
}

Tensors sliceLength(Call &c) {
  Tensor size = c.tensor("size"), step = c.tensor("step");
  auto position = [&](Key key) {
    Tensor given = c.as(key, DType::I64);
    return minimum(maximum(where(given < 0, given + size, given), 0), size);
  };
  Tensor span = c.has("end") ? position("end") : size;
  if (c.has("start"))
    span = span - position("start");
  defineSize(where(span > 0, (span - 1) / step + 1, 0), c.expr("length"),
             ceilDiv(c.expr("size"), c.expr("step")));
  return {};
}

template <typename Op, typename... Attributes>
Tensors callWith(Call &c, Attributes... attributes) {
  mlir::ImplicitLocOpBuilder &builder = builderOf(c);
  llvm::SmallVector<mlir::Type> types;
  for (unsigned result = 0; result < c.numResults(); ++result)
    types.push_back(builder.getType<TensorType>(c.shape(result), c.dtype(result)));
  auto inputs = llvm::map_to_vector(c.tensors("inputs"), std::mem_fn(&Tensor::value));
  return llvm::map_to_vector<4>(Op::create(builder, types, inputs, attributes...).getResults(),
                                [&](mlir::Value result) { return Tensor(builder, result); });
}

Tensors branch(Call &c) {
  return callWith<IfOp>(c, c.string("on_true"), c.string("on_false"), optionalExpr(c, "holds"));
}

Tensors loop(Call &c) { return callWith<LoopOp>(c, c.string("body"), optionalExpr(c, "count")); }

const Lowering kLowerings[] = {
    {"ingot::size", size},
    {"ingot::slice_length", sliceLength},
    {"ingot::if", branch},
    {"ingot::loop", loop},
};

} // namespace

Lowerings internalLowerings() { return kLowerings; }

} // namespace ingot::decompose
