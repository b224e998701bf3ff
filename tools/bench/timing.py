"""Times contenders against each other, and the kernels within one call."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

Run = Callable[[], object]

GPU_CALLS = 10
CPU_CALLS = 3


def captured(run: Run) -> Run:
    """Replays `run` from a CUDA graph."""
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        run()

    # The graph holds only the addresses of the weights, which `run` owns.
    def replay(keep_alive: Run = run) -> None:
        graph.replay()

    return replay


def _queue_calls(run: Run) -> tuple[torch.cuda.Event, torch.cuda.Event]:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    run()
    start.record()
    for _ in range(GPU_CALLS):
        run()
    end.record()
    return start, end


def _gpu_ms(run: Run) -> float:
    """Back-to-back calls, so the host's cost counts wherever it exceeds the GPU's."""
    start, end = _queue_calls(run)
    end.synchronize()
    return start.elapsed_time(end) / GPU_CALLS


def _device_ms(run: Run) -> float:
    """The GPU's time alone: it spins until the host has queued every call."""
    for cycles in 2**21, 2**23, 2**25, 2**27:
        torch.cuda._sleep(cycles)
        start, end = _queue_calls(run)
        host_was_ahead = not start.query()
        end.synchronize()
        if host_was_ahead:
            break
    return start.elapsed_time(end) / GPU_CALLS


def _cpu_ms(run: Run) -> float:
    # The last contender's threads spin for a while before they sleep.
    time.sleep(0.05)
    run()
    start = time.perf_counter()
    for _ in range(CPU_CALLS):
        run()
    return (time.perf_counter() - start) * 1e3 / CPU_CALLS


def interleaved(
    contenders: Mapping[str, Run], rounds: int, device: str, device_time: bool
) -> dict[str, list[float]]:
    """Milliseconds per call in each round, after one round of warm-up.

    How much a GPU throttles depends on what it ran last. So the rounds go around the contenders in
    each direction in turn, and each follows both its neighbours equally often.
    """
    time_ms = _cpu_ms if device == "cpu" else _device_ms if device_time else _gpu_ms
    names = list(contenders)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds + 1):
        for name in names if turn % 2 else names[:1] + names[:0:-1]:
            samples[name].append(time_ms(contenders[name]))
    return {name: times[1:] for name, times in samples.items()}


def summarize_kernels(
    spans: Iterable[tuple[str, float, float]], calls: int
) -> list[dict[str, Any]]:
    """Totals (name, start, end) spans by name, per call, slowest first.

    A kernel under programmatic dependent launch starts early and waits, so each is charged only
    for the time after the one before it ended.
    """
    total: dict[str, float] = defaultdict(float)
    launches: Counter[str] = Counter()
    busy_until = float("-inf")
    for name, start, end in sorted(spans, key=lambda span: span[2]):
        total[name] += end - max(start, busy_until)
        launches[name] += 1
        busy_until = end
    return [
        {"name": name, "launches": launches[name] / calls, "us": round(us / calls, 2)}
        for name, us in sorted(total.items(), key=lambda item: -item[1])
    ]


def kernel_profile(run: Run) -> list[dict[str, Any]]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(GPU_CALLS):
            run()
        torch.cuda.synchronize()
    spans = [
        (event.name, event.time_range.start, event.time_range.end)
        for event in profile.events() or ()
        if event.device_type == torch.autograd.DeviceType.CUDA
    ]
    return summarize_kernels(spans, GPU_CALLS)
