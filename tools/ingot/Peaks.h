// The most that this machine can do, from which a kernel's floor follows.

#ifndef INGOT_TOOLS_INGOT_PEAKS_H
#define INGOT_TOOLS_INGOT_PEAKS_H

#include "llvm/ADT/StringRef.h"

#include <map>
#include <string>

namespace ingot::cli {

struct Peaks {
  /// From the driver's clocks and widths. All are 0 if it does not give them.
  static Peaks ofGpu(int ordinal);
  /// Measured.
  static Peaks ofCpu(unsigned threads);

  /// Bytes a second, for data that comes round again after `footprint` bytes. On a CPU that decides
  /// which cache holds it.
  double bandwidthAt(double footprint);

  /// Operations a second, in products of this dtype. "tf32" is one too.
  double flopsFor(llvm::StringRef dtype) const;

  std::string device;
  double singleFlops = 0, doubleFlops = 0;
  double halfFlops = 0;
  unsigned threads = 0;                ///< 0 for a GPU
  std::map<size_t, double> bandwidths; ///< By footprint; a GPU has one for all
};

} // namespace ingot::cli

#endif
