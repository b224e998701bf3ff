#include "lazy/contest.h"

#include "cuda/replay.h"

#include <stdlib.h>
#include <string.h>

// Everyone runs in the heats. The fastest few then meet the cost model's choice in the final.
enum { HEAT_ROUNDS = 3, FINALISTS = 3, MIN_FINAL_ROUNDS = 9, MAX_FINAL_ROUNDS = 41 };
static const float final_milliseconds = 250;
/// The share of the final's rounds in which a challenger must beat the cost model. Noise in the
/// rest of the call would otherwise decide between schedules that hardly differ.
static const float convincing = 0.7F;

//===- Rehearsals ----------------------------------------------------------------------------===//

static int64_t padded(int64_t bytes) { return (bytes + INGOT_ALIGNMENT - 1) & -INGOT_ALIGNMENT; }

/// Whether the call both reads and writes a tensor. An output may hold an earlier stage's work.
static bool is_mutated(const IngotCall *call, size_t tensor) {
  const ingot_entry_info *info = call->entry->info;
  if (tensor >= info->num_inputs)
    return call->entry->control != NULL;
  return info->inputs[tensor]->flags & INGOT_TENSOR_WRITTEN;
}

ingot_status ingot_rehearsal_begin(IngotRehearsal *rehearsal, IngotCudaModel *model,
                                   const IngotCall *real, IngotCudaVenue venue) {
  const ingot_entry_info *info = real->entry->info;
  const size_t count = info->num_inputs + info->num_outputs;
  *rehearsal = (IngotRehearsal){.model = model, .venue = venue, .real = real, .call = *real};
  rehearsal->tensors = (char **)calloc(count + 1, sizeof(char *));
  if (!rehearsal->tensors)
    return ingot_out_of_host_memory(real->error);
  int64_t bytes = INGOT_ALIGNMENT + ingot_library.state_bytes;
  for (size_t i = 0; i < count; ++i)
    bytes += is_mutated(real, i) ? padded(real->tensor_bytes[i]) : 0;
  bytes += real->kept_bytes > 0 ? real->workspace_bytes : 0;
  INGOT_TRY(ingot_allocate(&model->common, bytes, "tuning on a copy of the state",
                           &rehearsal->copies, real->error));

  rehearsal->call.tensors = rehearsal->tensors;
  rehearsal->call.fault = rehearsal->copies;
  rehearsal->call.state = rehearsal->copies + INGOT_ALIGNMENT;
  char *next = rehearsal->call.state + ingot_library.state_bytes;
  for (size_t i = 0; i < count; ++i) {
    const bool copied = is_mutated(real, i);
    rehearsal->tensors[i] = copied ? next : real->tensors[i];
    next += copied ? padded(real->tensor_bytes[i]) : 0;
  }
  if (real->kept_bytes > 0)
    rehearsal->call.workspace = next;
  return INGOT_OK;
}

void ingot_rehearsal_end(IngotRehearsal *rehearsal) {
  ingot_release(&rehearsal->model->common, rehearsal->copies);
  ingot_cuda_free_recording(&rehearsal->recording);
  free((void *)rehearsal->tensors);
}

/// Every run starts from the real values, or a cache's position would run off its end.
static ingot_status refresh_copies(const IngotRehearsal *rehearsal) {
  const IngotCudaModel *model = rehearsal->model;
  const IngotCall *real = rehearsal->real;
  CUstream stream = rehearsal->venue.stream;
  if (ingot_library.state_bytes > 0)
    INGOT_CUDA_TRY(model, real->error, cuMemcpyDtoDAsync, rehearsal->call.state, real->state,
                   ingot_library.state_bytes, stream);
  if (real->kept_bytes > 0)
    INGOT_CUDA_TRY(model, real->error, cuMemcpyDtoDAsync, rehearsal->call.workspace,
                   real->workspace, real->kept_bytes, stream);
  for (size_t i = 0; i < real->entry->info->num_inputs + real->entry->info->num_outputs; ++i)
    if (is_mutated(real, i) && real->tensor_bytes[i] > 0)
      INGOT_CUDA_TRY(model, real->error, cuMemcpyDtoDAsync, rehearsal->tensors[i], real->tensors[i],
                     real->tensor_bytes[i], stream);
  return INGOT_OK;
}

//===- Contests ------------------------------------------------------------------------------===//

typedef struct {
  int schedule;
  IngotCudaReplay replay;
  CUevent start, stop;
  float milliseconds[MAX_FINAL_ROUNDS];
  float median;
} Runner;

static int compare_floats(const void *a, const void *b) {
  const float x = *(const float *)a;
  const float y = *(const float *)b;
  return (x > y) - (x < y);
}

static int compare_runners(const void *a, const void *b) {
  const Runner *x = a;
  const Runner *y = b;
  const int order = compare_floats(&x->median, &y->median);
  return order ? order : x->schedule - y->schedule;
}

/// Reorders the values.
static float median(float *values, int count) {
  qsort(values, count, sizeof *values, compare_floats);
  return values[count / 2];
}

