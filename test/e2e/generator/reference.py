"""Runs a program in eager, and works out how far a right answer may be from eager's.

Arithmetic on small whole numbers gives the same bits in any order and at any precision, so most
results must be equal. For the rest, the program runs again with an error of one rounding added
after each step, which shows how much the later steps magnify it.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass

import torch

from generator.program import NAMESPACE, Program, Source, Step

NOISY_RUNS = 3
MARGIN = 6


class Trust(enum.IntEnum):
    EXACT = 0
    CLOSE = 1
    # A comparison of rounded numbers, say, which may rightly come out either way.
    NONE = 2


class Undefined(Exception):
    """Eager refuses the step, or does not promise what it does."""


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata


def shares_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return _storage(a) == _storage(b)


def _overlaps_itself(tensor: torch.Tensor) -> bool:
    reach = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def _largest(tensor: torch.Tensor) -> float:
    return tensor.double().abs().max().item() if tensor.numel() else 0.0


def _trust_in_values(tensor: torch.Tensor) -> Trust:
    if not tensor.is_floating_point():
        return Trust.EXACT
    largest = _largest(tensor)
    # Fusion may skip an overflow of float16.
    if not largest < 3e4:
        return Trust.NONE
    limit = 128 if tensor.dtype == torch.bfloat16 else 1024
    return Trust.EXACT if largest < limit and tensor.equal(tensor.round()) else Trust.CLOSE


class Interpreter:
    """Steps through one call. `runs[0]` has eager's values, and the others have noise."""

    def __init__(self, noisy_runs: int = 0) -> None:
        self.runs: list[dict[str, torch.Tensor]] = [{} for _ in range(1 + noisy_runs)]
        self._trust: dict[int, Trust] = {}
        # No storage's address may be reused while it is a key above.
        self._alive: list[torch.Tensor] = []
        self._noise = torch.Generator().manual_seed(0)

    def __getitem__(self, name: str) -> torch.Tensor:
        return self.runs[0][name]

    def trust(self, name: str) -> Trust:
        return self._trust.get(_storage(self[name]), Trust.EXACT)

    def define(self, source: Source, seed: int, call: int) -> None:
        for run in self.runs:
            run[source.name] = source.make(seed, 0 if source.buffer else call)

    def run(self, step: Step) -> None:
        operands = [self[name] for name in step.reads]
        if step.writes and (
            _overlaps_itself(operands[0])
            or any(
                shares_memory(operands[0], self[name]) and f"{name}.clone()" not in step.code
                for name in step.reads[1:]
                if "_foreach_" not in step.code or name != step.reads[0]
            )
        ):
            raise Undefined(step.code)
        try:
            # On a Xeon, oneDNN has given an impossible sum for a grouped bf16 convolution.
            with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None):
                for run in self.runs:
                    run[step.name] = eval(step.code, NAMESPACE, run)
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            raise Undefined(step.code) from error
        result = self[step.name]
        self._alive.append(result)
        if not step.writes and any(shares_memory(result, operand) for operand in operands):
            return

        trust = max(map(self.trust, step.reads), default=Trust.EXACT)
        if step.rounds:
            trust = max(trust, Trust.CLOSE)
        if trust != Trust.EXACT and (step.jumps or not result.is_floating_point()):
            trust = Trust.NONE
        trust = self._trust[_storage(result)] = max(trust, _trust_in_values(result))
        if trust == Trust.CLOSE:
            self._add_noise(step.name, [result, *operands])

    def _add_noise(self, name: str, involved: list[torch.Tensor]) -> None:
        floats = [tensor for tensor in involved if tensor.is_floating_point()]
        size = max(torch.finfo(t.dtype).eps for t in floats) * max(map(_largest, floats))
        for run in self.runs[1:]:
            signs = torch.randint(2, run[name].shape, generator=self._noise) * 2 - 1
            run[name].add_(signs.double() * size)


@dataclass(frozen=True)
class Expected:
    value: torch.Tensor
    tolerance: float

    def difference(self, actual: torch.Tensor) -> str | None:
        value = self.value
        if (actual.dtype, actual.shape) != (value.dtype, value.shape):
            return f"is {actual.dtype}{list(actual.shape)}, not {value.dtype}{list(value.shape)}"
        wrong = actual != value
        if self.tolerance:
            wrong = ~((actual.double() - value.double()).abs() <= self.tolerance)
        if not wrong.any():
            return None
        first = tuple(wrong.nonzero()[0].tolist())
        return (
            f"differs in {int(wrong.sum())} of {list(value.shape)}: at {list(first)} it is "
            f"{actual[first].item()}, not {value[first].item()} within {self.tolerance:.2g}"
        )


def expectations(program: Program) -> list[Mapping[str, Expected]]:
    """For each call, what the outputs, inputs and buffers hold afterwards, as far as is known."""
    interpreter = Interpreter(NOISY_RUNS)
    calls = []
    for call in range(2):
        for source in program.sources:
            if call == 0 or not source.buffer:
                interpreter.define(source, program.seed, call)
        for step in program.steps:
            interpreter.run(step)
        expected = {}
        for name in (*program.outputs, *(source.name for source in program.sources)):
            value, trust = interpreter[name], interpreter.trust(name)
            errors = [_largest(run[name].double() - value.double()) for run in interpreter.runs]
            if trust != Trust.NONE and all(error < torch.inf for error in errors):
                tolerance = MARGIN * max(errors) if trust == Trust.CLOSE else 0.0
                expected[name] = Expected(value.clone(), tolerance)
        calls.append(expected)
    return calls
