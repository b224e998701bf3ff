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

} // namespace

std::string nameKernel(kernel::Kind kind, Block &body) {
  constexpr size_t kMostWords = 6;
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
  for (Operation &op : body.without_terminator()) {
    if (isProduct(&op) || isa<ViewOp, ConstantOp, IotaOp, CastOp, BitcastOp, PackOp>(op))
      continue;
    StringRef word = operatorOf(&op);
    if (word == product) {
      auto map = dyn_cast<MapOp>(op);
      word = map && map.getFn() == Fn::Add && product != "sdpa" ? "bias" : "";
    }
    if (!word.empty() && words.size() < kMostWords)
      words.insert(word);
  }
  if (words.size() == 1 && kind == kernel::Kind::Pointwise)
    words.insert(!body.getOps<CastOp>().empty() ? "cast" : body.args_empty() ? "fill" : "copy");
  return llvm::join(words, "_");
}

} // namespace ingot::partition
