// threads LIBRARY OTHER_LIBRARY
//
// Threads that share a model, that load and unload, and a child process must all get the results
// that one thread gets alone.

#include "client.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NUM_THREADS = 8, ROUNDS = 12, LOADS = 6 };

/// CU_STREAM_PER_THREAD, which a CPU ignores.
static void *const own_stream = (void *)2;

typedef struct {
  int number;
  uint64_t expected;
} Task;

static ingot_model *model;
static Values *weights;
static const char *other_path;
static atomic_bool finished;

/// Runs every entry point in a new context, at sizes that differ between tasks and rounds.
static uint64_t use(ingot_model *model, int number, int rounds) {
  const ingot_model_info *info = ingot_api_of(model)->info;
  const ingot_context_options options = {.struct_size = sizeof options,
                                         .num_threads = 1 + (number % 3)};
  ingot_context *context = NULL;
  OK(ingot_context_create(model, &options, &context, &error));
  Call *call = new_call();
  call->stream = own_stream;
  uint64_t digest = 0;
  for (int round = 0; round < rounds; ++round)
    for (size_t i = 0; i < info->num_entries; ++i)
      digest = (digest * 31) +
               perform(call, model, context, info->entries[i], 40 - number - (round * 7 % 30));
  free_call(call);
  ingot_context_free(context);
  return digest;
}

static void *share(void *argument) {
  const Task *task = argument;
  EXPECT(same_result(use(model, task->number, ROUNDS), task->expected));
  return NULL;
}

/// Writes the values that the model has already, so any difference comes from a torn update.
static void *rewrite(void *unused) {
  while (!finished) {
    OK(ingot_weights_write(model, weights->names, weights->tensors, weights->count, &error));
    usleep(5000);
  }
  return unused;
}

static uint64_t load_and_use(int number) {
  // The loader has a lock of its own, which a sanitizer cannot see.
  static pthread_mutex_t loader = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&loader);
  const Library library = open_library(other_path);
  pthread_mutex_unlock(&loader);
  ingot_model *own = NULL;
  OK(library.api->model_load(NULL, &own, &error));
  const uint64_t digest = use(own, number, 1);
  ingot_model_free(own);
  pthread_mutex_lock(&loader);
  EXPECT(dlclose(library.handle) == 0);
  pthread_mutex_unlock(&loader);
  return digest;
}

static void *load(void *argument) {
  const Task *task = argument;
  for (int i = 0; i < LOADS; ++i)
    EXPECT(same_result(load_and_use(task->number), task->expected));
  return NULL;
}

static void run_together(void *(*function)(void *), Task *tasks) {
  pthread_t threads[NUM_THREADS];
  for (int i = 0; i < NUM_THREADS; ++i)
    EXPECT(pthread_create(&threads[i], NULL, function, &tasks[i]) == 0);
  for (int i = 0; i < NUM_THREADS; ++i)
    pthread_join(threads[i], NULL);
}

/// Parent and child each go on with the context that they had, and with new ones.
static void fork_after_use(const Task *task) {
  const ingot_entry_info *entry = ingot_api_of(model)->info->entries[0];
  const ingot_context_options options = {.struct_size = sizeof options, .num_threads = 3};
  ingot_context *context = NULL;
  Call *call = new_call();
  OK(ingot_context_create(model, &options, &context, &error));
  const uint64_t expected = perform(call, model, context, entry, 60);
  const pid_t child = fork();
  EXPECT(child >= 0);
  OK(ingot_weights_write(model, weights->names, weights->tensors, weights->count, &error));
  OK(ingot_state_reset(context, NULL, NULL, &error));
  EXPECT(perform(call, model, context, entry, 60) == expected);
  EXPECT(use(model, task->number, ROUNDS) == task->expected);
  ingot_context_free(context);
  free_call(call);
  if (child == 0)
    exit(0);
  int status = -1;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv) {
  EXPECT(argc == 3);
  const Library library = begin_client(argv[1]);
  other_path = argv[2];
  weights = new_values(library.api->info->weights, library.api->info->num_weights, 1);
  OK(library.api->model_load(NULL, &model, &error));
  OK(ingot_weights_write(model, weights->names, weights->tensors, weights->count, &error));

  Task tasks[NUM_THREADS];
  for (int i = 0; i < NUM_THREADS; ++i)
    tasks[i] = (Task){i, use(model, i, ROUNDS)};
  EXPECT(tasks[0].expected != tasks[1].expected);
  // First without the writer, whose lock orders the others and would hide their races.
  run_together(share, tasks);
  pthread_t writer;
  EXPECT(pthread_create(&writer, NULL, rewrite, NULL) == 0);
  run_together(share, tasks);
  finished = true;
  pthread_join(writer, NULL);

  // Neither CUDA nor ThreadSanitizer works in the child of a process with threads.
#ifndef __SANITIZE_THREAD__
  if (device.device_type == kDLCPU)
    fork_after_use(&tasks[2]);
#endif

  for (int i = 0; i < NUM_THREADS; ++i)
    tasks[i].expected = load_and_use(i);
  run_together(load, tasks);

  ingot_model_free(model);
  free_values(weights);
  end_client(library);
  return 0;
}
