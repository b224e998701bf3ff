// Reads the JSON files that users write.

#ifndef INGOT_LIB_DRIVER_JSONFILE_H
#define INGOT_LIB_DRIVER_JSONFILE_H

#include "llvm/Support/JSON.h"

namespace ingot {

/// Fails unless the file holds an object of a sane size. The error gives only the cause.
llvm::Expected<llvm::json::Object> readJsonObject(llvm::StringRef path);

/// An object's keys in order, since its own order is arbitrary.
llvm::SmallVector<llvm::StringRef> sortedKeys(const llvm::json::Object &object);

/// Fails on a key that is not `known`, which is most likely misspelled.
llvm::Error checkKeys(const llvm::json::Object &object, llvm::ArrayRef<llvm::StringRef> known);

} // namespace ingot

#endif
