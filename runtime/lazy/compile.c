#define _GNU_SOURCE // For sched_getaffinity

#include "lazy/compile.h"

#include "core/payload.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NVRTC_NAME "libnvrtc.so.13"

enum { MAX_THREADS = 64, MAX_STRINGS = 256, THREAD_STACK_BYTES = 16 << 20 };

//===- What all kernels share
//------------------------------------------------------------------===//

/// Three images follow those of the functions. Each is strings in a row, and then an empty one.
typedef enum { OPTIONS, HEADER_NAMES, HEADER_TEXTS, NUM_LISTS } List;

typedef struct {
  const char *items[MAX_STRINGS + 1];
  int count;
} Strings;

static Strings read_strings(List list) {
  Strings strings = {0};
  const char *next = ingot_payload_image(ingot_cuda_num_functions + list);
  for (; *next && strings.count < MAX_STRINGS; next += strlen(next) + 1)
    strings.items[strings.count++] = next;
  return strings;
}

IngotDigest ingot_lazy_digest_common(const IngotCudaModel *model) {
  IngotDigest digest = ingot_digest_text(0, model->common.variant->target);
  for (List list = 0; list < NUM_LISTS; ++list) {
    const Strings strings = read_strings(list);
    for (int i = 0; i < strings.count; ++i)
      digest = ingot_digest_text(digest, strings.items[i]);
  }
  return digest;
}

//===- NVRTC
//-----------------------------------------------------------------------------------===//

typedef struct {
  int (*create)(void **, const char *, const char *, int, const char *const *, const char *const *);
  int (*compile)(void *, int, const char *const *);
  int (*cubin_size)(void *, size_t *);
  int (*cubin)(void *, char *);
  int (*log_size)(void *, size_t *);
  int (*log)(void *, char *);
  int (*destroy)(void **);
} Nvrtc;

/// NVRTC opens its built-ins by name alone, which finds them only if they are already loaded.
static void *open_nvrtc_at(const char *path) {
  char pattern[PATH_MAX];
  const char *slash = strrchr(path, '/');
  glob_t found;
  if (slash &&
      snprintf(pattern, sizeof pattern, "%.*s/libnvrtc-builtins.so.*", (int)(slash - path), path) <
          PATH_MAX &&
      glob(pattern, 0, NULL, &found) == 0) {
    for (size_t i = 0; i < found.gl_pathc; ++i)
      (void)dlopen(found.gl_pathv[i], RTLD_LAZY);
    globfree(&found);
  }
  return dlopen(path, RTLD_LAZY);
}

/// It stays loaded, since it is slow to load and not made to be unloaded.
static ingot_status open_nvrtc(Nvrtc *nvrtc, ingot_error *error) {
  const char *chosen = getenv("INGOT_NVRTC");
  void *library = open_nvrtc_at(chosen ? chosen : NVRTC_NAME);
  if (!library && !chosen) {
    char path[PATH_MAX];
    const char *toolkit = getenv("CUDA_HOME");
    (void)snprintf(path, sizeof path, "%s/lib64/" NVRTC_NAME,
                   toolkit ? toolkit : "/usr/local/cuda");
    library = open_nvrtc_at(path);
  }
  if (!library)
    return ingot_fail(error, INGOT_UNAVAILABLE,
                      "this library was compiled with --kernels lazy and needs NVRTC 13 (%s); set "
                      "INGOT_NVRTC to the path of " NVRTC_NAME,
                      dlerror());
  *nvrtc = (Nvrtc){dlsym(library, "nvrtcCreateProgram"),     dlsym(library, "nvrtcCompileProgram"),
                   dlsym(library, "nvrtcGetCUBINSize"),      dlsym(library, "nvrtcGetCUBIN"),
                   dlsym(library, "nvrtcGetProgramLogSize"), dlsym(library, "nvrtcGetProgramLog"),
                   dlsym(library, "nvrtcDestroyProgram")};
  if (!nvrtc->create || !nvrtc->compile || !nvrtc->cubin_size || !nvrtc->cubin ||
      !nvrtc->log_size || !nvrtc->log || !nvrtc->destroy)
    return ingot_fail(error, INGOT_UNAVAILABLE, "%s is not NVRTC", chosen ? chosen : NVRTC_NAME);
  return INGOT_OK;
}

