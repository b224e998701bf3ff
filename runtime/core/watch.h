// Runs that are watched kernel by kernel, by the context's observer or by a profiler.

#ifndef INGOT_RUNTIME_CORE_WATCH_H
#define INGOT_RUNTIME_CORE_WATCH_H

#include "core/backend.h"

bool ingot_is_watched(const ingot_context *context);

/// Runs the body of a CPU library's call.
void ingot_run_body(const ingot_context *context, IngotCall *call);

/// Tells the context's observer that a kernel has finished.
void ingot_report(const ingot_context *context, const IngotCall *call, int kernel, double seconds);

/// On a clock that never goes back.
double ingot_seconds(void);

#endif // INGOT_RUNTIME_CORE_WATCH_H
