// The controls of the mock CUDA driver.
//
// The mock is one H100 that runs no kernels. It keeps the contents of memory, reads each kernel's
// parameters from its cubin, and holds every call to the rules that cuda.h documents. A call that
// breaks one fails, and is reported on stderr as "mock driver: ...". So is anything left unfreed.
//
// Work takes effect at once, but counts as running until the host has waited for it. So the mock
// notices memory or a module that is freed too early, and streams that race for a workspace. A copy
// to the host arrives only with that wait. A new stream gets the handle of one that was destroyed.
//
// It also has NCCL's functions, for rank 0 of 2. $INGOT_NCCL=libcuda.so.1 selects them.
//
// Its clock advances a microsecond for each warp along a launch's first axis.
//
// In place of a cubin, a test may load the text "mock" followed by each parameter's size.

#ifndef INGOT_TEST_MOCK_MOCK_H
#define INGOT_TEST_MOCK_MOCK_H

#include "cuda/driver.h"

#define CU_STREAM_PER_THREAD (reinterpret_cast<CUstream>(2))

extern "C" {

struct MockSettings {
  int major = 9, minor = 0; ///< Or as $INGOT_MOCK_ARCH says, such as 86
  int devices = 1;          ///< Or 2
  int version = 13000;      ///< An older driver refuses every cubin.
  CUresult stickyError = 0; ///< Every call returns it, but for those that free something.
  bool refuseUpdates = false;
  /// The next launch that takes mapped host memory stores this there.
  int fault = 0;
  bool peerAbsent = false;  ///< A collective never ends, unless it is aborted.
  bool nonblocking = false; ///< New communicators are.
};
MockSettings *mockSettings();

/// After `calls` more calls that can fail, one runs out of memory. -1 turns that off. Returns what
/// was left of the last such count, which is negative if it has run out.
long mockFailAfter(long calls);
/// As when the process exits: everything is gone, and calls fail until the next cuInit.
void mockShutDown();
/// Lets an allocation be freed although work that uses it may be running.
void mockExcuse(const void *allocation);

/// A line for each launch, and each copy within the device, since the last call. A graph's launch
/// gives the lines that its nodes would have given if launched one by one. $INGOT_MOCK_TRACE names
/// a file that gets them all.
const char *mockTakeTrace();
/// How many rules were broken since the last call.
int mockTakeViolations();
/// How often a function has been called, by its name without a version.
long mockCalls(const char *function);
/// Allocations, modules, streams, events, graphs, communicators and holds on a primary context.
long mockLiveObjects();

// NOLINTBEGIN: the driver's names.
#define MOCK_DECLARE(name, version, parameters) CUresult name##version parameters;
INGOT_CUDA_FUNCTIONS(MOCK_DECLARE)
#undef MOCK_DECLARE
int ncclCommInitAll(void **communicator, int count, const int *devices);
int ncclCommDestroy(void *communicator);
// NOLINTEND
}

#endif
