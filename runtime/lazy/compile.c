#define _GNU_SOURCE // For dladdr, sched_getaffinity and secure_getenv

#include "lazy/compile.h"

#include "core/payload.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NVRTC_NAME "libnvrtc.so.13"

enum { MAX_THREADS = 64, MAX_STRINGS = 256, THREAD_STACK_BYTES = 16 << 20 };

//===- What all kernels share ----------------------------------------------------------------===//

/// Three images follow those of the functions. Each is strings in a row, and then an empty one.
typedef enum { OPTIONS, HEADER_NAMES, HEADER_TEXTS, NUM_LISTS } List;

typedef struct {
  const char *items[MAX_STRINGS + 2]; ///< With room for two more options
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

//===- NVRTC ---------------------------------------------------------------------------------===//

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses): as in nvrtc.h.
enum { NVRTC_SUCCESS = 0, NVRTC_ERROR_OUT_OF_MEMORY = 1 };
typedef struct _nvrtcProgram *nvrtcProgram;

#define NVRTC_FUNCTIONS(X)                                                                         \
  X(Version, (int *, int *))                                                                       \
  X(CreateProgram,                                                                                 \
    (nvrtcProgram *, const char *, const char *, int, const char *const *, const char *const *))   \
  X(CompileProgram, (nvrtcProgram, int, const char *const *))                                      \
  X(GetCUBINSize, (nvrtcProgram, size_t *))                                                        \
  X(GetCUBIN, (nvrtcProgram, char *))                                                              \
  X(GetProgramLogSize, (nvrtcProgram, size_t *))                                                   \
  X(GetProgramLog, (nvrtcProgram, char *))                                                         \
  X(DestroyProgram, (nvrtcProgram *))

typedef struct {
#define MEMBER(name, parameters) int(*name) parameters;
  NVRTC_FUNCTIONS(MEMBER)
#undef MEMBER
} Nvrtc;
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)

/// NVRTC opens its built-ins by name alone, which finds those beside it only if they are loaded.
static void load_builtins(const Nvrtc *nvrtc, int major, int minor) {
  Dl_info found;
  char path[PATH_MAX];
  const char *slash = dladdr(nvrtc->Version, &found) ? strrchr(found.dli_fname, '/') : NULL;
  if (slash && snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d",
                        (int)(slash - found.dli_fname), found.dli_fname, major, minor) < PATH_MAX)
    (void)dlopen(path, RTLD_LAZY);
}

/// It stays loaded, since it is slow to load and not made to be unloaded.
static ingot_status open_nvrtc(Nvrtc *nvrtc, ingot_error *error) {
  const char *chosen = secure_getenv("INGOT_NVRTC");
  const bool is_chosen = chosen && *chosen;
  const char *name = is_chosen ? chosen : NVRTC_NAME;
  void *library = dlopen(name, RTLD_LAZY);
  if (!library && !is_chosen) {
    char path[PATH_MAX];
    const char *toolkit = secure_getenv("CUDA_HOME");
    (void)snprintf(path, sizeof path, "%s/lib64/" NVRTC_NAME,
                   toolkit ? toolkit : "/usr/local/cuda");
    library = dlopen(path, RTLD_LAZY);
  }
  if (!library)
    return ingot_fail(error, INGOT_UNAVAILABLE,
                      "this library was compiled with --kernels lazy and needs NVRTC 13 (%s); set "
                      "INGOT_NVRTC to the path of " NVRTC_NAME,
                      dlerror());
  bool complete = true;
#define RESOLVE(name, parameters) complete &= (nvrtc->name = dlsym(library, "nvrtc" #name)) != NULL;
  NVRTC_FUNCTIONS(RESOLVE)
#undef RESOLVE
  int major = 0;
  int minor = 0;
  if (!complete || nvrtc->Version(&major, &minor) != NVRTC_SUCCESS || major < 13)
    return ingot_fail(error, INGOT_UNAVAILABLE, "%s is not NVRTC 13 or later", name);
  load_builtins(nvrtc, major, minor);
  return INGOT_OK;
}

