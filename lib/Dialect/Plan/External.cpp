#include "ingot/Dialect/Plan/External.h"

using namespace mlir;

#define GET_OP_CLASSES
#include "ingot/Dialect/Plan/External.cpp.inc"

namespace ingot::plan {

LogicalResult ExternOp::verify() {
  if (getTensors().size() != getBuffers().size() || getOutputs() > getBuffers().size() ||
      !llvm::all_of(getTensors().getAsValueRange<TypeAttr>(), llvm::IsaPred<prim::TensorType>))
    return emitOpError("needs a tensor type for each buffer, and a buffer for each output");
  return success();
}

void createExtern(OpBuilder &builder, prim::ExternOp call, ValueRange buffers) {
  SmallVector<Type> tensors(call.getOperandTypes());
  for (auto [result, input] : llvm::zip(call.getResults(), call.getUpdates()))
    if (input < 0)
      tensors.push_back(result.getType());
  auto planned = ExternOp::create(builder, call.getLoc(), call.getLabel(), call.getCallee(),
                                  buffers, call.getArguments(), builder.getTypeArrayAttr(tensors),
                                  tensors.size() - call.getNumOperands());
  planned->setDiscardableAttrs(call->getDiscardableAttrDictionary());
}

} // namespace ingot::plan
