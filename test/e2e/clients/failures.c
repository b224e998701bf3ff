// failures LIBRARY WEIGHTS
//
// Lives through a model's whole life once for each allocation in it, and refuses that one. The call
// must say so or manage without, succeed when it is made again, and leave nothing behind.

#include "ledger.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

enum { MAX_RESULTS = 128 };

typedef enum {
  /// One request to the system is refused.
  ONE_REQUEST,
  /// With the caller's allocator, all requests are refused until a call gives up.
  ALL_REQUESTS,
  /// One of the mock driver's functions is out of memory.
  DRIVER,
  NUM_SHORTAGES
} Shortage;

typedef struct {
  Shortage shortage;
  long failures;     ///< Calls that gave up
  long driver_calls; ///< Left before one fails, or -1
  ingot_model *model;
  ingot_context *context;
  size_t num_results;
  uint64_t results[MAX_RESULTS];
} Life;

static const ingot_api *api;
static const char *weights_file;
static Call *call;
static Values *weights, *states, *snapshot;
static long (*fail_driver_after)(long);

/// The driver fails only in the calls under test, and not in those that examine their results.
static void arm(const Life *life) {
  if (life->shortage == DRIVER)
    fail_driver_after(life->driver_calls);
}

/// Whether a call has to be made again, now that there is memory.
static bool gave_up(Life *life, ingot_status status) {
  if (life->shortage == DRIVER)
    life->driver_calls = fail_driver_after(-1);
  if (status == INGOT_OK)
    return false;
  EXPECT(status == INGOT_OUT_OF_MEMORY && life->failures++ == 0 && error.message[0]);
  refuse_requests(0, 0);
  return true;
}

#define GAVE_UP(call) (arm(life), gave_up(life, call))

#define PERSIST(call)                                                                              \
  do                                                                                               \
    error.message[0] = '\0';                                                                       \
  while (GAVE_UP(call))

static void note(Life *life, uint64_t result) {
  EXPECT(life->num_results < MAX_RESULTS);
  life->results[life->num_results++] = result;
}

static void read_states(Life *life, const Values *to) {
  for (size_t i = 0; i < to->count; ++i)
    PERSIST(ingot_state_read(life->context, to->names[i], &to->tensors[i], NULL, &error));
}

static void write_states(Life *life, const Values *from) {
  for (size_t i = 0; i < from->count; ++i)
    PERSIST(ingot_state_write(life->context, from->names[i], &from->tensors[i], NULL, &error));
}

static void run_entry(Life *life, const ingot_entry_info *entry, int64_t size) {
  PERSIST(describe(call, life->model, entry, size));
  prepare(call, size);
  read_states(life, snapshot);
  const uint64_t before = digest_call(call, life->context) + digest_state(life->context);
  if (GAVE_UP(run(call, life->context))) {
    if (strstr(error.message, "part of the call")) {
      write_states(life, snapshot);
      OK(describe(call, life->model, entry, size));
      prepare(call, size);
    }
    EXPECT(before == digest_call(call, life->context) + digest_state(life->context));
    OK(run(call, life->context));
  }
  note(life, digest_call(call, life->context) + digest_state(life->context));
}

static void run_entries(Life *life, int64_t size) {
  for (size_t i = 0; i < api->info->num_entries; ++i)
    run_entry(life, api->info->entries[i], size);
}

static void replace_weights(Life *life) {
  // A fold has to find its other inputs when it is given only one.
  PERSIST(ingot_weights_write(life->model, weights->names, weights->tensors, 1, &error));
  run_entry(life, api->info->entries[0], 3);
  PERSIST(
      ingot_weights_write(life->model, weights->names, weights->tensors, weights->count, &error));
  PERSIST(ingot_state_reset(life->context, NULL, NULL, &error));
  run_entry(life, api->info->entries[0], 3);
  PERSIST(ingot_weights_load(life->model, weights_file, &error));
  PERSIST(ingot_state_reset(life->context, NULL, NULL, &error));
  run_entry(life, api->info->entries[0], 3);
}

static void save_and_resume(Life *life) {
  const uint64_t saved = digest_state(life->context);
  PERSIST(ingot_state_save(life->context, "state.safetensors", &error));
  write_states(life, states);
  const uint64_t overwritten = digest_state(life->context);
  EXPECT(overwritten != saved);
  // If the driver fails to copy one state, those before it have been copied.
  while (GAVE_UP(ingot_state_load(life->context, "state.safetensors", &error)))
    EXPECT(life->shortage == DRIVER || digest_state(life->context) == overwritten);
  EXPECT(digest_state(life->context) == saved);
}

static void live(Life *life) {
  ingot_model_options options = {.struct_size = sizeof options};
  if (life->shortage == ALL_REQUESTS) {
    options.allocator = &counted_allocator;
    options.weights = weights_file;
  }
  const Holdings before = holdings();
  while (GAVE_UP(api->model_load(&options, &life->model, &error))) {
    EXPECT(!life->model);
    expect_holdings(before);
  }
  while (GAVE_UP(ingot_context_create(life->model, NULL, &life->context, &error)))
    EXPECT(!life->context);

  // The workspace grows by much, and then by little.
  run_entries(life, 2);
  run_entries(life, 24);
  run_entries(life, 26);
  save_and_resume(life);
  replace_weights(life);

  void *memory = NULL;
  PERSIST(ingot_device_allocate(life->model, 100, &memory, &error));
  ingot_device_free(life->model, memory);
  ingot_context_free(life->context);
  ingot_model_free(life->model);
  expect_holdings(before);
}

/// Returns whether the life was long enough to meet the shortage.
static bool live_short(Life *life, long granted) {
  if (life->shortage == DRIVER) {
    life->driver_calls = granted;
    live(life);
    return life->driver_calls < 0;
  }
  const long refusals = num_refusals, first = num_requests + granted;
  refuse_requests(first, life->shortage == ONE_REQUEST ? first + 1 : LONG_MAX);
  live(life);
  refuse_requests(0, 0);
  return num_refusals > refusals;
}

static void try_shortage(Shortage shortage) {
  Life plenty = {.shortage = shortage, .driver_calls = -1};
  live(&plenty);
  long granted = 0, failures = 0;
  for (Life life = {.shortage = shortage}; live_short(&life, granted); ++granted) {
    for (size_t i = 0; i < plenty.num_results; ++i)
      EXPECT(same_result(life.results[i], plenty.results[i]));
    failures += life.failures;
    life = (Life){.shortage = shortage};
  }
  EXPECT(failures > 0);
  fprintf(stderr, "shortage %d: %ld allocations, %ld failed calls\n", shortage, granted, failures);
}

int main(int argc, char **argv) {
  EXPECT(argc == 3);
  const Library library = begin_client(argv[1]);
  api = library.api;
  weights_file = argv[2];
  fail_driver_after = (long (*)(long))driver_function("mockFailAfter");
  call = new_call();
  weights = new_values(api->info->weights, api->info->num_weights, 1);
  states = new_values(api->info->states, api->info->num_states, 2);
  snapshot = new_values(api->info->states, api->info->num_states, 3);

  follow(library);
  for (Shortage shortage = 0; shortage < (fail_driver_after ? NUM_SHORTAGES : DRIVER); ++shortage)
    try_shortage(shortage);

  free_values(snapshot);
  free_values(states);
  free_values(weights);
  free_call(call);
  end_client(library);
  return 0;
}
