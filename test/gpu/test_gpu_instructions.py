"""That 16-bit products use Hopper's tensor cores and its copy engine. These need no GPU."""

import pytest
import torch

from bench import toolchain

pytestmark = pytest.mark.parametrize("target", ["sm_90a"])


def compile_linear(check, dtype):
    layer = torch.nn.Sequential(torch.nn.Linear(256, 512, dtype=dtype), torch.nn.GELU())
    return check.compile(check.export(layer, torch.randn(384, 256, dtype=dtype)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_linear_layer_is_one_kernel_with_wgmma_and_tma(check, dtype):
    compiled = compile_linear(check, dtype)
    assert len(compiled.inspect()["kernels"]) == 1
    ptx = compiled.emit("ptx")
    assert "wgmma.mma_async" in ptx
    assert "cp.async.bulk.tensor" in ptx

    counts = toolchain.count_sass(compiled.library, ["HGMMA", "UTMALDG"])
    if counts is None:
        pytest.skip("the PTX is as it should be, but there is no cuobjdump to read the SASS")
    assert all(counts.values()), counts


def test_float32_stays_off_the_tensor_cores(check):
    ptx = compile_linear(check, torch.float32).emit("ptx")
    assert "wgmma.mma_async" not in ptx
    assert "mma.sync" not in ptx
