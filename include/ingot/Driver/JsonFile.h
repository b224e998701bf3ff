// Reads the JSON files that users write. Errors give only the cause.

#ifndef INGOT_DRIVER_JSONFILE_H
#define INGOT_DRIVER_JSONFILE_H

#include "llvm/Support/JSON.h"

namespace ingot {

constexpr size_t kMostJsonMegabytes = 16;

/// Parsers and printers recurse without a limit, and take far more memory than the text.
llvm::Error checkJsonLimits(llvm::StringRef text, size_t mostValues);

/// Each fails unless it finds an object within the limits of docs/limits.md.
llvm::Expected<llvm::json::Object> parseJsonObject(llvm::StringRef text);
llvm::Expected<llvm::json::Object> readJsonObject(llvm::StringRef path);

/// An object's keys in order, since its own order is arbitrary.
llvm::SmallVector<llvm::StringRef> sortedKeys(const llvm::json::Object &object);

/// Fails on a key that is not `known`, which is most likely misspelled.
llvm::Error checkKeys(const llvm::json::Object &object, llvm::ArrayRef<llvm::StringRef> known);

/// Fails if "format" is a number other than `known`.
llvm::Error checkFormat(const llvm::json::Object &root, int64_t known);

/// Leaves `strings` alone if there is no such key.
llvm::Error readStrings(const llvm::json::Object &object, llvm::StringRef key,
                        std::vector<std::string> &strings);

} // namespace ingot

#endif
