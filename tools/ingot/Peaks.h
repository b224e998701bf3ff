// The most that this machine can do, from which a kernel's floor follows.

#ifndef INGOT_TOOLS_INGOT_PEAKS_H
#define INGOT_TOOLS_INGOT_PEAKS_H

#include "llvm/ADT/StringRef.h"

#include <string>

namespace ingot::cli {

struct Peaks {
  /// From the driver's clocks and widths. All are 0 if it does not give them.
  static Peaks ofGpu(int ordinal);
  /// Measured. The bandwidth is that of reading `footprint` bytes again and again, so a model that
  /// fits in a cache is held to the cache's.
  static Peaks ofCpu(unsigned threads, size_t footprint);

  /// Operations a second, in products of this dtype. "tf32" is one too.
  double flopsFor(llvm::StringRef dtype) const;

  std::string device;
  double bytesPerSecond = 0;
  double singleFlops = 0, doubleFlops = 0;
  double halfFlops = 0;
};

} // namespace ingot::cli

#endif
