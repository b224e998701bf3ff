#include "Constants.h"

#include "Lowering.h"

#include "ingot/Passes/Pipeline.h"
#include "ingot/Support/Error.h"
#include "ingot/Support/Scratch.h"
#include "ingot/Support/Temporary.h"
#include "ingot/ingot.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/BitVector.h"

#include <dlfcn.h>

using namespace mlir;

namespace ingot {
namespace {

llvm::Error cannotFold(const Twine &cause) {
  return makeError(Fault::Environment, "cannot fold the model's constants: " + cause);
}

/// The operands of `prepare`'s return, in groups that depend on the same weights.
std::vector<SmallVector<OpOperand *>> groupResults(func::FuncOp prepare) {
  DenseMap<Operation *, llvm::BitVector> weightsOf;
  for (Operation &fusion : prepare.front().without_terminator()) {
    // An empty set cannot be a key.
    llvm::BitVector weights(prepare.getNumArguments() + 1);
    for (const Value operand : fusion.getOperands())
      if (auto argument = dyn_cast<BlockArgument>(operand))
        weights.set(argument.getArgNumber());
      else
        weights |= weightsOf.at(operand.getDefiningOp());
    weightsOf[&fusion] = weights;
  }
  llvm::MapVector<llvm::BitVector, SmallVector<OpOperand *>> groups;
  for (OpOperand &result : prepare.front().getTerminator()->getOpOperands())
    groups[weightsOf.at(result.get().getDefiningOp())].push_back(&result);
  return {groups.values().begin(), groups.values().end()};
}

/// All that computes `results`, in order.
SmallVector<Operation *> fusionsFor(ArrayRef<Value> results) {
  SetVector<Operation *> found;
  for (const Value result : results)
    found.insert(result.getDefiningOp());
  for (size_t next = 0; next < found.size(); ++next)
    for (const Value operand : found[next]->getOperands())
      if (Operation *producer = operand.getDefiningOp())
        found.insert(producer);
  SmallVector<Operation *> fusions = llvm::to_vector(found);
  llvm::sort(fusions, [](Operation *a, Operation *b) { return a != b && a->isBeforeInBlock(b); });
  return fusions;
}

/// Whether the operation hands on single elements of its operands, keeping zeros and NaNs apart.
bool onlyMoves(Operation &op, const DenseSet<Value> &weights) {
  if (auto map = dyn_cast<prim::MapOp>(op))
    return map.getFn() == prim::Fn::Select && !weights.contains(map.getInputs().front());
  if (auto cast = dyn_cast<prim::CastOp>(op))
    return isFloat(prim::dtypeOf(cast.getSource())) && isFloat(prim::dtypeOf(cast.getResult()));
  return isa<prim::ViewOp, prim::PackOp, prim::PadOp, prim::ConcatOp>(op);
}

bool onlyRearranges(func::FuncOp function) {
  DenseSet<Value> weights(llvm::from_range, function.getArguments());
  auto follow = [&](ValueRange from, ValueRange to) {
    for (auto [source, target] : llvm::zip_equal(from, to))
      if (weights.contains(source))
        weights.insert(target);
  };
  for (auto fusion : function.getOps<kernel::FusionOp>()) {
    Block &body = fusion.getBody().front();
    follow(fusion.getInputs(), body.getArguments());
    for (Operation &op : body.without_terminator()) {
      if (llvm::none_of(op.getOperands(), [&](Value value) { return weights.contains(value); }))
        continue;
      if (!onlyMoves(op, weights))
        return false;
      weights.insert_range(op.getResults());
    }
    follow(body.getTerminator()->getOperands(), fusion.getResults());
  }
  return true;
}

DLTensor describe(const char *data, const ingot_tensor_info &info) {
  return {.data = const_cast<char *>(data),
          .device = {kDLCPU, 0},
          .ndim = info.ndim,
          .dtype = info.dtype,
          .shape = const_cast<int64_t *>(info.shape)};
}

size_t bytesIn(const ingot_tensor_info &info) {
  return llvm::product_of(ArrayRef(info.shape, info.ndim)) * (info.dtype.bits / 8);
}

} // namespace

/// Runs one fold at a time, since together their results can be as large as the model.
class FoldedConstants::Runner {
public:
  Runner(const shim::Folds &folds, WeightSource weights, unsigned jobs)
      : folds(folds), weights(std::move(weights)), jobs(jobs) {}
  Runner(const Runner &) = delete;

  ~Runner() {
    ingot_context_free(context);
    ingot_model_free(model);
    if (library)
      dlclose(library);
  }

