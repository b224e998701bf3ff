// Describes prim operations to the main loops, so that passes can ask what those accept.

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Target/CUDA/Emit.h"

using namespace mlir;
using ingot::prim::shapeOf;
using ingot::sym::Expr;

namespace ingot::cuda {
namespace {

Strided layoutOf(Value tensor) {
  prim::StridedView dense{tensor, sym::rowMajorStrides(shapeOf(tensor)), 0};
  prim::StridedView view = prim::asStrided(tensor).value_or(dense);
  return {"", prim::dtypeOf(tensor), view.offset, view.strides};
}

} // namespace

Gpu describe(Target target) {
  return {target.arch, target.isHopper(), target.isHopper() ? 132 : 108};
}

GemmProblem describeProduct(Operation *product) {
  Value lhs = product->getOperand(0), rhs = product->getOperand(1);
  sym::Shape domain = prim::productDomain(product);
  GemmProblem problem{{}, domain[1], domain[2], shapeOf(lhs).back(), layoutOf(lhs), layoutOf(rhs),
                      8};
  while (!sym::provablyMultiple(problem.n, problem.width))
    problem.width /= 2;
  problem.encoding = encodingOf(rhs.getDefiningOp());

  if (auto conv = dyn_cast<prim::ConvOp>(product)) {
    auto spatial = [](Value tensor) { return sym::Shape(shapeOf(tensor).slice(1, 2)); };
    problem.k = sym::product(shapeOf(rhs).drop_front());
    problem.a = {"", problem.a.dtype, 0, {}};
    problem.b = {"", problem.b.dtype, 0, {problem.k, 1}};
    problem.patches = {shapeOf(lhs).front(),
                       shapeOf(rhs).back(),
                       spatial(lhs),
                       spatial(conv),
                       {shapeOf(rhs)[1].offset(), shapeOf(rhs)[2].offset()},
                       llvm::to_vector<2>(conv.getStrides()),
                       llvm::to_vector<2>(conv.getPadding()),
                       llvm::to_vector<2>(conv.getDilation()),
                       static_cast<int64_t>(conv.getGroups())};
  } else if (isa<prim::GroupedMatmulOp>(product)) {
    problem.groups = {"", shapeOf(rhs).front().offset()};
  } else {
    problem.batch.assign(shapeOf(lhs).drop_back(2));
    for (size_t axis = problem.batch.size(); axis-- > 0;)
      if (problem.batch[axis] == 1)
        for (sym::Shape *list : {&problem.batch, &problem.a.strides, &problem.b.strides})
          list->erase(list->begin() + axis);
  }
  return problem;
}

sym::Shape listPatches(const Patches &patches) {
  sym::Shape list{patches.images, patches.channels};
  list.append(patches.input);
  list.append(patches.output);
  for (ArrayRef<int64_t> pair : {ArrayRef(patches.window), ArrayRef(patches.strides),
                                 ArrayRef(patches.padding), ArrayRef(patches.dilation)})
    list.append(pair.begin(), pair.end());
  if (patches.groups > 1)
    list.push_back(patches.groups);
  return list;
}

bool hasMainLoop(Operation *product, Target target, GemmForm form) {
  ArrayRef<Expr> rhs = shapeOf(product->getOperand(1));
  bool isStatic = llvm::all_of(rhs, [](Expr size) { return size.isConstant(); });
  auto conv = dyn_cast<prim::ConvOp>(product);
  if (!target.isGpu() || (!isa<prim::MatmulOp>(product) && (!isStatic || form.prologue)) ||
      (conv && rhs.size() != 4))
    return false;
  GemmProblem problem = describeProduct(product);
  problem.paired = form.paired;
  problem.prologue = form.prologue;
  if (form.prologue && !(problem.batch.empty() && problem.m.isConstant() && problem.k.isConstant()))
    return false;
  return !gemmCandidates(problem, describe(target)).empty();
}

bool hasFusedKernel(prim::AttentionOp attention, Target target) {
  if (!target.isGpu())
    return false;
  auto dense = [](Value tensor) {
    return Strided{"", prim::dtypeOf(tensor), 0, sym::rowMajorStrides(prim::shapeOf(tensor))};
  };
  ArrayRef<Expr> q = prim::shapeOf(attention.getQuery()), v = prim::shapeOf(attention.getValue());
  AttentionProblem problem{q[0],
                           q[1],
                           v[1],
                           q[2],
                           v[2],
                           q[3],
                           v[3],
                           dense(attention.getQuery()),
                           dense(attention.getKey()),
                           dense(attention.getValue()),
                           dense(attention),
                           attention.getScale().convertToDouble(),
                           attention.getCausal()};
  problem.masked = problem.maskVariesByHead = problem.maskVariesByQuery =
      attention.getMask() != nullptr;
  return !attentionCandidates(problem, describe(target)).empty();
}

} // namespace ingot::cuda
