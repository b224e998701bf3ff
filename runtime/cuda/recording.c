#include "cuda/recording.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

/// The driver would take 2^32, but kernels compute coordinates, some past the end, in 32 bits.
enum { MAX_MAP_SIZE = 1 << 30 };

/// The `queue` of a call.
typedef struct {
  IngotCudaRecording *recording;
  const int *selection;
  int processors;
  bool accepting;      ///< Whether parameters belong to the last step, or to a skipped launch.
  ingot_status status; ///< The first failure, after which nothing is recorded.
} Recorder;

static bool reserve(IngotCudaRecording *recording, size_t num_steps, size_t num_words) {
  if (num_steps > recording->step_capacity) {
    IngotCudaStep *steps = realloc(recording->steps, 2 * num_steps * sizeof *steps);
    if (!steps)
      return false;
    recording->steps = steps;
    recording->step_capacity = 2 * num_steps;
  }
  if (num_words > recording->word_capacity) {
    IngotCudaWord *words = realloc(recording->words, 2 * num_words * sizeof *words);
    if (!words)
      return false;
    recording->words = words;
    recording->word_capacity = 2 * num_words;
  }
  return true;
}

static bool make_room(IngotCall *call, size_t steps, size_t words) {
  Recorder *recorder = call->queue;
  IngotCudaRecording *recording = recorder->recording;
  if (recorder->status == INGOT_OK &&
      !reserve(recording, recording->num_steps + steps, recording->num_words + words))
    recorder->status = ingot_out_of_host_memory(call->error);
  return recorder->status == INGOT_OK;
}

static void add_step(IngotCall *call, IngotCudaStep step) {
  Recorder *recorder = call->queue;
  IngotCudaRecording *recording = recorder->recording;
  recorder->accepting = make_room(call, 1, 0);
  step.first_word = recording->num_words;
  step.mark = call->mark;
  if (recorder->accepting)
    recording->steps[recording->num_steps++] = step;
}

/// Room for more words of the last step, or NULL if they are not wanted.
static IngotCudaWord *add_words(IngotCall *call, size_t count) {
  Recorder *recorder = call->queue;
  IngotCudaRecording *recording = recorder->recording;
  if (!recorder->accepting || !make_room(call, 0, count))
    return NULL;
  recording->steps[recording->num_steps - 1].num_words += count;
  recording->num_words += count;
  return recording->words + recording->num_words - count;
}

int ingot_cuda_choose(IngotCall *call, int choice) {
  const Recorder *recorder = call->queue;
  return recorder->selection[choice];
}

void ingot_cuda_launch(IngotCall *call, const IngotCudaKernel *kernel, int64_t x, int64_t y,
                       int64_t z) {
  Recorder *recorder = call->queue;
  recorder->accepting = false;
  if (x <= 0 || y <= 0 || z <= 0 || recorder->status != INGOT_OK)
    return;
  if (kernel->blocks_per_processor > 0) {
    const int64_t resident = (int64_t)kernel->blocks_per_processor * recorder->processors;
    x = min_of(x, max_of(resident / kernel->cluster, 1) * kernel->cluster);
  }
  if (x > INT32_MAX || y > UINT16_MAX || z > UINT16_MAX) {
    recorder->status = ingot_fail(call->error, INGOT_INVALID_ARGUMENT,
                                  "the inputs are too large: kernel %s would need a grid of "
                                  "%" PRId64 " x %" PRId64 " x %" PRId64 " blocks",
                                  ingot_cuda_functions[kernel->function].symbol, x, y, z);
    return;
  }
  add_step(call, (IngotCudaStep){.kernel = kernel, .grid = {x, y, z}});
}