  llvm::Expected<ArrayRef<char>> resultOf(size_t fold, size_t result) {
    if (!context)
      if (llvm::Error error = load())
        return error;
    if (fold != latest)
      if (llvm::Error error = run(folds.list[fold]))
        return error;
    latest = fold;
    return results[result];
  }

  std::vector<std::string> objects;

private:
  using Buffer = std::unique_ptr<llvm::WritableMemoryBuffer>;

  /// A workspace may be larger than the weight that is folded in it.
  static void *allocate(void *user, DLDevice, size_t bytes, size_t) {
    auto &self = *static_cast<Runner *>(user);
    Buffer buffer;
    self.shortage = llvm::toString(allocateScratch(bytes).moveInto(buffer));
    return buffer ? self.lent.emplace_back(std::move(buffer))->getBufferStart() : nullptr;
  }

  static void release(void *user, DLDevice, void *data) {
    std::erase_if(static_cast<Runner *>(user)->lent,
                  [&](const Buffer &buffer) { return buffer->getBufferStart() == data; });
  }

  llvm::Error load() {
    llvm::Expected<std::unique_ptr<TemporaryPath>> folder = makeTemporaryFolder();
    if (!folder)
      return folder.takeError();
    const std::string path = (*folder)->str() + "/libconstants.so";
    if (llvm::Error error = linkLibrary(*folds.code, {.objects = objects}, path))
      return error;
    library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!library)
      return cannotFold(dlerror() + Twine(" (TMPDIR must allow programs to run)"));
    api = reinterpret_cast<ingot_get_api_fn>(dlsym(library, INGOT_GET_API_SYMBOL))();
    const ingot_context_options options = {sizeof options, static_cast<int32_t>(jobs)};
    const ingot_allocator allocator = {sizeof allocator, this, allocate, release};
    const ingot_model_options modelOptions = {sizeof modelOptions, &allocator};
    if (api->model_load(&modelOptions, &model, &failure) != INGOT_OK ||
        ingot_context_create(model, &options, &context, &failure) != INGOT_OK)
      return cannotFold(failure.message);
    return llvm::Error::success();
  }

  llvm::Error run(const shim::Fold &fold) {
    const ingot_entry_info &entry = *api->info->entries[fold.function];
    std::vector<DLTensor> inputs, outputs;
    std::vector<Buffer> copies;
    for (auto [index, input] : llvm::enumerate(fold.inputs)) {
      llvm::Expected<ArrayRef<char>> bytes = weights(input);
      if (!bytes)
        return bytes.takeError();
      // A repacked archive may have left them unaligned.
      if (!llvm::isAddrAligned(llvm::Align(8), bytes->data())) {
        if (llvm::Error error = allocateScratch(bytes->size()).moveInto(copies.emplace_back()))
          return error;
        llvm::copy(*bytes, copies.back()->getBufferStart());
        *bytes = copies.back()->getBuffer();
      }
      inputs.push_back(describe(bytes->data(), *entry.inputs[index]));
    }
    results.clear();
    buffers.resize(std::max(buffers.size(), entry.num_outputs));
    for (auto [info, buffer] : llvm::zip(ArrayRef(entry.outputs, entry.num_outputs), buffers)) {
      if (!buffer || buffer->getBufferSize() < bytesIn(*info)) {
        buffer.reset();
        if (llvm::Error error = allocateScratch(bytesIn(*info)).moveInto(buffer))
          return error;
      }
      results.push_back(buffer->getBuffer().take_front(bytesIn(*info)));
      outputs.push_back(describe(buffer->getBufferStart(), *info));
    }
    if (ingot_run(context, entry.name, inputs.data(), inputs.size(), outputs.data(), outputs.size(),
                  nullptr, &failure) != INGOT_OK)
      return cannotFold(shortage.empty() ? failure.message : shortage.c_str());
    return llvm::Error::success();
  }

  const shim::Folds &folds;
  WeightSource weights;
  unsigned jobs;
  void *library = nullptr;
  const ingot_api *api = nullptr;
  ingot_model *model = nullptr;
  ingot_context *context = nullptr;
  ingot_error failure{};
  std::optional<size_t> latest;
  std::string shortage; ///< Why the latest allocation failed
  std::vector<Buffer> buffers, lent;
  SmallVector<ArrayRef<char>> results;
};

FoldedConstants::FoldedConstants() = default;
FoldedConstants::~FoldedConstants() = default;

