// The arguments that say what to compile, and how. `compile` and `tune` share them.

#ifndef INGOT_TOOLS_INGOT_COMPILEARGUMENTS_H
#define INGOT_TOOLS_INGOT_COMPILEARGUMENTS_H

#include "Commands.h"
#include "TrainingArguments.h"

#include "ingot/Driver/Compile.h"

namespace ingot::cli {

struct CompileArguments {
  std::vector<std::string> archives, weightsFrom;
  std::string target, precision, quantize, tuning, customOps, mesh, shard;
  bool noFuse = false;
  std::string numerics;
  bool noFunctionalize = false, dce = false, cse = false;
  unsigned jobs = 0;
  TrainingArguments training;

  void declare(CLI::App &command);
  /// Refuses an `output` that is one of the inputs. The options' own output is left empty.
  llvm::Expected<CompileOptions> resolve(llvm::StringRef output) const;
};

} // namespace ingot::cli

#endif
