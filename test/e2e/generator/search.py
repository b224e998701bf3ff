"""Compiles many programs as one module, finds those that differ from eager, and shrinks them."""

import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch.export import Dim

import ingot
from bench.accuracy import poisoned_allocations
from bench.toolchain import compiler_path
from generator.builder import Builder
from generator.program import Program, Source, as_function, is_static
from generator.reference import Undefined, expectations

COMPILE_TIMEOUT_S = 300

Run = Callable[[list[torch.Tensor]], list[list[torch.Tensor]]]
State = Callable[[], Mapping[str, torch.Tensor]]


@dataclass(frozen=True)
class Failure:
    program: Program
    # "differs", "fails to compile" or "fails to run"
    kind: str
    detail: str

    def __str__(self) -> str:
        return f"This program {self.kind}: {self.detail}\n{self.program}"


class _Bundle(torch.nn.Module):
    def __init__(self, programs: Sequence[Program], rewrite: Callable[[str], str]) -> None:
        super().__init__()
        self.programs = programs
        self.functions = [as_function(rewrite(program.text())) for program in programs]
        for program, source in self._sources(buffer=True):
            self.register_buffer(self._key(program, source), source.make(program.seed, 0))

    def _sources(self, buffer: bool) -> list[tuple[Program, Source]]:
        return [
            (p, source) for p in self.programs for source in p.sources if source.buffer == buffer
        ]

    @staticmethod
    def _key(program: Program, source: Source) -> str:
        return f"seed{program.seed}_{source.name}"

    def _inputs(self, call: int) -> list[torch.Tensor]:
        return [source.make(program.seed, call) for program, source in self._sources(buffer=False)]

    def _by_program(
        self, inputs: Sequence[torch.Tensor], buffer: Callable[[str], torch.Tensor]
    ) -> list[dict[str, torch.Tensor]]:
        rest = iter(inputs)
        return [
            {s.name: buffer(self._key(p, s)) if s.buffer else next(rest) for s in p.sources}
            for p in self.programs
        ]

    def forward(self, inputs: list[torch.Tensor]) -> list[list[torch.Tensor]]:
        arguments = self._by_program(inputs, lambda key: getattr(self, key))
        results = [f(**named) for f, named in zip(self.functions, arguments, strict=True)]
        # PyTorch cannot save a module that returns nothing.
        return [*results, [torch.zeros(1)]]

    def export(self) -> torch.export.ExportedProgram:
        axes = [
            {axis: Dim.DYNAMIC for axis, size in enumerate(source.shape) if not is_static(size)}
            for _, source in self._sources(buffer=False)
        ]
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            return torch.export.export(
                self, (self._inputs(0),), dynamic_shapes=(axes,) if any(axes) else None
            )

    def differences(self, run: Run, state: State, device: str) -> list[Failure]:
        expected = [expectations(program) for program in self.programs]
        found: dict[Program, Failure] = {}
        for call in range(2):
            inputs = [tensor.to(device) for tensor in self._inputs(call)]
            with poisoned_allocations():
                outputs = run(inputs)
            buffers = dict(self.named_buffers()) | dict(state())
            sources = self._by_program(inputs, buffers.__getitem__)
            for index, program in enumerate(self.programs):
                actual = [
                    *sources[index].items(),
                    *zip(program.outputs, outputs[index], strict=True),
                ]
                for name, tensor in actual:
                    wanted = expected[index][call].get(name)
                    if wanted and (how := wanted.difference(torch.as_tensor(tensor).cpu())):
                        failure = Failure(program, "differs", f"after call {call}, {name} {how}")
                        found.setdefault(program, failure)
        return list(found.values())


@dataclass
class Search:
    """`rewrite` changes the text that is compiled, to plant a bug."""

    target: str
    flags: Sequence[str] = ()
    rewrite: Callable[[str], str] = str
    # The programs that PyTorch cannot export, or whose export is itself unlike eager.
    skipped: list[Program] = field(default_factory=list)

    @property
    def can_run(self) -> bool:
        """Without the target's GPU, programs are only compiled."""
        return self.target == "cpu" or torch.cuda.is_available()

    def failures(self, programs: Sequence[Program]) -> Iterator[Failure]:
        found = self._attempt(programs)
        if len(programs) == 1:
            if found is None or (found and not self._exports_faithfully(programs[0])):
                self.skipped.append(programs[0])
            else:
                yield from found
        elif found and found[0].kind == "differs":
            for failure in found:
                skipped = len(self.skipped)
                alone = list(self.failures([failure.program]))
                if len(self.skipped) == skipped:
                    # One that fails only in company is reported as it is.
                    yield from alone or [failure]
        elif found != []:
            yield from self.failures(programs[: len(programs) // 2])
            yield from self.failures(programs[len(programs) // 2 :])

    def shrink(self, failure: Failure) -> Failure:
        """A program that fails in the same way, and no longer does if any one part goes."""
        program = failure.program
        builder = Builder.replay(program)
        values = {s.name: given for s in program.steps if (given := builder.as_source(s.name))}
        probe = Search(self.target, self.flags, self.rewrite)
        for candidate in program.smaller(values):
            try:
                expectations(candidate)
            except Undefined:
                continue
            for smaller in probe.failures([candidate]):
                if smaller.kind == failure.kind:
                    return self.shrink(smaller)
        return failure

    def _attempt(self, programs: Sequence[Program]) -> list[Failure] | None:
        bundle = _Bundle(programs, self.rewrite)
        with tempfile.TemporaryDirectory(prefix="ingot-generated-") as folder:
            archive, library = Path(folder, "model.pt2"), Path(folder, "libmodel.so")
            try:
                with warnings.catch_warnings(action="ignore"):
                    torch.export.save(bundle.export(), archive)
            except Exception:
                return None
            if problem := self._compile(archive, library):
                return [Failure(programs[0], "fails to compile", problem)]
            if not self.can_run:
                return []
            device = "cpu" if self.target == "cpu" else "cuda"
            try:
                with ingot.load(library) as model:
                    return bundle.differences(model, model.state, device)
            except (ingot.InputError, ingot.FaultError) as error:
                return [Failure(programs[0], "fails to run", str(error))]

    def _compile(self, archive: Path, library: Path) -> str | None:
        command = [compiler_path(), "compile", archive, "-o", library, "--target", self.target]
        try:
            done = subprocess.run(
                [*command, *self.flags], capture_output=True, text=True, timeout=COMPILE_TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            return f"no result in {COMPILE_TIMEOUT_S} s"
        return f"exit {done.returncode}: {done.stderr[:1000]}" if done.returncode else None

    @staticmethod
    def _exports_faithfully(program: Program) -> bool:
        try:
            module = _Bundle([program], str).export().module()
            bundle = _Bundle([program], str)
            return not bundle.differences(module, lambda: dict(module.named_buffers()), "cpu")
        except Exception:
            return False
