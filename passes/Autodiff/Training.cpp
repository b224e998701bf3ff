#include "Training.h"

#include "ingot/Support/Error.h"
#include "ingot/Support/Origin.h"

using namespace mlir;
using namespace ingot::prim;
using llvm::Error;

namespace ingot {
namespace autodiff {

func::FuncOp findTrained(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>())
    if (function->hasAttr(kTrainAttribute))
      return function;
  return nullptr;
}

SmallVector<func::FuncOp> findRecorded(ModuleOp module) {
  return llvm::filter_to_vector(module.getOps<func::FuncOp>(), [](func::FuncOp function) {
    return function->hasAttr(kTrainAttribute) || function.isPrivate();
  });
}

static sym::Shape locate(const Parameter &parameter, Sizes at, Sizes storage) {
  sym::Expr position = parameter.offset;
  for (auto [index, stride] : llvm::zip(at, parameter.strides))
    position = position + index * stride;
  return sym::delinearize(position, storage);
}

Tensor Parameter::read(Tensor storage) const {
  return storage.view(shape, [&](Sizes at) { return locate(*this, at, storage.shape()); });
}

Tensor Parameter::write(Tensor storage, Tensor value) const {
  return scatter(storage, value, [&](Sizes at) { return locate(*this, at, storage.shape()); });
}

static Parameter describe(DictionaryAttr tensor) {
  return {{tensor.getAs<StringAttr>("name")},
          sym::Shape(tensor.getAs<DenseI64ArrayAttr>("sizes").asArrayRef()),
          sym::Shape(tensor.getAs<DenseI64ArrayAttr>("strides").asArrayRef()),
          tensor.getAs<IntegerAttr>("offset").getInt()};
}

static bool areTied(const Parameter &a, const Parameter &b) {
  return a.shape == b.shape && a.strides == b.strides && a.offset == b.offset;
}

SmallVector<Parameter, 1> parametersOf(GlobalOp global) {
  SmallVector<Parameter, 1> parameters;
  if (!global.getTensorsAttr())
    return parameters;
  for (DictionaryAttr tensor : global.getTensorsAttr().getAsRange<DictionaryAttr>()) {
    if (!tensor.contains(kRequiresGradKey))
      continue;
    Parameter next = describe(tensor);
    auto *tied = llvm::find_if(parameters, [&](const Parameter &p) { return areTied(p, next); });
    if (tied == parameters.end())
      parameters.push_back(next);
    else
      tied->names.append(next.names);
  }
  return parameters;
}

static bool matches(StringRef pattern, StringRef name) {
  auto [literal, rest] = pattern.split('*');
  if (literal.size() == pattern.size())
    return name == pattern;
  if (!name.consume_front(literal))
    return false;
  for (size_t skipped = 0; skipped <= name.size(); ++skipped)
    if (matches(rest, name.drop_front(skipped)))
      return true;
  return false;
}

std::optional<StringRef> matchPrefix(ArrayRef<std::string> patterns, StringRef name) {
  for (size_t end = 1; end <= name.size(); ++end)
    if (end == name.size() || name[end] == '.')
      for (StringRef pattern : patterns)
        if (matches(pattern, name.take_front(end)))
          return name.take_front(end);
  return std::nullopt;
}

llvm::json::Value text(StringRef bytes) {
  return llvm::json::isUTF8(bytes) ? bytes.str() : llvm::json::fixUTF8(bytes);
}

namespace {

Error badUsage(const Twine &message) { return makeError(Fault::BadInput, message); }

Error checkPatterns(StringRef flag, ArrayRef<std::string> patterns, StringRef kind,
                    ArrayRef<StringRef> names) {
  constexpr size_t kExamples = 4;
  for (const std::string &pattern : patterns)
    if (llvm::none_of(names, [&](StringRef name) { return matchPrefix(pattern, name); }))
      return badUsage(flag + " '" + pattern + "' matches no " + kind + "; the model has " +
                      (names.empty() ? "none" : llvm::join(names.take_front(kExamples), ", ")) +
                      (names.size() > kExamples ? ", ..." : ""));
  return Error::success();
}

Error checkNames(ModuleOp module, func::FuncOp function, const TrainingOptions &options) {
  SetVector<StringRef> parameters, inputs, modules;
  for (auto global : module.getOps<GlobalOp>())
    for (DictionaryAttr tensor : global.getTensorsAttr().getAsRange<DictionaryAttr>())
      parameters.insert(tensor.getAs<StringAttr>("name"));
  for (unsigned i = 0; i < function.getNumArguments(); ++i)
    inputs.insert(function.getArgAttrOfType<StringAttr>(i, kNameAttribute));
  function.walk([&](Operation *op) {
    for (const Origin &origin : getOrigins(op->getLoc()))
      if (!origin.module.empty())
        modules.insert(origin.module);
  });
  return joinErrors(
      joinErrors(
          checkPatterns("--freeze", options.freeze, "parameter", parameters.getArrayRef()),
          checkPatterns("--no-decay", options.noDecay, "parameter", parameters.getArrayRef())),
      joinErrors(
          checkPatterns("--input-grad", options.inputGradients, "input", inputs.getArrayRef()),
          checkPatterns("--checkpoint", options.checkpoint, "module", modules.getArrayRef())));
}

/// One past the last element that it may hold.
sym::Expr endOf(const Parameter &parameter) {
  sym::Expr end = parameter.offset + 1;
  for (auto [size, stride] : llvm::zip(parameter.shape, parameter.strides))
    end = end + (size - 1) * stride;
  return end;
}

/// Freezing a tied weight under any of its names freezes it.
Error selectParameters(GlobalOp global, ArrayRef<std::string> freeze) {
  SmallVector<StringRef> frozen;
  for (const Parameter &parameter : parametersOf(global))
    if (llvm::any_of(parameter.names, [&](StringRef name) { return matchPrefix(freeze, name); }))
      frozen.append(parameter.names);
  SmallVector<Attribute> tensors;
  for (DictionaryAttr tensor : global.getTensorsAttr().getAsRange<DictionaryAttr>()) {
    NamedAttrList keys(tensor);
    if (llvm::is_contained(frozen, tensor.getAs<StringAttr>("name")))
      keys.erase(kRequiresGradKey);
    tensors.push_back(keys.getDictionary(global.getContext()));
  }
  global.setTensorsAttr(ArrayAttr::get(global.getContext(), tensors));

  // Gradients are taken by storage, which cannot tell apart two tensors that share elements.
  for (const Parameter &parameter : parametersOf(global)) {
    for (Attribute tensor : tensors) {
      Parameter other = describe(cast<DictionaryAttr>(tensor));
      if (!llvm::is_contained(parameter.names, other.names[0]) &&
          sym::provablyLess(parameter.offset, endOf(other)) &&
          sym::provablyLess(other.offset, endOf(parameter)))
        return makeError(Fault::Unsupported,
                         "'" + parameter.names[0] + "' cannot be trained, since '" +
                             other.names[0] + "' is another tensor in the same memory; tie them " +
                             "by using one parameter twice, or --freeze it");
    }
    global.setState(true);
    global->setAttr(kTrainableAttribute, UnitAttr::get(global.getContext()));
  }
  return Error::success();
}

/// Marks the gradients that an archive has computed itself, and drops those that are frozen.
Error adoptGradients(func::FuncOp function, DictionaryAttr joint, const TrainingOptions &options) {
  if (!options.losses.empty() || !options.inputGradients.empty())
    return badUsage("the archive holds a joint graph, so it has chosen its own loss and gradients; "
                    "--loss and --input-grad need a forward export");
  Builder builder(function);
  llvm::StringMap<Attribute> targets;
  for (unsigned i = 0; i < function.getNumArguments(); ++i)
    targets[function.getArgAttrOfType<StringAttr>(i, kNameAttribute)] =
        builder.getI64IntegerAttr(i);
  for (auto global : function->getParentOfType<ModuleOp>().getOps<GlobalOp>())
    for (const Parameter &parameter : parametersOf(global))
      targets[parameter.names[0]] = FlatSymbolRefAttr::get(global);

  unsigned index = function.getNumResults();
  for (Attribute name : llvm::reverse(joint.getAs<ArrayAttr>("gradients"))) {
    --index;
    if (Attribute target = targets.lookup(cast<StringAttr>(name))) {
      function.setResultAttr(index, kNameAttribute, name);
      function.setResultAttr(index, kGradientAttribute, target);
      continue;
    }
    BitVector frozen(function.getNumResults());
    function.front().getTerminator()->eraseOperand(index);
    (void)function.eraseResults(frozen.set(index));
  }
  function->setAttr("ingot.calling", joint.get("calling"));
  return Error::success();
}

} // namespace
} // namespace autodiff

