#include "ingot/Dialect/Plan/Plan.h"

#include "ingot/Dialect/Plan/Control.h"
#include "ingot/Dialect/Plan/External.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using ingot::prim::parseExpr;
using ingot::prim::parseExprs;
using ingot::prim::printExpr;
using ingot::prim::printExprs;

#include "ingot/Dialect/Plan/PlanDialect.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "ingot/Dialect/Plan/PlanAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "ingot/Dialect/Plan/PlanTypes.cpp.inc"
#define GET_OP_CLASSES
#include "ingot/Dialect/Plan/PlanOps.cpp.inc"

namespace ingot::plan {

void PlanDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "ingot/Dialect/Plan/PlanAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "ingot/Dialect/Plan/PlanTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "ingot/Dialect/Plan/PlanOps.cpp.inc"
      >();
  addOperations<ExternOp, FetchOp, AssignOp, CheckOp, LabelOp, JumpOp, CountOp, DeliverOp>();
}

LogicalResult GridAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               ArrayRef<sym::Expr> blocks, int64_t threads, int64_t sharedBytes,
                               int64_t cluster, int64_t blocksPerProcessor) {
  if (blocks.size() != 3)
    return emitError() << "a grid has 3 sizes, got " << blocks.size();
  if (threads < 1 || threads > 1024)
    return emitError() << "a block has 1 to 1024 threads, got " << threads;
  if (cluster < 1 || cluster > 8)
    return emitError() << "a cluster has 1 to 8 blocks, got " << cluster;
  if (blocks[0].constant().value_or(0) % cluster != 0)
    return emitError() << blocks[0].str() << " blocks do not form whole clusters of " << cluster;
  if (sharedBytes < 0 || blocksPerProcessor < 0)
    return emitError() << "shared bytes and blocks per processor cannot be negative";
  return success();
}

//===- Entries --------------------------------------------------------------------------------===//

void EntryOp::build(OpBuilder &builder, OperationState &state, StringRef name, ArrayAttr guards,
                    StringAttr calling) {
  Properties &properties = state.getOrAddProperties<Properties>();
  properties.sym_name = builder.getStringAttr(name);
  properties.guards = guards;
  properties.calling = calling;
  state.addRegion()->emplaceBlock();
}

template <typename OpType>
static SmallVector<OpType> byIndex(EntryOp entry) {
  SmallVector<OpType> ops(entry.getOps<OpType>());
  llvm::stable_sort(ops, [](OpType a, OpType b) { return a.getIndex() < b.getIndex(); });
  return ops;
}

SmallVector<InputOp> getInputs(EntryOp entry) { return byIndex<InputOp>(entry); }
SmallVector<OutputOp> getOutputs(EntryOp entry) { return byIndex<OutputOp>(entry); }

template <typename OpType>
static LogicalResult verifyIndices(EntryOp entry) {
  for (auto [expected, op] : llvm::enumerate(byIndex<OpType>(entry)))
    if (op.getIndex() != expected)
      return op.emitOpError() << "has index " << op.getIndex() << ", expected " << expected;
  return success();
}

static LogicalResult verifySlicesApart(EntryOp entry) {
  const DenseMap<Value, Lifetime> lifetimeOf = computeLifetimes(entry);
  auto slices = llvm::filter_to_vector(entry.getOps<SliceOp>(), [&](SliceOp slice) {
    return lifetimeOf.contains(slice) && slice.getBegin() != slice.getEnd();
  });
  llvm::stable_sort(slices, [](SliceOp a, SliceOp b) { return a.getBegin() < b.getBegin(); });
  for (auto [i, j] : findNeighbours(
           llvm::map_to_vector(slices, [&](SliceOp slice) { return lifetimeOf.at(slice); }))) {
    SliceOp a = slices[i];
    SliceOp b = slices[j];
    if (std::max(a.getBegin(), b.getBegin()) >= std::min(a.getEnd(), b.getEnd()))
      continue;
    InFlightDiagnostic error = b.emitOpError("overlaps a slice that is live at the same time");
    error.attachNote(a.getLoc()) << "that slice is " << a.getBegin() << " to " << a.getEnd();
    return error;
  }
  return success();
}

