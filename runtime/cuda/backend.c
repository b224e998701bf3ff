// The backend of GPU libraries: contexts, and the order of their work across streams.

#include "core/weights.h"
#include "cuda/graphs.h"
#include "cuda/tuner.h"
#include "cuda/watch.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/// A workspace that was outgrown while a graph of the caller's may still use it.
typedef struct Retired {
  struct Retired *next;
  char *workspace;
} Retired;

typedef struct {
  ingot_context common;
  bool use_graphs, overlap;

  /// Host memory that the device writes, so that reading it needs no synchronization.
  int32_t *fault;
  void *device_fault;

  CUevent done; ///< Recorded after all work.
  /// The ID of that work's stream. Its handle would not do: the caller may destroy a stream that
  /// is still busy, and the driver then gives the same handle to the next.
  unsigned long long last_stream;

  bool ever_captured;
  bool workspace_captured;
  Retired *retired;

  IngotCudaRecording recording;
  IngotCudaGraphs graphs;
} CudaContext;

static IngotCudaModel *model_of(const CudaContext *context) {
  return (IngotCudaModel *)context->common.model;
}

static ingot_status await_work(const CudaContext *context, ingot_error *error) {
  const IngotCudaModel *model = model_of(context);
  if (model->common.mesh)
    INGOT_TRY(model->common.mesh->await(&model->common, context->done, error));
  return ingot_cuda_check(model, model->driver.cuEventSynchronize(context->done), "the run", error);
}

static bool switched_off(const char *variable) {
  const char *value = getenv(variable);
  return value && strcmp(value, "0") == 0;
}

static ingot_status copy_async(const IngotCudaModel *model, void *to, const void *from,
                               size_t bytes, ingot_copy_kind kind, CUstream stream,
                               ingot_error *error) {
  if (!from)
    INGOT_CUDA_TRY(model, error, cuMemsetD8Async, to, 0, bytes, stream);
  else if (kind == INGOT_COPY_TO_DEVICE)
    INGOT_CUDA_TRY(model, error, cuMemcpyHtoDAsync, to, from, bytes, stream);
  else if (kind == INGOT_COPY_TO_HOST)
    INGOT_CUDA_TRY(model, error, cuMemcpyDtoHAsync, to, from, bytes, stream);
  else
    INGOT_CUDA_TRY(model, error, cuMemcpyDtoDAsync, to, from, bytes, stream);
  return INGOT_OK;
}

//===- Opening and closing -------------------------------------------------------------------===//

static ingot_status initialize_state(CudaContext *context, CUstream stream, ingot_error *error) {
  const IngotCudaModel *model = model_of(context);
  for (size_t i = 0; i < ingot_library.info->num_states; ++i) {
    const IngotExtent extent = ingot_library.states[i];
    if (extent.bytes > 0)
      INGOT_TRY(copy_async(model, context->common.state + extent.offset,
                           ingot_first_state(&model->common, i), extent.bytes, INGOT_COPY_TO_DEVICE,
                           stream, error));
  }
  return INGOT_OK;
}

