"""Runs jobs in child processes: their preparation in parallel, their timing one at a time.

A job is a generator. It yields dictionaries, which accumulate in its result, so that a crash loses
only what came after. It yields QUIET to wait until it has the machine to itself.
"""

import contextlib
import importlib
import multiprocessing
import os
import shutil
import signal
import tempfile
import time
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

QUIET = "quiet"
_DONE = "done"

Update = dict[str, Any] | str


@dataclass
class Job:
    label: str
    # "module:function", so that only the child pays for importing it.
    function: str
    arguments: tuple[Any, ...]
    result: dict[str, Any] = field(default_factory=dict)


def _child_main(job: Job, parent: Connection, scratch: str) -> None:
    os.environ["TMPDIR"] = tempfile.tempdir = scratch
    # With a process group of its own, it can be stopped together with the compilers it starts.
    os.setpgid(0, 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    # PyTorch warns about its own internals on every export, which would bury the results.
    warnings.simplefilter("ignore")
    try:
        module, function = job.function.split(":")
        for update in getattr(importlib.import_module(module), function)(*job.arguments):
            parent.send(update)
            if update == QUIET:
                parent.recv()
    except (EOFError, BrokenPipeError):
        return
    except Exception as error:
        traceback.print_exc()
        parent.send({"error": f"{type(error).__name__}: {error}".strip()})
    parent.send(_DONE)


class _Child:
    def __init__(self, job: Job, timeout: float) -> None:
        context = multiprocessing.get_context("spawn")
        self.job = job
        self.pipe, theirs = context.Pipe()
        # Gigabytes pass through it, and a child that is killed cannot clear them away itself.
        self.scratch = tempfile.mkdtemp(prefix="bench-")
        arguments = job, theirs, self.scratch
        self.process: BaseProcess = context.Process(target=_child_main, args=arguments)
        self.process.start()
        theirs.close()
        self.stopped = False
        self._allow(timeout)

    def _allow(self, timeout: float) -> None:
        self.timeout = timeout
        self.deadline = time.monotonic() + timeout

    def resume(self, timeout: float) -> None:
        self._allow(timeout)
        # If it died while waiting, the next read says so.
        with contextlib.suppress(OSError):
            self.pipe.send(None)

    def advance(self) -> bool:
        """Reads what it has sent. Returns whether it is still at work."""
        try:
            while self.pipe.poll():
                message = self.pipe.recv()
                if message == QUIET:
                    return False
                if message == _DONE:
                    # Long enough to release its semaphores; unloading torch would take seconds.
                    self.process.join(0.1)
                    return self.stop()
                self.job.result.update(message)
        except (EOFError, OSError):
            self.process.join(5)
            return self.stop(f"the process died with status {self.process.exitcode}")
        if time.monotonic() >= self.deadline:
            return self.stop(f"timed out after {self.timeout:.0f} s")
        return True

    def stop(self, error: str | None = None) -> bool:
        if error:
            self.job.result.setdefault("error", error)
        if not self.stopped:
            self.stopped = True
            assert self.process.pid
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()
            self.process.join(30)
            shutil.rmtree(self.scratch, ignore_errors=True)
        return False


def _until_one_rests(busy: list[_Child]) -> list[_Child]:
    while True:
        soonest = min(child.deadline for child in busy)
        wait([child.pipe for child in busy], max(0, soonest - time.monotonic()))
        if resting := [child for child in busy if not child.advance()]:
            return resting


def run(
    jobs: Iterable[Job],
    parallel: int,
    prepare_timeout: float,
    quiet_timeout: float,
    on_prepared: Callable[[Job], None],
) -> Iterator[Job]:
    """Yields each job as it ends. One that failed has an "error" in its result."""
    pending = deque(jobs)
    children: list[_Child] = []
    busy: list[_Child] = []
    try:
        while pending or busy:
            while pending and len(busy) < parallel:
                children.append(_Child(pending.popleft(), prepare_timeout))
                busy.append(children[-1])
            for child in _until_one_rests(busy):
                busy.remove(child)
                if child.stopped:
                    yield child.job
                else:
                    on_prepared(child.job)
        for child in children:
            if not child.stopped:
                child.resume(quiet_timeout)
                _until_one_rests([child])
                yield child.job
    finally:
        for child in children:
            child.stop()
