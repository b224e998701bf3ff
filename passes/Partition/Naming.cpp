#include "Grouping.h"

#include "ingot/Dialect/Prim/Attention.h"
#include "ingot/Support/Origin.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace ingot::prim;

namespace ingot::partition {
namespace {

/// "aten.add_.Tensor" gives "add". An operation's own node is the last of its origins.
StringRef operatorOf(Operation *op) {
  SmallVector<Origin> origins = getOrigins(op->getLoc());
  if (origins.empty())
    return "";
  StringRef name = origins.back().op.split('.').second.split('.').first.trim('_');
  if (name == "scaled_dot_product_attention")
    return "sdpa";
  return llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; }) ? name : "";
}

bool isMap(Operation &op, Fn fn) {
  auto map = dyn_cast<MapOp>(op);
  return map && map.getFn() == fn;
}

/// Whether an operator is chiefly a multiplication, so that adding or moving data is not running
/// it.
bool multiplies(StringRef name) {
  return name.contains("conv") || name.contains("batch_norm") || name.ends_with("mm") ||
         llvm::is_contained(
             {"linear", "bilinear", "matmul", "einsum", "tensordot", "addmv", "sdpa"}, name);
}

} // namespace

std::string nameKernel(kernel::Kind kind, Block &body) {
  constexpr size_t kMostWords = 8;
  SetVector<StringRef> words;
  words.insert(kernel::stringifyKind(kind));
  StringRef product;
  for (Operation &op : body.without_terminator()) {
    if (auto attention = dyn_cast<AttentionOp>(op))
      return std::string("attention") + (attention.getCausal() ? "_causal" : "") +
             (attention.getMask() ? "_masked" : "");
    if (isa<AttentionGradientOp>(op))
      return "attention_gradient";
    if (isa<ConvOp, GroupedMatmulOp>(op))
      words.insert(isa<ConvOp>(op) ? "conv" : "grouped");
    if (isProduct(&op))
      product = operatorOf(&op);
  }
  // A pass may leave only a part of an operator, such as the padding of a convolution.
  DenseSet<StringRef> multiplied;
  for (Operation &op : body.without_terminator())
    if (isa<ReduceOp>(op) || (isa<MapOp>(op) && !isMap(op, Fn::Add)))
      multiplied.insert(operatorOf(&op));
  for (Operation &op : body.without_terminator()) {
    if (isProduct(&op) || isa<ViewOp, ConstantOp, IotaOp, CastOp, BitcastOp, PackOp>(op))
      continue;
    StringRef word = operatorOf(&op);
    if ((word == product && !word.empty()) || (multiplies(word) && !multiplied.contains(word)))
      word = isMap(op, Fn::Add) && word != "sdpa" ? "bias" : isa<PadOp>(op) ? "pad" : "";
    if (!word.empty() && words.size() < kMostWords)
      words.insert(word);
  }
  if (words.size() == 1 && kind == kernel::Kind::Pointwise)
    words.insert(!body.getOps<CastOp>().empty() ? "cast" : body.args_empty() ? "fill" : "copy");
  return llvm::join(words, "_");
}

} // namespace ingot::partition
