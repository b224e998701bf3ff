// The optimizers' steps, written as torch.optim writes them.

#include "Training.h"

#include "ingot/Dialect/Prim/Mesh.h"

using namespace mlir;
using namespace ingot::prim;
namespace json = llvm::json;

namespace ingot {

#define GEN_PASS_DEF_ADDOPTIMIZER
#include "ingot/Passes/Autodiff.h.inc"

namespace autodiff {
namespace {

struct Setting {
  StringLiteral name;
  double usual; ///< torch.optim's default
};

constexpr Setting kSgd[] = {{"lr", 1e-3}, {"momentum", 0}, {"weight_decay", 0}};
constexpr Setting kAdamW[] = {
    {"lr", 1e-3}, {"beta1", 0.9}, {"beta2", 0.999}, {"eps", 1e-8}, {"weight_decay", 1e-2}};

class StepBuilder {
public:
  StepBuilder(func::FuncOp backward, bool isAdam, ArrayRef<std::string> noDecay)
      : backward(backward), symbols(backward->getParentOp()), builder(backward.getLoc(), backward),
        isAdam(isAdam), settings(isAdam ? ArrayRef<Setting>(kAdamW) : kSgd), noDecay(noDecay) {}

  LogicalResult build() {
    builder.setInsertionPointAfter(backward);
    step = func::FuncOp::create(builder, kStep, builder.getFunctionType({}, {}));
    builder.setInsertionPointToEnd(step.addEntryBlock());
    SmallVector<std::pair<GlobalOp, Tensor>> gradients;
    for (auto [index, type] : llvm::enumerate(backward.getResultTypes()))
      if (auto of = backward.getResultAttrOfType<FlatSymbolRefAttr>(index, kGradientAttribute))
        gradients.emplace_back(
            symbols.lookup<GlobalOp>(of.getValue()),
            addArgument(backward.getResultAttrOfType<StringAttr>(index, kNameAttribute), type));
    for (unsigned index = 0; index < backward.getNumResults(); ++index)
      gradientParts[backward.getResultAttrOfType<StringAttr>(index, kNameAttribute)] =
          backward.getResultAttr(index, kShardAttribute);
    if (gradients.empty())
      return emitError(backward.getLoc(), "--optimizer needs a parameter that is trained");
    computeFactors(addArgument("settings", typeFor({std::ssize(settings)}, DType::F64)));
    for (auto [index, gradient] : llvm::enumerate(gradients))
      update(gradient.first, step.getArgAttrOfType<StringAttr>(index, kNameAttribute),
             gradient.second);
    for (const auto &[old, value] : updated.values())
      WriteOp::create(builder, value.value(), old.value());
    func::ReturnOp::create(builder);

    json::Array described;
    for (const Setting &setting : settings)
      described.push_back(json::Object{{"name", setting.name}, {"default", setting.usual}});
    report(backward->getParentOfType<ModuleOp>(), "optimizer",
           json::Object{{"name", isAdam ? "adamw" : "sgd"}, {"settings", std::move(described)}});
    return success();
  }

private:
  prim::TensorType typeFor(Sizes shape, DType dtype) {
    return builder.getType<prim::TensorType>(shape, dtype);
  }

  Tensor addArgument(StringRef name, Type type) {
    unsigned position = step.getNumArguments();
    (void)step.insertArgument(
        position, type, builder.getDictionaryAttr({{kNameAttribute, builder.getStringAttr(name)}}),
        builder.getLoc());
    return {builder, step.getArgument(position)};
  }

  /// The value that a global has so far in the step.
  Tensor &valueOf(GlobalOp global) {
    auto [found, isNew] = updated.try_emplace(global);
    if (isNew) {
      Tensor read(builder, ReadOp::create(builder, global.getType(), global.getSymName()));
      found->second = {read, read};
    }
    return found->second.second;
  }

  /// State that starts as zeros.
  GlobalOp addState(const Twine &name, prim::TensorType type) {
    auto numbers = [&](Sizes sizes) {
      return builder.getDenseI64ArrayAttr(
          llvm::map_to_vector(sizes, [](sym::Expr size) { return size.offset(); }));
    };
    StringAttr full = builder.getStringAttr("optimizer." + name);
    DictionaryAttr tensor =
        builder.getDictionaryAttr({{"name", full},
                                   {"sizes", numbers(type.getShape())},
                                   {"strides", numbers(sym::rowMajorStrides(type.getShape()))},
                                   {"offset", builder.getI64IntegerAttr(0)}});
    OpBuilder detached(builder.getContext());
    auto global = GlobalOp::create(detached, builder.getLoc(), full, type, 0, nullptr,
                                   /*state=*/true, builder.getArrayAttr(tensor));
    symbols.insert(global, Block::iterator(*backward->getBlock()->getOps<func::FuncOp>().begin()));
    return global;
  }

