// The two steps of linking: the system's tools make the code, and ingot appends the data.

#ifndef INGOT_LIB_LINK_STEPS_H
#define INGOT_LIB_LINK_STEPS_H

#include "ingot/Link/Link.h"
#include "ingot/Support/PendingFile.h"

namespace ingot {

/// The bytes of a shared object made of the shim, the runtime and the inputs' code. Without a
/// `soname`, it is a relocatable object instead.
llvm::Expected<std::string> compileAndLink(llvm::StringRef shim, const LinkInputs &inputs,
                                           std::optional<llvm::StringRef> soname);
/// Blames the system's linker for an error in reading what it made.
llvm::Error cannotUse(llvm::Error cause);

constexpr llvm::StringLiteral kMetadataSection = ".ingot.metadata";
/// The order is that of runtime/core/note.h.
constexpr llvm::StringLiteral kSectionNames[] = {kMetadataSection, ".ingot.kernels", ".ingot.state",
                                                 ".ingot.weights", ".ingot.end"};

constexpr uint64_t kPageBytes = 4096;

struct Extent {
  uint64_t offset;
  uint64_t size;
};

/// Writes the sections that hold a library's data, from `start` on, and says where each went.
llvm::Expected<llvm::SmallVector<Extent>> writePayload(const shim::Sources &sources,
                                                       const LinkInputs &inputs, PendingFile &file,
                                                       uint64_t start);

/// Each writes `code` and the payload as one library.
llvm::Error writeSharedLibrary(llvm::StringRef code, const shim::Sources &sources,
                               const LinkInputs &inputs, PendingFile &file);
llvm::Error writeStaticLibrary(llvm::StringRef code, const shim::Sources &sources,
                               const LinkInputs &inputs, PendingFile &file);

/// Writes the needed sources as safetensors from `start` on, and returns their length.
llvm::Expected<uint64_t> writeWeightsFile(const shim::Sources &sources, const LinkInputs &inputs,
                                          PendingFile &file, uint64_t start);

/// Exactly `bytes` of a global's value.
llvm::Expected<llvm::ArrayRef<char>> contentsOf(const LinkInputs &inputs, prim::GlobalOp global,
                                                int64_t bytes);
bool isAllZeros(llvm::ArrayRef<char> bytes);

template <typename T>
llvm::ArrayRef<char> asBytes(llvm::ArrayRef<T> items) {
  return {reinterpret_cast<const char *>(items.data()), items.size() * sizeof(T)};
}

inline llvm::ArrayRef<char> asBytes(llvm::StringRef text) { return {text.data(), text.size()}; }

} // namespace ingot

#endif
