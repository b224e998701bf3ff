#include "core/watch.h"

#include "core/ranges.h"

#include <time.h>

/// On a CPU each kernel runs between its own mark and the next.
struct IngotStopwatch {
  const ingot_context *context;
  double started;
};

double ingot_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (1e-9 * (double)now.tv_nsec);
}

bool ingot_is_watched(const ingot_context *context) {
  return context->options.observer || ingot_ranges_wanted();
}

void ingot_report(const ingot_context *context, const IngotCall *call, int kernel, double seconds) {
  // A staged call keeps the number of its stage after its sizes.
  const size_t num_sizes = call->entry->num_symbols - (call->entry->control != NULL);
  const ingot_kernel_event event = {sizeof event, kernel,        seconds,
                                    num_sizes,    call->symbols, call->workspace};
  context->options.observer(context->options.observer_user, &event);
}

void ingot_mark(IngotCall *call, int kernel, const char *module) {
  IngotStopwatch *stopwatch = call->stopwatch;
  if (stopwatch) {
    if (call->mark.module && stopwatch->context->options.observer)
      ingot_report(stopwatch->context, call, call->mark.kernel,
                   ingot_seconds() - stopwatch->started);
    if (ingot_ranges_wanted())
      ingot_ranges_move(call->mark.module, module);
    stopwatch->started = ingot_seconds();
  }
  call->mark = (IngotMark){kernel, module};
}

void ingot_run_body(const ingot_context *context, IngotCall *call) {
  IngotStopwatch stopwatch = {context, 0};
  call->stopwatch = ingot_is_watched(context) ? &stopwatch : NULL;
  call->entry->body(call);
  ingot_mark(call, 0, NULL);
  call->stopwatch = NULL;
}
