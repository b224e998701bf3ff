#include "Constants.h"

#include "ingot/Passes/Pipeline.h"
#include "ingot/Support/Error.h"
#include "ingot/ingot.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/ScopeExit.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

using namespace mlir;
namespace fs = llvm::sys::fs;

namespace ingot {
namespace {

llvm::Error cannotFold(const Twine &cause) {
  return makeError(Fault::Environment, "cannot fold the model's constants: " + cause);
}

int64_t bytesIn(prim::GlobalOp global) {
  return global.getType().getNumElements().offset() * byteSize(global.getType().getDType());
}

/// Whole cache lines, and at least one.
int64_t roomFor(prim::GlobalOp global) { return (bytesIn(global) / 64 + 1) * 64; }

llvm::Error runPrepare(const std::string &path, ArrayRef<const char *> inputs,
                       ArrayRef<const char *> outputs) {
  void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return cannotFold(dlerror());
  const ingot_api *api = reinterpret_cast<ingot_get_api_fn>(dlsym(library, INGOT_GET_API_SYMBOL))();
  const ingot_entry_info *entry = api->info->entries[0];
  auto describe = [](ArrayRef<const char *> data, const ingot_tensor_info *const *infos) {
    std::vector<DLTensor> tensors;
    for (auto [pointer, info] : llvm::zip(data, ArrayRef(infos, data.size())))
      tensors.push_back({const_cast<char *>(pointer),
                         {kDLCPU, 0},
                         info->ndim,
                         info->dtype,
                         const_cast<int64_t *>(info->shape),
                         nullptr,
                         0});
    return tensors;
  };
  std::vector<DLTensor> in = describe(inputs, entry->inputs),
                        out = describe(outputs, entry->outputs);

  ingot_error error;
  ingot_model *model = nullptr;
  ingot_context *context = nullptr;
  bool done = api->model_load(nullptr, &model, &error) == INGOT_OK &&
              ingot_context_create(model, nullptr, &context, &error) == INGOT_OK &&
              ingot_run(context, entry->name, in.data(), in.size(), out.data(), out.size(), nullptr,
                        &error) == INGOT_OK;
  ingot_context_free(context);
  ingot_model_free(model);
  dlclose(library);
  return done ? llvm::Error::success() : cannotFold(error.message);
}

} // namespace

llvm::Error FoldedConstants::evaluate(ModuleOp constants, ModuleOp model,
                                      const WeightSource &weights) {
  SymbolTable symbols(model);
  auto prepare = constants.lookupSymbol<func::FuncOp>("prepare");
  auto globalsOf = [&](ArrayAttr attributes) {
    SmallVector<prim::GlobalOp> globals;
    for (Attribute entry : attributes ? attributes.getValue() : ArrayRef<Attribute>())
      globals.push_back(symbols.lookup<prim::GlobalOp>(
          cast<DictionaryAttr>(entry).getAs<StringAttr>("ingot.global")));
    return globals;
  };
  SmallVector<prim::GlobalOp> sources = globalsOf(prepare.getArgAttrsAttr());
  SmallVector<prim::GlobalOp> results = globalsOf(prepare.getResAttrsAttr());
  if (llvm::Error error = runPasses(constants, addKernelToPlan))
    return error;

  // Weights that a repacked archive left unaligned are copied in behind the results.
  SmallVector<const char *> inputs, outputs;
  auto isAligned = [](const char *data) { return llvm::isAddrAligned(llvm::Align(8), data); };
  int64_t size = 0;
  for (prim::GlobalOp result : results)
    size += roomFor(result);
  for (prim::GlobalOp source : sources) {
    llvm::Expected<ArrayRef<char>> bytes = weights(source);
    if (!bytes)
      return bytes.takeError();
    inputs.push_back(bytes->data());
    size += isAligned(bytes->data()) ? 0 : roomFor(source);
  }

  SmallString<128> folder;
  if (std::error_code error = fs::createUniqueDirectory("ingot", folder))
    return cannotFold("no temporary folder: " + error.message());
  llvm::scope_exit cleanUp([&] { std::ignore = fs::remove_directories(folder); });
  int file = -1;
  std::error_code error =
      fs::openFileForReadWrite(folder + "/values", file, fs::CD_CreateNew, fs::OF_None);
  if (!error) {
    // Reserved now, since a full disk under a mapping is a signal and not an error.
    error = {posix_fallocate(file, 0, size), std::generic_category()};
    if (!error)
      memory = fs::mapped_file_region(file, fs::mapped_file_region::readwrite, size, 0, error);
    close(file);
  }
  if (error)
    return cannotFold(folder + ": " + error.message());

  char *next = memory.data();
  auto take = [&](prim::GlobalOp global) { return std::exchange(next, next + roomFor(global)); };
  for (prim::GlobalOp result : results) {
    outputs.push_back(take(result));
    values[result.getSymName()] = ArrayRef(outputs.back(), bytesIn(result));
  }
  for (auto [source, input] : llvm::zip(sources, inputs))
    if (!isAligned(input))
      input = static_cast<char *>(std::memcpy(take(source), input, bytesIn(source)));

  std::string library = (folder + "/libconstants.so").str();
  if (llvm::Error failure = writeLibrary(constants, weights, library, 0))
    return failure;
  return runPrepare(library, inputs, outputs);
}

} // namespace ingot
