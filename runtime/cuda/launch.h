// What the shim of a GPU library defines and calls.
//
// These calls only record. The runtime then launches what was recorded, or brings a CUDA graph up
// to date with it, so a call that is refused half-way through has launched nothing.

#ifndef INGOT_RUNTIME_CUDA_LAUNCH_H
#define INGOT_RUNTIME_CUDA_LAUNCH_H

#include "core/shim.h"
#include "cuda/driver.h"

#pragma GCC visibility push(hidden)

extern const IngotBackend ingot_cuda_backend;

/// The function in the library's cubin of the same index.
typedef struct {
  const char *symbol;
  int max_shared_bytes;
} IngotCudaFunction;

/// Defined by the shim.
extern const IngotCudaFunction ingot_cuda_functions[];
extern const size_t ingot_cuda_num_functions;

/// The part of a launch that never varies.
typedef struct {
  int function;
  int threads;
  int shared_bytes;
  int cluster;
  int blocks_per_processor; ///< If not 0, caps the grid's first size.
} IngotCudaKernel;

/// The part of a TMA descriptor that never varies.
typedef struct {
  int type;
  int swizzle;
  uint32_t rank;
  uint32_t box[5];
} IngotCudaMapFormat;

/// Begins a launch, whose parameters the next calls give in order. An empty grid is skipped.
void ingot_cuda_launch(IngotCall *call, const IngotCudaKernel *kernel, int64_t x, int64_t y,
                       int64_t z);
/// A descriptor, by value. After the address come the sizes, then the strides, all as int64_t.
void ingot_cuda_pass_map(IngotCall *call, const IngotCudaMapFormat *format, const char *address,
                         ...);
/// Buffers as char *, then sizes as int64_t.
void ingot_cuda_pass(IngotCall *call, int num_buffers, int num_sizes, ...);

void ingot_cuda_copy(IngotCall *call, char *to, const char *from, int64_t bytes);

#pragma GCC visibility pop

#endif // INGOT_RUNTIME_CUDA_LAUNCH_H