/// Runners take turns, each round from a different start, so that a drifting clock favours none.
static ingot_status run_round(const IngotRehearsal *rehearsal, Runner *runners, int count,
                              int round) {
  const IngotCudaModel *model = rehearsal->model;
  ingot_error *error = rehearsal->real->error;
  CUstream stream = rehearsal->venue.stream;
  // The last also runs first, untimed, because the first launch on an idle GPU includes the host's
  // delay.
  for (int turn = -1; turn < count; ++turn) {
    const Runner *runner = &runners[(round + count + turn) % count];
    INGOT_TRY(refresh_copies(rehearsal));
    INGOT_CUDA_TRY(model, error, cuEventRecord, runner->start, stream);
    INGOT_TRY(ingot_cuda_launch_replay(model, &runner->replay, stream, error));
    INGOT_CUDA_TRY(model, error, cuEventRecord, runner->stop, stream);
  }
  INGOT_TRY(ingot_cuda_check(model, model->driver.cuStreamSynchronize(stream), "tuning", error));
  for (int i = 0; i < count; ++i)
    INGOT_CUDA_TRY(model, error, cuEventElapsedTime, &runners[i].milliseconds[round],
                   runners[i].start, runners[i].stop);
  return INGOT_OK;
}

/// Sorts the challengers, which are all but the first runner, by their median times.
static ingot_status race(const IngotRehearsal *rehearsal, Runner *runners, int count, int rounds) {
  for (int round = 0; round < rounds; ++round)
    INGOT_TRY(run_round(rehearsal, runners, count, round));
  for (int i = 0; i < count; ++i) {
    float times[MAX_FINAL_ROUNDS];
    memcpy(times, runners[i].milliseconds, sizeof times);
    runners[i].median = median(times, rounds);
  }
  qsort(runners + 1, count - 1, sizeof *runners, compare_runners);
  return INGOT_OK;
}

static ingot_status decide(const IngotRehearsal *rehearsal, Runner *runners, int count, int *winner,
                           float *saved_microseconds) {
  // A graph's first launch also uploads it.
  INGOT_TRY(run_round(rehearsal, runners, count, 0));
  INGOT_TRY(race(rehearsal, runners, count, HEAT_ROUNDS));
  count = (int)min_of(count, 1 + FINALISTS);
  const float affordable = final_milliseconds / ((runners[0].median + 0.001F) * (float)count);
  const int rounds = (int)max_of(MIN_FINAL_ROUNDS, min_of((int64_t)affordable, MAX_FINAL_ROUNDS));
  INGOT_TRY(race(rehearsal, runners, count, rounds));

  float leads[MAX_FINAL_ROUNDS];
  int wins = 0;
  for (int round = 0; round < rounds; ++round) {
    leads[round] = runners[0].milliseconds[round] - runners[1].milliseconds[round];
    wins += leads[round] > 0;
  }
  if ((float)wins >= convincing * (float)rounds) {
    *winner = runners[1].schedule;
    *saved_microseconds = 1000 * median(leads, rounds);
  }
  return INGOT_OK;
}

static ingot_status prepare(IngotRehearsal *rehearsal, const int *selection, Runner *runner) {
  const IngotCudaModel *model = rehearsal->model;
  ingot_error *error = rehearsal->real->error;
  INGOT_TRY(ingot_cuda_record(model, &rehearsal->call, selection, &rehearsal->recording));
  INGOT_TRY(ingot_cuda_update_replay(model, &runner->replay, &rehearsal->recording,
                                     rehearsal->venue.overlap, error));
  INGOT_CUDA_TRY(model, error, cuEventCreate, &runner->start, 0);
  INGOT_CUDA_TRY(model, error, cuEventCreate, &runner->stop, 0);
  return INGOT_OK;
}

ingot_status ingot_contest(IngotRehearsal *rehearsal, int *selection, int choice,
                           float *saved_microseconds) {
  const IngotCudaModel *model = rehearsal->model;
  const int schedules = ingot_cuda_choices[choice].num_schedules;
  Runner *runners = calloc(schedules, sizeof *runners);
  if (!runners)
    return ingot_out_of_host_memory(rehearsal->real->error);

  int count = 0;
  ingot_status status = INGOT_OK;
  for (int schedule = 0; schedule < schedules && status == INGOT_OK; ++schedule) {
    selection[choice] = runners[count].schedule = schedule;
    status = prepare(rehearsal, selection, &runners[count]);
    // A schedule whose grid is too large for these sizes sits the contest out.
    if (status == INGOT_INVALID_ARGUMENT && schedule > 0)
      status = INGOT_OK;
    else
      ++count;
  }
  selection[choice] = 0;
  *saved_microseconds = 0;
  if (status == INGOT_OK && count > 1)
    status = decide(rehearsal, runners, count, &selection[choice], saved_microseconds);

  // After a failure, trials may still be running on memory and modules that are about to go.
  model->driver.cuStreamSynchronize(rehearsal->venue.stream);
  for (int i = 0; i < count; ++i) {
    ingot_cuda_free_replay(model, &runners[i].replay);
    if (runners[i].start)
      model->driver.cuEventDestroy(runners[i].start);
    if (runners[i].stop)
      model->driver.cuEventDestroy(runners[i].stop);
  }
  free(runners);
  return status;
}