  /// What all parameters share is worked out once, in f64 as Python would.
  void computeFactors(Tensor given) {
    auto setting = [&](int64_t index) { return given.select(0, index); };
    Tensor rate = setting(0);
    SmallVector<Tensor> all = {rate, setting(1), setting(2)};
    if (isAdam) {
      GlobalOp counter = addState("step", typeFor({}, DType::I64));
      Tensor count = valueOf(counter) + 1;
      valueOf(counter) = count;
      auto correction = [&](Tensor beta) {
        return 1 - apply(Fn::Pow, {beta, count.to(DType::F64)});
      };
      all = {rate / correction(setting(1)), 1 - setting(1), setting(2),           1 - setting(2),
             sqrt(correction(setting(2))),  setting(3),     1 - rate * setting(4)};
    }
    for (Tensor &factor : all)
      factor = factor.unsqueeze(0);
    factors = concat(all, 0);
  }

  void update(GlobalOp global, StringRef name, Tensor gradient) {
    SmallVector<Parameter, 1> parameters = parametersOf(global);
    const Parameter &parameter =
        *llvm::find_if(parameters, [&](const Parameter &p) { return p.names[0] == name; });
    DType dtype = gradient.dtype(), math = computeType(dtype);
    auto state = [&](StringRef kind) {
      GlobalOp added = addState(kind + "." + name, typeFor(gradient.shape(), math));
      if (const auto parts = Sharded::from(gradientParts.lookup(name)))
        setParts(added, gradient.shape(), *parts);
      return added;
    };
    auto factor = [&](int64_t index) { return factors.to(math).pack().select(0, index); };
    bool decays =
        llvm::none_of(parameter.names, [&](StringRef each) { return matchPrefix(noDecay, each); });

    Tensor stored = parameter.read(valueOf(global)), w = stored.to(math);
    Tensor g = gradient.to(math);
    GlobalOp master = isHalf(dtype) ? state("master") : nullptr;
    // A master copy holds only while it rounds to the parameter. So it needs no first value, and
    // follows a parameter that is overwritten.
    if (master)
      w = where(eq(valueOf(master).to(dtype), stored), valueOf(master), w);
    if (isAdam) {
      // As a stored value that both moments read, the gradient draws them into one kernel.
      g = g.pack();
      GlobalOp first = state("exp_avg"), second = state("exp_avg_sq");
      Tensor mean = valueOf(first), square = valueOf(second);
      valueOf(first) = mean = mean + factor(1) * (g - mean);
      valueOf(second) = square = square * factor(2) + factor(3) * g * g;
      w = (decays ? w * factor(6) : w) -
          factor(0) * (mean / (sqrt(square) / factor(4) + factor(5)));
    } else {
      GlobalOp buffer = state("momentum_buffer");
      Tensor velocity = valueOf(buffer) * factor(1) + (decays ? g + factor(2) * w : g);
      valueOf(buffer) = velocity;
      w = w - factor(0) * velocity;
    }
    if (master)
      valueOf(master) = w;
    valueOf(global) = parameter.write(valueOf(global), w.to(dtype));
  }

  func::FuncOp backward, step;
  SymbolTable symbols;
  ImplicitLocOpBuilder builder;
  bool isAdam;
  ArrayRef<Setting> settings;
  ArrayRef<std::string> noDecay;
  Tensor factors;
  llvm::StringMap<Attribute> gradientParts; ///< How each is sharded, if it is
  /// Each global as it was read, and as it will be written.
  llvm::MapVector<Operation *, std::pair<Tensor, Tensor>> updated;
};

} // namespace
} // namespace autodiff

namespace {

struct AddOptimizer : impl::AddOptimizerBase<AddOptimizer> {
  using Base::Base;

  void runOnOperation() override {
    auto backward = getOperation().lookupSymbol<func::FuncOp>(autodiff::kBackward);
    if (backward &&
        failed(autodiff::StepBuilder(backward, optimizer == "adamw", llvm::to_vector(noDecay))
                   .build()))
      signalPassFailure();
  }
};

} // namespace
} // namespace ingot