/// The shim prints alternatives as one switch, so no other work may come between them.
static LogicalResult verifyAlternatives(EntryOp entry) {
  CandidateAttr open;
  for (Operation &op : *entry.getBody()) {
    if (!isa<LaunchOp, GemmOp, CopyOp>(op))
      continue;
    auto launch = dyn_cast<LaunchOp>(op);
    const CandidateAttr next = launch ? launch.getCandidateAttr() : nullptr;
    const bool fits = open ? next && next.getProblem() == open.getProblem() &&
                                 next.getCount() == open.getCount() &&
                                 next.getIndex() == open.getIndex() + 1
                           : !next || (next.getIndex() == 0 && next.getCount() > 0);
    if (!fits)
      return op.emitOpError("breaks the sequence of a launch's alternatives");
    open = next && next.getIndex() + 1 < next.getCount() ? next : nullptr;
  }
  return open ? entry.emitOpError("ends before a launch's last alternative") : success();
}

LogicalResult EntryOp::verifyRegions() {
  if (ArrayAttr guards = getGuardsAttr())
    for (auto guard : guards.getAsRange<DictionaryAttr>())
      if (!guard.getAs<prim::ExprAttr>("holds") || !guard.getAs<StringAttr>("text"))
        return emitOpError("has a guard without an expression `holds` and a string `text`");
  for (Operation &op : *getBody())
    if (op.getDialect() != (*this)->getDialect())
      return op.emitOpError("is not allowed in a plan");
  if (failed(verifyIndices<InputOp>(*this)) || failed(verifyIndices<OutputOp>(*this)) ||
      failed(verifyAlternatives(*this)) || failed(verifyControl(*this)))
    return failure();
  return verifySlicesApart(*this);
}

//===- Buffers --------------------------------------------------------------------------------===//

LogicalResult InputOp::verify() {
  std::optional<ArrayRef<int64_t>> order = getOrder();
  if (order && (std::ssize(*order) != getTensor().getRank() || !isPermutationVector(*order)))
    return emitOpError() << "has an order that is not a permutation of its "
                         << getTensor().getRank() << " axes";
  return success();
}

LogicalResult GlobalOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (!symbols.lookupNearestSymbolFrom<prim::GlobalOp>(*this, getGlobalAttr()))
    return emitOpError() << getGlobalAttr() << " is not a prim.global";
  return success();
}

static LogicalResult verifyBytes(Operation *op, sym::Expr bytes) {
  if (bytes.hasVariables() || bytes.constant().value_or(0) < 0)
    return op->emitOpError() << bytes.str() << " is not a number of bytes";
  return success();
}

LogicalResult AllocOp::verify() { return verifyBytes(*this, getBytes()); }

LogicalResult SliceOp::verify() {
  if (getBeginAttr().getInt() < 0 || getEndAttr().getInt() < getBeginAttr().getInt())
    return emitOpError("must have 0 <= begin <= end");
  if (getBytes() && getBegin() == getEnd())
    return emitOpError("needs room at typical sizes, since its size is dynamic");
  if (getBegin() % kAlignment != 0 || getEnd() % kAlignment != 0)
    return emitOpError() << "must begin and end at multiples of " << kAlignment;
  return success();
}

static LogicalResult verifyIm2col(TensorMapOp op, ArrayRef<int64_t> numbers) {
  if (op.getSizes().size() != 4 || numbers.size() != 6)
    return op.emitOpError("with im2col needs 4 axes and 6 numbers");
  if (!llvm::all_of(numbers.take_front(4), [](int64_t at) { return at >= -128 && at <= 127; }))
    return op.emitOpError("im2col corners must be -128 to 127");
  if (!llvm::all_of(numbers.take_back(2), [](int64_t step) { return step >= 1 && step <= 8; }))
    return op.emitOpError("im2col steps must be 1 to 8");
  return success();
}

