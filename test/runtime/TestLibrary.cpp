#include "TestLibrary.h"

#include "ingot/Link/Link.h"
#include "ingot/Passes/Plan.h"
#include "ingot/Support/Target.h"

#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

#include <dlfcn.h>
#include <malloc.h>
#include <numeric>

using namespace mlir;

namespace ingot::test {

static OwningOpRef<ModuleOp> parseAndPlan(const std::string &text, MLIRContext &context) {
  context.loadDialect<plan::PlanDialect>();
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(text, &context);
  PassManager passes(&context);
  passes.addPass(createPlanMemory());
  if (!module || failed(passes.run(*module)))
    llvm::reportFatalUsageError("the test's plan is invalid");
  return module;
}

int64_t plannedWorkspace(const std::string &plan) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  const OwningOpRef<ModuleOp> module = parseAndPlan(plan, context);
  const llvm::json::Value metadata =
      llvm::cantFail(llvm::json::parse(shim::printMetadata({*module, "test"})));
  return *metadata.getAsObject()->getInteger("workspace_bytes");
}

size_t heapInUse() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

TestLibrary::TestLibrary() {
  SmallString<128> made;
  if (llvm::sys::fs::createUniqueDirectory("ingot test", made))
    llvm::reportFatalUsageError("cannot make a temporary folder");
  folder = made.str().str();
}

TestLibrary::TestLibrary(const Recipe &recipe) : TestLibrary() {
  if (const std::string error = build(recipe); !error.empty())
    llvm::reportFatalUsageError(error.c_str());
}

TestLibrary::~TestLibrary() {
  close();
  std::filesystem::remove_all(folder);
}

void TestLibrary::close() {
  if (handle)
    dlclose(std::exchange(handle, nullptr));
}

std::string TestLibrary::build(const Recipe &recipe) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  const OwningOpRef<ModuleOp> module = parseAndPlan(recipe.plan, context);
  LinkInputs inputs;
  if (recipe.target == "cpu")
    inputs.objects.push_back((*llvm::MemoryBuffer::getFile(KERNELS_OBJECT))->getBuffer().str());
  inputs.images = recipe.images;
  module.get()->setAttr(Target::kAttribute, StringAttr::get(&context, recipe.target));
  inputs.bytesOf = [&](prim::GlobalOp global) {
    const std::span<const float> values = recipe.globals.at(global.getSymName().str());
    return ArrayRef(reinterpret_cast<const char *>(values.data()), values.size_bytes());
  };
  path = folder / recipe.file;
  const shim::Library library(*module, shim::modelName(recipe.file));
  return llvm::toString(linkLibrary(library, inputs, path.string()));
}

const ingot_api &TestLibrary::api() {
  if (!handle)
    handle = dlopen(path.c_str(), RTLD_NOW);
  if (!handle)
    llvm::reportFatalUsageError(dlerror());
  return *reinterpret_cast<ingot_get_api_fn>(dlsym(handle, INGOT_GET_API_SYMBOL))();
}

Session::Session(TestLibrary &library, uint32_t flags, const ingot_allocator *allocator) {
  const ingot_model_options modelOptions = {sizeof modelOptions, allocator, 0};
  const ingot_context_options contextOptions = {sizeof contextOptions, 0, flags};
  status = library.api().model_load(&modelOptions, &model, &error);
  if (status == INGOT_OK)
    status = ingot_context_create(model, &contextOptions, &context, &error);
}

Session::~Session() {
  ingot_context_free(context);
  ingot_model_free(model);
}

ingot_status Session::run(std::vector<DLTensor> inputs, std::vector<DLTensor> outputs,
                          const char *entry, void *stream) {
  return ingot_run(context, entry, inputs.data(), inputs.size(), outputs.data(), outputs.size(),
                   stream, &error);
}

Floats::Floats(std::vector<int64_t> shape, std::vector<float> values)
    : shape(std::move(shape)), values(std::move(values)) {
  this->values.resize(
      std::accumulate(this->shape.begin(), this->shape.end(), int64_t{1}, std::multiplies()));
}

Floats::operator DLTensor() {
  return {.data = values.data(),
          .device = {kDLCPU, 0},
          .ndim = static_cast<int32_t>(shape.size()),
          .dtype = {kDLFloat, 32, 1},
          .shape = shape.data()};
}

} // namespace ingot::test
