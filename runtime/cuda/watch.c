#include "cuda/watch.h"

#include "core/ranges.h"

/// The time from the first to the second is what an event itself takes.
enum { IDLE, START, STOP, EVENTS };

typedef struct {
  const IngotCudaModel *model;
  CUstream stream;
  ingot_error *error;
  CUevent events[EVENTS];
  atomic_bool queued;
} Timer;

/// Holds the stream back until the launch is queued, so that the host's delay is not timed. It
/// gives up in case the launch itself waits for the stream, as a kernel's first may.
static void hold(void *queued) {
  const double limit = ingot_seconds() + 1e-3;
  while (!atomic_load((atomic_bool *)queued) && ingot_seconds() < limit)
    __builtin_ia32_pause();
}

static ingot_status queue_timed(Timer *timer, const IngotCudaRecording *steps) {
  const IngotCudaModel *model = timer->model;
  INGOT_CUDA_TRY(model, timer->error, cuLaunchHostFunc, timer->stream, hold, &timer->queued);
  INGOT_CUDA_TRY(model, timer->error, cuEventRecord, timer->events[IDLE], timer->stream);
  INGOT_CUDA_TRY(model, timer->error, cuEventRecord, timer->events[START], timer->stream);
  INGOT_TRY(ingot_cuda_launch_steps(model, steps, false, timer->stream, timer->error));
  INGOT_CUDA_TRY(model, timer->error, cuEventRecord, timer->events[STOP], timer->stream);
  return INGOT_OK;
}

static ingot_status time_steps(Timer *timer, const IngotCudaRecording *steps, double *seconds) {
  const IngotCudaModel *model = timer->model;
  for (int i = 0; i < EVENTS; ++i)
    if (!timer->events[i])
      INGOT_CUDA_TRY(model, timer->error, cuEventCreate, &timer->events[i], 0);
  atomic_store(&timer->queued, false);
  const ingot_status status = queue_timed(timer, steps);
  atomic_store(&timer->queued, true);
  const CUresult result = model->driver.cuStreamSynchronize(timer->stream);
  INGOT_TRY(status);
  INGOT_TRY(ingot_cuda_blame(steps->steps, ingot_cuda_check(model, result, "the run", timer->error),
                             timer->error));

  float idle = 0;
  float busy = 0;
  INGOT_CUDA_TRY(model, timer->error, cuEventElapsedTime, &idle, timer->events[IDLE],
                 timer->events[START]);
  INGOT_CUDA_TRY(model, timer->error, cuEventElapsedTime, &busy, timer->events[START],
                 timer->events[STOP]);
  *seconds = 1e-3 * (busy > idle ? busy - idle : 0);
  return INGOT_OK;
}

ingot_status ingot_cuda_launch_watched(const ingot_context *context, const IngotCall *call,
                                       const IngotCudaRecording *recording, CUstream stream) {
  const IngotCudaModel *model = (const IngotCudaModel *)context->model;
  Timer timer = {.model = model, .stream = stream, .error = call->error};
  const char *module = NULL;
  ingot_status status = INGOT_OK;
  for (size_t index = 0; index < recording->num_steps && status == INGOT_OK; ++index) {
    const IngotCudaRecording one = ingot_cuda_part(recording, index, 1);
    const IngotMark mark = one.steps->mark;
    if (ingot_ranges_wanted())
      ingot_ranges_move(module, mark.module);
    module = mark.module;

    double seconds = 0;
    if (!context->options.observer)
      status = ingot_cuda_launch_steps(model, &one, false, stream, call->error);
    else if ((status = time_steps(&timer, &one, &seconds)) == INGOT_OK && mark.module)
      ingot_report(context, call, mark.kernel, seconds);
  }
  if (ingot_ranges_wanted())
    ingot_ranges_move(module, NULL);
  for (int i = 0; i < EVENTS; ++i)
    if (timer.events[i])
      model->driver.cuEventDestroy(timer.events[i]);
  return status;
}
