// What a lazy library needs in order to compile its kernels as `compileKernels` would.

#ifndef INGOT_TARGET_CUDA_TOOLKIT_H
#define INGOT_TARGET_CUDA_TOOLKIT_H

#include "llvm/Support/Error.h"

#include <array>
#include <string>

namespace ingot::cuda {

/// NVRTC's options but for the target, the names of the headers, and their texts. Each is strings
/// in a row, with a zero after every one.
std::array<std::string, 3> listLazyInputs();

/// Loads the NVRTC that ingot uses, so that a lazy library in this process finds the same one.
llvm::Error loadNvrtc();

} // namespace ingot::cuda

#endif
