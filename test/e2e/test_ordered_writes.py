"""What `--no-functionalize` keeps, all the way to the launches, and what is done in place."""

import pytest
import torch


def program(x, y):
    y.cosh()
    first, twin = y.tanh(), y.tanh()
    x[0].mul_(2)
    between = x.sin()
    x[1].add_(first[0])
    (y + 1).neg_()
    return between * twin


def launches(compiled):
    return [{origin["node"] for origin in k["origins"]} for k in compiled.inspect()["kernels"]]


@pytest.mark.parametrize("options", [(), ("--dce",), ("--cse",), ("--dce", "--cse")], ids=str)
def test_dead_and_repeated_operators_go_only_on_request(check, options):
    compiled = check(program, *torch.randn(2, 3, 40), flags=("--no-functionalize", *options))
    prim = compiled.emit("prim")
    assert prim.count("prim.map tanh") == (1 if "--cse" in options else 2)
    assert prim.count("prim.store") == 4
    assert "prim.scatter" not in prim

    nodes = launches(compiled)
    assert any("cosh" in launch for launch in nodes) == ("--dce" not in options)
    last = [
        max(i for i, launch in enumerate(nodes) if node in launch)
        for node in ("mul_", "sin", "add_", "neg_")
    ]
    assert last == sorted(set(last))
    assert "copy" not in [kernel["kind"] for kernel in compiled.inspect()["kernels"]]


def test_a_cache_is_written_where_it_lies(check):
    def step(cache, position, new):
        return cache.index_copy_(1, position, new).sum(1)

    args = torch.randn(2, 4096, 8), torch.tensor([5]), torch.randn(2, 1, 8)
    compiled = check(step, *args, flags=["--no-functionalize"])
    assert compiled.inspect()["workspace_bytes"] < args[0].nbytes // 2


def test_functionalization_puts_a_write_back_in_place(check):
    def program(x, y):
        x.mul_(2).add_(y)
        return y.sum(0)

    compiled = check(program, *torch.randn(2, 64, 40))
    assert compiled.inspect()["workspace_bytes"] < 64 * 40 * 4
    assert "copy" not in [kernel["kind"] for kernel in compiled.inspect()["kernels"]]
