// A copy from pageable memory goes through the driver's staging buffer on one thread, page faults
// and all. Several threads, each with a pinned buffer of its own, keep the bus busier.

#include "cuda/model.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
  CHUNK_BYTES = 4 << 20,
  MAX_THREADS = 8,
  /// Pinning a buffer takes about as long as copying a few chunks.
  MIN_BYTES_PER_THREAD = 8 * CHUNK_BYTES,
};

typedef struct {
  const IngotCudaModel *model;
  char *to;
  const char *from;
  size_t bytes;
  atomic_size_t next;
} Upload;

typedef struct {
  Upload *upload;
  char *staging; ///< NULL to copy straight from the source.
  CUresult result;
} Worker;

/// Unmaps the whole pages of a range from the process, which has no more use for them. They stay in
/// the page cache, and would come back if touched.
static void drop_pages(const char *begin, size_t bytes) {
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t skipped = -(uintptr_t)begin & (page - 1);
  if (bytes >= skipped + page)
    (void)madvise((char *)begin + skipped, (bytes - skipped) & -page, MADV_DONTNEED);
}

static CUresult copy_chunks(Worker *worker, CUstream stream) {
  Upload *upload = worker->upload;
  const IngotCudaDriver *driver = &upload->model->driver;
  CUresult result = CUDA_SUCCESS;
  while (result == CUDA_SUCCESS) {
    const size_t offset = atomic_fetch_add(&upload->next, CHUNK_BYTES);
    if (offset >= upload->bytes)
      break;
    const size_t bytes = min_of(CHUNK_BYTES, (int64_t)(upload->bytes - offset));
    const char *from = upload->from + offset;
    const char *source = worker->staging ? memcpy(worker->staging, from, bytes) : from;
    result = driver->cuMemcpyHtoDAsync(upload->to + offset, source, bytes, stream);
    if (result == CUDA_SUCCESS)
      result = driver->cuStreamSynchronize(stream);
  }
  return result;
}

static void *work(void *argument) {
  Worker *worker = argument;
  const IngotCudaModel *model = worker->upload->model;
  CUstream stream = NULL;
  IngotCudaScope scope;
  if (ingot_cuda_enter(model, &scope, NULL) != INGOT_OK) {
    worker->result = CUDA_ERROR_INVALID_CONTEXT;
    return NULL;
  }
  worker->result = model->driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  if (worker->result == CUDA_SUCCESS) {
    worker->result = copy_chunks(worker, stream);
    model->driver.cuStreamDestroy(stream);
  }
  ingot_cuda_leave(model, &scope, INGOT_OK);
  return NULL;
}

ingot_status ingot_cuda_upload(const IngotCudaModel *model, char *to, const char *from,
                               size_t bytes, ingot_error *error) {
  if (bytes == 0)
    return INGOT_OK;
  int64_t count = min_of(MAX_THREADS, (int64_t)(bytes / MIN_BYTES_PER_THREAD));
  count = min_of(count, sysconf(_SC_NPROCESSORS_ONLN));
  // Without pinned memory or threads the upload is only slower.
  void *staging = NULL;
  if (count < 1 || model->driver.cuMemHostAlloc(&staging, count * CHUNK_BYTES, 0) != CUDA_SUCCESS) {
    staging = NULL;
    count = 1;
  }

  Upload upload = {.model = model, .to = to, .from = from, .bytes = bytes};
  Worker workers[MAX_THREADS];
  pthread_t threads[MAX_THREADS];
  for (int64_t i = 0; i < count; ++i)
    workers[i] = (Worker){&upload, staging ? (char *)staging + (i * CHUNK_BYTES) : NULL, 0};
  int started = 1;
  while (started < count && pthread_create(&threads[started], NULL, work, &workers[started]) == 0)
    ++started;
  work(&workers[0]);

  CUresult result = workers[0].result;
  for (int i = 1; i < started; ++i) {
    pthread_join(threads[i], NULL);
    if (result == CUDA_SUCCESS)
      result = workers[i].result;
  }
  if (staging)
    model->driver.cuMemFreeHost(staging);
  drop_pages(from, bytes);
  return ingot_cuda_check(model, result, "copying to the GPU", error);
}
