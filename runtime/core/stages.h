// What the shim calls for an entry point whose sizes or branches depend on data.
//
// The entry's `control` is C that follows the program's branches and loops. It runs the work
// between them in stages, each of which a backend treats as a whole call: the stage's number is the
// call's last symbol, so each has a recording and a CUDA graph of its own. Given other numbers, the
// entry's `body` launches nothing and answers a question instead.

#ifndef INGOT_RUNTIME_CORE_STAGES_H
#define INGOT_RUNTIME_CORE_STAGES_H

#include "core/shim.h"

#pragma GCC visibility push(hidden)

/// Asks `body` for `workspace_bytes` at the present sizes. An odd number asks it for `located`.
enum { INGOT_STAGE_WORKSPACE = -2 };

ingot_status ingot_run_stage(IngotCall *call, int stage);

/// Waits for the stages so far, reports their faults, and reads the i64 that `question` locates.
ingot_status ingot_fetch(IngotCall *call, int question, int64_t *word);
/// Reports the shape of an output, and hands over the elements that `question` locates.
ingot_status ingot_deliver(IngotCall *call, int question, int output, const int64_t *shape);

/// `place` completes the message of a failure.
ingot_status ingot_check_size(IngotCall *call, int64_t size, int64_t min, int64_t max,
                              const char *place);
ingot_status ingot_fail_check(IngotCall *call, const char *text);

static inline int64_t ingot_set_size(IngotCall *call, int symbol, int64_t value) {
  // A graph for every value that the data gives would mean that a run never stops allocating.
  call->one_by_one = 1;
  return call->symbols[symbol] = value;
}

#pragma GCC visibility pop

#endif // INGOT_RUNTIME_CORE_STAGES_H
