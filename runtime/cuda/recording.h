// The launches and copies of one call, as plain data that can be compared with another call's.

#ifndef INGOT_RUNTIME_CUDA_RECORDING_H
#define INGOT_RUNTIME_CUDA_RECORDING_H

#include "cuda/model.h"

/// One parameter of a kernel, or one argument of a descriptor.
typedef union {
  const void *address;
  uint64_t number;
} IngotCudaWord;

/// A launch, or without a kernel a copy, whose words are its target, source and bytes.
///
/// A launch's words come in groups. A descriptor is its format, address, sizes and strides. Plain
/// parameters are a NULL, their number, and their values.
typedef struct {
  const IngotCudaKernel *kernel;
  unsigned grid[3];
  bool external; ///< Neither of those, but a call whose words core/external.h describes.
  size_t first_word, num_words;
  IngotMark mark;
} IngotCudaStep;

/// Zero is empty. The arrays only grow, so recording again what was recorded before is free.
typedef struct {
  IngotCudaStep *steps;
  IngotCudaWord *words;
  size_t num_steps, num_words;
  size_t step_capacity, word_capacity;
} IngotCudaRecording;

/// Replaces the recording with what the call's body issues. `selection` has a schedule for each of
/// the library's choices.
ingot_status ingot_cuda_record(const IngotCudaModel *model, IngotCall *call, const int *selection,
                               IngotCudaRecording *recording);
/// False if out of memory.
bool ingot_cuda_copy_recording(IngotCudaRecording *to, const IngotCudaRecording *from);
void ingot_cuda_free_recording(IngotCudaRecording *recording);

/// Some of the steps, which stay the recording's own.
static inline IngotCudaRecording ingot_cuda_part(const IngotCudaRecording *recording, size_t first,
                                                 size_t count) {
  IngotCudaRecording part = *recording;
  part.steps += first;
  part.num_steps = count;
  return part;
}

/// Whether both run the same kernels in the same order, so that one graph can serve for either.
bool ingot_cuda_same_kernels(const IngotCudaRecording *a, const IngotCudaRecording *b);
/// For recordings of the same kernels: whether a step has the same grid and parameters in both.
bool ingot_cuda_same_step(const IngotCudaRecording *a, const IngotCudaRecording *b, size_t index);

/// Room for a launch's parameters in the driver's form. The driver takes 4 KB of them everywhere,
/// and 32 KB on recent GPUs.
enum { INGOT_CUDA_MAX_PARAMETERS = 4096, INGOT_CUDA_MAX_MAPS = 32 };
typedef struct {
  CUtensorMap maps[INGOT_CUDA_MAX_MAPS];
  void *pointers[INGOT_CUDA_MAX_PARAMETERS + 1]; ///< Ends with NULL, so a test can count them.
} IngotCudaParameters;

/// Describes a launch to the driver, encoding its descriptors into `storage`.
ingot_status ingot_cuda_describe(const IngotCudaModel *model, const IngotCudaRecording *recording,
                                 size_t index, IngotCudaParameters *storage,
                                 CUDA_KERNEL_NODE_PARAMS *launch, ingot_error *error);

/// Queues the steps one by one.
ingot_status ingot_cuda_launch_steps(const IngotCudaModel *model,
                                     const IngotCudaRecording *recording, bool overlap,
                                     CUstream stream, ingot_error *error);

/// Adds the step's kernel to the message of a failure, and returns `status`.
ingot_status ingot_cuda_blame(const IngotCudaStep *step, ingot_status status, ingot_error *error);

#endif // INGOT_RUNTIME_CUDA_RECORDING_H
