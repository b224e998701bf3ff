// The part of the CUDA driver's interface that the runtime uses, so that neither building ingot nor
// running a library needs the toolkit. Names and layouts are those of cuda.h, for CUDA 13.

#ifndef INGOT_RUNTIME_CUDA_DRIVER_H
#define INGOT_RUNTIME_CUDA_DRIVER_H

#include <stddef.h>
#include <stdint.h>

// NOLINTBEGIN(readability-identifier-naming)

typedef int CUresult;
typedef int CUdevice;
/// An integer in cuda.h. The calling convention treats the two alike, and this needs no casts.
typedef const void *CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUgraphExec_st *CUgraphExec;

enum {
  CUDA_SUCCESS = 0,
  CUDA_ERROR_OUT_OF_MEMORY = 2,
  CUDA_ERROR_INVALID_IMAGE = 200,
  CUDA_ERROR_INVALID_CONTEXT = 201,
  CUDA_ERROR_NO_BINARY_FOR_GPU = 209,
  CUDA_ERROR_CONTAINED = 226,
  CUDA_ERROR_INVALID_HANDLE = 400,
  CUDA_ERROR_NOT_FOUND = 500,
  CUDA_ERROR_NOT_READY = 600,
  CUDA_ERROR_ILLEGAL_ADDRESS = 700,
  CUDA_ERROR_LAUNCH_TIMEOUT = 702,
  CUDA_ERROR_ASSERT = 710,
  CUDA_ERROR_HARDWARE_STACK_ERROR = 714,
  CUDA_ERROR_LAUNCH_FAILED = 719,
  CUDA_ERROR_MPS_CLIENT_TERMINATED = 810,
  CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
  CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
  CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1,
  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
  CU_MEMHOSTALLOC_DEVICEMAP = 2,
  CU_MEMORYTYPE_DEVICE = 2,
  CU_EVENT_DISABLE_TIMING = 2,
  CU_STREAM_NON_BLOCKING = 1,
  CU_STREAM_CAPTURE_STATUS_NONE = 0,
  CU_STREAM_CAPTURE_MODE_RELAXED = 2,
  CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4,
  CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
  CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC = 1,
  CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC = 1,
  CU_TENSOR_MAP_INTERLEAVE_NONE = 0,
  CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2,
  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0,
  CU_TENSOR_MAP_SWIZZLE_NONE = 0,
  CU_TENSOR_MAP_SWIZZLE_32B = 1,
  CU_TENSOR_MAP_SWIZZLE_64B = 2,
  CU_TENSOR_MAP_SWIZZLE_128B = 3,
  CU_TENSOR_MAP_DATA_TYPE_UINT8 = 0,
  CU_TENSOR_MAP_DATA_TYPE_UINT16 = 1,
  CU_TENSOR_MAP_DATA_TYPE_INT32 = 3,
  CU_TENSOR_MAP_DATA_TYPE_INT64 = 5,
  CU_TENSOR_MAP_DATA_TYPE_FLOAT16 = 6,
  CU_TENSOR_MAP_DATA_TYPE_FLOAT32 = 7,
  CU_TENSOR_MAP_DATA_TYPE_FLOAT64 = 8,
  CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 = 9,
  CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 = 11,
};

typedef struct __attribute__((aligned(128))) {
  uint64_t opaque[16];
} CUtensorMap;

typedef union {
  char pad[64];
  struct {
    unsigned x, y, z;
  } clusterDim;
  int programmaticStreamSerializationAllowed;
  void *alignment;
} CUlaunchAttributeValue;

typedef struct {
  int id;
  char pad[4];
  CUlaunchAttributeValue value;
} CUlaunchAttribute;

typedef struct {
  unsigned gridDimX, gridDimY, gridDimZ;
  unsigned blockDimX, blockDimY, blockDimZ;
  unsigned sharedMemBytes;
  CUstream hStream;
  CUlaunchAttribute *attrs;
  unsigned numAttrs;
} CUlaunchConfig;

typedef struct {
  CUfunction func;
  unsigned gridDimX, gridDimY, gridDimZ;
  unsigned blockDimX, blockDimY, blockDimZ;
  unsigned sharedMemBytes;
  void **kernelParams;
  void **extra;
  void *kern;
  CUcontext ctx;
} CUDA_KERNEL_NODE_PARAMS;

typedef struct {
  unsigned char from_port, to_port, type, reserved[5];
} CUgraphEdgeData;

typedef struct {
  size_t srcXInBytes, srcY, srcZ, srcLOD;
  int srcMemoryType;
  const void *srcHost;
  CUdeviceptr srcDevice;
  void *srcArray, *reserved0;
  size_t srcPitch, srcHeight;
  size_t dstXInBytes, dstY, dstZ, dstLOD;
  int dstMemoryType;
  void *dstHost;
  CUdeviceptr dstDevice;
  void *dstArray, *reserved1;
  size_t dstPitch, dstHeight;
  size_t WidthInBytes, Height, Depth;
} CUDA_MEMCPY3D;

