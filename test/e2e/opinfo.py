"""Runs PyTorch's own OpInfo samples through real archives, and records what became of each entry.

    PYTHONPATH=runtime/python:tools python test/e2e/opinfo.py [ENTRY...]

rewrites those entries (by default all) of docs/opinfo.md, which test_operators_opinfo.py then
holds the compiler to.
"""

import argparse
import contextlib
import enum
import functools
import multiprocessing
import re
import subprocess
import sys
import tempfile
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from bench.accuracy import tensors_in
from bench.toolchain import compiler_path
from harness import Checker, Compiled
from operator_batch import Batch, traces_as_it_runs
from oracle import Call

TABLE = Path(__file__).parents[2] / "docs/opinfo.md"
DTYPES = ("float32", "bfloat16", "int64")
ENTRIES = {entry.full_name: entry for entry in op_db}
SAMPLES_PER_ENTRY = 12
LARGEST_SAMPLE = 1 << 18
UNSUPPORTED_STATUS = 3


_OVERFLOW = "eager gives NaN where the quotient overflows, and ingot gives the remainder"
# By entry, dtype and position: samples that differ from eager for a reason that is understood.
LEFT_OUT = {
    ("fmod", "bfloat16", 5): _OVERFLOW,
    ("remainder", "bfloat16", 5): _OVERFLOW,
    ("nn.functional.multilabel_soft_margin_loss", "float32", 3): (
        "weights of both signs cancel in one scalar, whose error is 6 epsilon where 4.5 is allowed"
    ),
}


class Verdict(enum.StrEnum):
    """From best to worst. An entry gets the worst verdict among the samples that export."""

    NO_SAMPLES = "-"
    NOT_EXPORTED = "no export"
    PASS = "pass"
    REFUSED = "refused"
    WRONG = "WRONG"
    CRASH = "CRASH"


@dataclass(frozen=True)
class Result:
    verdict: Verdict
    detail: str = ""


class _NoticesDraws(TorchDispatchMode):
    """Afterwards, `drew` says whether an operator under it drew random numbers."""

    drew = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        before = torch.get_rng_state()
        result = op(*args, **(kwargs or {}))
        self.drew |= not torch.equal(before, torch.get_rng_state())
        return result


def _is_random(entry: Any, call: Call) -> bool:
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, (call.args, dict(call.kwargs)))
    with _NoticesDraws() as mode, contextlib.suppress(Exception):
        entry(*args, **kwargs)
    return mode.drew


def _specified_part(entry: Any, is_random: bool, *args: Any, **kwargs: Any) -> Any:
    """Calls the entry, and drops what PyTorch leaves unspecified."""
    if is_random:  # Some of these fill their input.
        args = pytree.tree_map_only(torch.Tensor, torch.clone, args)
    result = entry(*args, **kwargs)
    if is_random:  # Its type, and where it is NaN. test_random.py compares distributions.
        return [x.isnan().to(x.dtype) for x in tensors_in(result)]
    if entry.name in ("resize_", "resize_as_"):
        return result.flatten()[: args[0].numel()], torch.zeros_like(result)
    if "empty" in entry.name:
        return torch.zeros_like(result, memory_format=torch.contiguous_format)
    if entry.name == "topk":
        return result.values.flatten().sort().values
    # Which of several equal elements these point to is unspecified.
    if entry.name in ("kthvalue", "median", "nanmedian", "mode") and isinstance(result, tuple):
        return result[0]
    if entry.name == "sort" and not kwargs.get("stable"):
        return result.values
    if entry.name == "argsort" and not kwargs.get("stable"):
        return args[0].gather(kwargs.get("dim", -1), result)
    return pytree.tree_leaves(result)


def _function(entry: Any, call: Call) -> Callable[..., Any]:
    return functools.partial(_specified_part, entry, _is_random(entry, call))


