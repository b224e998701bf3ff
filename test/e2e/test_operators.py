"""Calls every functional row of the operator table, one family to a library."""

import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers.integrations.moe  # noqa: F401 (registers its custom operator)
from torch.utils import _pytree as pytree

from harness import Checker
from operator_batch import Batch
from operator_examples import EXAMPLES
from oracle import Call

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TABLE = Path(__file__).parents[2] / "lib/Dialect/Aten/ops"
PYTORCH = sorted({path.stem for path in TABLE.glob("*.def")} - {"Views", "Internal"})
# test_random.py and test_data_dependent.py call the other two.
FAMILIES = [family for family in PYTORCH if family not in ("Random", "Selection")]
# The other dtypes matter where types promote, wrap or decide which primitive applies.
CASES = [
    *itertools.product(FAMILIES, ["float32", "bfloat16", "int64"]),
    *itertools.product(
        ["Arithmetic", "Comparison", "Indexing", "Reduction"],
        ["float16", "float64", "uint8", "bool"],
    ),
]

# The other results of these exist only for eager's backward pass.
FIRST_RESULT_ONLY = re.compile("embedding_bag|flash_attention")


# Eager takes integers for these too, but ingot refuses them.
FLOATS_ONLY = re.compile("^rnn_|^gru|^lstm|_backward|affine_grid|linear[123]d|cubic|_loss")


def rows(family: str) -> Iterator[tuple[Any, str]]:
    """Each row's operator, and its schema as the table spells it."""
    text = (TABLE / f"{family}.def").read_text()
    for literals in re.findall(
        r'^OPERATOR\S*?\((?:\w+,\s+)?((?:"(?:[^"\\]|\\.)*"\s*)+)\)', text, re.M
    ):
        schema = re.sub(r'"\s*\n\s*"', "", literals)[1:-1].replace('\\"', '"')
        schema = schema if "::" in schema else f"aten::{schema}"
        namespace, name, *overload = re.split(r"::|\.", schema.partition("(")[0])
        # Eager has no float64 form of these. test_quantized_operators.py calls them.
        if name in ("_scaled_mm", "_weight_int8pack_mm"):
            continue
        packet = getattr(getattr(torch.ops, namespace), name)
        yield getattr(packet, overload[0] if overload else "default"), schema


def run(op: Any, *args: Any, **kwargs: Any) -> Any:
    result = op(*args, **kwargs)
    if "empty" in op.__name__:
        return torch.zeros_like(result, memory_format=torch.contiguous_format)
    return result[0] if FIRST_RESULT_ONLY.search(op.__name__) else result


def fits(op: Any, call: Call) -> bool:
    """Eager converts between tensors and numbers, so it accepts calls to the wrong overload."""
    return all(
        isinstance(value, torch.Tensor) == (str(parameter.type) in ("Tensor", "Optional[Tensor]"))
        for parameter, value in zip(op._schema.arguments, call.args, strict=False)
        if value is not None
    )


def cast(call: Call, dtype: torch.dtype) -> Call:
    @functools.cache
    def convert(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dtype != torch.float32:
            return tensor
        if dtype.is_floating_point:
            return tensor.to(dtype)
        return tensor.nan_to_num(0, 9, -9).round().long().to(dtype)

    return Call(*pytree.tree_map_only(torch.Tensor, convert, (call.args, dict(call.kwargs))))


def batch_of(family: str, dtype: torch.dtype) -> Batch:
    batch = Batch()
    for op, _ in rows(family):
        if not dtype.is_floating_point and FLOATS_ONLY.search(op.__name__):
            continue
        for index, call in enumerate(EXAMPLES[op.overloadpacket.__name__]):
            has_floats = any(
                isinstance(leaf, torch.Tensor) and leaf.dtype == torch.float32
                for leaf in pytree.tree_leaves((call.args, call.kwargs))
            )
            if fits(op, call) and (has_floats or dtype == torch.float32):
                batch.offer(f"{op.__name__} {index}", functools.partial(run, op), cast(call, dtype))
    return batch


@pytest.mark.parametrize("family", PYTORCH)
def test_rows_are_pytorchs_schemas(family: str) -> None:
    for op, schema in rows(family):
        assert schema == str(op._schema)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_row_has_an_example(family: str) -> None:
    labels = batch_of(family, torch.float32).labels + batch_of(family, torch.bfloat16).labels
    called = {label.split()[0] for label in labels}
    assert called == {op.__name__ for op, _ in rows(family)}


@pytest.mark.parametrize(("family", "dtype"), CASES)
def test_family(check: Checker, family: str, dtype: str) -> None:
    batch_of(family, getattr(torch, dtype)).check(check)
