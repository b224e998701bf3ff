#include "Codes.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Passes/Quantize.h"
#include "ingot/Passes/Sweep.h"
#include "ingot/Support/Report.h"

using namespace mlir;
using namespace ingot::prim;

namespace ingot {

#define GEN_PASS_DEF_QUANTIZEWEIGHTS
#include "ingot/Passes/Quantize.h.inc"

namespace {

/// Padding would take what a smaller matrix could save.
constexpr int64_t kFewestRows = 16, kFewestColumns = quantize::kGroup;

struct WeightAxis {
  ReadOp read;
  int64_t axis;
};

/// The weight behind a right operand, and its axis that the product sums over from end to end.
std::optional<WeightAxis> findSummedAxis(Value operand, const SymbolTable &globals) {
  Element element = lookThroughViews(genericElement(operand));
  // Autocast narrows a weight where it is used.
  if (auto cast = element.tensor.getDefiningOp<CastOp>();
      cast && isHalf(dtypeOf(cast)) && dtypeOf(cast.getSource()) == DType::F32)
    element = lookThroughViews({cast.getSource(), element.position});
  auto read = element.tensor.getDefiningOp<ReadOp>();
  if (!read || !isWeight(read, globals) || computeType(dtypeOf(read)) != DType::F32)
    return std::nullopt;

  Sizes shape = shapeOf(read);
  sym::Expr length = shapeOf(operand).back(), k = axisVariables(shapeOf(operand)).back();
  sym::Shape indices = sym::delinearize(element.position, shape);
  const int64_t axis = llvm::find(indices, k) - indices.begin();
  if (axis == std::ssize(shape) || shape[axis] != length || length.offset() < kFewestColumns ||
      sym::product(shape).offset() < kFewestRows * length.offset())
    return std::nullopt;
  return WeightAxis{read, axis};
}

/// Lists the parameters and buffers in `global`, each with the axis that runs along its `axis`.
void listTensors(GlobalOp global, int64_t axis, llvm::json::Array &to) {
  Sizes shape = global.getType().getShape();
  for (Attribute entry : global.getTensors().value_or(ArrayAttr::get(global.getContext(), {}))) {
    auto tensor = cast<DictionaryAttr>(entry);
    ArrayRef<int64_t> sizes = tensor.getAs<DenseI64ArrayAttr>("sizes").asArrayRef();
    ArrayRef<int64_t> strides = tensor.getAs<DenseI64ArrayAttr>("strides").asArrayRef();
    llvm::json::Value found = nullptr;
    for (auto [index, size, stride] : llvm::enumerate(sizes, strides))
      if (shape[axis] == size && sym::rowMajorStrides(shape)[axis] == stride)
        found = index;
    StringRef name = tensor.getAs<StringAttr>("name");
    to.push_back(llvm::json::Object{
        {"name", llvm::json::isUTF8(name) ? name.str() : llvm::json::fixUTF8(name)},
        {"axis", found}});
  }
}

struct QuantizeWeights : impl::QuantizeWeightsBase<QuantizeWeights> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    std::optional<Encoding> chosen = parseEncoding(encoding);
    if (!chosen) {
      module.emitError("expected int8, int4 or fp8, got ") << encoding;
      return signalPassFailure();
    }
    const SymbolTable globals(module);
    // Where products disagree about a weight's axis, the first decides.
    DenseMap<Attribute, int64_t> axes;
    module.walk([&](Operation *op) {
      if (isa<MatmulOp, GroupedMatmulOp>(op))
        if (std::optional<WeightAxis> found = findSummedAxis(op->getOperand(1), globals))
          axes.try_emplace(found->read.getGlobalAttr(), found->axis);
    });
    if (axes.empty())
      return;
    llvm::json::Array names;
    for (auto global : module.getOps<GlobalOp>())
      if (auto axis = axes.find(FlatSymbolRefAttr::get(global)); axis != axes.end())
        listTensors(global, axis->second, names);
    report(module, "quantized",
           llvm::json::Object{{"encoding", nameOf(*chosen)}, {"weights", std::move(names)}});

    module.walk([&](ReadOp read) {
      auto axis = axes.find(read.getGlobalAttr());
      if (axis == axes.end())
        return;
      auto uses = llvm::to_vector(llvm::make_pointer_range(read->getUses()));
      ImplicitLocOpBuilder builder(read.getLoc(), read->getNextNode());
      Tensor rows = Tensor(builder, read).moveAxis(axis->second, -1);
      Value values = rows.wrap(QuantizeOp::create(builder, rows.type(), rows.value(), *chosen))
                         .moveAxis(-1, axis->second)
                         .value();
      for (OpOperand *use : uses)
        use->set(values);
    });
    sweep(module);
  }
};

} // namespace
} // namespace ingot
