// What the CUDA backend asks of the tuner in a lazy library. runtime/lazy implements it.

#ifndef INGOT_RUNTIME_CUDA_TUNER_H
#define INGOT_RUNTIME_CUDA_TUNER_H

#include "cuda/recording.h"

/// Where and how a call is about to be launched.
typedef struct {
  CUstream stream;
  bool capturing;
  bool overlap;
} IngotCudaVenue;

struct IngotCudaTuner {
  /// Sets the model's `lazy`.
  ingot_status (*open)(IngotCudaModel *model, ingot_error *error);
  void (*close)(IngotCudaModel *model);
  /// Records the call, having first chosen, compiled and loaded whatever it launches.
  ingot_status (*record)(IngotCudaModel *model, IngotCall *call, IngotCudaVenue venue,
                         IngotCudaRecording *recording);
  /// Prints a tuning file as snprintf would.
  size_t (*describe)(IngotCudaModel *model, char *text, size_t capacity);
};

#endif // INGOT_RUNTIME_CUDA_TUNER_H