void ingot_cuda_pass_map(IngotCall *call, const IngotCudaMapFormat *format, const char *address,
                         ...) {
  const size_t numbers = (2 * (size_t)format->rank) - 1;
  IngotCudaWord *word = add_words(call, 2 + numbers);
  if (!word)
    return;
  (word++)->address = format;
  (word++)->address = address;
  va_list list;
  va_start(list, address);
  for (size_t i = 0; i < numbers; ++i)
    word[i].number = va_arg(list, int64_t);
  va_end(list);

  Recorder *recorder = call->queue;
  const IngotCudaRecording *recording = recorder->recording;
  const int function = recording->steps[recording->num_steps - 1].kernel->function;
  for (uint32_t axis = 0; axis < format->rank; ++axis)
    if (word[axis].number > MAX_MAP_SIZE)
      recorder->status =
          ingot_fail(call->error, INGOT_INVALID_ARGUMENT,
                     "the inputs are too large: kernel %s would get an axis of "
                     "%" PRIu64 " elements, and takes at most %d",
                     ingot_cuda_functions[function].symbol, word[axis].number, MAX_MAP_SIZE);
}

void ingot_cuda_pass(IngotCall *call, int num_buffers, int num_sizes, ...) {
  IngotCudaWord *word = add_words(call, 2 + num_buffers + num_sizes);
  if (!word)
    return;
  (word++)->address = NULL;
  (word++)->number = num_buffers + num_sizes;
  va_list list;
  va_start(list, num_sizes);
  for (int i = 0; i < num_buffers; ++i)
    (word++)->address = va_arg(list, char *);
  for (int i = 0; i < num_sizes; ++i)
    (word++)->number = va_arg(list, int64_t);
  va_end(list);
}

void ingot_cuda_copy(IngotCall *call, char *to, const char *from, int64_t bytes) {
  if (bytes <= 0)
    return;
  add_step(call, (IngotCudaStep){0});
  IngotCudaWord *words = add_words(call, 3);
  if (words) {
    words[0].address = to;
    words[1].address = from;
    words[2].number = bytes;
  }
}

void ingot_cuda_external(IngotCall *call, const int64_t *words, size_t num_words) {
  add_step(call, (IngotCudaStep){.external = true});
  IngotCudaWord *kept = add_words(call, num_words);
  if (kept)
    memcpy(kept, words, num_words * sizeof *words);
}

ingot_status ingot_cuda_record(const IngotCudaModel *model, IngotCall *call, const int *selection,
                               IngotCudaRecording *recording) {
  Recorder recorder = {
      .recording = recording, .selection = selection, .processors = model->processors};
  recording->num_steps = recording->num_words = 0;
  call->queue = &recorder;
  call->entry->body(call);
  call->queue = NULL;
  return recorder.status;
}

bool ingot_cuda_copy_recording(IngotCudaRecording *to, const IngotCudaRecording *from) {
  if (!reserve(to, from->num_steps, from->num_words))
    return false;
  to->num_steps = from->num_steps;
  to->num_words = from->num_words;
  if (from->num_steps > 0)
    memcpy(to->steps, from->steps, from->num_steps * sizeof *from->steps);
  if (from->num_words > 0)
    memcpy(to->words, from->words, from->num_words * sizeof *from->words);
  return true;
}

void ingot_cuda_free_recording(IngotCudaRecording *recording) {
  free(recording->steps);
  free(recording->words);
  *recording = (IngotCudaRecording){0};
}

bool ingot_cuda_same_kernels(const IngotCudaRecording *a, const IngotCudaRecording *b) {
  if (a->num_steps != b->num_steps)
    return false;
  for (size_t i = 0; i < a->num_steps; ++i)
    if (a->steps[i].kernel != b->steps[i].kernel || a->steps[i].external != b->steps[i].external)
      return false;
  return true;
}

bool ingot_cuda_same_step(const IngotCudaRecording *a, const IngotCudaRecording *b, size_t index) {
  const IngotCudaStep *x = &a->steps[index];
  const IngotCudaStep *y = &b->steps[index];
  if (memcmp(x->grid, y->grid, sizeof x->grid) != 0 || x->num_words != y->num_words)
    return false;
  for (size_t i = 0; i < x->num_words; ++i)
    if (a->words[x->first_word + i].number != b->words[y->first_word + i].number)
      return false;
  return true;
}
