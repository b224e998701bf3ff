// Settles each choice at the first call that launches it: from the cache, or else by a contest.

#include "core/payload.h"
#include "lazy/compile.h"
#include "lazy/contest.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  bool settled;
  bool pending; ///< The call at hand launches it, and it is not settled.
  float saved_microseconds;
} Outcome;

/// Contexts share it, so that all of them give the same bits.
typedef struct IngotLazy {
  pthread_mutex_t mutex;
  int *selection;
  Outcome *outcomes;
  bool *wanted; ///< By function: to be loaded.
  bool *in_use; ///< By function: some context may have launched it.
} IngotLazy;

/// As the cache holds it.
typedef struct {
  int32_t schedule;
  float saved_microseconds;
} Verdict;

static void close_tuner(IngotCudaModel *model) {
  IngotLazy *lazy = model->lazy;
  pthread_mutex_destroy(&lazy->mutex);
  free(lazy->selection);
  free(lazy->outcomes);
  free(lazy->wanted);
  free(lazy->in_use);
  free(lazy);
}

static ingot_status open_tuner(IngotCudaModel *model, ingot_error *error) {
  IngotLazy *lazy = model->lazy = calloc(1, sizeof *lazy);
  if (!lazy)
    return ingot_out_of_host_memory(error);
  pthread_mutex_init(&lazy->mutex, NULL);
  lazy->selection = calloc(ingot_cuda_num_choices + 1, sizeof *lazy->selection);
  lazy->outcomes = calloc(ingot_cuda_num_choices + 1, sizeof *lazy->outcomes);
  lazy->wanted = calloc(ingot_cuda_num_functions + 1, sizeof *lazy->wanted);
  lazy->in_use = calloc(ingot_cuda_num_functions + 1, sizeof *lazy->in_use);
  if (!lazy->selection || !lazy->outcomes || !lazy->wanted || !lazy->in_use)
    return ingot_out_of_host_memory(error);
  return INGOT_OK;
}

//===- Verdicts in the cache -----------------------------------------------------------------===//

/// A verdict holds for the same candidates on the same model of GPU, at sizes within a factor of 2.
static IngotDigest verdict_key(const IngotCudaModel *model, const IngotCall *call, size_t choice) {
  IngotDigest key = ingot_digest_text(ingot_lazy_digest_common(model), model->device_name);
  key = ingot_digest_text(key, ingot_cuda_choices[choice].problem);
  for (int i = 0; i < ingot_cuda_choices[choice].num_schedules; ++i)
    key = ingot_digest_text(key, ingot_cuda_choices[choice].schedules[i]);
  for (size_t i = 0; i < ingot_cuda_num_functions; ++i)
    if (ingot_cuda_functions[i].choice == (int)choice)
      key = ingot_digest_text(key, ingot_payload_image(i));
  for (size_t i = 0; i < call->entry->num_symbols; ++i) {
    const int magnitude = __builtin_clzll(call->symbols[i] | 1);
    key = ingot_digest(key, &magnitude, sizeof magnitude);
  }
  return key;
}

static void recall(IngotCudaModel *model, const IngotCall *call, size_t choice) {
  const char *retune = getenv("INGOT_RETUNE");
  if (retune && *retune && strcmp(retune, "0") != 0)
    return;
  Verdict *verdict = (Verdict *)ingot_cache_load(verdict_key(model, call, choice));
  if (verdict) {
    model->lazy->selection[choice] = verdict->schedule;
    model->lazy->outcomes[choice] =
        (Outcome){.settled = true, .saved_microseconds = verdict->saved_microseconds};
  }
  free(verdict);
}

//===- Settling ------------------------------------------------------------------------------===//

static bool is_ready(const IngotLazy *lazy, const IngotCudaRecording *recording) {
  for (size_t i = 0; i < recording->num_steps; ++i)
    if (recording->steps[i].kernel && !lazy->in_use[recording->steps[i].kernel->function])
      return false;
  return true;
}

/// Marks the choices that the recording leaves open, and the functions needed to run and settle it.
/// Returns whether there are any such choices.
static bool survey(IngotLazy *lazy, const IngotCudaRecording *recording) {
  bool any = false;
  memset(lazy->wanted, 0, ingot_cuda_num_functions * sizeof *lazy->wanted);
  for (size_t i = 0; i < ingot_cuda_num_choices; ++i)
    lazy->outcomes[i].pending = false;
  for (size_t i = 0; i < recording->num_steps; ++i) {
    if (!recording->steps[i].kernel)
      continue;
    const int function = recording->steps[i].kernel->function;
    const int choice = ingot_cuda_functions[function].choice;
    lazy->wanted[function] = true;
    if (choice >= 0 && !lazy->outcomes[choice].settled)
      any = lazy->outcomes[choice].pending = true;
  }
  for (size_t i = 0; i < ingot_cuda_num_functions; ++i)
    if (ingot_cuda_functions[i].choice >= 0)
      lazy->wanted[i] |= lazy->outcomes[ingot_cuda_functions[i].choice].pending;
  return any;
}

