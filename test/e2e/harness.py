"""Exports a module, compiles it, runs the library and compares it with eager.

Tests get a `Checker` as the `check` fixture:

    def test_softmax(check):
        check(lambda x: x.softmax(-1), torch.randn(3, 5))

    def test_dynamic_batch(check):
        check(torch.nn.Linear(4, 8), torch.randn(3, 4),
              dynamic_shapes=({0: Dim("batch")},), also=[(torch.randn(17, 4),)])
"""

import json
import shlex
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import torch
from torch.utils import _pytree as pytree

import ingot
from bench.accuracy import Copier, Mismatch, compare, poisoned_allocations
from bench.toolchain import compiler_path
from oracle import Call, Outcome, run_eager, run_wide

__all__ = ["Call", "Checker", "Compiled", "run_ingot"]

Program = torch.nn.Module | Callable[..., Any]

COMMAND_TIMEOUT_S = 600


def run_ingot(
    *arguments: object, status: int = 0, cwd: Path | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs the `ingot` command and fails the test unless it exits with `status`."""
    command = [str(compiler_path()), *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=cwd, timeout=COMMAND_TIMEOUT_S
    )
    if done.returncode != status:
        pytest.fail(
            f"{shlex.join(command)}\nexited with {done.returncode}, not {status}:\n{done.stderr}",
            pytrace=False,
        )
    return done


@dataclass(frozen=True)
class Compiled:
    """An archive and the library made from it."""

    archive: Path
    library: Path
    target: str
    flags: tuple[str, ...]

    def inspect(self) -> dict[str, Any]:
        return json.loads(run_ingot("inspect", self.library, "--json").stdout)

    def emit(self, stage: str) -> str:
        options = ("--target", self.target, *self.flags)
        return run_ingot("compile", self.archive, "--emit", stage, *options).stdout


def _as_module(program: Program) -> torch.nn.Module:
    if isinstance(program, torch.nn.Module):
        return program
    # A static method keeps the function's own parameter names, which `dynamic_shapes` refers to.
    return type("Function", (torch.nn.Module,), {"forward": staticmethod(program)})()


class Checker:
    """Compiles for one target into one folder."""

    def __init__(self, target: str, folder: Path) -> None:
        self.target = target
        self.device = "cpu" if target == "cpu" else "cuda"
        self._folder = folder
        self._count = 0

    def __call__(
        self,
        program: Program,
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        dynamic_shapes: Any = None,
        strict: bool = False,
        also: Sequence[tuple[Any, ...] | Call] = (),
        flags: Sequence[str] = (),
        exact: bool = False,
    ) -> Compiled:
        """Checks that `program`, compiled, does what it does in eager.

        It is exported on `args` and `kwargs`, then called on those and on each of `also`, in order
        and on one instance, so state carries over. After each call the outputs, the inputs and the
        state are compared. `exact` asks for equal floats, for programs that only move data or
        that mean something else in a wider dtype. Pass CPU tensors, whatever the target.
        """
        module = _as_module(program)
        # Export may write to tensors that are neither parameters nor buffers.
        pristine = Copier().module(module)
        archive = self.export(
            module, *args, kwargs=kwargs, dynamic_shapes=dynamic_shapes, strict=strict
        )
        compiled = self.compile(archive, *flags)
        first = Call(args, kwargs or {})
        calls = [first, *(call if isinstance(call, Call) else Call(call) for call in also)]
        self.compare(compiled, pristine, calls, exact=exact)
        return compiled

    def export(
        self,
        program: Program,
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        dynamic_shapes: Any = None,
        strict: bool = False,
    ) -> Path:
        """Saves `program` as an archive."""
        args, kwargs = Copier().tree((args, dict(kwargs or {})))
        with torch.no_grad():
            exported = torch.export.export(
                _as_module(program), args, kwargs, dynamic_shapes=dynamic_shapes, strict=strict
            )
        archive = self._new_folder() / "model.pt2"
        torch.export.save(exported, archive)
        return archive

    def compile(self, archive: Path, *flags: str) -> Compiled:
        library = self._new_folder() / "libmodel.so"
        run_ingot("compile", archive, "-o", library, "--target", self.target, *flags)
        return Compiled(archive, library, self.target, flags)

    def require_device(self) -> None:
        """Skips the rest of the test if this machine cannot run the target's libraries."""
        if self.device == "cuda" and not torch.cuda.is_available():
            pytest.skip(f"compiled for {self.target}, but there is no GPU to run it on")

    def load(self, compiled: Compiled) -> ingot.Model:
        self.require_device()
        return ingot.load(compiled.library)

    def compare(
        self, compiled: Compiled, program: Program, calls: Sequence[Call], exact: bool = False
    ) -> None:
        """Makes the calls on a fresh instance of the library and reports every difference."""
        model = self.load(compiled)
        module = _as_module(program)
        eager = run_eager(module, calls)
        wide = [None] * len(calls) if exact else run_wide(module, calls)
        problems = []
        for index, call in enumerate(calls):
            args, kwargs = Copier(device=self.device).tree((call.args, dict(call.kwargs)))
            with poisoned_allocations():
                outputs = model(*args, **kwargs)
            model.synchronize()
            actual = Outcome(outputs, (args, kwargs), model.state(), [])
            problems += [
                f"call {index}: {problem}"
                for problem in _differences(actual, eager[index], wide[index])
            ]
        if problems:
            pytest.fail("\n".join([*problems, f"archive: {compiled.archive}"]), pytrace=False)

    def _new_folder(self) -> Path:
        # The loader would mistake a new library at an old path for the one it already has.
        self._count += 1
        folder = self._folder / str(self._count)
        folder.mkdir()
        return folder


def _differences(actual: Outcome, eager: Outcome, wide: Outcome | None) -> Iterator[str]:
    yield from _tree_differences("output", actual.outputs, eager.outputs, wide and wide.outputs)
    yield from _tree_differences("input", actual.inputs, eager.inputs, wide and wide.inputs)
    for names in eager.written:
        if not names & actual.state.keys():
            yield f"eager writes {min(names)}, but the library's state is {sorted(actual.state)}"
    # State that export lifted out of a Python object has no counterpart by name.
    for name in sorted(actual.state.keys() & eager.state.keys()):
        state = torch.as_tensor(actual.state[name])
        yield from _tree_differences(name, state, eager.state[name], wide and wide.state[name])


def _tree_differences(what: str, actual: Any, eager: Any, wide: Any) -> Iterator[str]:
    leaves, structure = pytree.tree_flatten(actual)
    expected, expected_structure = pytree.tree_flatten_with_path(eager)
    if structure != expected_structure:
        yield f"{what} has the structure {structure}, but eager's is {expected_structure}"
        return
    wide_leaves = [None] * len(leaves) if wide is None else pytree.tree_leaves(wide)
    for leaf, (path, want), reference in zip(leaves, expected, wide_leaves, strict=True):
        name = what + pytree.keystr(path)
        if isinstance(want, torch.Tensor):
            try:
                compare(name, torch.as_tensor(leaf), want, reference)
            except Mismatch as mismatch:
                yield str(mismatch)
        elif type(leaf) is not type(want) or leaf != want:
            yield f"{name} is {leaf!r}, but eager's is {want!r}"
