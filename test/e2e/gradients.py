"""Compares the gradients of a training library with eager autograd's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import torch
from torch.utils import _pytree as pytree

from bench.accuracy import Copier, Mismatch, compare, poisoned_allocations, tensors_in, wider_dtype
from harness import Checker, Compiled, Program, _as_module
from oracle import _default_dtype

PARTITIONS = ("default", "min-cut")


@dataclass(frozen=True)
class Derivatives:
    outputs: list[torch.Tensor]
    of_inputs: list[torch.Tensor | None]
    of_parameters: dict[str, torch.Tensor | None]
    buffers: dict[str, torch.Tensor]


def _copy(args: Any, copier: Copier) -> Any:
    return pytree.tree_map_only(
        torch.Tensor, lambda x: copier.tensor(x).requires_grad_(x.requires_grad), args
    )


def _cotangent(index: int, output: torch.Tensor, narrow: torch.dtype) -> torch.Tensor:
    generator = torch.Generator().manual_seed(index)
    return torch.randn(output.shape, generator=generator).to(narrow).to(output)


def _differentiate(
    module: torch.nn.Module, args: Any, like: Derivatives | None = None
) -> Derivatives:
    outputs = tensors_in(module(*args))
    inputs, parameters = tensors_in(args), dict(module.named_parameters())
    leaves = [x for x in (*inputs, *parameters.values()) if x.requires_grad]
    roots = [(i, y) for i, y in enumerate(outputs) if y.requires_grad]
    narrow = like.outputs if like else outputs
    found = torch.autograd.grad(
        [y for _, y in roots],
        leaves,
        [_cotangent(i, y, narrow[i].dtype) for i, y in roots],
        allow_unused=True,
    )
    by_id = {id(leaf): gradient for leaf, gradient in zip(leaves, found, strict=True)}
    return Derivatives(
        [y.detach().clone() for y in outputs],
        [by_id.get(id(x)) for x in inputs],
        {name: by_id.get(id(p)) for name, p in parameters.items()},
        {name: buffer.detach().clone() for name, buffer in module.named_buffers()},
    )


def _compare_gradient(name: str, actual: Any, eager: Any, wide: Any) -> None:
    if eager is None:
        if actual is not None and actual.count_nonzero():
            raise Mismatch(f"{name} is not zero, but eager has none")
        return
    actual = torch.zeros_like(eager) if actual is None else actual.cpu()
    # A key's bias has the gradient 0, so there is no relative error, and only rounding to see.
    noise = (eager - wide).norm()
    if wide.norm() < noise / 64 and actual.shape == eager.shape and actual.norm() <= 8 * noise:
        return
    compare(name, actual, eager, wide)


class Trial:
    """A program, its archive, and what eager autograd makes of some calls of it.

    An input gets a gradient if its example requires one. The calls are made in order on one
    instance, so buffers carry over.
    """

    def __init__(
        self,
        check: Checker,
        program: Program,
        *args: Any,
        dynamic_shapes: Any = None,
        also: Sequence[tuple[Any, ...]] = (),
    ) -> None:
        self.check, self.module, self.calls = check, _as_module(program), [args, *also]
        module = Copier().module(self.module)
        self.eager = [_differentiate(module, _copy(call, Copier())) for call in self.calls]
        dtype = wider_dtype([*module.parameters(), *tensors_in(args)])
        module = Copier(dtype).module(self.module)
        with _default_dtype(dtype):
            self.wide = [
                _differentiate(module, _copy(call, Copier(dtype)), eager)
                for call, eager in zip(self.calls, self.eager, strict=True)
            ]
        self.archive = export(check, self.module, *args, dynamic_shapes=dynamic_shapes)

    def run(self, *flags: str) -> Compiled:
        compiled = self.check.compile(self.archive, "--train", *flags)
        self.compare(compiled)
        return compiled

    def run_both(self, *flags: str) -> None:
        """Compiles with each partitioner first, since without a GPU a comparison is skipped."""
        options = [("--train", "--partition", name, *flags) for name in PARTITIONS]
        for compiled in [self.check.compile(self.archive, *each) for each in options]:
            self.compare(compiled)

    def compare(self, compiled: Compiled) -> None:
        model = self.check.load(compiled)
        problems = [
            f"{' '.join(compiled.flags)}: call {index}: {problem}"
            for index in range(len(self.calls))
            for problem in self._differences(model, index)
        ]
        if problems:
            pytest.fail("\n".join([*problems, f"archive: {self.archive}"]), pytrace=False)

    def _differences(self, model: Any, call: int) -> Iterator[str]:
        eager, wide = self.eager[call], self.wide[call]
        outputs, gradients = run_backward(model, self.calls[call], self.check.device)
        inputs = [each["name"] for each in model.metadata["entries"][0]["inputs"]]
        state = model.state()
        rows = [
            *(
                (compare, f"output {i}", y.cpu(), eager.outputs[i], wide.outputs[i])
                for i, y in enumerate(outputs)
            ),
            *(
                (compare, name, state[name].cpu(), buffer, wide.buffers[name])
                for name, buffer in eager.buffers.items()
                if name in state
            ),
            *(
                (_compare_gradient, f"the gradient of {name}", gradients.get(name), *references)
                for name, *references in (
                    *zip(inputs, eager.of_inputs, wide.of_inputs, strict=True),
                    *((n, g, wide.of_parameters[n]) for n, g in eager.of_parameters.items()),
                )
            ),
        ]
        for judge, *row in rows:
            try:
                judge(*row)
            except Mismatch as mismatch:
                yield str(mismatch)


def export(check: Checker, program: Program, *args: Any, dynamic_shapes: Any = None) -> Path:
    """As `Checker.export`, with autograd on, so that the archive shows where it is off."""
    module = Copier().module(_as_module(program))
    exported = torch.export.export(module, _copy(args, Copier()), dynamic_shapes=dynamic_shapes)
    archive = check._new_folder() / "model.pt2"
    torch.export.save(exported, archive)
    return archive


def run_backward(
    model: Any, args: Any, device: str
) -> tuple[list[torch.Tensor], dict[str, torch.Tensor]]:
    """The outputs of one call, and its gradients for seeded gradients of those."""
    with poisoned_allocations(), torch.no_grad():
        outputs = tensors_in(model(*Copier(device=device).tree(args)))
        gradients = model.backward(*(_cotangent(i, y, y.dtype) for i, y in enumerate(outputs)))
    model.synchronize()
    return outputs, gradients
