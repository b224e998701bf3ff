// Finds the fastest schedule for a choice, by timing the whole call with each.
//
// A kernel timed alone finds its weights in L2, overlaps with nothing, and reads whatever a later
// kernel left in the workspace. In the whole call it meets what it will meet in use.

#ifndef INGOT_RUNTIME_LAZY_CONTEST_H
#define INGOT_RUNTIME_LAZY_CONTEST_H

#include "cuda/tuner.h"

/// A stand-in for a call, which writes to copies of the state, the mutated inputs and the fault
/// word. It shares the workspace and the outputs, which the real call will overwrite, unless
/// they hold the work of its earlier stages.
typedef struct {
  IngotCudaModel *model;
  IngotCudaVenue venue;
  const IngotCall *real;
  IngotCall call;
  char **tensors;
  char *copies;
  IngotCudaRecording recording;
} IngotRehearsal;

/// The rehearsal is to be ended whether or not this succeeds.
ingot_status ingot_rehearsal_begin(IngotRehearsal *rehearsal, IngotCudaModel *model,
                                   const IngotCall *real, IngotCudaVenue venue);
void ingot_rehearsal_end(IngotRehearsal *rehearsal);

/// Sets `selection[choice]`, and says how much faster the call is than with the first schedule.
/// All the functions that it may launch are loaded.
ingot_status ingot_contest(IngotRehearsal *rehearsal, int *selection, int choice,
                           float *saved_microseconds);

#endif // INGOT_RUNTIME_LAZY_CONTEST_H
