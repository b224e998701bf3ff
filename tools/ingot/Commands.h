// The subcommands of `ingot`, one file each.

#ifndef INGOT_TOOLS_INGOT_COMMANDS_H
#define INGOT_TOOLS_INGOT_COMMANDS_H

#include "ingot/Support/Error.h"

#include <CLI/CLI.hpp>

#include <functional>

namespace ingot::cli {

/// Does a command's work, once the options that its definition declared have been parsed.
using Action = std::function<llvm::Error()>;

Action defineBench(CLI::App &command);
Action defineCheck(CLI::App &command);
Action defineCompile(CLI::App &command);
Action defineExplain(CLI::App &command);
Action defineInspect(CLI::App &command);
Action defineOps(CLI::App &command);
Action defineRun(CLI::App &command);
Action defineTune(CLI::App &command);

/// The `format` of what `--json` prints. It rises only if a key changes its meaning.
constexpr int kJsonFormat = 1;

/// Lines for stderr: `note` unless --quiet is given, and `trace` only with --verbose.
void note(const llvm::Twine &text);
void trace(const llvm::Twine &text);

inline llvm::Error badInput(const llvm::Twine &text) { return makeError(Fault::BadInput, text); }

} // namespace ingot::cli

#endif
