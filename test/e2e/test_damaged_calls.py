"""A call that eager would reject is an error that names the operator, and never a crash."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.nn.functional as F

from bench.toolchain import compiler_path
from damaged_calls import Call, calls_in, survey
from harness import Checker, run_ingot


def program(x: torch.Tensor, w: torch.Tensor, m: torch.Tensor, i: torch.Tensor) -> Any:
    return (
        F.conv2d(x, w, stride=2, groups=2),
        F.max_pool2d(x, 2),
        F.pad(x, (1, 1, 1, 1), "reflect"),
        F.interpolate(x, scale_factor=2.0, mode="bilinear"),
        F.layer_norm(x, (6,)),
        F.scaled_dot_product_attention(x, x, x),
        F.gelu(x, approximate="tanh"),
        x.permute(0, 2, 3, 1),
        x.as_strided((3, 3), (4, 1), 2),
        x.narrow(2, 1, 2),
        x.unfold(3, 2, 2),
        x.view(torch.int16),
        x.diff(2),
        *x.topk(2, 1),
        x.sum((0, 2)),
        x[:, i],
        torch.mm(m, m),
        torch.cat([m, m], 1),
        torch.einsum("ij,jk->ik", m, m),
        torch.slice_scatter(m, m[:2].clone(), 0, 0, 2),
        m.clone().copy_(m[0]),
    )


@pytest.fixture(scope="module")
def calls(tmp_path_factory: pytest.TempPathFactory) -> list[Call]:
    inputs = torch.ones(1, 4, 6, 6), torch.ones(2, 2, 3, 3), torch.ones(3, 3), torch.ones(2).long()
    return calls_in(Checker("cpu", tmp_path_factory.mktemp("seed")).export(program, *inputs))


def passing(name: str, **value: Any) -> Callable[[Call], None]:
    return lambda call: call.argument(name).update(arg=value)


def sized(tensor: str, *sizes: int) -> Callable[[Call], None]:
    return lambda call: call.set_sizes(tensor, list(sizes))


def unrolled(call: Call) -> None:
    passing("n", as_int=2**30)(call)
    call.set_sizes("x", [1, 4, 6, 2**30 + 4])


DAMAGE = [
    ("conv2d", passing("stride", as_ints=[0, 0]), 2, "needs 'stride' to be between 1 and"),
    ("conv2d", passing("stride", as_ints=[2, 2, 2]), 3, "needs 'stride' to have one entry, or 2"),
    ("conv2d", passing("groups", as_int=1), 3, "needs 4 == 2"),
    ("conv2d", sized("conv2d", 1, 2, 9, 9), 3, "give the size 2 and the archive declares 9"),
    ("mm", sized("m", 3), 2, "needs the rank of 'self' to be 2, not 1"),
    ("gelu", passing("approximate", as_string="fast"), 2, "to be one of: none tanh"),
    ("layer_norm", passing("normalized_shape", as_ints=[6] * 5), 2, "the last sizes of 'input'"),
    ("sum", passing("dim", as_ints=[0, 4]), 3, "'dim' is 4 and the rank is 4"),
    ("permute", sized("permute", 1, 6, 6, 8), 3, "[1, 6, 6, 4] to be [1, 6, 6, 8]"),
    ("narrow", passing("start", as_int=2**63 - 1), 3, "aten.narrow.default needs"),
    ("unfold", sized("unfold", 1, 4, 6, 9, 2), 3, "[1, 4, 6, 3, 2] to be [1, 4, 6, 9, 2]"),
    ("as_strided", passing("storage_offset", as_int=140), 3, "to stay within the tensor"),
    ("as_strided", passing("stride", as_ints=[2**63 - 1, 1]), 3, "to stay within the tensor"),
    ("view", sized("view", 1, 4, 6, 24), 3, "aten.view.dtype needs the shape"),
    ("diff", unrolled, 3, "steps, which are unrolled"),
]


@pytest.mark.parametrize(("name", "damage", "status", "cause"), DAMAGE, ids=[d[0] for d in DAMAGE])
def test_the_cause_is_named(
    calls: list[Call], tmp_path: Path, name: str, damage: Any, status: int, cause: str
) -> None:
    call = next(call for call in calls if call.node["target"].split(".")[3] == name).copy()
    options = "--emit", "prim", "--target", "cpu"
    run_ingot("compile", call.write(tmp_path / "whole.pt2"), *options)
    damage(call)
    done = run_ingot("compile", call.write(tmp_path / "damaged.pt2"), *options, status=status)
    assert cause in done.stderr


def test_random_damage(calls: list[Call], tmp_path: Path) -> None:
    statuses, failures = survey(compiler_path(), calls, 150, tmp_path, ["--target", "cpu"])
    assert not failures
    assert statuses.keys() == {0, 2, 3}
