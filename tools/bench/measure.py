"""The job that measures one case: compile it, check it, and time it beside its peers."""

import functools
import json
import statistics
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

import ingot
from bench import peers, timing, toolchain
from bench.accuracy import Copier, Mismatch, compare, poisoned_allocations, wider_dtype
from bench.case import Inputs
from bench.jobs import QUIET, Update
from bench.modes import Spec
from bench.subject import Subject


def _describe(subject: Subject, archive: Path, library: Path) -> Iterator[Update]:
    facts = json.loads(toolchain.ingot_output("inspect", library, "--json"))
    yield {"kernels": len(facts["kernels"]), "workspace_bytes": facts["workspace_bytes"]}
    yield {"live_peak_bytes": toolchain.live_peak(subject.compile(archive, "--emit", "plan"))}
    if subject.spec.device == "cuda":
        yield {"sass": toolchain.count_sass(library, ("HGMMA", "UTMALDG"))}


def _save_inputs(library: Path, inputs: Inputs) -> Path:
    facts = json.loads(toolchain.ingot_output("inspect", library, "--json"))
    names = [each["name"] for each in facts["entries"][0]["inputs"]]
    file = library.with_suffix(".inputs.safetensors")
    save_file({name: x.contiguous() for name, x in zip(names, inputs, strict=True)}, file)
    return file


def _bench_from_c(library: Path, inputs: Inputs) -> dict[str, float]:
    """`ingot bench`, in a process of its own, with the library in the page cache."""
    file = _save_inputs(library, inputs)
    command = "bench", library, "--input", file, "--rounds", 3, "--json"
    times = json.loads(toolchain.ingot_output(*command))
    return {name: times[name] for name in ("median_ms", "host_ms", "load_ms")}


def seconds_since(start: float) -> float:
    return round(time.perf_counter() - start, 2)


class Expected:
    """What eager and a wider reference make of one call, from the module's initial state."""

    def __init__(self, module: torch.nn.Module, inputs: Inputs) -> None:
        widen = Copier(wider_dtype([*module.parameters(), *inputs]))
        wide = widen.module(module)
        self.wide = self._call(wide, widen.tree(inputs))
        self.eager = self._call(module, inputs)

    @staticmethod
    def _call(module: torch.nn.Module, inputs: Inputs) -> dict[str, torch.Tensor]:
        output = module(*inputs)
        buffers = module.named_buffers(remove_duplicate=False)
        return {"output": output} | {name: buffer.clone() for name, buffer in buffers}

    def judge(self, output: torch.Tensor, state: dict[str, Any]) -> dict[str, Any]:
        try:
            errors = compare("output", output, self.eager["output"], self.wide["output"])
            for name in state.keys() & self.eager.keys():
                compare(name, torch.as_tensor(state[name]), self.eager[name], self.wide[name])
        except Mismatch as mismatch:
            return {"right": False, "mismatch": str(mismatch)}
        return {"right": True, "errors": asdict(errors)}


def _ready_peer(
    subject: Subject, peer: str, inputs: Inputs, expected: Expected
) -> tuple[dict[str, timing.Run], dict[str, Any]]:
    """The ways to run a peer, and its verdict. A peer that is wrong is timed all the same."""
    try:
        model, facts = peers.load(subject, peer)
        run = functools.partial(model, *inputs)
        # It has other weights, and is checked as a case of its own.
        if peer == "unquantized":
            return {peer: run}, facts
        facts |= expected.judge(run(), {})
        if peer == "static":
            return {peer: run}, facts
        ways: dict[str, timing.Run] = {}
        if subject.spec.device == "cuda":
            ways[f"{peer} graph"] = timing.captured(run)
        # With the host's time left out, plain launches can follow more closely than graphs do.
        if subject.spec.device == "cpu" or subject.spec.mode.device_time:
            ways[peer] = run
    except Exception as error:
        return {}, {"error": f"{type(error).__name__}: {error}"}
    return ways, facts