static ingot_status create_resources(CudaContext *context, ingot_error *error) {
  const IngotCudaModel *model = model_of(context);
  void *fault = NULL;
  INGOT_CUDA_TRY(model, error, cuMemHostAlloc, &fault, sizeof *context->fault,
                 CU_MEMHOSTALLOC_DEVICEMAP);
  context->fault = fault;
  *context->fault = 0;
  INGOT_CUDA_TRY(model, error, cuMemHostGetDevicePointer, &context->device_fault, fault, 0);
  INGOT_CUDA_TRY(model, error, cuEventCreate, &context->done, CU_EVENT_DISABLE_TIMING);

  // A stream of our own neither waits for the caller's work nor disturbs a capture.
  CUstream stream = NULL;
  INGOT_CUDA_TRY(model, error, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  const ingot_status status = initialize_state(context, stream, error);
  const CUresult result = model->driver.cuStreamSynchronize(stream);
  model->driver.cuStreamDestroy(stream);
  INGOT_TRY(status);
  return ingot_cuda_check(model, result, "initializing the state", error);
}

static ingot_status open_context(ingot_context *common, ingot_error *error) {
  CudaContext *context = (CudaContext *)common;
  const IngotCudaModel *model = model_of(context);
  const uint32_t flags = common->options.flags;
  context->last_stream = ULLONG_MAX;
  context->use_graphs = !(flags & INGOT_CONTEXT_NO_GRAPHS) && !switched_off("INGOT_GRAPHS");
  context->overlap =
      model->can_overlap && !(flags & INGOT_CONTEXT_NO_OVERLAP) && !switched_off("INGOT_OVERLAP");
  IngotCudaScope scope;
  INGOT_TRY(ingot_cuda_enter(model, &scope, error));
  return ingot_cuda_leave(model, &scope, create_resources(context, error));
}

static void close_context(ingot_context *common) {
  CudaContext *context = (CudaContext *)common;
  const IngotCudaModel *model = model_of(context);
  IngotCudaScope scope;
  // If the driver has already shut down, its calls fail harmlessly and host memory is still freed.
  const bool entered = ingot_cuda_enter(model, &scope, NULL) == INGOT_OK;
  if (context->done) {
    // Even after a collective is given up, the kernels behind it have yet to run.
    if (await_work(context, NULL) != INGOT_OK)
      model->driver.cuEventSynchronize(context->done);
    model->driver.cuEventDestroy(context->done);
  }
  // Nothing else tells when the launches of a graph of the caller's have ended.
  if (context->ever_captured)
    model->driver.cuCtxSynchronize();
  ingot_cuda_free_graphs(model, &context->graphs);
  ingot_cuda_free_recording(&context->recording);
  if (context->fault)
    model->driver.cuMemFreeHost(context->fault);
  while (context->retired) {
    Retired *retired = context->retired;
    context->retired = retired->next;
    ingot_release(common->model, retired->workspace);
    free(retired);
  }
  if (entered)
    ingot_cuda_leave(model, &scope, INGOT_OK);
}

//===- Queueing work -------------------------------------------------------------------------===//

static ingot_status switch_stream(CudaContext *context, CUstream stream, ingot_error *error) {
  const IngotCudaModel *model = model_of(context);
  INGOT_CUDA_TRY(model, error, cuStreamWaitEvent, stream, context->done, 0);
  // A graph can be launched on any GPU's stream. Only its end could not be recorded there.
  const CUresult result = model->driver.cuEventRecord(context->done, stream);
  if (result == CUDA_ERROR_INVALID_HANDLE)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT,
                      "the stream does not belong to the primary context of GPU %d",
                      model->common.device.device_id);
  return ingot_cuda_check(model, result, "cuEventRecord", error);
}

/// Orders `stream` after the context's earlier work. A capture cannot depend on work outside it, so
/// there the order is up to whoever launches the captured graph.
static ingot_status begin_work(CudaContext *context, CUstream stream, bool *capturing,
                               ingot_error *error) {
  const IngotCudaModel *model = model_of(context);
  int capture = CU_STREAM_CAPTURE_STATUS_NONE;
  INGOT_CUDA_TRY(model, error, cuStreamIsCapturing, stream, &capture);
  *capturing = capture != CU_STREAM_CAPTURE_STATUS_NONE;
  context->ever_captured |= *capturing;
  if (*capturing)
    return INGOT_OK;
  unsigned long long id = 0;
  INGOT_CUDA_TRY(model, error, cuStreamGetId, stream, &id);
  if (id != context->last_stream)
    INGOT_TRY(switch_stream(context, stream, error));
  context->last_stream = id;
  return INGOT_OK;
}

/// Marks the end of the context's work, even after a failure: some of it may have been queued.
static ingot_status end_work(CudaContext *context, CUstream stream, bool capturing,
                             ingot_status status, ingot_error *error) {
  if (capturing)
    return status;
  const IngotCudaModel *model = model_of(context);
  CUresult result = model->driver.cuEventRecord(context->done, stream);
  // Work that `done` does not cover could never be waited for later.
  if (result != CUDA_SUCCESS)
    result = model->driver.cuStreamSynchronize(stream);
  INGOT_TRY(status);
  return ingot_cuda_check(model, result, "the run", error);
}

static ingot_status replace_workspace(CudaContext *context, int64_t bytes, bool capturing,
                                      ingot_error *error) {
  ingot_context *common = &context->common;
  if (common->workspace && (capturing || context->workspace_captured)) {
    Retired *retired = malloc(sizeof *retired);
    if (!retired)
      return ingot_out_of_host_memory(error);
    *retired = (Retired){context->retired, common->workspace};
    context->retired = retired;
  } else if (common->workspace) {
    INGOT_TRY(await_work(context, error));
    ingot_release(common->model, common->workspace);
  }
  context->workspace_captured = false;
  return ingot_grow_workspace(common, bytes, error);
}

