// Turns the kernel sources of a lazy library into loaded functions.

#ifndef INGOT_RUNTIME_LAZY_COMPILE_H
#define INGOT_RUNTIME_LAZY_COMPILE_H

#include "cuda/model.h"
#include "lazy/cache.h"

/// Of all that goes into every kernel: the target, the options and the headers.
IngotDigest ingot_lazy_digest_common(const IngotCudaModel *model);

/// Loads the functions for which `wanted` is set, unless they are loaded. Those that the cache
/// lacks are compiled in parallel, and only then is NVRTC needed.
ingot_status ingot_lazy_load(IngotCudaModel *model, const bool *wanted, ingot_error *error);

#endif // INGOT_RUNTIME_LAZY_COMPILE_H
