#include "ingot/Dialect/Prim/External.h"

using namespace mlir;

#define GET_OP_CLASSES
#include "ingot/Dialect/Prim/External.cpp.inc"

namespace ingot::prim {

Attribute getInputArgument(MLIRContext *context, int64_t index) {
  Builder builder(context);
  return builder.getDictionaryAttr({{"input", builder.getI64IntegerAttr(index)}});
}

std::optional<int64_t> asInputArgument(Attribute argument) {
  auto fields = dyn_cast<DictionaryAttr>(argument);
  auto index = fields ? fields.getAs<IntegerAttr>("input") : nullptr;
  return index ? std::optional(index.getInt()) : std::nullopt;
}

void ExternOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (getSequence())
    effects.emplace_back(MemoryEffects::Write::get());
}

LogicalResult ExternOp::verify() {
  const int64_t inputs = getNumOperands();
  if (getNumResults() == 0 || getUpdates().size() != getNumResults())
    return emitOpError("needs a result, and an entry of `updates` for each");
  for (auto [result, input] : llvm::zip(getResults(), getUpdates()))
    if (input >= inputs || (input >= 0 && getInputs()[input].getType() != result.getType()))
      return emitOpError() << "has no input " << input << " of the type of the result";
  bool valid = true;
  getArguments().walk([&](DictionaryAttr argument) {
    const int64_t index = asInputArgument(argument).value_or(-1);
    valid &= index >= 0 && index < inputs;
  });
  return valid ? success() : emitOpError("has an argument that names no operand");
}

} // namespace ingot::prim