/// Grows the workspace between two stages of a call.
static ingot_status move_workspace(CudaContext *context, IngotCall *call, CUstream stream) {
  const IngotCudaModel *model = model_of(context);
  ingot_context *common = &context->common;
  char *old = common->workspace;
  const bool retired = context->workspace_captured;
  if (!retired)
    common->workspace = NULL;
  ingot_status status = replace_workspace(context, call->workspace_bytes, false, call->error);
  if (status == INGOT_OK)
    status = copy_async(model, common->workspace, old, call->kept_bytes, INGOT_COPY_ON_DEVICE,
                        stream, call->error);
  const CUresult result = model->driver.cuStreamSynchronize(stream);
  if (!retired)
    ingot_release(common->model, old);
  INGOT_TRY(status);
  return ingot_cuda_check(model, result, "moving the workspace", call->error);
}

static ingot_status launch(CudaContext *context, IngotCall *call, CUstream stream, bool capturing) {
  IngotCudaModel *model = model_of(context);
  IngotCudaRecording *recording = &context->recording;
  const bool watched = !capturing && ingot_is_watched(&context->common);
  const bool replay = context->use_graphs && !capturing && !watched && !call->one_by_one;
  const IngotCudaReplay *graph = replay ? ingot_cuda_find_graph(&context->graphs, call) : NULL;
  if (!graph) {
    const IngotCudaVenue venue = {stream, capturing, context->overlap};
    INGOT_TRY(ingot_cuda_tuner ? ingot_cuda_tuner->record(model, call, venue, recording)
                               : ingot_cuda_record(model, call, NULL, recording));
    if (!replay || recording->num_steps == 0) {
      const ingot_status status =
          watched
              ? ingot_cuda_launch_watched(&context->common, call, recording, stream)
              : ingot_cuda_launch_steps(model, recording, context->overlap, stream, call->error);
      // A caller may well try again after this status.
      if (status == INGOT_OUT_OF_MEMORY && !call->begun)
        ingot_append(call->error, " (part of the call may have run)");
      return status;
    }
    INGOT_TRY(
        ingot_cuda_add_graph(model, &context->graphs, call, recording, context->overlap, &graph));
  }
  return ingot_cuda_launch_replay(model, graph, stream, call->error);
}

static ingot_status queue_run(CudaContext *context, IngotCall *call, CUstream stream) {
  bool capturing = false;
  INGOT_TRY(ingot_mesh_check(context->common.model->mesh, call->error));
  INGOT_TRY(begin_work(context, stream, &capturing, call->error));
  if (capturing && call->entry->control)
    return ingot_fail(call->error, INGOT_INVALID_ARGUMENT,
                      "'%s' cannot be captured in a graph, since the host steers its branches, "
                      "loops or sizes",
                      call->entry->info->name);
  if (call->workspace_bytes > context->common.workspace_bytes && call->kept_bytes > 0)
    INGOT_TRY(move_workspace(context, call, stream));
  else if (call->workspace_bytes > context->common.workspace_bytes)
    INGOT_TRY(replace_workspace(context, call->workspace_bytes, capturing, call->error));
  context->workspace_captured |= capturing;
  call->workspace = context->common.workspace;
  call->fault = context->device_fault;
  const ingot_status status = launch(context, call, stream, capturing);
  return end_work(context, stream, capturing, status, call->error);
}

/// NCCL pairs the ranks' collectives by their order alone. If one rank left a call out, its next
/// would silently be summed with the others' last.
static ingot_status run_in_step(CudaContext *context, IngotCall *call, CUstream stream) {
  const ingot_model *model = context->common.model;
  const ingot_status status = queue_run(context, call, stream);
  if (status != INGOT_OK && status != INGOT_INVALID_ARGUMENT)
    model->mesh->broken = true;
  INGOT_TRY(status);
  if (call->entry->control || ingot_take_fault(model, context->fault, call->error) == INGOT_OK)
    return INGOT_OK;
  ingot_append(call->error, " (in this call or an earlier one)");
  return INGOT_FAULT;
}

static ingot_status run_alone(CudaContext *context, IngotCall *call, CUstream stream) {
  if (ingot_take_fault(context->common.model, context->fault, call->error) == INGOT_OK)
    return queue_run(context, call, stream);
  if (!call->workspace)
    ingot_append(call->error, " (in an earlier call; this one was not run)");
  return INGOT_FAULT;
}

static ingot_status run(ingot_context *common, IngotCall *call, void *stream) {
  CudaContext *context = (CudaContext *)common;
  const IngotMesh *mesh = common->model->mesh;
  IngotCudaScope scope;
  INGOT_TRY(ingot_cuda_enter(model_of(context), &scope, call->error));
  const ingot_status status = mesh && mesh->size > 1 ? run_in_step(context, call, stream)
                                                     : run_alone(context, call, stream);
  return ingot_cuda_leave(model_of(context), &scope, status);
}

