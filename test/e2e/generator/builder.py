"""Grows a program one step at a time, running each step to see that eager takes it."""

import math
import random
from collections.abc import Callable

import torch

from generator.program import DYNAMIC, Program, Shape, Size, Source, Step, is_static
from generator.reference import Interpreter, Trust, Undefined, shares_memory

MOST_ELEMENTS = 20_000
ONE = (1, 1)
FLOATS = [torch.float32] * 4 + [torch.bfloat16] * 3 + [torch.float16, torch.float64]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]


def static(*sizes: int) -> Shape:
    return tuple((size, size) for size in sizes)


def can_be_given(shape: Shape) -> bool:
    return all(is_static(size) or size == DYNAMIC for size in shape)


class Builder:
    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.random = random.Random(seed)
        self.dynamic = self.chance(0.25)
        self.float = self.random.choice(FLOATS)
        self.sources: list[Source] = []
        self.steps: list[Step] = []
        # What later steps may use. Positions are left out, so that they stay in range.
        self.values: list[str] = []
        self._calls = [Interpreter(), Interpreter()]

    # ---- Questions ----

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def shape(self, name: str) -> Shape:
        return tuple(zip(*(call[name].shape for call in self._calls), strict=True))

    def dtype(self, name: str) -> torch.dtype:
        return self._calls[0][name].dtype

    def is_contiguous(self, name: str) -> bool:
        return all(call[name].is_contiguous() for call in self._calls)

    def axis(self, name: str, fits: Callable[[Size], bool] = lambda size: True) -> int:
        axes = [axis for axis, size in enumerate(self.shape(name)) if fits(size)]
        if not axes:
            raise Undefined(f"{name} has no such axis")
        return self.random.choice(axes)

    def beside(self, target: str, name: str) -> str:
        """`name` as an operand of a write to `target`."""
        first = self._calls[0]
        return f"{name}.clone()" if shares_memory(first[target], first[name]) else name

    def as_source(self, name: str) -> Source | None:
        shape = self.shape(name)
        return Source(name, shape, self.dtype(name)) if can_be_given(shape) else None

    # ---- Operands ----

    def size(self) -> int:
        """Around the widths of vectors and tiles, and now and then 0."""
        sizes = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 8, 9, 12, 16, 16, 17, 24, 32, 33, 64]
        return 0 if self.chance(0.01) else self.random.choice(sizes)

    def rows(self) -> Size:
        return DYNAMIC if self.dynamic and self.chance(0.6) else static(self.size())[0]

    def source(self, shape: Shape, dtype: torch.dtype, buffers: float = 0.35) -> str:
        buffer = all(map(is_static, shape)) and self.chance(buffers)
        transposed = len(shape) > 1 and self.chance(0.15)
        name = self._add(Source(f"x{len(self.sources)}", shape, dtype, buffer, transposed))
        self.values.append(name)
        return name

    def positions(self, shape: Shape, size: Size, distinct: bool = False) -> str:
        if min(size) == 0:
            raise Undefined("there are no positions in an empty axis")
        name = f"x{len(self.sources)}"
        return self._add(Source(name, shape, torch.int64, below=min(size), distinct=distinct))

    def fresh(self) -> str:
        shape = [static(self.size())[0] for _ in range(self.random.choice([0, 1, 1, 1, 2, 2, 3]))]
        shape.insert(self.random.randint(0, len(shape)), self.rows())
        other = self.random.choice([*FLOATS, *INTEGERS, torch.bool])
        return self.source(tuple(shape), other if self.chance(0.25) else self.float)

    def pick(self, fits: Callable[[str], bool] = lambda name: True) -> str:
        """Prefers recent values, which makes chains for the compiler to fuse."""
        names = [name for name in self.values if fits(name)]
        if not names:
            raise Undefined("no value fits")
        return self.random.choices(names, [(i + 1) ** 2 for i in range(len(names))])[0]

    def pick_float(self) -> str:
        return self.pick(lambda name: self.dtype(name).is_floating_point)

    def like(self, shape: Shape, dtype: torch.dtype, unlike: str = "") -> str:
        """A value of this type, an earlier one if possible."""
        wanted = (shape, dtype)
        names = [n for n in self.values if (self.shape(n), self.dtype(n)) == wanted and n != unlike]
        return self.random.choice(names) if names and self.chance(0.7) else self.source(*wanted)

    def partner(self, name: str) -> str:
        """A value that broadcasts to `name`."""
        shape = self.shape(name)

        def broadcasts(other: str) -> bool:
            sizes = self.shape(other)
            pairs = zip(reversed(sizes), reversed(shape), strict=False)
            return (
                other != name and len(sizes) <= len(shape) and all(a in (b, ONE) for a, b in pairs)
            )

        if any(map(broadcasts, self.values)) and self.chance(0.75):
            return self.pick(broadcasts)
        sizes = tuple(s if can_be_given((s,)) and self.chance(0.75) else ONE for s in shape)
        return self.source(sizes[self.chance(0.3) :], self.dtype(name))

    # ---- Steps ----

    def emit(self, code: str, rounds: bool = False, jumps: bool = False) -> str:
        step = Step(f"v{len(self.steps)}", code, rounds, jumps)
        for call in self._calls:
            call.run(step)
            result = call[step.name]
            if result.numel() > MOST_ELEMENTS or result.dim() > 5:
                raise Undefined("too large")
        self.steps.append(step)
        if not step.writes and self._calls[0].trust(step.name) != Trust.NONE:
            self.values.append(step.name)
        return step.name

    def finish(self) -> Program:
        read = {name for step in self.steps for name in step.reads}
        first = self._calls[0]
        bases = {
            next(name for name in first.runs[0] if shares_memory(first[name], first[step.name]))
            for step in self.steps
            if step.writes
        }
        unseen = {step.name for step in self.steps} - (read - bases)
        outputs = [name for name in self.values if name in unseen or self.chance(0.08)]
        return Program(self.seed, tuple(self.sources), tuple(self.steps), tuple(outputs)).pruned()

    def _add(self, source: Source) -> str:
        if not can_be_given(source.shape) or math.prod(map(max, source.shape)) > MOST_ELEMENTS:
            raise Undefined(f"no input can be {source}")
        for index, call in enumerate(self._calls):
            call.define(source, self.seed, index)
        self.sources.append(source)
        return source.name

    @classmethod
    def replay(cls, program: Program) -> "Builder":
        builder = cls(program.seed)
        for source in program.sources:
            builder._add(source)
        for step in program.steps:
            for call in builder._calls:
                call.run(step)
        return builder
