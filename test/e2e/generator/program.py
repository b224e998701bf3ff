"""A generated program: lines of Python over named tensors, and the smaller programs within it."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

# A program is called twice, on one instance. These are the sizes of its dynamic axes.
DYNAMIC = (7, 18)

# An axis's size in each call.
Size = tuple[int, int]
Shape = tuple[Size, ...]

NAMESPACE: dict[str, Any] = {"torch": torch, "F": torch.nn.functional}


def is_static(size: Size) -> bool:
    return size[0] == size[1]


@dataclass(frozen=True)
class Source:
    """An input or a buffer. It holds whole numbers from -3 to 3, or positions under `below`."""

    name: str
    shape: Shape
    dtype: torch.dtype
    buffer: bool = False
    transposed: bool = False
    below: int | None = None
    distinct: bool = False

    def make(self, seed: int, call: int) -> torch.Tensor:
        random = torch.Generator().manual_seed((seed * 1000 + int(self.name[1:])) * 2 + call)
        shape = [size[call] for size in self.shape]
        if self.below and self.distinct:
            return torch.randperm(self.below, generator=random)[: shape[0]].clone()
        low, high = (0, self.below) if self.below else (-3, 4)
        values = torch.randint(low, high, shape, generator=random)
        values = values > 0 if self.dtype == torch.bool else values.to(self.dtype)
        return values.mT.contiguous().mT if self.transposed else values

    def __str__(self) -> str:
        sizes = ", ".join(str(a) if a == b else f"{a} then {b}" for a, b in self.shape)
        traits = [trait for trait in ("buffer", "transposed", "distinct") if getattr(self, trait)]
        traits += [f"below {self.below}"] if self.below else []
        return " ".join([f"{self.name}: {self.dtype}[{sizes}]", *traits])


@dataclass(frozen=True)
class Step:
    """`name = code`. It `rounds` even on whole numbers, or `jumps` on a small change in them."""

    name: str
    code: str
    rounds: bool = False
    jumps: bool = False

    @property
    def reads(self) -> list[str]:
        """The tensor that it writes comes first."""
        names = re.findall(r"\b[xv]\d+\b", self.code)
        return names[-1:] + names[:-1] if "out=" in self.code else names

    @property
    def writes(self) -> bool:
        """Whether it changes the first tensor that it reads."""
        return re.match(r"\(?\w+\.\w+_\(", self.code) is not None or "out=" in self.code


@dataclass(frozen=True)
class Program:
    seed: int
    sources: tuple[Source, ...]
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]

    def text(self) -> str:
        lines = [f"def program({', '.join(source.name for source in self.sources)}):"]
        lines += [f"    {step.name} = {step.code}" for step in self.steps]
        return "\n".join([*lines, f"    return [{', '.join(self.outputs)}]"])

    def __str__(self) -> str:
        notes = [f"seed {self.seed}", *self.sources]
        return "\n".join([*(f"# {note}" for note in notes), self.text()])

    def without(self, name: str) -> "Program":
        """Drops a step and all that follow from it. Its operands are returned instead."""
        gone, steps, loose = {name}, [], []
        for step in self.steps:
            if gone.intersection([step.name, *step.reads]):
                gone.add(step.name)
                loose += [read for read in step.reads if read.startswith("v")]
            else:
                steps.append(step)
        outputs = dict.fromkeys(n for n in (*self.outputs, *loose) if n not in gone)
        return replace(self, steps=tuple(steps), outputs=tuple(outputs)).pruned()

    def given(self, source: Source) -> "Program":
        """Takes as an input what the step of that name computed."""
        steps = tuple(step for step in self.steps if step.name != source.name)
        return replace(self, sources=(*self.sources, source), steps=steps).pruned()

    def pruned(self) -> "Program":
        needed, steps = set(self.outputs), []
        for step in reversed(self.steps):
            if step.writes or step.name in needed:
                needed.update(step.reads)
                steps.append(step)
        sources = tuple(source for source in self.sources if source.name in needed)
        return replace(self, sources=sources, steps=tuple(reversed(steps)))

    def smaller(self, values: Mapping[str, Source]) -> Iterator["Program"]:
        """`values` has an input that could stand for each step's result."""
        if len(self.outputs) > 1:
            yield from (replace(self, outputs=(name,)).pruned() for name in self.outputs)
        for step in reversed(self.steps):
            yield self.without(step.name)
            if step.name in values:
                yield self.given(values[step.name])
        for name in self.outputs:
            yield replace(self, outputs=tuple(n for n in self.outputs if n != name)).pruned()


def as_function(text: str) -> Callable[..., list[torch.Tensor]]:
    scope = dict(NAMESPACE)
    exec(text, scope)
    return scope["program"]
