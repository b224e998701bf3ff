"""How the time to compile grows with a model's depth."""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from bench.toolchain import compiler_path

# The functions of stacks.py, each with its flags.
CASES = {"llama": (), "bert": (), "resnet": (), "updates": (), "gpt2": ("--train",)}
DEEPER = 10
MOST_GROWTH = 12


def add_arguments(parser: argparse.ArgumentParser, cache: Path, cores: int) -> None:
    add = parser.add_argument
    add("cases", nargs="*", default=tuple(CASES), metavar="CASE", help="what to compile")
    add("--layers", type=int, default=12, help=f"of the first model; the other has {DEEPER}x")
    add("--targets", default="cpu,sm_90a", help="what to compile for")
    add("--rounds", type=int, default=1, help="compiles to take the fastest of")
    add("-o", "--output", type=Path, help="write every figure here, as JSON")
    add("--cache", type=Path, default=cache, help="where archives stay")
    add("-j", "--jobs", type=int, default=min(cores, 4), help="models to export at once")


def _export(name: str, layers: int, path: Path) -> None:
    # The parent does without torch, which takes seconds to import.
    import torch

    from bench import stacks
    from bench.subject import atomically

    case = getattr(stacks, name)(layers)
    with atomically(path) as partial:
        torch.export.save(case.export(case.draw()), partial)


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _seconds_to_compile(archive: Path, *flags: str) -> float:
    """Processor time, the C compiler's included, with no kernel cached."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "libmodel.so"
        before = _children_seconds()
        subprocess.run(
            [compiler_path(), "compile", archive, "-o", output, "-q", "-j1", *flags],
            env=os.environ | {"INGOT_CACHE": "0"},
            check=True,
        )
        return _children_seconds() - before


def run(options: argparse.Namespace) -> bool:
    """Whether every case stays within `MOST_GROWTH`."""
    if unknown := set(options.cases) - set(CASES):
        sys.exit(f"{min(unknown)} is not one of {', '.join(CASES)}")
    depths = options.layers, DEEPER * options.layers
    folder = options.cache / "scaling"
    folder.mkdir(parents=True, exist_ok=True)
    archives = {
        (name, layers): folder / f"{name}-{layers}.pt2"
        for layers in reversed(depths)
        for name in options.cases
    }
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        missing = {key: path for key, path in archives.items() if not path.exists()}
        for export in [pool.submit(_export, *key, path) for key, path in missing.items()]:
            export.result()

    print(f"{'case':14}{'target':8}{depths[0]:5} layers{depths[1]:5} layers  growth")
    rows, within = [], True
    for name in options.cases:
        for target in options.targets.split(","):
            flags = "--target", target, *CASES[name]
            shallow, deep = (
                min(_seconds_to_compile(archives[name, n], *flags) for _ in range(options.rounds))
                for n in depths
            )
            label, growth = " ".join([name, *CASES[name]]), deep / shallow
            print(f"{label:14}{target:8}{shallow:10.2f} s{deep:10.2f} s{growth:7.1f}x", flush=True)
            rows.append({"name": label, "target": target, "seconds": [shallow, deep]})
            within &= growth <= MOST_GROWTH
    if options.output:
        options.output.write_text(json.dumps({"layers": depths, "cases": rows}, indent=1) + "\n")
    return within
