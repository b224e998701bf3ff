// Where the commands' results go.

#ifndef INGOT_TOOLS_INGOT_OUTPUT_H
#define INGOT_TOOLS_INGOT_OUTPUT_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

#include <nlohmann/json.hpp>

namespace ingot::cli {

using Json = nlohmann::ordered_json;
using Writer = llvm::function_ref<llvm::Error(llvm::raw_ostream &)>;

/// Replaces the file at `path` with what `writer` produces, or leaves it untouched on a failure.
/// "-", a device or a pipe is written in place.
llvm::Error writeFile(llvm::StringRef path, Writer writer);
llvm::Error writeFile(llvm::StringRef path, llvm::StringRef text);

/// Finds out, before long work, whether `writeFile` could make the file.
llvm::Error checkWritable(llvm::StringRef path);

/// Indented, in ASCII, and with a final line break.
std::string jsonText(const Json &value);

/// Spells out whatever could steer a terminal, and bytes that are not UTF-8, as \x1b or \u202e.
std::string printable(llvm::StringRef text);
/// The same, but it keeps line breaks and tabs.
std::string printableLines(llvm::StringRef text);

/// Prints the rows to stdout, indented, with their columns aligned.
void printTable(const std::vector<std::vector<std::string>> &rows);

} // namespace ingot::cli

#endif