static ingot_status synchronize(ingot_context *common, ingot_error *error) {
  CudaContext *context = (CudaContext *)common;
  const IngotCudaModel *model = model_of(context);
  IngotCudaScope scope;
  INGOT_TRY(ingot_cuda_enter(model, &scope, error));
  INGOT_TRY(ingot_cuda_leave(model, &scope, await_work(context, error)));
  return ingot_take_fault(common->model, context->fault, error);
}

static ingot_status queue_transfer(CudaContext *context, void *to, const void *from, size_t bytes,
                                   ingot_copy_kind kind, CUstream stream, ingot_error *error) {
  const IngotCudaModel *model = model_of(context);
  const bool with_host = from && kind != INGOT_COPY_ON_DEVICE;
  bool capturing = false;
  INGOT_TRY(begin_work(context, stream, &capturing, error));
  if (capturing && with_host)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT,
                      "state cannot be copied to or from the host while the stream is capturing");
  // A copy with pageable memory blocks, with no limit on the wait for a collective ahead of it.
  if (with_host && model->common.mesh) {
    INGOT_TRY(end_work(context, stream, false, INGOT_OK, error));
    INGOT_TRY(await_work(context, error));
  }
  const ingot_status status = copy_async(model, to, from, bytes, kind, stream, error);
  INGOT_TRY(end_work(context, stream, capturing, status, error));
  return with_host ? await_work(context, error) : INGOT_OK;
}

static ingot_status transfer(ingot_context *common, void *to, const void *from, size_t bytes,
                             ingot_copy_kind kind, void *stream, ingot_error *error) {
  CudaContext *context = (CudaContext *)common;
  IngotCudaScope scope;
  INGOT_TRY(ingot_cuda_enter(model_of(context), &scope, error));
  return ingot_cuda_leave(model_of(context), &scope,
                          queue_transfer(context, to, from, bytes, kind, stream, error));
}

//===- Memory --------------------------------------------------------------------------------===//

static ingot_status allocate(ingot_model *common, size_t bytes, void **data, ingot_error *error) {
  const IngotCudaModel *model = (IngotCudaModel *)common;
  IngotCudaScope scope;
  INGOT_TRY(ingot_cuda_enter(model, &scope, error));
  const CUresult result = model->driver.cuMemAlloc(data, bytes);
  ingot_cuda_leave(model, &scope, INGOT_OK);
  if (result != CUDA_SUCCESS)
    *data = NULL;
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    return ingot_fail(error, INGOT_OUT_OF_MEMORY, "cannot allocate %zu bytes on GPU %d", bytes,
                      common->device.device_id);
  return ingot_cuda_check(model, result, "cuMemAlloc", error);
}

static void release(ingot_model *common, void *data) {
  const IngotCudaModel *model = (IngotCudaModel *)common;
  IngotCudaScope scope;
  if (ingot_cuda_enter(model, &scope, NULL) == INGOT_OK) {
    model->driver.cuMemFree(data);
    ingot_cuda_leave(model, &scope, INGOT_OK);
  }
}

static ingot_status copy(ingot_model *common, void *to, const void *from, size_t bytes,
                         ingot_copy_kind kind, ingot_error *error) {
  const IngotCudaModel *model = (IngotCudaModel *)common;
  IngotCudaScope scope;
  INGOT_TRY(ingot_cuda_enter(model, &scope, error));
  ingot_status status = copy_async(model, to, from, bytes, kind, NULL, error);
  if (status == INGOT_OK)
    status = ingot_cuda_check(model, model->driver.cuStreamSynchronize(NULL), "the copy", error);
  return ingot_cuda_leave(model, &scope, status);
}

static ingot_status drain(ingot_model *common, ingot_error *error) {
  const IngotCudaModel *model = (IngotCudaModel *)common;
  IngotCudaScope scope;
  INGOT_TRY(ingot_cuda_enter(model, &scope, error));
  const CUresult result = model->driver.cuCtxSynchronize();
  return ingot_cuda_leave(model, &scope, ingot_cuda_check(model, result, "earlier work", error));
}

static ingot_status tuning(ingot_model *common, char *text, size_t capacity, size_t *length,
                           ingot_error *error) {
  if (!ingot_cuda_tuner)
    return ingot_refuse_tuning(error);
  *length = ingot_cuda_tuner->describe((IngotCudaModel *)common, text, capacity);
  return INGOT_OK;
}

const IngotBackend ingot_cuda_backend = {
    .model_size = sizeof(IngotCudaModel),
    .context_size = sizeof(CudaContext),
    .tensor_alignment = 16,
    .load = ingot_cuda_load,
    .unload = ingot_cuda_unload,
    .open = open_context,
    .close = close_context,
    .run = run,
    .synchronize = synchronize,
    .transfer = transfer,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .drain = drain,
    .tuning = tuning,
};