Error selectTrained(ModuleOp module, const TrainingOptions &options) {
  using namespace autodiff;
  auto function = module.lookupSymbol<func::FuncOp>("forward");
  if (!function)
    return badUsage("--train differentiates the entry point named 'forward', and there is none");
  for (StringRef name : {kBackward, kStep})
    if (module.lookupSymbol<func::FuncOp>(name) && (name != kStep || !options.optimizer.empty()))
      return badUsage("--train makes an entry point named '" + name + "', so no archive can be");
  for (unsigned loss : options.losses)
    if (loss >= function.getNumResults())
      return badUsage("--loss " + Twine(loss) + " names no output; the model has " +
                      Twine(function.getNumResults()) + ", counted from 0");
  if (Error error = checkNames(module, function, options))
    return error;

  UnitAttr unit = UnitAttr::get(module.getContext());
  function->setAttr(kTrainAttribute, unit);
  for (unsigned i = 0; i < function.getNumArguments(); ++i)
    if (matchPrefix(options.inputGradients,
                    function.getArgAttrOfType<StringAttr>(i, kNameAttribute)))
      function.setArgAttr(i, kRequiresGradAttribute, unit);
  for (auto global : module.getOps<GlobalOp>())
    if (Error error = selectParameters(global, options.freeze))
      return error;
  auto joint = function->getAttrOfType<DictionaryAttr>(kJointAttribute);
  return joint ? adoptGradients(function, joint, options) : Error::success();
}

} // namespace ingot
