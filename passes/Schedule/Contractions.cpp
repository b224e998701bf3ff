// The kernels whose main loop the target supplies. The IR gives their epilogue or mask.

#include "Evaluator.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Attention.h"
#include "ingot/Dialect/Prim/Quantized.h"
#include "ingot/Target/CUDA/Emit.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace ingot::prim;
using ingot::sym::Expr;

namespace ingot::schedule {
namespace {

struct Operand {
  Value buffer;
  sym::Shape layout; ///< The strides, then the offset
};

/// Partitioning has stored every operand that is not strided.
Operand operandOf(Job &job, Value tensor) {
  StridedView view = asStrided(tensor).value_or(StridedView());
  view.strides.push_back(view.offset);
  return {job.inputBuffer(view.base), view.strides};
}

class Epilogue : Evaluator {
public:
  Epilogue(Job &job, Value product, Block &body, int64_t width)
      : Evaluator(job, body, width), job(job), product(product),
        sums(body.getArguments().drop_front(3)), columns(job.fusion.getDomain()[2]),
        unit(job.fusion.getPaired() ? 64 : width) {
    ArrayRef<Expr> domain = job.fusion.getDomain();
    row = bind(body.getArgument(0), domain[0]) * domain[1];
    row = row + bind(body.getArgument(1), domain[1]);
    Expr n = bind(body.getArgument(2), columns);
    block = bind(index(sym::floorDiv(n, unit)), sym::floorDiv(columns, unit));
    within = lane();
    if (job.fusion.getPaired())
      within = within + bind(index(sym::floorDiv(sym::mod(n, 32), width)), 32 / width) * width;
  }

  void build() {
    llvm::MapVector<std::pair<Expr, Expr>, SmallVector<size_t>> bySpan;
    ArrayRef<Expr> spans = job.fusion.getSpans().value_or(ArrayRef<Expr>());
    for (size_t i : llvm::seq(job.results().size()))
      bySpan[{spans[2 * i], spans[2 * i + 1] - spans[2 * i]}].push_back(i);

    for (const auto &[span, results] : bySpan) {
      auto [begin, count] = span;
      if (count == columns) {
        storeSpan(results, begin, count, block);
        continue;
      }
      // The block is clamped into the span, so that loads can be issued ahead of the branch.
      Expr blocks = sym::floorDiv(count, unit), offset = block - sym::floorDiv(begin, unit);
      Expr local = bind(index(sym::min(sym::max(offset, 0), blocks - 1)), blocks);
      Value place = index(offset);
      when(
          arithmetic.isBelow(place, index(blocks)),
          [&] { storeSpan(results, begin, count, local); }, true);
    }
    finish();
  }

private:
  void storeSpan(ArrayRef<size_t> results, Expr begin, Expr count, Expr local) {
    auto column = [&](size_t half) { return local * unit + within + 32 * static_cast<int>(half); };
    for (auto [half, sum] : llvm::enumerate(sums)) {
      Expr position = row * columns + begin + column(half);
      for (int64_t i : llvm::seq(width))
        remember(product, atLane(position, i), arithmetic.lane(sum, i));
      remember(product, position, sum);
    }
    Expr rows = job.fusion.getDomain()[0] * job.fusion.getDomain()[1];
    for (size_t result : results) {
      Value tensor = job.results()[result];
      if (auto scatter = tensor.getDefiningOp<ScatterOp>())
        tensor = scatter.getUpdates();
      if (typeOf(tensor).getNumElements() != rows * count)
        storeResult(result, row * sym::floorDiv(count, 2) + local * 32 + within);
      else
        for (size_t half : llvm::seq(sums.size()))
          storeResult(result, row * count + column(half));
    }
  }

