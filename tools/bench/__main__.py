"""Builds, checks and times ingot beside its peers: python tools/bench MODE [CASE...]."""

import argparse
import json
import os
import shlex
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Python put this folder first; the package needs its parent. Children inherit the path.
_TOOLS = Path(__file__).resolve().parents[1]
sys.path[:1] = [str(_TOOLS), str(_TOOLS.parent / "runtime" / "python")]

from bench import jobs, report, scaling  # noqa: E402
from bench.modes import (  # noqa: E402
    COMPILED_PEERS,
    MEASURE,
    MODES,
    PEERS,
    QUANTIZED,
    SUITE,
    WORKLOADS,
    Spec,
    peers_for,
)


def _peer_list(text: str) -> tuple[str, ...]:
    peers = tuple(text.split(","))
    if text not in ("all", "best") and (unknown := set(peers) - set(PEERS)):
        raise argparse.ArgumentTypeError(f"{min(unknown)} is not one of {', '.join(PEERS)}")
    return peers


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python tools/bench", description=__doc__)
    commands = parser.add_subparsers(dest="mode", required=True)
    cores = len(os.sched_getaffinity(0))
    cache = Path(tempfile.gettempdir()) / f"ingot-bench-{os.getuid()}"
    listed = ",".join(PEERS)
    for name, mode in MODES.items():
        add = commands.add_parser(
            name,
            help=mode.summary,
            description=mode.summary,
            formatter_class=argparse.ArgumentDefaultsHelpFormatter,
        ).add_argument
        add("cases", nargs="*", default=mode.cases, metavar="CASE", help="what to measure")
        if name == "suite":
            add("--extras", action="store_true", help="add the cases from outside the suite")
        add("-o", "--output", type=Path, help="write every figure here, as JSON")
        add("--peers", type=_peer_list, default=mode.peers, help=f"best, all, or of {listed}")
        add("--target", default=mode.target, help="what to compile for")
        add("--dtype", default=mode.dtype, choices=("bfloat16", "float16", "float32"))
        add("--flags", type=shlex.split, default="", help="for ingot, as in --flags=--no-fuse")
        add("--tiny", action="store_true", help="shrink the cases, to try the tool on a CPU")
        add("--profile", action="store_true", help="time each of ingot's GPU kernels")
        add("--from-c", action="store_true", help="also time loading and the host, from C")
        add("--tune", action="store_true", help="also tune for the GPU, and check and time that")
        add("--time-compile", action="append", metavar="CASE", help="compile it again, alone")
        add("--top", type=int, default=12, help="how many kernels of a profile to print")
        add("--rounds", type=_positive, default=10, help="timings to take the median of")
        add("--cache", type=Path, default=cache, help="where archives and compiled peers stay")
        add("-j", "--jobs", type=_positive, default=cores, help="cases to prepare at once")
        add("--group", type=_positive, default=mode.group, help="cases in memory at once")
        add("--peer-jobs", type=_positive, default=cores, help="peers to compile at once")
        add("--peers-only", action="store_true", help="only compile the peers into the cache")
        add("--peer-timeout", type=float, default=900, help="seconds to compile one peer")
        add("--prepare-timeout", type=float, default=240, help="seconds to export and compile")
        add("--run-timeout", type=float, default=120, help="seconds to check and time one case")
    growth = commands.add_parser(
        "scaling",
        help="compile time, against the number of layers",
        description=scaling.__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    scaling.add_arguments(growth, cache, cores)
    return parser.parse_args()


_START = time.monotonic()


def _progress(text: str) -> None:
    print(f"[{time.monotonic() - _START:4.0f} s] {text}", file=sys.stderr, flush=True)


def _compile_peers(specs: list[Spec], options: argparse.Namespace) -> bool:
    work = [
        jobs.Job(f"{spec.name} {peer}", "bench.peers:compile_peer", (spec, peer))
        for peer in COMPILED_PEERS
        for spec in specs
        if peer in spec.peers and spec.mode.job == MEASURE
    ]
    # Left alone, each Inductor would start a worker for every core.
    at_once = max(1, min(len(work), options.peer_jobs))
    workers = min(os.cpu_count() or 1, 2 * (os.cpu_count() or 1) // at_once + 1)
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(workers))
    for job in jobs.run(work, options.peer_jobs, options.peer_timeout, 0, lambda job: None):
        _progress(f"{job.label}: {str(job.result or 'exported')[:300]}")
    return not any("error" in job.result for job in work)


def _in_groups(work: list[jobs.Job], options: argparse.Namespace) -> Iterator[jobs.Job]:
    """Dealt out like cards, since neighbours in the list tend to be equally large."""
    groups = -(-len(work) // options.group)
    for first in range(groups):
        yield from jobs.run(
            work[first::groups],
            options.jobs,
            options.prepare_timeout,
            options.run_timeout,
            lambda job: _progress(f"{job.label} is ready"),
        )


def _measure(specs: list[Spec], options: argparse.Namespace) -> bool:
    work = [jobs.Job(spec.name, spec.mode.job, (spec,), {"name": spec.name}) for spec in specs]
    settings = ("mode", "target", "dtype", "tiny", "peers", "flags", "rounds")
    document: dict[str, Any] = {name: getattr(options, name) for name in settings}
    rows = document["cases"] = [job.result for job in work]
    for job in _in_groups(work, options):
        if machine := job.result.pop("machine", None):
            document["machine"] = machine
        _progress(report.headline(job.result))
        for line in report.details(job.result, options.top):
            print(f"    {line}", file=sys.stderr, flush=True)
        # Written after every case, so that a run that is cut short still leaves its figures.
        if options.output:
            document["geomean_speedup"] = report.geomean_speedup(rows)
            options.output.write_text(json.dumps(document, indent=1) + "\n")
    print(*report.summary(rows), sep="\n")
    return all(map(report.passed, rows))


def main() -> int:
    options = _parse()
    # Unwinding stops the children, which a signal to this process alone would leave behind.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    if options.output:
        options.output.parent.mkdir(parents=True, exist_ok=True)
    if options.mode == "scaling":
        return 0 if scaling.run(options) else 1
    others = [name for name in (*WORKLOADS, *QUANTIZED) if name not in SUITE]
    extras = others if getattr(options, "extras", False) else []
    specs = [
        Spec(
            mode=MODES[options.mode],
            name=name,
            target=options.target,
            dtype=options.dtype,
            tiny=options.tiny,
            peers=peers_for(name, options.peers),
            flags=tuple(options.flags),
            cache=options.cache.absolute(),
            rounds=options.rounds,
            profile=options.profile,
            from_c=options.from_c,
            tune=options.tune,
            time_compile=name in (options.time_compile or ()),
        )
        for name in dict.fromkeys([*options.cases, *extras])
    ]
    compiled = _compile_peers(specs, options)
    succeeded = compiled if options.peers_only else _measure(specs, options)
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