size_t FoldedConstants::addFold(ArrayRef<Value> results,
                                function_ref<prim::GlobalOp(Value)> globalOf) {
  const SmallVector<Operation *> fusions = fusionsFor(results);
  SetVector<Value> arguments;
  for (Operation *fusion : fusions)
    arguments.insert_range(
        llvm::make_filter_range(fusion->getOperands(), llvm::IsaPred<BlockArgument>));
  OpBuilder builder(module->getContext());
  const Location loc = builder.getUnknownLoc();
  OwningOpRef<func::FuncOp> function =
      func::FuncOp::create(loc, "fold",
                           builder.getFunctionType(ValueRange(arguments.getArrayRef()).getTypes(),
                                                   ValueRange(results).getTypes()));
  builder.setInsertionPointToEnd(function->addEntryBlock());
  IRMapping copies;
  copies.map(arguments, function->getArguments());
  for (Operation *fusion : fusions) {
    // These kernels are linked beside the model's own.
    auto copy = cast<kernel::FusionOp>(builder.clone(*fusion, copies));
    copy.setName(("prepare_" + copy.getName()).str());
  }
  func::ReturnOp::create(builder, loc, llvm::map_to_vector(results, [&](Value value) {
                           return copies.lookup(value);
                         }));

  std::string text;
  llvm::raw_string_ostream os(text);
  function->print(os, OpPrintingFlags().assumeVerified().useLocalScope());
  const auto [code, isNewCode] = functionsByText.try_emplace(text, functionsByText.size());
  const shim::Fold fold = {code->second, llvm::map_to_vector(arguments, globalOf),
                           onlyRearranges(*function)};
  if (isNewCode) {
    function->setSymName("fold" + std::to_string(fold.function));
    module->push_back(function.release());
  }

  text = std::to_string(fold.function);
  for (prim::GlobalOp input : fold.inputs)
    os << ' ' << input.getSymNameAttr();
  const auto [known, isNew] = foldsByText.try_emplace(text, folds.list.size());
  if (isNew)
    folds.list.push_back(fold);
  return known->second;
}

void FoldedConstants::takeFrom(ModuleOp model) {
  auto nested = model.getOps<ModuleOp>();
  if (nested.empty())
    return;
  const OwningOpRef<ModuleOp> constants = *nested.begin();
  constants.get()->remove();
  if (!module) {
    module = ModuleOp::create(constants.get().getLoc());
    module.get()->setDiscardableAttrs(constants.get()->getDiscardableAttrDictionary());
  }

  constexpr StringLiteral kGlobal = "ingot.global";
  const SymbolTable symbols(model);
  auto prepare = constants.get().lookupSymbol<func::FuncOp>("prepare");
  auto sourceOf = [&](Value argument) {
    return symbols.lookup<prim::GlobalOp>(prepare.getArgAttrOfType<StringAttr>(
        cast<BlockArgument>(argument).getArgNumber(), kGlobal));
  };
  for (const ArrayRef<OpOperand *> results : groupResults(prepare)) {
    const size_t fold = addFold(
        llvm::map_to_vector(results, [](OpOperand *result) { return result->get(); }), sourceOf);
    for (auto [index, result] : llvm::enumerate(results)) {
      Operation *global = symbols.lookup(
          prepare.getResultAttrOfType<StringAttr>(result->getOperandNumber(), kGlobal));
      const std::string name = shim::Folds::nameOfResult(fold, index);
      global->setAttr(shim::kContentsAttribute, StringAttr::get(model.getContext(), name));
      makers[name] = {fold, index};
    }
  }
}

llvm::Error FoldedConstants::addTo(LinkInputs &inputs, unsigned jobs) {
  if (folds.list.empty())
    return llvm::Error::success();
  if (llvm::Error error = runPasses(*module, [](OpPassManager &passes) {
        addScheduling(passes);
        addPlanning(passes);
      }))
    return error;
  folds.code.emplace(*module, "constants");
  runner = std::make_unique<Runner>(folds, inputs.bytesOf, jobs);
  if (llvm::Error error = addObjects(*module, runner->objects))
    return error;
  llvm::append_range(inputs.objects, runner->objects);
  inputs.folds = folds;
  inputs.bytesOf = [this, others = inputs.bytesOf](prim::GlobalOp global) {
    const auto contents = global->getAttrOfType<StringAttr>(shim::kContentsAttribute);
    if (!contents)
      return others(global);
    const auto [fold, result] = makers.at(contents);
    return runner->resultOf(fold, result);
  };
  return llvm::Error::success();
}

} // namespace ingot