/// The driver's rules, as far as they can be checked before sizes are known.
LogicalResult TensorMapOp::verify() {
  const std::optional<DType> dtype = toDType(getElementType());
  if (!dtype)
    return emitOpError() << getElementType() << " is not an element type";
  const size_t rank = getSizes().size();
  if (rank < 1 || rank > 5)
    return emitOpError() << "must have 1 to 5 axes, got " << rank;
  if (getIm2col() && failed(verifyIm2col(*this, *getIm2col())))
    return failure();
  if (getTf32() && *dtype != DType::F32)
    return emitOpError("can round only f32 to tf32");
  const size_t boxRank = getIm2col() ? 2 : rank;
  if (getBox().size() != boxRank || getByteStrides().size() != rank - 1)
    return emitOpError() << "of " << rank << " axes needs " << boxRank << " box sizes and "
                         << rank - 1 << " strides";
  if (!llvm::all_of(getBox(), [](int64_t size) { return size >= 1 && size <= 256; }))
    return emitOpError("box sizes must be 1 to 256");

  const uint64_t swizzle = getSwizzleBytes();
  const uint64_t rowBytes = getBox().front() * byteSize(*dtype);
  if (!llvm::is_contained({0U, 32U, 64U, 128U}, swizzle))
    return emitOpError() << "swizzle must be 0, 32, 64 or 128, got " << swizzle;
  if (rowBytes % 16 != 0 || (swizzle != 0 && rowBytes > swizzle))
    return emitOpError() << "a box row must be a multiple of 16 bytes within the swizzle, got "
                         << rowBytes;

  auto misaligned = [](sym::Expr bytes) { return bytes.constant().value_or(0) % 16 != 0; };
  if (misaligned(getByteOffset()) || llvm::any_of(getByteStrides(), misaligned))
    return emitOpError("offset and strides must be multiples of 16 bytes");
  return success();
}

//===- Work -----------------------------------------------------------------------------------===//

/// The shim spells these symbols as they are.
static LogicalResult verifyIdentifier(Operation *op, StringRef name) {
  if (name.empty() || llvm::isDigit(name.front()) ||
      !llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; }))
    return op->emitOpError() << "'" << name << "' is not a C identifier";
  return success();
}

LogicalResult LaunchOp::verify() {
  if (isa<TasksAttr>(getSchedule()) &&
      llvm::any_of(getArguments().getTypes(), llvm::IsaPred<DescriptorType>))
    return emitOpError("passes a descriptor to a CPU kernel");
  if (isa<TasksAttr>(getSchedule()) && getCandidateAttr())
    return emitOpError("is a CPU kernel, which has no candidates");
  return verifyIdentifier(*this, getKernel());
}

LogicalResult GemmOp::verify() {
  const size_t sizes = getShape().size();
  if (sizes < 3 || sizes > 7)
    return emitOpError("shape must be m, n and k after at most 4 batch sizes");
  for (MatrixAttr matrix : {getALayout(), getBLayout()}) {
    if (!toDType(matrix.getElementType()))
      return emitOpError() << matrix.getElementType() << " is not an element type";
    if (matrix.getStrides().size() != sizes - 1)
      return emitOpError() << "operands need " << sizes - 1 << " strides, got "
                           << matrix.getStrides().size();
  }
  auto accumulator = [](MatrixAttr matrix) {
    return prim::accumulationType(*toDType(matrix.getElementType()));
  };
  if (accumulator(getALayout()) != accumulator(getBLayout()))
    return emitOpError("operands must accumulate in one type");
  return verifyIdentifier(*this, getEpilogue());
}

LogicalResult CopyOp::verify() {
  if (getSource() == getTarget())
    return emitOpError("copies a buffer to itself");
  return verifyBytes(*this, getBytes());
}

} // namespace ingot::plan
