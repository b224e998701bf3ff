"""Differentiates PyTorch's OpInfo samples through real archives, and compares with autograd.

    PYTHONPATH=runtime/python:tools python test/e2e/opinfo_gradients.py [-j N] [ENTRY...]

covers by default every entry that autograd supports and that docs/opinfo.md does not refuse.
"""

import argparse
import functools
import multiprocessing
import re
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import pytest
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from bench.accuracy import tensors_in
from gradients import Trial
from harness import Checker
from operator_batch import Batch, traces_as_it_runs
from opinfo import ENTRIES, LARGEST_SAMPLE, Result, Verdict, read_table
from oracle import Call

SAMPLES_PER_ENTRY = 8

# Entries whose gradients differ from eager's for a reason that is understood.
LEFT_OUT = {
    "as_strided_scatter": "eager's own gradient fails torch.autograd.gradcheck",
    "nn.functional.multilabel_soft_margin_loss": "one sample's output, as docs/opinfo.md says",
}


def _floats(entry: Any, *args: Any, **kwargs: Any) -> list[torch.Tensor]:
    return [y for y in tensors_in(entry(*args, **kwargs)) if y.is_floating_point()]


class _WatchGenerator(TorchDispatchMode):
    """Notices a random draw, which ingot makes with other numbers, though the seed is restored."""

    drew = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = torch.get_rng_state()
        result = op(*args, **(kwargs or {}))
        self.drew |= not torch.equal(before, torch.get_rng_state())
        return result


def _has_gradient(entry: Any, call: Call) -> bool:
    leaves = [x for x in tensors_in((call.args, call.kwargs)) if x.requires_grad]
    try:
        with _WatchGenerator() as watch:
            outputs = _floats(entry, *call.args, **call.kwargs)
        roots = [y.sum() for y in outputs if y.requires_grad and not watch.drew]
        return bool(roots) and bool(torch.autograd.grad(roots, leaves, allow_unused=True))
    except RuntimeError:
        return False


def samples_of(name: str) -> dict[int, Call]:
    """Up to SAMPLES_PER_ENTRY that are differentiable and not random, by their position."""
    entry = ENTRIES[name]
    calls = []
    for index, sample in enumerate(entry.sample_inputs("cpu", torch.float32, requires_grad=True)):
        call = Call(
            *pytree.tree_map_only(
                torch.Tensor,
                lambda x: x.detach().requires_grad_(x.requires_grad),
                ((sample.input, *sample.args), sample.kwargs),
            )
        )
        if all(x.numel() <= LARGEST_SAMPLE for x in tensors_in(call.args)):
            calls.append((index, call))
    count = min(len(calls), SAMPLES_PER_ENTRY)
    spread = dict(calls[(len(calls) - 1) * k // max(count - 1, 1)] for k in range(count))
    function = functools.partial(_floats, entry)
    return {
        index: call
        for index, call in spread.items()
        if _has_gradient(entry, call) and traces_as_it_runs(function, call)
    }


def batch_of(samples: dict[tuple[str, int], Call]) -> Batch:
    batch = Batch()
    for (name, index), call in samples.items():
        batch.add(f"{name} {index}", functools.partial(_floats, ENTRIES[name]), call)
    originals = tensors_in([(call.args, dict(call.kwargs)) for call in samples.values()])
    for copy, original in zip(batch.inputs, originals, strict=True):
        copy.requires_grad_(original.requires_grad)
    return batch


def _try(check: Checker, samples: dict[tuple[str, int], Call]) -> Result:
    batch = batch_of(samples)
    try:
        trial = Trial(check, batch.program(), *batch.inputs)
    except Exception as error:
        return Result(Verdict.NOT_EXPORTED, str(error))
    try:
        trial.run()
    except (pytest.fail.Exception, Exception) as error:
        status = re.search(r"exited with (-?\d+)", str(error))
        if not status:
            return Result(Verdict.WRONG, f"samples {[index for _, index in samples]}: {error}")
        if "nothing to train" in str(error):
            gradients = [g for g in trial.eager[0].of_inputs if g is not None]
            return Result(
                Verdict.WRONG if any(map(torch.any, gradients)) else Verdict.REFUSED, "constant"
            )
        named = status[1] == "3" and re.search("is not supported|has no gradient", str(error))
        return Result(Verdict.REFUSED if named else Verdict.CRASH, str(error).partition(":\n")[2])
    return Result(Verdict.PASS)


def judge(name: str, target: str) -> Result:
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as folder:
        check = Checker(target, Path(folder))
        samples = {(name, index): call for index, call in samples_of(name).items()}
        if not samples:
            return Result(Verdict.NO_SAMPLES)
        result = _try(check, samples)
        if len(samples) == 1 or result.verdict not in (Verdict.REFUSED, Verdict.NOT_EXPORTED):
            return result
        # One sample that is refused, or does not export, must not hide the rest.
        alone = [_try(check, {key: call}) for key, call in samples.items()]
        return max(alone, key=lambda result: list(Verdict).index(result.verdict))


def differentiable_entries() -> list[str]:
    table = read_table()
    return [
        name
        for name, entry in ENTRIES.items()
        if entry.supports_autograd
        and name not in LEFT_OUT
        and table.get(name, [None])[0] == Verdict.PASS
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description="Compares OpInfo gradients with autograd.")
    parser.add_argument("entries", nargs="*", metavar="ENTRY", help="default: all")
    parser.add_argument("-j", "--jobs", type=int, default=1)
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args()
    if unknown := [name for name in options.entries if name not in ENTRIES]:
        parser.error(f"OpInfo has no entry named {', '.join(unknown)}")
    torch.set_num_threads(1)
    names = iter(options.entries or differentiable_entries())
    counts: Counter[Verdict] = Counter()
    # Importing OpInfo initializes CUDA, which does not survive a fork.
    start = "spawn" if torch.cuda.is_available() else "fork"

    def work() -> None:
        # A library that crashes takes only the worker with it.
        new_worker = functools.partial(ProcessPoolExecutor, 1, multiprocessing.get_context(start))
        worker = new_worker()
        for name in names:
            try:
                result = worker.submit(judge, name, options.target).result()
            except BrokenProcessPool:
                worker, result = new_worker(), Result(Verdict.CRASH, "the process died")
            counts[result.verdict] += 1
            print(name, result.verdict, result.detail[:900].strip(), flush=True)

    with ThreadPoolExecutor(options.jobs) as threads:
        for done in [threads.submit(work) for _ in range(options.jobs)]:
            done.result()
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    return 1 if counts[Verdict.WRONG] or counts[Verdict.CRASH] else 0


if __name__ == "__main__":
    sys.exit(main())
