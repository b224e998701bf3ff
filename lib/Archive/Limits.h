// The most that an archive may hold. docs/limits.md sets each limit beside what real models need.

#ifndef INGOT_LIB_ARCHIVE_LIMITS_H
#define INGOT_LIB_ARCHIVE_LIMITS_H

#include <cstdint>

namespace ingot::archive {

/// Files in a zip archive or folder, and weights in an archive.
constexpr uint64_t kMaxFiles = 250'000;
/// The name of either.
constexpr uint64_t kMaxNameBytes = 1024;
/// A zip archive's files may add up to this allowance plus this multiple of its own size.
constexpr uint64_t kUnpackedAllowance = 256 << 20, kMaxUnpackedRatio = 100;

/// One JSON document or pickle.
constexpr uint64_t kMaxDocumentBytes = 256 << 20;
constexpr uint64_t kMaxJsonDepth = 256;
constexpr uint64_t kMaxJsonValues = 16'000'000;
constexpr uint64_t kMaxPickleOpcodes = 4'000'000;

constexpr uint64_t kMaxRank = 64;
/// The elements of a tensor, and each of its sizes and strides, and its offset.
constexpr uint64_t kMaxElements = uint64_t{1} << 48;

/// Guards in one program, and the symbols of its dynamic sizes.
constexpr uint64_t kMaxGuards = 4096, kMaxSymbols = 1024;
/// How often one graph is imported. A loop's condition is imported twice, with all that it calls.
constexpr int64_t kMaxCopies = 1024;

/// The text of a size or a guard, and how deeply it nests.
constexpr uint64_t kMaxFormulaBytes = 256 << 10;
constexpr int kMaxFormulaDepth = 200;
/// The `sym::lengthOf` a formula, or of the number of elements of a tensor.
constexpr uint64_t kMaxFormulaLength = 20'000;
/// The `sym::Budget` for one formula, type or node.
constexpr int64_t kMaxFormulaSteps = 2'000'000;

} // namespace ingot::archive

#endif
