"""`--precision`, whose yardstick is eager in that precision."""

import copy

import pytest
import torch


def relative_error(actual: torch.Tensor, wide: torch.Tensor) -> float:
    return ((actual.double() - wide).norm() / wide.norm()).item()


@pytest.mark.parametrize(
    ("precision", "dtype"),
    # TF32 has the significand of float16.
    [("bf16", torch.bfloat16), ("fp16", torch.float16), ("tf32", torch.float16)],
)
@torch.no_grad()
def test_a_float32_model_multiplies_in_a_narrower_type(check, precision, dtype):
    layers = torch.nn.Linear(128, 256), torch.nn.GELU(), torch.nn.Linear(256, 64)
    model, x = torch.nn.Sequential(*layers), torch.randn(300, 128)
    compiled = check.compile(check.export(model, x), "--precision", precision)
    actual = check.load(compiled)(x.to(check.device)).cpu()

    wide = copy.deepcopy(model).double()(x.double())
    with torch.autocast("cpu", dtype):
        eager = model(x)
    error = relative_error(actual, wide)
    assert actual.dtype == torch.float32
    assert error <= 2 * relative_error(eager, wide)
    # A CPU has no TF32, and stays in float32.
    assert (error > 1e-5) == (precision != "tf32" or check.device == "cuda")