  Job &job;
  Value product;
  ValueRange sums;
  Expr columns;
  int64_t unit;            ///< The columns in a block
  Expr row, block, within; ///< Where the sums lie
};

} // namespace

void buildGemm(Job &job) {
  Operation *product = &*llvm::find_if(job.body(), [](Operation &op) { return isProduct(&op); });
  Value left = product->getOperand(0), right = product->getOperand(1),
        result = product->getResult(0);
  cuda::GemmProblem problem = cuda::describeProduct(product);
  auto bufferOf = [&](Value tensor) -> Value {
    if (auto unpack = tensor.getDefiningOp<UnpackOp>())
      tensor = unpack.getWords();
    Value base = lookThroughViews(genericElement(tensor)).tensor;
    return isa<BlockArgument>(base) ? job.inputBuffer(base) : Value();
  };
  auto layoutOf = [](const cuda::Strided &operand) {
    sym::Shape layout(operand.strides);
    layout.push_back(operand.offset);
    return layout;
  };
  sym::Shape sizes(problem.batch);
  sizes.append({problem.m, problem.n, problem.k});

  auto builder = ImplicitLocOpBuilder::atBlockEnd(job.kernel.getLoc(), job.kernel.getBody());
  bool paired = job.fusion.getPaired();
  auto gemm = kernel::GemmOp::create(
      builder, bufferOf(left), bufferOf(right),
      problem.groups ? bufferOf(product->getOperand(2)) : Value(), typeOf(left).getElementType(),
      sizes, layoutOf(problem.a), layoutOf(problem.b), problem.width, paired,
      problem.groups ? builder.getI64IntegerAttr(problem.groups->count) : nullptr,
      problem.patches ? builder.getAttr<ExprsAttr>(cuda::listPatches(*problem.patches)) : nullptr);
  if (problem.encoding)
    gemm->setAttr(kEncodingAttribute, builder.getStringAttr(nameOf(*problem.encoding)));
  if (!gemm.getLhs()) {
    Block &prologue = addBlock(gemm.getPrologue(), 2);
    prologue.addArgument(builder.getType<kernel::BufferType>(gemm.getDtype()), gemm.getLoc());
    buildPrologue(job, prologue, left);
  }
  Block &body = addBlock(gemm.getEpilogue(), 3);
  for (int i = 0; i <= paired; ++i)
    body.addArgument(Arithmetic::withLanes(typeOf(result).getElementType(), problem.width),
                     gemm.getLoc());
  Epilogue(job, result, body, problem.width).build();
}

void buildAttention(Job &job) {
  Operation *op = &*llvm::find_if(job.body(), [](Operation &op) { return isAttention(&op); });
  auto [rows, tables, mask, summary] = attentionOperands(op);
  Operand query = operandOf(job, rows[0]), key = operandOf(job, rows[1]);
  Operand value = operandOf(job, rows[2]), cells = summary ? operandOf(job, summary) : Operand();
  Operand gradient, deltas;
  Value statistics = job.results().size() > 1 ? job.resultBuffer(1) : Value();
  if (isa<AttentionGradientOp>(op)) {
    gradient = operandOf(job, rows[3]);
    statistics = operandOf(job, tables[0]).buffer;
    deltas = operandOf(job, tables[1]);
  }
  ArrayRef<Expr> q = shapeOf(rows[0]), v = shapeOf(rows[2]);
  auto builder = ImplicitLocOpBuilder::atBlockEnd(job.kernel.getLoc(), job.kernel.getBody());
  auto layoutOf = [&](const Operand &operand) {
    return operand.buffer ? builder.getAttr<ExprsAttr>(operand.layout) : nullptr;
  };
  auto attention = kernel::AttentionOp::create(
      builder, query.buffer, key.buffer, value.buffer, job.resultBuffer(0),
      ArrayRef<Expr>{q[0], q[1], v[1], q[2], v[2], q[3], v[3]}, query.layout, key.layout,
      value.layout, op->getAttrOfType<FloatAttr>("scale").getValue(), op->hasAttr("causal"),
      op->hasAttr("nanIfHidden"), cells.buffer, layoutOf(cells), op->hasAttr(kFillsAttribute),
      statistics, gradient.buffer, layoutOf(gradient), deltas.buffer, op->hasAttr("ofQuery"),
      op->hasAttr("ofKeys"));
  if (!mask)
    return;

  Block &body = addBlock(attention.getMask(), 4);
  Evaluator evaluator(job, body, 1);
  sym::Shape at;
  for (auto [index, size] : llvm::zip(body.getArguments(), shapeOf(mask)))
    at.push_back(evaluator.bind(index, size));
  Value bias = evaluator.rounded(mask, sym::linearize(at, shapeOf(mask)));
  Arithmetic &arithmetic = evaluator.arithmetic;
  if (dtypeOf(mask) == DType::Bool)
    bias = arithmetic.apply(
        Fn::Select, DType::F32,
        {bias, arithmetic.constant(DType::F32, 0), arithmetic.constant(DType::F32, -INFINITY)});
  else
    bias = arithmetic.cast(bias, dtypeOf(mask), DType::F32);
  evaluator.finish(bias);
}

} // namespace ingot::schedule
