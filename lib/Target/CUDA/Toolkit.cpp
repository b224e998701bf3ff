// NVRTC and the driver, opened at run time so that ingot also works on machines without them.

#include "ingot/Target/CUDA/Toolkit.h"

#include "ingot/Support/Cache.h"
#include "ingot/Support/Embedded.h"
#include "ingot/Support/Error.h"
#include "ingot/Support/Progress.h"
#include "ingot/Target/CUDA/Emit.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/ThreadPool.h"

#include <dlfcn.h>

using namespace llvm;

extern "C" const ingot::EmbeddedFile ingotCudaHeaders[];

namespace ingot::cuda {
namespace {

constexpr int kCompilationError = 6; // nvrtcResult

SmallVector<const char *> listOptions() {
  // ingot has caches of its own. For its cache, NVRTC would start the driver and keep second
  // copies.
  SmallVector<const char *> options{"-std=c++20", "-default-device", "-no-cache"};
  if (sys::Process::GetEnv("INGOT_LINE_INFO") == "1")
    options.push_back("-lineinfo");
  return options;
}

/// A function of a shared library that returns a status, of which 0 is success.
template <class... Arguments>
int call(void *library, const char *name, Arguments... arguments) {
  auto *function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  return function ? function(arguments...) : -1;
}

/// Checks that a library is NVRTC, and readies it.
Expected<void *> adoptNvrtc(void *library, const Twine &name) {
  int major = 0, minor = 0;
  Dl_info found{};
  if (call(library, "nvrtcVersion", &major, &minor) != 0 || major < 13 ||
      !dladdr(dlsym(library, "nvrtcVersion"), &found))
    return makeError(Fault::Environment, name + " is not NVRTC 13 or later");
  // NVRTC opens its built-ins by name alone, which finds those beside it only if they are loaded.
  const std::string builtins = formatv("{0}/libnvrtc-builtins.so.{1}.{2}",
                                       sys::path::parent_path(found.dli_fname), major, minor);
  dlopen(builtins.c_str(), RTLD_LAZY);
  return library;
}

Expected<void *> openNvrtc() {
  if (const std::string path = sys::Process::GetEnv("INGOT_NVRTC").value_or(""); !path.empty()) {
    if (void *library = dlopen(path.c_str(), RTLD_LAZY))
      return adoptNvrtc(library, path);
    return makeError(Fault::Environment, "cannot load INGOT_NVRTC: " + Twine(dlerror()));
  }
  std::string program = sys::fs::getMainExecutable(nullptr, nullptr);
  std::string toolkit = sys::Process::GetEnv("CUDA_HOME").value_or("/usr/local/cuda");
  const std::string lib = sys::path::parent_path(program).str() + "/../lib/";
  std::vector<std::string> folders = {lib};
  // pip puts NVIDIA's package in the same environment as ingot.
  std::error_code error;
  for (sys::fs::directory_iterator file(lib, error), end; !error && file != end;
       file.increment(error))
    if (sys::path::filename(file->path()).starts_with("python3"))
      folders.push_back(file->path() + "/site-packages/nvidia/cu13/lib/");
  append_values(folders, toolkit + "/lib64/", "");
  for (const std::string &folder : folders) {
    const std::string path = folder + "libnvrtc.so.13";
    if (void *library = dlopen(path.c_str(), RTLD_LAZY))
      return adoptNvrtc(library, path);
  }
  return makeError(Fault::Environment,
                   "compiling for a GPU needs NVRTC 13, and libnvrtc.so.13 was not found: install "
                   "the CUDA Toolkit or NVIDIA's nvidia-cuda-nvrtc package, and set INGOT_NVRTC to "
                   "the library's path");
}

/// One of a program's results, with the zero that ends a text.
std::optional<std::string> fetch(void *nvrtc, void *program, const std::string &getter) {
  size_t size = 0;
  if (call(nvrtc, (getter + "Size").c_str(), program, &size) != 0)
    return std::nullopt;
  std::string bytes(size, '\0');
  if (size == 0 || call(nvrtc, getter.c_str(), program, bytes.data()) != 0)
    return std::nullopt;
  return bytes;
}

Expected<std::string> compileOne(void *nvrtc, const KernelSource &kernel, Target target,
                                 Binary binary) {
  SmallVector<const char *> names, headers;
  for (const EmbeddedFile *file = ingotCudaHeaders; file->name; ++file) {
    names.push_back(file->name);
    headers.push_back(file->begin);
  }
  void *program = nullptr;
  if (int status = call(nvrtc, "nvrtcCreateProgram", &program, kernel.text.c_str(), "kernel.cu",
                        static_cast<int>(names.size()), headers.data(), names.data()))
    return makeError(Fault::Environment, "NVRTC could not start (error " + Twine(status) + ")");
  const scope_exit destroy([&] { call(nvrtc, "nvrtcDestroyProgram", &program); });

  const std::string arch = "-arch=" + target.name();
  SmallVector<const char *> options = listOptions();
  options.push_back(arch.c_str());
  if (int status = call(nvrtc, "nvrtcCompileProgram", program, static_cast<int>(options.size()),
                        options.data())) {
    const std::string log = fetch(nvrtc, program, "nvrtcGetProgramLog").value_or("");
    const std::string text = "the kernel " + kernel.name + ":\n" + log.c_str();
    if (status == kCompilationError)
      return createStringError("NVRTC refused " + text);
    return makeError(Fault::Environment,
                     "NVRTC failed with error " + Twine(status) + " on " + text);
  }
  std::optional<std::string> result =
      fetch(nvrtc, program, binary == Binary::Cubin ? "nvrtcGetCUBIN" : "nvrtcGetPTX");
  if (!result)
    return makeError(Fault::Environment, "NVRTC gave nothing for the kernel " + kernel.name);
  if (binary == Binary::Ptx)
    result->pop_back();
  return std::move(*result);
}

/// All that decides a kernel's binary, but for its own text.
CacheKey describeCompilation(void *nvrtc, Target target, Binary binary) {
  CacheKey key(binary == Binary::Cubin ? "cubin" : "ptx");
  Dl_info library{};
  if (dladdr(dlsym(nvrtc, "nvrtcVersion"), &library))
    key.addTool(library.dli_fname);
  key.add(target.name());
  for (const std::string &list : listLazyInputs())
    key.add(list);
  return key;
}

} // namespace

Expected<std::vector<std::string>> compileKernels(ArrayRef<KernelSource> kernels, Target target,
                                                  Binary binary, unsigned jobs) {
  Expected<void *> nvrtc = openNvrtc();
  if (!nvrtc)
    return nvrtc.takeError();
  std::vector<std::string> results(kernels.size());
  std::vector<std::optional<Error>> errors(kernels.size());
  const CacheKey common = describeCompilation(*nvrtc, target, binary);
  Progress progress("compiling kernels for " + target.name(), std::ssize(kernels));
  DefaultThreadPool pool(hardware_concurrency(jobs));
  for (size_t i = 0; i < kernels.size(); ++i)
    pool.async([&, i] {
      auto compile = [&] { return compileOne(*nvrtc, kernels[i], target, binary); };
      if (Error error = cached(CacheKey(common).add(kernels[i].text), compile).moveInto(results[i]))
        errors[i] = std::move(error);
      progress.advance();
    });
  pool.wait();
  Error first = Error::success();
  for (std::optional<Error> &error : errors) {
    if (error && first)
      consumeError(std::move(*error));
    else if (error)
      first = std::move(*error);
  }
  if (first)
    return first;
  return results;
}

Error loadNvrtc() { return openNvrtc().takeError(); }

std::array<std::string, 3> listLazyInputs() {
  std::string options, names, texts;
  for (const char *option : listOptions())
    options += option + std::string(1, '\0');
  for (const EmbeddedFile *file = ingotCudaHeaders; file->name; ++file) {
    names += file->name + std::string(1, '\0');
    texts += file->contents().str() + '\0';
  }
  return {options, names, texts};
}

std::optional<Target> findLocalGpu() {
  constexpr int kMajor = 75, kMinor = 76; // CUdevice_attribute
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
  int device = 0, major = 0, minor = 0;
  if (!driver || call(driver, "cuInit", 0U) != 0 || call(driver, "cuDeviceGet", &device, 0) != 0 ||
      call(driver, "cuDeviceGetAttribute", &major, kMajor, device) != 0 ||
      call(driver, "cuDeviceGetAttribute", &minor, kMinor, device) != 0)
    return std::nullopt;
  return expectedToOptional(Target::parse("sm_" + std::to_string(10 * major + minor)));
}

} // namespace ingot::cuda
