// The whole compiler as one call.

#ifndef INGOT_DRIVER_COMPILE_H
#define INGOT_DRIVER_COMPILE_H

#include "ingot/Link/WeightStorage.h"
#include "ingot/Passes/Options.h"

#include "llvm/Support/Error.h"
#include "llvm/Support/raw_ostream.h"

#include <functional>
#include <string>
#include <vector>

namespace ingot {

enum class Stage { Aten, Prim, Kernel, Plan, Shim, Cuda, Ptx, Llvm, Metadata };

struct EntrySource {
  std::string name;
  std::string path;
};

struct CompileOptions {
  std::vector<EntrySource> entries;
  std::string target = "cpu"; ///< Or GPUs, with commas between
  /// The library's path. Its stem, less "lib", names the model and the header beside it.
  std::string output;
  /// Safetensors files, or folders of them, whose tensors replace the archives' by name.
  std::vector<std::string> weightsFrom;
  PipelineOptions pipeline;
  std::string tuning;    ///< The path of a tuning file, if any
  std::string customOps; ///< The path of a custom-operator file, if any
  std::string mesh;      ///< "dp=2,tp=4", if several ranks run the library
  std::string shard;     ///< The path of a sharding plan, or "auto"
  bool lazy = false;     ///< Embed kernel sources, to be compiled and tuned at the first call
  WeightStorage weights = WeightStorage::Embedded;
  /// Told of each file that is read, beside those that are named above.
  std::function<void(llvm::StringRef)> onRead = [](llvm::StringRef) {};
  /// Told of things that are not errors, but that the user should know.
  std::function<void(const llvm::Twine &)> note = [](const llvm::Twine &) {};
  unsigned jobs = 0; ///< 0 uses every core
};

/// This machine's GPU, such as "sm_90a", or else "cpu".
std::string defaultTarget();

/// Writes the library and its header, each atomically.
llvm::Error compileLibrary(const CompileOptions &options);

/// Stops at `stage`, and prints it.
llvm::Error printStage(const CompileOptions &options, Stage stage, llvm::raw_ostream &os);

} // namespace ingot

#endif
