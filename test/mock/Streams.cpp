// The mock's streams and events, and its record of which work may still be running.

#include "State.h"

#include <algorithm>
#include <list>
#include <thread>

using namespace mock;

namespace {

struct Event : Object {
  bool timed = false;
  std::optional<double> microseconds;
  Clock clock;
};

/// The work of one stream that the host has not waited for: after `finished`, up to `queued`.
struct Backlog {
  uint64_t finished, queued;
};

struct Queues {
  uint64_t lastStream = 0, lastWork = 0;
  std::map<uint64_t, Backlog> backlogs;
  std::list<std::pair<Clock, std::function<void()>>> actions;
  /// By device and thread. The legacy stream is no thread's.
  std::map<std::pair<int, std::thread::id>, Stream> defaults;
  std::array<char, 1024> handles{};
};

Queues &queues() {
  // It is never destroyed, so that it outlasts whatever calls the driver as the process exits.
  static Queues &instance = *new Queues;
  return instance;
}

bool isOver(const Clock::value_type &work) {
  const auto found = queues().backlogs.find(work.first);
  return found == queues().backlogs.end() || work.second <= found->second.finished;
}

void join(Clock &clock, const Clock &other) {
  for (const auto &[stream, number] : other)
    clock[stream] = std::max(clock[stream], number);
  std::erase_if(clock, isOver);
}

void finish(const Clock &clock) {
  for (const Clock::value_type &work : clock) {
    if (isOver(work))
      continue;
    Backlog &backlog = queues().backlogs.at(work.first);
    backlog.finished = work.second;
    if (backlog.finished == backlog.queued)
      queues().backlogs.erase(work.first);
  }
  queues().actions.remove_if([](const auto &action) {
    const bool due = isFinished(action.first);
    if (due)
      action.second();
    return due;
  });
}

/// A wait that fails has still outlasted the work, since it is that work's error that it returns.
CUresult waitFor(const Clock &clock) {
  RULE(!disturbsCapture(), "this invalidates a capture");
  RULE(isFinished(clock) || awaitOthers([] { return !state().stalled; }),
       "this waits for ever for a collective");
  finish(clock);
  return injectedError();
}

Stream &legacyStream(int device) { return queues().defaults[{device, {}}]; }

/// Those of the current context that take turns with its legacy stream.
std::vector<Stream *> blockingStreams() {
  std::vector<Stream *> streams;
  for (auto &[handle, object] : state().objects)
    if (auto *stream = dynamic_cast<Stream *>(object.get()))
      streams.push_back(stream);
  for (auto &[key, stream] : queues().defaults)
    streams.push_back(&stream);
  std::erase_if(streams, [](Stream *s) { return !s->blocking || s->device != currentDevice(); });
  return streams;
}

bool isBarredByCapture(const Stream &stream) {
  return state().captures > 0 && &stream == &legacyStream(currentDevice()) &&
         std::ranges::any_of(blockingStreams(), [](Stream *s) { return s->capture.has_value(); });
}

} // namespace

namespace mock {

Stream::Stream() : id(++queues().lastStream) {}

Stream *streamOf(CUstream stream) {
  if (!stream)
    return &legacyStream(currentDevice());
  if (stream == CU_STREAM_PER_THREAD)
    return &queues().defaults[{currentDevice(), std::this_thread::get_id()}];
  return find<Stream>(stream);
}

bool isCapturing(CUstream stream) { return streamOf(stream) && streamOf(stream)->capture; }

CUresult beginWork(Stream &stream) {
  RULE(!isBarredByCapture(stream), "the legacy stream invalidates a blocking stream's capture");
  const Stream &legacy = legacyStream(currentDevice());
  if (&stream == &legacy) {
    for (const Stream *other : blockingStreams())
      if (other != &stream)
        join(stream.clock, other->clock);
  } else if (stream.blocking) {
    join(stream.clock, legacy.clock);
  }
  const uint64_t number = ++queues().lastWork;
  queues().backlogs.try_emplace(stream.id, Backlog{number - 1, 0}).first->second.queued = number;
  stream.clock[stream.id] = number;
  return CUDA_SUCCESS;
}

bool noteUse(const Stream &stream, Clock &uses) {
  std::erase_if(uses, isOver);
  const bool alone = std::ranges::all_of(uses, [&](const Clock::value_type &use) {
    return stream.clock.contains(use.first) && stream.clock.at(use.first) >= use.second;
  });
  uses[stream.id] = stream.clock.at(stream.id);
  return alone;
}

bool isFinished(const Clock &clock) { return std::ranges::all_of(clock, isOver); }

void finishAll() {
  queues().backlogs.clear();
  finish({});
}

void whenFinished(const Stream &stream, std::function<void()> action) {
  queues().actions.emplace_back(stream.clock, std::move(action));
}

} // namespace mock