static ingot_status hold_contests(IngotCudaModel *model, const IngotCall *call,
                                  IngotCudaVenue venue) {
  IngotLazy *lazy = model->lazy;
  IngotRehearsal rehearsal;
  ingot_status status = ingot_rehearsal_begin(&rehearsal, model, call, venue);
  for (size_t i = 0; i < ingot_cuda_num_choices && status == INGOT_OK; ++i) {
    Outcome *outcome = &lazy->outcomes[i];
    if (!outcome->pending)
      continue;
    status = ingot_contest(&rehearsal, lazy->selection, (int)i, &outcome->saved_microseconds);
    outcome->settled = status == INGOT_OK;
    const Verdict verdict = {lazy->selection[i], outcome->saved_microseconds};
    if (outcome->settled)
      ingot_cache_store(verdict_key(model, call, i), &verdict, sizeof verdict);
  }
  ingot_rehearsal_end(&rehearsal);
  return status;
}

static ingot_status settle(IngotCudaModel *model, IngotCall *call, IngotCudaVenue venue,
                           IngotCudaRecording *recording) {
  IngotLazy *lazy = model->lazy;
  survey(lazy, recording);
  for (size_t i = 0; i < ingot_cuda_num_choices; ++i)
    if (lazy->outcomes[i].pending)
      recall(model, call, i);
  INGOT_TRY(ingot_cuda_record(model, call, lazy->selection, recording));

  const bool contested = survey(lazy, recording);
  if (contested && venue.capturing)
    return ingot_fail(call->error, INGOT_INVALID_ARGUMENT,
                      "a lazy library cannot tune while the stream is capturing; make one call "
                      "before the capture");
  INGOT_TRY(ingot_lazy_load(model, lazy->wanted, call->error));
  if (contested) {
    INGOT_TRY(hold_contests(model, call, venue));
    INGOT_TRY(ingot_cuda_record(model, call, lazy->selection, recording));
  }
  for (size_t i = 0; i < recording->num_steps; ++i)
    if (recording->steps[i].kernel)
      lazy->in_use[recording->steps[i].kernel->function] = true;
  return INGOT_OK;
}

static ingot_status record(IngotCudaModel *model, IngotCall *call, IngotCudaVenue venue,
                           IngotCudaRecording *recording) {
  IngotLazy *lazy = model->lazy;
  pthread_mutex_lock(&lazy->mutex);
  ingot_status status = ingot_cuda_record(model, call, lazy->selection, recording);
  if (status == INGOT_OK && !is_ready(lazy, recording)) {
    status = settle(model, call, venue, recording);
    for (size_t i = 0; i < ingot_cuda_num_functions; ++i)
      if (!lazy->in_use[i])
        ingot_cuda_unload_function(model, i);
  }
  pthread_mutex_unlock(&lazy->mutex);
  return status;
}

//===- The tuning file -----------------------------------------------------------------------===//

typedef struct {
  char *text;
  size_t capacity, length;
} Page;

__attribute__((format(printf, 2, 3))) static void print(Page *page, const char *format, ...) {
  const size_t room = page->length < page->capacity ? page->capacity - page->length : 0;
  va_list arguments;
  va_start(arguments, format);
  page->length += vsnprintf(room ? page->text + page->length : NULL, room, format, arguments);
  va_end(arguments);
}

static void print_field(Page *page, const char *key, const char *value) {
  print(page, "\n      \"%s\": \"", key);
  for (const unsigned char *c = (const unsigned char *)value; *c; ++c)
    print(page, *c < ' ' || *c > '~' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
  print(page, "\",");
}

static size_t describe(IngotCudaModel *model, char *text, size_t capacity) {
  IngotLazy *lazy = model->lazy;
  Page page = {text, capacity, 0};
  const char *separator = "";
  print(&page, "{\n  \"format\": 1,\n  \"choices\": [");
  pthread_mutex_lock(&lazy->mutex);
  for (size_t i = 0; i < ingot_cuda_num_choices; ++i) {
    if (!lazy->outcomes[i].settled)
      continue;
    const IngotCudaChoice *choice = &ingot_cuda_choices[i];
    // Printed as integers, since %f follows the locale.
    const long tenths = (long)((10 * lazy->outcomes[i].saved_microseconds) + 0.5F);
    print(&page, "%s\n    {", separator);
    print_field(&page, "target", model->common.variant->target);
    print_field(&page, "problem", choice->problem);
    print_field(&page, "schedule", choice->schedules[lazy->selection[i]]);
    print_field(&page, "untuned", choice->schedules[0]);
    print_field(&page, "gpu", model->device_name);
    print(&page, "\n      \"saved_us\": %ld.%ld\n    }", tenths / 10, tenths % 10);
    separator = ",";
  }
  pthread_mutex_unlock(&lazy->mutex);
  print(&page, "\n  ]\n}\n");
  return page.length;
}

const IngotCudaTuner ingot_cuda_lazy_tuner = {open_tuner, close_tuner, record, describe};