//===- Compiling in parallel -----------------------------------------------------------------===//

typedef struct {
  size_t function;
  IngotDigest key;
  int result;   ///< NVRTC's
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
  nvrtcProgram program = NULL;
  job->result = nvrtc->CreateProgram(&program, ingot_payload_image(job->function), "kernel.cu",
                                     batch->names.count, batch->texts.items, batch->names.items);
  if (job->result != NVRTC_SUCCESS)
    return;
  job->result = nvrtc->CompileProgram(program, batch->options.count, batch->options.items);
  const bool compiled = job->result == NVRTC_SUCCESS;
  size_t size = 0;
  int fetched = (compiled ? nvrtc->GetCUBINSize : nvrtc->GetProgramLogSize)(program, &size);
  if (fetched == NVRTC_SUCCESS) {
    job->output = calloc(size + 1, 1);
    fetched = job->output
                  ? (compiled ? nvrtc->GetCUBIN : nvrtc->GetProgramLog)(program, job->output)
                  : NVRTC_ERROR_OUT_OF_MEMORY;
  }
  nvrtc->DestroyProgram(&program);
  if (compiled)
    job->result = fetched;
  if (job->result == NVRTC_SUCCESS)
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
  // Otherwise each compilation raises the whole process's limit, and two at once leave it raised.
  batch->options.items[batch->options.count++] = "-modify-stack-limit=false";
  batch->names = read_strings(HEADER_NAMES);
  batch->texts = read_strings(HEADER_TEXTS);
  INGOT_TRY(open_nvrtc(&batch->nvrtc, error));
  run_jobs(batch);

  for (size_t i = 0; i < batch->num_jobs; ++i) {
    const Job *job = &batch->jobs[i];
    const char *symbol = ingot_cuda_functions[job->function].symbol;
    if (job->result == NVRTC_ERROR_OUT_OF_MEMORY)
      return ingot_fail(error, INGOT_OUT_OF_MEMORY,
                        "out of host memory or threads to compile the kernel %s", symbol);
    if (job->result != NVRTC_SUCCESS)
      return ingot_fail(error, INGOT_UNAVAILABLE,
                        "NVRTC could not compile the kernel %s (error %d): %s", symbol, job->result,
                        job->output ? job->output : "");
    INGOT_TRY(ingot_cuda_load_function(model, job->function, job->output, error));
  }
  return INGOT_OK;
}

ingot_status ingot_lazy_load(IngotCudaModel *model, const bool *wanted, ingot_error *error) {
  Batch batch = {.jobs = calloc(ingot_cuda_num_functions + 1, sizeof(Job))};
  if (!batch.jobs)
    return ingot_out_of_host_memory(error);
  const IngotDigest common = ingot_lazy_digest_common(model);
  ingot_status status = INGOT_OK;
  for (size_t i = 0; i < ingot_cuda_num_functions && status == INGOT_OK; ++i) {
    if (!wanted[i] || model->functions[i].function)
      continue;
    const IngotDigest key = ingot_digest_text(common, ingot_payload_image(i));
    char *cubin = ingot_cache_load(key);
    ingot_error cause;
    const ingot_status loaded =
        cubin ? ingot_cuda_load_function(model, i, cubin, &cause) : INGOT_UNAVAILABLE;
    free(cubin);
    // A cubin that this driver refuses may have come from a newer NVRTC than the one at hand.
    // The job's result stands if no thread can be started for it.
    if (loaded == INGOT_UNAVAILABLE)
      batch.jobs[batch.num_jobs++] = (Job){i, key, NVRTC_ERROR_OUT_OF_MEMORY, NULL};
    else if (loaded != INGOT_OK)
      status = ingot_fail(error, loaded, "%s", cause.message);
  }

  if (status == INGOT_OK && batch.num_jobs > 0)
    status = compile_and_load(model, &batch, error);
  for (size_t i = 0; i < batch.num_jobs; ++i)
    free(batch.jobs[i].output);
  free(batch.jobs);
  return status;
}