def _check(model: Any, inputs: Inputs, expected: Expected) -> tuple[torch.Tensor, dict[str, Any]]:
    """The output of a library's first call, and the verdict on it and on the state."""
    with poisoned_allocations():
        output = model(*inputs)
    model.synchronize()
    return output, expected.judge(output, model.state())


def _load_tuned(subject: Subject, library: Path, inputs: Inputs) -> Any:
    file = library.with_suffix(".tuning.json")
    options = *subject.flags(), "--input", _save_inputs(library, inputs)
    toolchain.ingot_output("tune", subject.archive(), "-o", file, *options)
    return ingot.load(subject.library(subject.archive(), "--tuning", file))


def describe_machine(device: str) -> dict[str, Any]:
    gpu = {"gpu": torch.cuda.get_device_name()} if device == "cuda" else {}
    processor = toolchain.processor_name()
    return gpu | {"cpu": processor, "threads": torch.get_num_threads(), "torch": torch.__version__}


def summarize_times(samples: dict[str, list[float]]) -> dict[str, Any]:
    ms = {name: statistics.median(times) for name, times in samples.items()}
    row: dict[str, Any] = {"ms": ms, "samples_ms": samples}
    if best := min(ms.keys() - {"ingot"}, key=ms.__getitem__, default=None):
        row |= {"best_peer": best, "speedup": ms[best] / ms["ingot"]}
    return row


def measure(spec: Spec) -> Iterator[Update]:
    yield {"stage": "export", "machine": describe_machine(spec.device)}
    subject = Subject(spec)
    archive = subject.archive()
    yield {"stage": "compile", "archive": str(archive), "flops": subject.case.flops}
    start = time.perf_counter()
    library = subject.library(archive)
    yield {"compile_s": seconds_since(start)}
    yield from _describe(subject, archive, library)

    yield {"stage": "prepare", "seed": torch.seed()}
    inputs = subject.draw()
    expected = Expected(subject.reference(), inputs)
    torch.cuda.empty_cache()
    contenders: dict[str, timing.Run] = {}
    verdicts = {}
    for peer in spec.peers:
        ways, verdicts[peer] = _ready_peer(subject, peer, inputs, expected)
        contenders |= ways
        torch.cuda.empty_cache()
    start = time.perf_counter()
    model = ingot.load(library)
    yield {"load_s": seconds_since(start), "peers": verdicts}

    # ingot first runs here, under the short timeout, in case one of its kernels hangs.
    yield QUIET
    yield {"stage": "check"}
    run = functools.partial(model, *inputs)
    first, verdict = _check(model, inputs, expected)
    yield verdict

    yield {"stage": "time"}
    contenders["ingot"] = run
    yield summarize_times(
        timing.interleaved(contenders, spec.rounds, spec.device, spec.mode.device_time)
    )
    with poisoned_allocations():
        last = run()
    if verdict["right"] and not torch.equal(first, last):
        yield {"right": False, "mismatch": "the same inputs gave other bits after the timing"}

    if spec.from_c:
        yield {"stage": "from C"}
        yield {"from_c": _bench_from_c(library, inputs)}
    if spec.profile and spec.device == "cuda":
        yield {"stage": "profile"}
        yield {"profile": timing.kernel_profile(run)}
    if spec.time_compile:
        yield {"stage": "compile alone"}
        start = time.perf_counter()
        subject.library(archive)
        yield {"compile_alone_s": seconds_since(start)}
    if spec.tune:
        yield {"stage": "tune"}
        tuned = _load_tuned(subject, library, inputs)
        _, verdict = _check(tuned, inputs, expected)
        if not verdict["right"]:
            yield {"right": False, "mismatch": f"once tuned, {verdict['mismatch']}"}
        both = {"untuned": run, "tuned": functools.partial(tuned, *inputs)}
        samples = timing.interleaved(both, spec.rounds, spec.device, spec.mode.device_time)
        yield {"tuning_ms": {name: statistics.median(times) for name, times in samples.items()}}
    yield {"stage": "done"}