def _samples(entry: Any, dtype: torch.dtype) -> dict[int, Call]:
    """Up to SAMPLES_PER_ENTRY of them, spread evenly, by their position among the entry's."""
    if dtype not in entry.supported_dtypes("cpu"):
        return {}
    calls = [
        (index, Call((sample.input, *sample.args), sample.kwargs))
        for index, sample in enumerate(entry.sample_inputs("cpu", dtype))
    ]
    calls = [
        (index, call)
        for index, call in calls
        if all(tensor.numel() <= LARGEST_SAMPLE for tensor in tensors_in(call.args))
    ]
    count = min(len(calls), SAMPLES_PER_ENTRY)
    return dict(calls[(len(calls) - 1) * k // max(count - 1, 1)] for k in range(count))


def _try(check: Checker, entry: Any, samples: dict[int, Call]) -> Result:
    batch = Batch()
    for index, call in samples.items():
        batch.add(f"sample {index}", _function(entry, call), call)
    program = batch.program()
    try:
        archive = check.export(program, *batch.inputs)
    except Exception as error:
        return Result(Verdict.NOT_EXPORTED, str(error))

    library = archive.with_name("libmodel.so")
    command = [compiler_path(), "compile", archive, "-o", library, "--target", check.target]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    if done.returncode:
        verdict = Verdict.REFUSED if done.returncode == UNSUPPORTED_STATUS else Verdict.CRASH
        return Result(verdict, done.stderr)
    try:
        check.compare(
            Compiled(archive, library, check.target, ()), program, [Call((*batch.inputs,))]
        )
    except (pytest.fail.Exception, Exception) as error:
        return Result(Verdict.WRONG, f"{type(error).__name__}: {error}")
    return Result(Verdict.PASS)


def judge(check: Checker, name: str, dtype: str) -> Result:
    entry = ENTRIES[name]
    with warnings.catch_warnings(action="ignore"):
        samples = _samples(entry, getattr(torch, dtype))
        if not samples:
            return Result(Verdict.NO_SAMPLES)
        samples = {
            index: call
            for index, call in samples.items()
            if (name, dtype, index) not in LEFT_OUT
            and traces_as_it_runs(_function(entry, call), call)
        }
        if not samples:
            return Result(Verdict.NOT_EXPORTED)
        result = _try(check, entry, samples)
        # One sample that is refused for its arguments, or does not export, must not hide the rest.
        partly_refused = re.search(r"is not supported (with|where|in|on) ", result.detail)
        if len(samples) == 1 or not (partly_refused or result.verdict == Verdict.NOT_EXPORTED):
            return result
        alone = [_try(check, entry, {index: call}) for index, call in samples.items()]
        return max(alone, key=lambda result: list(Verdict).index(result.verdict))


def read_table() -> dict[str, list[Verdict]]:
    text = TABLE.read_text() if TABLE.exists() else ""
    rows = re.findall(r"^\| `(.+?)` \| (.+) \|$", text, re.M)
    return {name: [Verdict(cell) for cell in cells.split(" | ")] for name, cells in rows}


def _overall(verdicts: Sequence[Verdict]) -> Verdict:
    return max(verdicts, key=list(Verdict).index)


def _write_table(table: dict[str, list[Verdict]]) -> None:
    columns = [Counter(column) for column in zip(*table.values(), strict=True)]
    columns.append(Counter(map(_overall, table.values())))
    meanings = {
        Verdict.PASS: "Every sample that exports matches eager",
        Verdict.REFUSED: "Some sample is refused by name, with exit status 3",
        Verdict.NOT_EXPORTED: "PyTorch exports no sample with the types that eager gives",
        Verdict.NO_SAMPLES: "No samples for a CPU in this dtype",
        Verdict.WRONG: "Some result differs from eager's",
        Verdict.CRASH: "The compiler or the library failed in another way",
    }

    def row(*cells: object) -> str:
        return f"| {' | '.join(map(str, cells))} |"

    lines = [
        "# OpInfo results",
        "",
        f"What becomes of {len(table)} entries of the OpInfo database of torch "
        f"{torch.__version__.partition('+')[0]} on the `cpu` target.",
        f"For each entry and dtype, up to {SAMPLES_PER_ENTRY} evenly spread samples are exported, "
        "compiled, run and compared with",
        "eager. [Operators](operators.md#tests) has the command that generates this page.",
        "",
        row("verdict", "meaning", *DTYPES, "worst of the three"),
        row(*["---"] * 6),
        *(row(v, text, *(column[v] for column in columns)) for v, text in meanings.items()),
        "",
        "Results that PyTorch leaves unspecified, such as the order of ties, are not compared.",
        "A sample that draws random numbers is compared in shape, dtype and where it is NaN.",
        "These samples differ from eager and are left out of the verdicts:",
        "",
        *(f"- `{name}`, {dtype}, sample {k}: {why}." for (name, dtype, k), why in LEFT_OUT.items()),
        "",
        row("entry", *DTYPES),
        row(*["---"] * 4),
        *(row(f"`{name}`", *table[name]) for name in sorted(table)),
    ]
    TABLE.write_text("\n".join(lines) + "\n")


def _judge_in_folder(target: str, name: str, dtype: str) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        return judge(Checker(target, Path(folder)), name, dtype)


class _Judge:
    """Judges in a process of its own, which is all that a library that crashes takes with it."""

    def __init__(self, target: str) -> None:
        self._target = target
        self._restart()

    def _restart(self) -> None:
        # CUDA does not survive a fork.
        context = multiprocessing.get_context("fork" if self._target == "cpu" else "spawn")
        self._worker = ProcessPoolExecutor(1, context, torch.set_num_threads, (1,))

    def __call__(self, name: str, dtype: str) -> Result:
        try:
            return self._worker.submit(_judge_in_folder, self._target, name, dtype).result()
        except BrokenProcessPool:
            self._restart()
            return Result(Verdict.CRASH, "the process died")


def main() -> int:
    parser = argparse.ArgumentParser(description="Rewrites rows of docs/opinfo.md.")
    parser.add_argument("entries", nargs="*", metavar="ENTRY", help="default: all")
    parser.add_argument("--target", default="cpu", help="any but cpu only prints its verdicts")
    parser.add_argument("-j", "--jobs", type=int, default=1, help="entries to judge at once")
    options = parser.parse_args()
    names = options.entries or list(ENTRIES)
    if unknown := [name for name in names if name not in ENTRIES]:
        parser.error(f"OpInfo has no entry named {', '.join(unknown)}")
    local = threading.local()

    def judge_entry(name: str) -> list[Result]:
        if not hasattr(local, "judge"):
            local.judge = _Judge(options.target)
        return [local.judge(name, dtype) for dtype in DTYPES]

    table, failures = read_table(), 0
    with ThreadPoolExecutor(options.jobs) as threads:
        for name, results in zip(names, threads.map(judge_entry, names), strict=True):
            table[name] = [result.verdict for result in results]
            for dtype, result in zip(DTYPES, results, strict=True):
                failures += result.verdict in (Verdict.WRONG, Verdict.CRASH)
                print(name, dtype, result.verdict, result.detail[:1500].strip(), flush=True)
            if options.target == "cpu":
                _write_table(table)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
