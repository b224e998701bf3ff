// Gives the entries of a training library their final signatures.

#include "Training.h"

#include "ingot/Dialect/Plan/Plan.h"

using namespace mlir;
namespace json = llvm::json;

namespace ingot {

#define GEN_PASS_DEF_PACKSAVED
#include "ingot/Passes/Autodiff.h.inc"

namespace {

/// Replaces the inputs or outputs `parts` with places in the one that `makeWhole` gives.
template <typename Op>
void pack(plan::EntryOp entry, ArrayRef<Op> parts,
          function_ref<Value(ImplicitLocOpBuilder &, prim::TensorType)> makeWhole) {
  SmallVector<sym::Expr> offsets = {0};
  for (Op part : parts)
    offsets.push_back(offsets.back() + autodiff::roomFor(part.getTensor()));
  auto builder = ImplicitLocOpBuilder::atBlockBegin(entry.getLoc(), entry.getBody());
  Value whole = makeWhole(builder, builder.getType<prim::TensorType>(offsets.back(), DType::U8));
  for (auto [part, offset] : llvm::zip(parts, offsets))
    part->replaceAllUsesWith(plan::OffsetOp::create(builder, whole, offset));
  for (Op part : parts)
    part.erase();
}

/// The `calling` of an entry that takes its inputs by position or name, and returns a tuple.
void describeCalling(plan::EntryOp entry) {
  auto node = [](json::Value type, json::Value context, json::Array children) -> json::Value {
    return json::Object{
        {"type", type}, {"context", context}, {"children_spec", std::move(children)}};
  };
  auto tuple = [&](json::Array children) {
    return node("builtins.tuple", "null", std::move(children));
  };
  auto spec = [](json::Value root) {
    return llvm::formatv("{0}", json::Value(json::Array{1, std::move(root)})).str();
  };
  json::Array names, inputs, outputs, arguments, results;
  for (plan::InputOp input : plan::getInputs(entry)) {
    names.push_back(autodiff::text(input.getLabel()));
    inputs.push_back(
        json::Object{{"kind", "tensor"}, {"name", names.back()}, {"index", input.getIndex()}});
    arguments.push_back(node(nullptr, nullptr, {}));
  }
  for (plan::OutputOp output : plan::getOutputs(entry)) {
    outputs.push_back(json::Object{{"kind", "tensor"}, {"index", output.getIndex()}});
    results.push_back(node(nullptr, nullptr, {}));
  }
  json::Value calling = json::Object{
      {"arg_names", std::move(names)},
      {"in_spec",
       spec(tuple(json::Array{tuple(std::move(arguments)), node("builtins.dict", "[]", {})}))},
      {"out_spec", spec(tuple(std::move(results)))},
      {"inputs", std::move(inputs)},
      {"outputs", std::move(outputs)}};
  entry.setCalling(llvm::formatv("{0}", calling).str());
}

struct PackSaved : impl::PackSavedBase<PackSaved> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto count = dyn_cast_or_null<IntegerAttr>(module->removeAttr(autodiff::kSavedAttribute));
    if (!count)
      return;
    auto forward = module.lookupSymbol<plan::EntryOp>("forward");
    auto backward = module.lookupSymbol<plan::EntryOp>(autodiff::kBackward);
    SmallVector<plan::OutputOp> outputs = plan::getOutputs(forward);
    SmallVector<plan::InputOp> inputs = plan::getInputs(backward);
    pack(forward, ArrayRef(outputs).take_back(count.getInt()),
         [&](ImplicitLocOpBuilder &builder, prim::TensorType type) {
           return plan::OutputOp::create(builder, outputs.size() - count.getInt(), type,
                                         builder.getStringAttr("saved"));
         });
    pack(backward, ArrayRef(inputs).take_back(count.getInt()),
         [&](ImplicitLocOpBuilder &builder, prim::TensorType type) {
           return plan::InputOp::create(builder, inputs.size() - count.getInt(), "saved", type,
                                        nullptr, false);
         });
    for (plan::EntryOp entry : module.getOps<plan::EntryOp>())
      if (!entry.getCalling())
        describeCalling(entry);
  }
};

} // namespace

void unifySaved(ArrayRef<ModuleOp> modules) {
  auto resultOf = [](ModuleOp module) {
    return plan::getOutputs(module.lookupSymbol<plan::EntryOp>("forward")).back();
  };
  sym::Expr room = resultOf(modules[0]).getTensor().getNumElements();
  for (ModuleOp module : modules)
    room = sym::max(room, resultOf(module).getTensor().getNumElements());
  for (ModuleOp module : modules) {
    prim::TensorType type = resultOf(module).getTensor().with(room);
    resultOf(module).setTensor(type);
    plan::getInputs(module.lookupSymbol<plan::EntryOp>(autodiff::kBackward)).back().setTensor(type);
    autodiff::reportSavedBytes(module, room);
  }
}

} // namespace ingot
