// endurance LIBRARY OTHER_LIBRARY CYCLES CALLS
//
// Loads and unloads LIBRARY CYCLES times, and then makes CALLS calls with changing sizes.
//
// The ledger has the exact account of the library's own memory. What the loader and the driver
// take for it shows only in measures of the whole process or GPU, which also move for other
// reasons. A leak is steady, so those fail if they rise in nearly every period of the test.

#define _GNU_SOURCE
#include "ledger.h"

#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { PERIODS = 10, BATCH = 50, SMALLEST = 2, NUM_SIZES = 64 };

static long own_bytes(void) { return holdings().bytes; }

static long heap_bytes(void) {
  const struct mallinfo2 info = mallinfo2();
  return (long)(info.uordblks + info.hblkhd);
}

static long mappings(void) {
  FILE *file = fopen("/proc/self/maps", "r");
  long lines = 0;
  for (int c; (c = fgetc(file)) != EOF;)
    lines += c == '\n';
  fclose(file);
  return lines;
}

static long count_entries(const char *path) {
  DIR *folder = opendir(path);
  long count = 0;
  while (readdir(folder))
    ++count;
  closedir(folder);
  return count - 2;
}

static long threads(void) { return count_entries("/proc/self/task"); }
static long descriptors(void) { return count_entries("/proc/self/fd"); }

/// A new key is the lowest that is free.
static long thread_keys(void) {
  pthread_key_t key;
  EXPECT(pthread_key_create(&key, NULL) == 0);
  pthread_key_delete(key);
  return key;
}

static long device_bytes(void) {
  int (*get_info)(size_t *, size_t *) = driver_function("cuMemGetInfo_v2");
  if (!get_info)
    return 0;
  int (*retain)(void **, int) = driver_function("cuDevicePrimaryCtxRetain");
  int (*release)(int) = driver_function("cuDevicePrimaryCtxRelease_v2");
  int (*push)(void *) = driver_function("cuCtxPushCurrent_v2");
  int (*pop)(void **) = driver_function("cuCtxPopCurrent_v2");
  void *context = NULL;
  size_t available = 0, total = 0;
  EXPECT(!retain(&context, device.device_id) && !push(context) && !get_info(&available, &total) &&
         !pop(&context) && !release(device.device_id));
  return (long)(total - available);
}

static const struct {
  const char *name;
  long (*read)(void);
} gauges[] = {{"own bytes", own_bytes},      {"heap bytes", heap_bytes},
              {"mappings", mappings},        {"threads", threads},
              {"descriptors", descriptors},  {"thread keys", thread_keys},
              {"device bytes", device_bytes}};
enum { NUM_GAUGES = sizeof gauges / sizeof *gauges };

static const char *path;
static Call *call;
static ingot_model *model;
static ingot_context *context;

/// Repeats `step` `count` times, after one period to warm up. Returns how often those allocated.
/// If it is `exact`, the library must hold just as much at the end of each period.
static long watch(const char *what, void (*step)(long), long count, bool exact) {
  const char *(*take_trace)(void) = driver_function("mockTakeTrace");
  long readings[PERIODS + 1][NUM_GAUGES];
  Holdings warm = {0};
  long requests = 0;
  for (long period = 0, number = 0; period <= PERIODS; ++period) {
    const long earlier = num_requests;
    while (number < (period + 1) * (count / PERIODS)) {
      step(number++);
      if (take_trace)
        take_trace();
    }
    requests += period > 0 ? num_requests - earlier : 0;
    for (int i = 0; i < NUM_GAUGES; ++i)
      readings[period][i] = gauges[i].read();
    if (period == 0)
      warm = holdings();
    if (exact)
      expect_holdings(warm);
  }
  for (int i = 0; i < NUM_GAUGES; ++i) {
    int rises = 0;
    for (int period = 0; period < PERIODS; ++period)
      rises += readings[period + 1][i] > readings[period][i];
    fprintf(stderr, "%ld %s: %s went from %ld to %ld, rising in %d of %d periods\n", count, what,
            gauges[i].name, readings[0][i], readings[PERIODS][i], rises, PERIODS);
    EXPECT(rises < PERIODS - 1);
  }
  fprintf(stderr, "%ld %s: %ld allocations\n", count, what, requests);
  return requests;
}

static Library load(const ingot_allocator *allocator) {
  const Library library = open_library(path);
  const ingot_model_options options = {.struct_size = sizeof options, .allocator = allocator};
  follow(library);
  OK(library.api->model_load(&options, &model, &error));
  OK(ingot_context_create(model, NULL, &context, &error));
  return library;
}

static void unload(Library library) {
  ingot_context_free(context);
  ingot_model_free(model);
  EXPECT(dlclose(library.handle) == 0);
  EXPECT(!dlopen(path, RTLD_NOW | RTLD_NOLOAD));
}

static void cycle(long number) {
  static uint64_t expected;
  const Library library = load(number % 2 ? &counted_allocator : NULL);
  const uint64_t result = perform(call, model, context, library.api->info->entries[0], 40);
  unload(library);
  expected = number == 0 ? result : expected;
  EXPECT(same_result(result, expected));
}

/// The first call of a batch is checked against the first ever of its entry and size. The rest
/// reuse what the tensors hold.
static void make_call(long number) {
  static uint64_t expected[MAX_TENSORS][NUM_SIZES];
  const ingot_model_info *info = ingot_api_of(model)->info;
  // The first entry point gets most calls, since the others wait for the GPU in each.
  const long batch = number / BATCH;
  const size_t entry = batch % 4 == 0 ? batch / 4 % info->num_entries : 0;
  const int64_t size = SMALLEST + (number * 37 % NUM_SIZES);
  if (number % BATCH == 0) {
    OK(ingot_state_reset(context, NULL, NULL, &error));
    const uint64_t result = perform(call, model, context, info->entries[entry], size);
    uint64_t *first = &expected[entry][size - SMALLEST];
    *first = *first ? *first : result;
    EXPECT(same_result(result, *first));
    return;
  }
  OK(describe(call, model, info->entries[entry], size));
  OK(run(call, context));
  if (number % BATCH == BATCH - 1)
    OK(ingot_synchronize(context, &error));
}

/// Once a GPU's graphs are made, a call needs nothing more. Nor does any call on a CPU.
static void expect_no_requests(void) {
  const ingot_model_info *info = ingot_api_of(model)->info;
  long warm = 0;
  for (int round = 0; round < 3; ++round) {
    warm = round < 2 ? num_requests : warm;
    for (size_t i = 0; i < info->num_entries; ++i)
      for (int64_t size = SMALLEST; size < SMALLEST + NUM_SIZES; size += NUM_SIZES / 2)
        perform(call, model, context, info->entries[i], size);
  }
  EXPECT(num_requests == warm);
}

int main(int argc, char **argv) {
  EXPECT(argc == 5);
  const Library other = begin_client(argv[2]);
  path = argv[1];
  call = new_call();
  watch("cycles", cycle, atol(argv[3]), true);

  const Holdings unloaded = holdings();
  const Library library = load(&counted_allocator);
  for (size_t i = 0; i < library.api->info->num_entries; ++i)
    perform(call, model, context, library.api->info->entries[i], SMALLEST + NUM_SIZES - 1);
  // A GPU's context keeps a few graphs, whose size depends on which calls came last.
  const bool on_cpu = device.device_type == kDLCPU;
  EXPECT(watch("calls", make_call, atol(argv[4]), on_cpu) == 0 || !on_cpu);
  expect_no_requests();
  unload(library);
  expect_holdings(unloaded);

  free_call(call);
  end_client(other);
  return 0;
}
