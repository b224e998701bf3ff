"""Compiles many programs as one module, finds those that differ from eager, and shrinks them."""

import functools
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch.export import Dim

import ingot
from bench.accuracy import poisoned_allocations
from bench.toolchain import compiler_path
from generator.builder import Builder
from generator.program import Program, Source, as_function, is_static
from generator.reference import Expected, Undefined, expectations

COMPILE_TIMEOUT_S = 300

Run = Callable[[list[torch.Tensor]], list[list[torch.Tensor]]]
State = Callable[[], Mapping[str, torch.Tensor]]
Route = tuple[str, ...]
# What each named tensor of each program holds after each call.
Observed = dict[tuple[Program, int, str], torch.Tensor]


@dataclass(frozen=True)
class Failure:
    program: Program
    # "differs", "fails to compile" or "fails to run"
    kind: str
    detail: str
    route: Route

    def __str__(self) -> str:
        return f"With flags {list(self.route)}, this {self.kind}: {self.detail}\n{self.program}"


class _Bundle(torch.nn.Module):
    def __init__(self, programs: Sequence[Program]) -> None:
        super().__init__()
        self.programs = programs
        self.functions = [as_function(program.text()) for program in programs]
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

    def observe(self, run: Run, state: State, device: str) -> Observed:
        seen = {}
        for call in range(2):
            inputs = [tensor.to(device) for tensor in self._inputs(call)]
            with poisoned_allocations():
                outputs = run(inputs)
            buffers = dict(self.named_buffers()) | dict(state())
            sources = self._by_program(inputs, buffers.__getitem__)
            for program, given, results in zip(self.programs, sources, outputs, strict=False):
                for name, tensor in (*given.items(), *zip(program.outputs, results, strict=True)):
                    seen[program, call, name] = torch.as_tensor(tensor).to("cpu", copy=True)
        return seen

    @functools.cached_property
    def _expected(self) -> dict[Program, list[Mapping[str, Expected]]]:
        return {program: expectations(program) for program in self.programs}

    def differences(self, seen: Observed) -> dict[Program, str]:
        found: dict[Program, str] = {}
        for (program, call, name), tensor in seen.items():
            wanted = self._expected[program][call].get(name)
            if wanted and (how := wanted.difference(tensor)):
                found.setdefault(program, f"after call {call}, {name} {how}")
        return found


def _can_export(program: Program) -> bool:
    try:
        _Bundle([program]).export()
    except Exception:
        return False
    return True


def _changed_bits(seen: Observed, first: Observed) -> dict[Program, str]:
    def bits(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point():
            return tensor
        return torch.where(tensor.isnan(), torch.nan, tensor.double()).view(torch.int64)

    return {
        program: f"after call {call}, {name} has other bits than on the first route"
        for (program, call, name), tensor in seen.items()
        if not bits(tensor).equal(bits(first[program, call, name]))
    }


@dataclass
class Search:
    """Each route is the flags of one library. Those under eager numerics must agree to the bit."""

    target: str
    routes: Sequence[Route] = ((),)
    compiler: Path = field(default_factory=compiler_path)
    # The programs that PyTorch cannot export, or whose export is itself unlike eager.
    skipped: list[Program] = field(default_factory=list)

    @property
    def can_run(self) -> bool:
        """Without the target's GPU, programs are only compiled."""
        return self.target == "cpu" or torch.cuda.is_available()

    def failures(self, programs: Sequence[Program]) -> Iterator[Failure]:
        found = self._attempt(programs) if programs else []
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
        elif found is None and (unfit := [p for p in programs if not _can_export(p)]):
            self.skipped += unfit
            yield from self.failures([p for p in programs if p not in unfit])
        elif found != []:
            yield from self.failures(programs[: len(programs) // 2])
            yield from self.failures(programs[len(programs) // 2 :])

    def shrink(self, failure: Failure) -> Failure:
        """A program that fails in the same way, and no longer does if any one part goes."""
        program = failure.program
        builder = Builder.replay(program)
        values = {s.name: given for s in program.steps if (given := builder.as_source(s.name))}
        probe = replace(self, skipped=[])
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
        bundle = _Bundle(programs)
        with tempfile.TemporaryDirectory(prefix="ingot-generated-") as folder:
            archive = Path(folder, "model.pt2")
            try:
                with warnings.catch_warnings(action="ignore"):
                    torch.export.save(bundle.export(), archive)
            except Exception:
                return None
            first_eager = None
            for index, route in enumerate(self.routes):
                library = Path(folder, f"lib{index}.so")
                if problem := self._compile(archive, library, route):
                    return [Failure(programs[0], "fails to compile", problem, route)]
                if not self.can_run:
                    continue
                try:
                    seen = self._observe(bundle, library)
                except (ingot.InputError, ingot.FaultError) as error:
                    return [Failure(programs[0], "fails to run", str(error), route)]
                found = bundle.differences(seen)
                if "eager" in route:
                    first_eager = first_eager or seen
                    found = _changed_bits(seen, first_eager) | found
                if found:
                    return [Failure(p, "differs", detail, route) for p, detail in found.items()]
        return []

    def _observe(self, bundle: _Bundle, library: Path) -> Observed:
        with ingot.load(library) as model:
            seen = bundle.observe(model, model.state, "cpu" if self.target == "cpu" else "cuda")
            model.synchronize()
        return seen

    def _compile(self, archive: Path, library: Path, route: Route) -> str | None:
        command = [self.compiler, "compile", archive, "-o", library, "--target", self.target]
        try:
            done = subprocess.run(
                [*command, *route], capture_output=True, text=True, timeout=COMPILE_TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            return f"no result in {COMPILE_TIMEOUT_S} s"
        return f"exit {done.returncode}: {done.stderr[:1000]}" if done.returncode else None

    @staticmethod
    def _exports_faithfully(program: Program) -> bool:
        try:
            module, bundle = _Bundle([program]).export().module(), _Bundle([program])
            seen = bundle.observe(module, lambda: dict(module.named_buffers()), "cpu")
            return not bundle.differences(seen)
        except Exception:
            return False