/// Each row has a function's name, the suffix of the version that is meant, and its parameters.
#define INGOT_CUDA_FUNCTIONS(X)                                                                    \
  X(cuInit, , (unsigned))                                                                          \
  X(cuDriverGetVersion, , (int *))                                                                 \
  X(cuGetErrorName, , (CUresult, const char **))                                                   \
  X(cuGetErrorString, , (CUresult, const char **))                                                 \
  X(cuDeviceGetCount, , (int *))                                                                   \
  X(cuDeviceGet, , (CUdevice *, int))                                                              \
  X(cuDeviceGetName, , (char *, int, CUdevice))                                                    \
  X(cuDeviceGetAttribute, , (int *, int, CUdevice))                                                \
  X(cuDevicePrimaryCtxRetain, , (CUcontext *, CUdevice))                                           \
  X(cuDevicePrimaryCtxRelease, _v2, (CUdevice))                                                    \
  X(cuCtxGetCurrent, , (CUcontext *))                                                              \
  X(cuCtxPushCurrent, _v2, (CUcontext))                                                            \
  X(cuCtxPopCurrent, _v2, (CUcontext *))                                                           \
  X(cuCtxSynchronize, , (void))                                                                    \
  X(cuModuleLoadData, , (CUmodule *, const void *))                                                \
  X(cuModuleUnload, , (CUmodule))                                                                  \
  X(cuModuleGetFunction, , (CUfunction *, CUmodule, const char *))                                 \
  X(cuFuncGetAttribute, , (int *, int, CUfunction))                                                \
  X(cuFuncSetAttribute, , (CUfunction, int, int))                                                  \
  X(cuMemAlloc, _v2, (void **, size_t))                                                            \
  X(cuMemFree, _v2, (CUdeviceptr))                                                                 \
  X(cuMemHostAlloc, , (void **, size_t, unsigned))                                                 \
  X(cuMemHostGetDevicePointer, _v2, (void **, void *, unsigned))                                   \
  X(cuMemFreeHost, , (void *))                                                                     \
  X(cuMemcpyHtoDAsync, _v2, (CUdeviceptr, const void *, size_t, CUstream))                         \
  X(cuMemcpyDtoHAsync, _v2, (void *, CUdeviceptr, size_t, CUstream))                               \
  X(cuMemcpyDtoDAsync, _v2, (CUdeviceptr, CUdeviceptr, size_t, CUstream))                          \
  X(cuMemsetD8Async, , (CUdeviceptr, unsigned char, size_t, CUstream))                             \
  X(cuStreamCreate, , (CUstream *, unsigned))                                                      \
  X(cuStreamDestroy, _v2, (CUstream))                                                              \
  X(cuStreamGetId, , (CUstream, unsigned long long *))                                             \
  X(cuStreamSynchronize, , (CUstream))                                                             \
  X(cuStreamWaitEvent, , (CUstream, CUevent, unsigned))                                            \
  X(cuStreamIsCapturing, , (CUstream, int *))                                                      \
  X(cuStreamBeginCapture, _v2, (CUstream, int))                                                    \
  X(cuStreamEndCapture, , (CUstream, CUgraph *))                                                   \
  X(cuThreadExchangeStreamCaptureMode, , (int *))                                                  \
  X(cuEventCreate, , (CUevent *, unsigned))                                                        \
  X(cuEventDestroy, _v2, (CUevent))                                                                \
  X(cuEventRecord, , (CUevent, CUstream))                                                          \
  X(cuEventQuery, , (CUevent))                                                                     \
  X(cuEventSynchronize, , (CUevent))                                                               \
  X(cuEventElapsedTime, _v2, (float *, CUevent, CUevent))                                          \
  X(cuTensorMapEncodeTiled, ,                                                                      \
    (CUtensorMap *, int, uint32_t, CUdeviceptr, const uint64_t *, const uint64_t *,                \
     const uint32_t *, const uint32_t *, int, int, int, int))                                      \
  X(cuTensorMapEncodeIm2col, ,                                                                     \
    (CUtensorMap *, int, uint32_t, CUdeviceptr, const uint64_t *, const uint64_t *, const int *,   \
     const int *, uint32_t, uint32_t, const uint32_t *, int, int, int, int))                       \
  X(cuLaunchKernelEx, , (const CUlaunchConfig *, CUfunction, void **, void **))                    \
  X(cuLaunchHostFunc, , (CUstream, void (*)(void *), void *))                                      \
  X(cuGraphCreate, , (CUgraph *, unsigned))                                                        \
  X(cuGraphDestroy, , (CUgraph))                                                                   \
  X(cuGraphAddKernelNode, _v2,                                                                     \
    (CUgraphNode *, CUgraph, const CUgraphNode *, size_t, const CUDA_KERNEL_NODE_PARAMS *))        \
  X(cuGraphKernelNodeSetAttribute, , (CUgraphNode, int, const CUlaunchAttributeValue *))           \
  X(cuGraphAddMemcpyNode, ,                                                                        \
    (CUgraphNode *, CUgraph, const CUgraphNode *, size_t, const CUDA_MEMCPY3D *, CUcontext))       \
  X(cuGraphAddDependencies, _v2,                                                                   \
    (CUgraph, const CUgraphNode *, const CUgraphNode *, const CUgraphEdgeData *, size_t))          \
  X(cuGraphInstantiateWithFlags, , (CUgraphExec *, CUgraph, unsigned long long))                   \
  X(cuGraphExecDestroy, , (CUgraphExec))                                                           \
  X(cuGraphExecKernelNodeSetParams, _v2,                                                           \
    (CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS *))                                   \
  X(cuGraphExecMemcpyNodeSetParams, ,                                                              \
    (CUgraphExec, CUgraphNode, const CUDA_MEMCPY3D *, CUcontext))                                  \
  X(cuGraphLaunch, , (CUgraphExec, CUstream))

typedef struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `parameters` brings its own.
#define INGOT_CUDA_MEMBER(name, version, parameters) CUresult(*name) parameters;
  INGOT_CUDA_FUNCTIONS(INGOT_CUDA_MEMBER)
#undef INGOT_CUDA_MEMBER
} IngotCudaDriver;

// NOLINTEND(readability-identifier-naming)

#endif // INGOT_RUNTIME_CUDA_DRIVER_H