CUresult cuCtxSynchronize() {
  ENTER_RELIABLY();
  RULE(state().captures == 0, "this invalidates a capture, in any mode");
  Clock all;
  for (const auto &[stream, backlog] : queues().backlogs)
    all[stream] = backlog.queued;
  return waitFor(all);
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
  ENTER();
  auto *unused = std::ranges::find_if(queues().handles,
                                      [](char &slot) { return !state().objects.contains(&slot); });
  RULE(unused != queues().handles.end(), "there are too many streams");
  auto stream = std::make_unique<Stream>();
  stream->blocking = !(flags & CU_STREAM_NON_BLOCKING);
  state().objects.emplace(unused, std::move(stream));
  *handle = reinterpret_cast<CUstream>(unused);
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
  ENTER_RELIABLY();
  RULE(find<Stream>(stream) && !isCapturing(stream), "the stream is dead or capturing");
  state().objects.erase(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
  ENTER();
  RULE(streamOf(stream) && !isCapturing(stream), "the stream is dead or capturing");
  *id = streamOf(stream)->id;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER_RELIABLY();
  RULE(streamOf(stream) && !isCapturing(stream), "the stream is dead or capturing");
  return waitFor(streamOf(stream)->clock);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  ENTER();
  RULE(streamOf(stream) && find<Event>(event), "the stream or the event is dead");
  RULE(!isCapturing(stream), "a capture cannot wait for an event from outside it");
  join(streamOf(stream)->clock, find<Event>(event)->clock);
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, int *status) {
  ENTER();
  RULE(streamOf(stream), "that is no live stream");
  if (isBarredByCapture(*streamOf(stream)))
    return kCaptureImplicit;
  *status = isCapturing(stream) ? 1 : 0;
  return CUDA_SUCCESS;
}

/// The function is no more run than a kernel is.
CUresult cuLaunchHostFunc(CUstream stream, void (*)(void *), void *) {
  ENTER();
  RULE(streamOf(stream) && !isCapturing(stream), "the stream is dead or capturing");
  return beginWork(*streamOf(stream));
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  ENTER();
  make<Event>(event).timed = !(flags & CU_EVENT_DISABLE_TIMING);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
  ENTER_RELIABLY();
  RULE(find<Event>(event), "that is no live event");
  state().objects.erase(event);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
  ENTER();
  auto *event = find<Event>(handle);
  RULE(streamOf(stream) && event, "the stream or the event is dead");
  RULE(!isCapturing(stream), "an event recorded in a capture cannot be waited for outside it");
  if (event->device != streamOf(stream)->device)
    return CUDA_ERROR_INVALID_HANDLE;
  TRY(beginWork(*streamOf(stream)));
  event->microseconds = state().microseconds;
  event->clock = streamOf(stream)->clock;
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  ENTER_RELIABLY();
  RULE(find<Event>(event), "that is no live event");
  const Clock &clock = find<Event>(event)->clock;
  return state().stalled && !isFinished(clock) ? CUDA_ERROR_NOT_READY : waitFor(clock);
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER_RELIABLY();
  RULE(find<Event>(event), "that is no live event");
  return waitFor(find<Event>(event)->clock);
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent stop) {
  ENTER();
  for (const Event *event : {find<Event>(start), find<Event>(stop)})
    RULE(event && event->timed && event->microseconds && isFinished(event->clock),
         "an event is dead, untimed or has not happened");
  *milliseconds = static_cast<float>(
      (*find<Event>(stop)->microseconds - *find<Event>(start)->microseconds) / 1000);
  return CUDA_SUCCESS;
}
