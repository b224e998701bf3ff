// NVRTC and the driver, opened at run time so that ingot also works on machines without them.

#include "ingot/Target/CUDA/Toolkit.h"

#include "ingot/Support/Cache.h"
#include "ingot/Support/Embedded.h"
#include "ingot/Support/Error.h"
#include "ingot/Support/Progress.h"
#include "ingot/Target/CUDA/Emit.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/ThreadPool.h"

#include <dlfcn.h>

using namespace llvm;

extern "C" const ingot::EmbeddedFile ingotCudaHeaders[];

namespace ingot::cuda {
namespace {

SmallVector<const char *> listOptions() {
  SmallVector<const char *> options{"-std=c++20", "-default-device"};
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

void *openNvrtcAt(const std::string &path) {
  // NVRTC opens its built-ins by name alone, which finds them only if they are already loaded.
  std::error_code error;
  StringRef folder = sys::path::parent_path(path);
  for (sys::fs::directory_iterator file(folder, error), end;
       !folder.empty() && !error && file != end; file.increment(error))
    if (sys::path::filename(file->path()).starts_with("libnvrtc-builtins.so."))
      dlopen(file->path().c_str(), RTLD_LAZY);
  return dlopen(path.c_str(), RTLD_LAZY);
}

Expected<void *> openNvrtc() {
  if (const std::string path = sys::Process::GetEnv("INGOT_NVRTC").value_or(""); !path.empty()) {
    if (void *library = openNvrtcAt(path))
      return library;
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
  for (const std::string &folder : folders)
    if (void *library = openNvrtcAt(folder + "libnvrtc.so.13"))
      return library;
  return makeError(Fault::Environment,
                   "compiling for a GPU needs NVRTC 13, and libnvrtc.so.13 was not found: install "
                   "the CUDA Toolkit or NVIDIA's nvidia-cuda-nvrtc package, and set INGOT_NVRTC to "
                   "the library's path");
}

/// Gives the binary, or else the compiler's log.
bool compileOne(void *nvrtc, const KernelSource &kernel, Target target, Binary binary,
                std::string &result) {
  SmallVector<const char *> names, headers;
  for (const EmbeddedFile *file = ingotCudaHeaders; file->name; ++file) {
    names.push_back(file->name);
    headers.push_back(file->begin);
  }
  void *program = nullptr;
  if (call(nvrtc, "nvrtcCreateProgram", &program, kernel.text.c_str(), "kernel.cu",
           static_cast<int>(names.size()), headers.data(), names.data()) != 0)
    return false;

  std::string arch = "-arch=" + target.name();
  SmallVector<const char *> options = listOptions();
  options.push_back(arch.c_str());
  bool compiled = call(nvrtc, "nvrtcCompileProgram", program, static_cast<int>(options.size()),
                       options.data()) == 0;
  std::string getter = !compiled                 ? "nvrtcGetProgramLog"
                       : binary == Binary::Cubin ? "nvrtcGetCUBIN"
                                                 : "nvrtcGetPTX";
  size_t size = 0;
  compiled &= call(nvrtc, (getter + "Size").c_str(), program, &size) == 0;
  result.resize(size);
  compiled &= call(nvrtc, getter.c_str(), program, result.data()) == 0;
  if (size > 0 && (!compiled || binary == Binary::Ptx))
    result.pop_back();
  call(nvrtc, "nvrtcDestroyProgram", &program);
  return compiled;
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
  std::vector<std::string> logs(kernels.size());
  const CacheKey common = describeCompilation(*nvrtc, target, binary);
  Progress progress("compiling kernels for " + target.name(), std::ssize(kernels));
  DefaultThreadPool pool(hardware_concurrency(jobs));
  for (size_t i = 0; i < kernels.size(); ++i)
    pool.async([&, i] {
      auto compile = [&]() -> Expected<std::string> {
        std::string result;
        if (compileOne(*nvrtc, kernels[i], target, binary, result))
          return result;
        return createStringError("NVRTC refused the kernel " + kernels[i].name + ":\n" + result);
      };
      logs[i] =
          toString(cached(CacheKey(common).add(kernels[i].text), compile).moveInto(results[i]));
      progress.advance();
    });
  pool.wait();
  for (const std::string &log : logs)
    if (!log.empty())
      return createStringError(log);
  return results;
}

Error loadNvrtc() { return openNvrtc().takeError(); }

std::array<std::string, 3> listLazyInputs() {
  std::string options, names, texts;
  for (const char *option : listOptions())
    options += option + std::string(1, '\0');
  // A lazy library has a cache of its own, and needs no copies in the driver's.
  options += std::string("-no-cache") + '\0';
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
