// The backend of CPU libraries. Weights are used where the loader mapped them.

#include "core/host.h"

#include "core/call.h"
#include "core/external.h"
#include "core/payload.h"
#include "core/watch.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef struct {
  ingot_context common;
  IngotCpu *cpu;
  int32_t fault;
  ingot_status failure; ///< Of an external call. It also sets the fault word, to stop the launches.
} HostContext;

/// Launches after a fault are skipped: they could only compute from bad data.
static IngotCpu *cpu_unless_faulted(const IngotCall *call) {
  const HostContext *context = call->queue;
  return context->fault ? NULL : context->cpu;
}

static void read_arguments(va_list list, void **buffers, int num_buffers, int64_t *sizes,
                           int num_sizes) {
  for (int i = 0; i < num_buffers; ++i)
    buffers[i] = va_arg(list, char *);
  for (int i = 0; i < num_sizes; ++i)
    sizes[i] = va_arg(list, int64_t);
}

void ingot_host_launch(IngotCall *call, IngotCpuKernel kernel, int64_t tasks, int64_t grain,
                       int num_buffers, int num_sizes, ...) {
  IngotCpu *cpu = cpu_unless_faulted(call);
  if (!cpu || tasks <= 0)
    return;
  void *buffers[num_buffers + 1];
  int64_t sizes[num_sizes + 1];
  va_list list;
  va_start(list, num_sizes);
  read_arguments(list, buffers, num_buffers, sizes, num_sizes);
  va_end(list);
  ingot_cpu_launch(cpu, kernel, buffers, sizes, tasks, grain);
}

void ingot_host_gemm(IngotCall *call, const IngotCpuGemm *gemm, IngotCpuEpilogue epilogue,
                     int num_buffers, int num_sizes, ...) {
  IngotCpu *cpu = cpu_unless_faulted(call);
  if (!cpu)
    return;
  void *buffers[num_buffers + 1];
  int64_t sizes[num_sizes + 1];
  va_list list;
  va_start(list, num_sizes);
  read_arguments(list, buffers, num_buffers, sizes, num_sizes);
  va_end(list);
  ingot_cpu_gemm(cpu, gemm, epilogue, buffers, sizes);
}

void ingot_host_copy(IngotCall *call, char *to, const char *from, int64_t bytes) {
  if (cpu_unless_faulted(call) && bytes > 0)
    memcpy(to, from, bytes);
}

void ingot_host_external(IngotCall *call, const int64_t *words, size_t num_words) {
  HostContext *context = call->queue;
  const bool faulted = context->fault != 0;
  if (faulted && !words[INGOT_WORD_IS_COLLECTIVE])
    return;
  const IngotExternalCall site = {.model = context->common.model, .fault = &context->fault};
  const ingot_status status =
      ingot_call_external(site, words, num_words, faulted ? NULL : call->error);
  if (status != INGOT_OK && !faulted) {
    context->failure = status;
    context->fault = -1;
  }
}

bool ingot_host_run_body(IngotCpu *cpu, void (*body)(IngotCall *), IngotCall *call) {
  HostContext context = {.cpu = cpu};
  IngotCall alone = *call;
  alone.fault = (char *)&context.fault;
  alone.queue = &context;
  body(&alone);
  return context.fault == 0;
}

static ingot_status load(ingot_model *model, ingot_error *error) {
  const char *missing = ingot_cpu_missing_feature();
  if (missing)
    return ingot_fail(error, INGOT_UNAVAILABLE,
                      "this library needs an x86-64-v3 processor, and this one lacks %s", missing);
  model->device.device_id = 0;
  model->weights = (char *)ingot_payload_weights();
  return INGOT_OK;
}

static void unload(ingot_model *model) { (void)model; }

static ingot_status open_context(ingot_context *common, ingot_error *error) {
  HostContext *context = (HostContext *)common;
  context->cpu = ingot_cpu_create(common->options.num_threads);
  if (!context->cpu)
    return ingot_fail(error, INGOT_OUT_OF_MEMORY, "out of memory for the threads' scratch space");
  return ingot_call_state_reset(common, NULL, NULL, error);
}

static void close_context(ingot_context *common) {
  ingot_cpu_destroy(((HostContext *)common)->cpu);
}

static ingot_status run(ingot_context *common, IngotCall *call, void *stream) {
  (void)stream;
  HostContext *context = (HostContext *)common;
  if (call->workspace_bytes > common->workspace_bytes) {
    char *kept = call->kept_bytes > 0 ? common->workspace : NULL;
    if (!kept)
      ingot_release(common->model, common->workspace);
    const ingot_status status = ingot_grow_workspace(common, call->workspace_bytes, call->error);
    if (kept && status == INGOT_OK)
      memcpy(common->workspace, kept, call->kept_bytes);
    ingot_release(common->model, kept);
    INGOT_TRY(status);
  }
  call->workspace = common->workspace;
  call->fault = (char *)&context->fault;
  call->queue = context;
  context->failure = INGOT_OK;
  ingot_run_body(common, call);
  if (context->failure != INGOT_OK) {
    context->fault = 0;
    return context->failure;
  }
  return ingot_take_fault(common->model, &context->fault, call->error);
}

static ingot_status synchronize(ingot_context *context, ingot_error *error) {
  (void)context, (void)error;
  return INGOT_OK;
}

static ingot_status copy(ingot_model *model, void *to, const void *from, size_t bytes,
                         ingot_copy_kind kind, ingot_error *error) {
  (void)model, (void)kind, (void)error;
  if (from)
    memmove(to, from, bytes);
  else
    memset(to, 0, bytes);
  return INGOT_OK;
}

static ingot_status transfer(ingot_context *context, void *to, const void *from, size_t bytes,
                             ingot_copy_kind kind, void *stream, ingot_error *error) {
  (void)stream;
  return copy(context->model, to, from, bytes, kind, error);
}

static ingot_status allocate(ingot_model *model, size_t bytes, void **data, ingot_error *error) {
  (void)model;
  // Strided kernels miss the TLB less on huge pages. The advice is free to fail.
  const size_t huge_page = (size_t)2 << 20;
  const bool huge = bytes >= huge_page;
  if (posix_memalign(data, huge ? huge_page : INGOT_ALIGNMENT, bytes) != 0) {
    *data = NULL;
    return ingot_fail(error, INGOT_OUT_OF_MEMORY, "cannot allocate %zu bytes", bytes);
  }
  if (huge)
    (void)madvise(*data, bytes & -huge_page, MADV_HUGEPAGE);
  return INGOT_OK;
}

static void release(ingot_model *model, void *data) {
  (void)model;
  free(data);
}

const IngotBackend ingot_host_backend = {
    .model_size = sizeof(ingot_model),
    .context_size = sizeof(HostContext),
    .tensor_alignment = 1,
    .load = load,
    .unload = unload,
    .open = open_context,
    .close = close_context,
    .run = run,
    .synchronize = synchronize,
    .transfer = transfer,
    .allocate = allocate,
    .release = release,
    .copy = copy,
};
