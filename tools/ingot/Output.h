// Where the commands' results go.

#ifndef INGOT_TOOLS_INGOT_OUTPUT_H
#define INGOT_TOOLS_INGOT_OUTPUT_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

#include <nlohmann/json.hpp>

namespace ingot::cli {

using Json = nlohmann::ordered_json;

/// Replaces the file at `path` with what `write` produces, or leaves it untouched on a failure.
/// A device or a pipe is written in place.
llvm::Error writeFile(llvm::StringRef path,
                      llvm::function_ref<llvm::Error(llvm::raw_ostream &)> write);

void printJson(const Json &value);

/// Prints the rows to stdout, indented, with their columns aligned.
void printTable(const std::vector<std::vector<std::string>> &rows);

} // namespace ingot::cli

#endif