//===- Compiling in parallel
//-------------------------------------------------------------------===//

typedef struct {
  size_t function;
  IngotDigest key;
  bool compiled;
  char *output; ///< The cubin, or else the compiler's log.
} Job;

typedef struct {
  Nvrtc nvrtc;
  Strings options, names, texts;
  Job *jobs;
  size_t num_jobs;
  atomic_size_t next;
} Batch;

static void compile(const Batch *batch, Job *job) {
  const Nvrtc *nvrtc = &batch->nvrtc;
  void *program = NULL;
  if (nvrtc->create(&program, ingot_payload_image(job->function), "kernel.cu", batch->names.count,
                    batch->texts.items, batch->names.items) != 0)
    return;
  const bool compiled = nvrtc->compile(program, batch->options.count, batch->options.items) == 0;
  size_t size = 0;
  if ((compiled ? nvrtc->cubin_size : nvrtc->log_size)(program, &size) == 0)
    job->output = calloc(size + 1, 1);
  if (job->output && (compiled ? nvrtc->cubin : nvrtc->log)(program, job->output) == 0)
    job->compiled = compiled;
  nvrtc->destroy(&program);
  if (job->compiled)
    ingot_cache_store(job->key, job->output, size);
}

static void *work(void *argument) {
  Batch *batch = argument;
  for (size_t i = 0; (i = atomic_fetch_add(&batch->next, 1)) < batch->num_jobs;)
    compile(batch, &batch->jobs[i]);
  return NULL;
}

/// The calling thread only waits, since its stack may be too small for a C++ compiler.
static void run_jobs(Batch *batch) {
  cpu_set_t allowed;
  const int processors =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  const int64_t count = min_of(min_of(processors, MAX_THREADS), (int64_t)batch->num_jobs);
  pthread_t threads[MAX_THREADS];
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
  int started = 0;
  while (started < count && pthread_create(&threads[started], &attributes, work, batch) == 0)
    ++started;
  pthread_attr_destroy(&attributes);
  while (started > 0)
    pthread_join(threads[--started], NULL);
}

static ingot_status compile_and_load(IngotCudaModel *model, Batch *batch, ingot_error *error) {
  char arch[64];
  (void)snprintf(arch, sizeof arch, "-arch=%s", model->common.variant->target);
  batch->options = read_strings(OPTIONS);
  batch->options.items[batch->options.count++] = arch;
  batch->names = read_strings(HEADER_NAMES);
  batch->texts = read_strings(HEADER_TEXTS);
  INGOT_TRY(open_nvrtc(&batch->nvrtc, error));
  run_jobs(batch);

  for (size_t i = 0; i < batch->num_jobs; ++i) {
    const Job *job = &batch->jobs[i];
    if (!job->compiled)
      return ingot_fail(error, INGOT_UNAVAILABLE, "NVRTC could not compile the kernel %s: %s",
                        ingot_cuda_functions[job->function].symbol,
                        job->output ? job->output : "out of memory or threads");
    INGOT_TRY(ingot_cuda_load_function(model, job->function, job->output, error));
  }
  return INGOT_OK;
}

ingot_status ingot_lazy_load(IngotCudaModel *model, const bool *wanted, ingot_error *error) {
  Batch batch = {.jobs = calloc(ingot_cuda_num_functions + 1, sizeof(Job))};
  if (!batch.jobs)
    return ingot_out_of_host_memory(error);
  const IngotDigest common = ingot_lazy_digest_common(model);
  for (size_t i = 0; i < ingot_cuda_num_functions; ++i) {
    if (!wanted[i] || model->functions[i].function)
      continue;
    const IngotDigest key = ingot_digest_text(common, ingot_payload_image(i));
    char *cubin = ingot_cache_load(key);
    // A cubin that this driver refuses may have come from a newer NVRTC than the one at hand.
    if (!cubin || ingot_cuda_load_function(model, i, cubin, NULL) != INGOT_OK)
      batch.jobs[batch.num_jobs++] = (Job){.function = i, .key = key};
    free(cubin);
  }

  const ingot_status status = batch.num_jobs ? compile_and_load(model, &batch, error) : INGOT_OK;
  for (size_t i = 0; i < batch.num_jobs; ++i)
    free(batch.jobs[i].output);
  free(batch.jobs);
  return status;
}
