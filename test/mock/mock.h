// The controls of the mock CUDA driver.
//
// The mock is one H100 that runs no kernels. It keeps the contents of memory, reads each kernel's
// parameters from its cubin, and holds every call to the rules that cuda.h documents. A call that
// breaks one fails, and is reported on stderr as "mock driver: ...". So is anything left unfreed.
//
// Its clock advances a microsecond for each warp along a launch's first axis.
//
// In place of a cubin, a test may load the text "mock" followed by each parameter's size.

#ifndef INGOT_TEST_MOCK_MOCK_H
#define INGOT_TEST_MOCK_MOCK_H

#include "cuda/driver.h"

extern "C" {

struct MockSettings {
  int major = 9, minor = 0; ///< Or as $INGOT_MOCK_ARCH says, such as 86
  /// If not negative, this many more calls that make something succeed, and the next one fails.
  int failAfter = -1;
  bool refuseUpdates = false;
  /// The next launch that takes mapped host memory stores this there.
  int fault = 0;
};
MockSettings *mockSettings();

/// A line for each launch, and each copy within the device, since the last call. A graph's launch
/// gives the lines that its nodes would have given if launched one by one. $INGOT_MOCK_TRACE names
/// a file that gets them all.
const char *mockTakeTrace();
/// How many rules were broken since the last call.
int mockTakeViolations();
/// How often a function has been called, by its name without a version.
long mockCalls(const char *function);
/// Allocations, modules, streams, events, graphs and holds on the primary context.
long mockLiveObjects();

// NOLINTBEGIN: the driver's names.
#define MOCK_DECLARE(name, version, parameters) CUresult name##version parameters;
INGOT_CUDA_FUNCTIONS(MOCK_DECLARE)
#undef MOCK_DECLARE
// NOLINTEND
}

#endif
