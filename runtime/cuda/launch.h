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

/// The function in the library's cubin or source of the same index.
typedef struct {
  const char *symbol;
  int variant;
  int max_shared_bytes;
  int choice;   ///< The choice that it is a candidate for, or -1.
  int schedule; ///< Which candidate it is.
} IngotCudaFunction;

/// A problem that a lazy library has several schedules for. The first is the cost model's.
typedef struct {
  const char *problem;
  int num_schedules;
  const char *const *schedules;
} IngotCudaChoice;

/// Compiles and chooses kernels at run time. Only a library that names it links it.
typedef struct IngotCudaTuner IngotCudaTuner;
extern const IngotCudaTuner ingot_cuda_lazy_tuner;

// Defined by the shim.
extern const IngotCudaFunction ingot_cuda_functions[];
extern const size_t ingot_cuda_num_functions;
extern const IngotCudaChoice ingot_cuda_choices[];
extern const size_t ingot_cuda_num_choices;
extern const IngotCudaTuner *const ingot_cuda_tuner; ///< NULL unless the library is lazy.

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
  /// As in `plan.tensor_map`: pairs of lower corner, upper corner and step. All 0 for a tiled map.
  int im2col[6];
} IngotCudaMapFormat;

/// The schedule to launch for one of ingot_cuda_choices.
int ingot_cuda_choose(IngotCall *call, int choice);

/// Begins a launch, whose parameters the next calls give in order. An empty grid is skipped.
void ingot_cuda_launch(IngotCall *call, const IngotCudaKernel *kernel, int64_t x, int64_t y,
                       int64_t z);
/// A descriptor, by value. After the address come the sizes, then the strides, all as int64_t.
void ingot_cuda_pass_map(IngotCall *call, const IngotCudaMapFormat *format, const char *address,
                         ...);
/// Buffers as char *, then sizes as int64_t.
void ingot_cuda_pass(IngotCall *call, int num_buffers, int num_sizes, ...);

void ingot_cuda_copy(IngotCall *call, char *to, const char *from, int64_t bytes);
/// core/external.h describes the words.
void ingot_cuda_external(IngotCall *call, const int64_t *words, size_t num_words);

#pragma GCC visibility pop

#endif // INGOT_RUNTIME_CUDA_LAUNCH_H
