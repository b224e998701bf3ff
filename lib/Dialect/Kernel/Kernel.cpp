// Registration and verifiers.

#include "ingot/Dialect/Kernel/Kernel.h"

#include "ingot/Dialect/Prim/Attention.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "ingot/Dialect/Kernel/KernelDialect.cpp.inc"
#include "ingot/Dialect/Kernel/KernelEnums.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "ingot/Dialect/Kernel/KernelTypes.cpp.inc"
#define GET_OP_CLASSES
#include "ingot/Dialect/Kernel/KernelOps.cpp.inc"

namespace ingot::kernel {
namespace {

/// The kind of kernel that alone can run `op`, if any.
std::optional<Kind> kindNeededBy(Operation *op) {
  return TypeSwitch<Operation *, std::optional<Kind>>(op)
      .Case<prim::MatmulOp, prim::GroupedMatmulOp, prim::ConvOp>([](auto) { return Kind::Gemm; })
      .Case<prim::AttentionOp, prim::AttentionGradientOp>([](auto) { return Kind::Attention; })
      .Case([](prim::ScatterOp) { return Kind::Scatter; })
      .Case([](prim::ScanOp) { return Kind::Scan; })
      .Default(std::nullopt);
}

LogicalResult verifyAccess(Operation *op, BufferType buffer, Type accessed) {
  if (getElementTypeOrSelf(accessed) == buffer.getElementType())
    return success();
  return op->emitOpError("expected elements of ")
         << buffer.getElementType() << ", got " << accessed;
}

} // namespace

void KernelDialect::initialize() {
  addTypes<BufferType>();
  addOperations<
#define GET_OP_LIST
#include "ingot/Dialect/Kernel/KernelOps.cpp.inc"
      >();
}

LogicalResult FusionOp::verifyRegions() {
  Block &block = getBody().front();
  auto yield = dyn_cast<YieldOp>(block.back());
  if (!yield || !llvm::equal(yield.getOperandTypes(), getResultTypes()) ||
      !llvm::equal(block.getArgumentTypes(), getInputs().getTypes()))
    return emitOpError("has a body that does not match its type");

  int anchors = 0;
  for (Operation &op : block.without_terminator()) {
    if (getKind() == Kind::Gemm && isa<prim::ScatterOp>(op))
      continue;
    if (std::optional<Kind> kind = kindNeededBy(&op); kind == getKind())
      ++anchors;
    else if (kind || !isa<prim::PrimDialect>(op.getDialect()) ||
             isa<prim::ReadOp, prim::WriteOp, prim::EmptyOp, prim::SoftmaxOp, prim::NormOp,
                 prim::ArgsortOp>(op))
      return op.emitOpError("cannot run in a ") << stringifyKind(getKind()) << " kernel";
  }
  int expected = getKind() > Kind::Reduction;
  if (anchors != expected)
    return emitOpError("expected one main operation, got ") << anchors;
  size_t rank = getKind() == Kind::Gemm                                   ? 3
                : getKind() == Kind::Reduction || getKind() == Kind::Scan ? 2
                                                                          : 1;
  if (getDomain().size() != rank)
    return emitOpError("expected a domain of rank ") << rank;
  return success();
}

LogicalResult CallOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto kernel = symbols.lookupNearestSymbolFrom<FuncOp>(*this, getCalleeAttr());
  if (!kernel)
    return emitOpError("names no kernel");
  if (getUpdates().size() != getNumResults() || llvm::any_of(getUpdates(), [&](int64_t input) {
        return input < -1 || input >= static_cast<int64_t>(getNumOperands());
      }))
    return emitOpError("expected -1 or an input in `updates` for each result");
  size_t passed = getNumOperands() + llvm::count(getUpdates(), -1) + getFaults();
  if (passed != kernel.getBody()->getNumArguments())
    return emitOpError("expected ")
           << kernel.getBody()->getNumArguments() << " buffers, got " << passed;
  return success();
}

LogicalResult FuncOp::verifyRegions() {
  if (!llvm::hasSingleElement(*getBody()) ||
      !isa<ParallelOp, GemmOp, AttentionOp>(getBody()->front()))
    return emitOpError("expected one main loop");
  if (!llvm::all_of(getBody()->getArgumentTypes(), llvm::IsaPred<BufferType>))
    return emitOpError("takes only buffers");
  return success();
}

LogicalResult IndexOp::verify() {
  if (getVariables().size() != getBindings().size())
    return emitOpError("expected one operand for each variable");
  auto kernel = (*this)->getParentOfType<FuncOp>();
  for (const sym::Atom *leaf : getValue().leaves())
    if (!llvm::is_contained(getVariables(), leaf->self) &&
        !(kernel && llvm::is_contained(kernel.getSymbols(), leaf->self)))
      return emitOpError("has no value for ") << leaf->name;
  return success();
}

LogicalResult LoadOp::verify() { return verifyAccess(*this, getBuffer().getType(), getType()); }

LogicalResult StoreOp::verify() {
  return verifyAccess(*this, getBuffer().getType(), getValue().getType());
}

} // namespace ingot::kernel
