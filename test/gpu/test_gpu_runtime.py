"""Graph replay, capture, streams, threads and faults on a real driver."""

import ctypes
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.export import Dim

import ingot
from harness import Checker
from mock_driver import launches

WIDTH = 1024


class Chain(torch.nn.Module):
    """Descriptors of the input and of the workspace, loops between them, and a plain copy."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        hidden = x
        for layer in self.layers:
            hidden = torch.nn.functional.layer_norm(layer(hidden), (WIDTH,))
        return hidden, x


def rows(count: int) -> torch.Tensor:
    return torch.randn(count, WIDTH, dtype=torch.bfloat16, device="cuda")


def same(first, second) -> bool:
    return all(map(torch.equal, first, second))


@pytest.fixture(scope="module")
def library(target, tmp_path_factory):
    check = Checker(target, tmp_path_factory.mktemp("chain"))
    example = torch.randn(4096, WIDTH).bfloat16()
    archive = check.export(Chain().bfloat16(), example, dynamic_shapes=({0: Dim("rows", min=1)},))
    compiled = check.compile(archive)
    check.require_device()
    return compiled.library


@pytest.fixture
def plain(library, monkeypatch):
    """The yardstick: the same kernels, one at a time."""
    with monkeypatch.context() as patched:
        patched.setenv("INGOT_OVERLAP", "0")
        return ingot.load(library, cuda_graphs=False)


@pytest.mark.parametrize("graphs", [True, False])
def test_addresses_and_sizes_change_while_earlier_calls_run(library, plain, graphs):
    model = ingot.load(library, cuda_graphs=graphs)
    counts = [4096] * 6 + [1 + step * 397 % 9000 for step in range(40)] + [4096, 1]
    inputs = [rows(count) for count in counts]
    outputs = [model(x) for x in inputs]
    assert all(same(output, plain(x)) for output, x in zip(outputs, inputs, strict=True))


def test_a_thousand_replays_are_identical(library, plain):
    model, x = ingot.load(library), rows(300)
    expected = plain(x)
    assert all(same(model(x), expected) for _ in range(1000))


@pytest.mark.parametrize("warm", [True, False])
def test_the_caller_captures(library, plain, warm):
    model, x, graph = ingot.load(library), rows(300), torch.cuda.CUDAGraph()
    if warm:
        model(x)
    with torch.cuda.graph(graph):
        captured = model(x)
    model(rows(8000))
    x.copy_(rows(300))
    graph.replay()
    assert same(captured, plain(x))


def test_calls_on_different_streams_take_turns(library, plain):
    model, inputs = ingot.load(library), [rows(8000) for _ in range(8)]
    torch.cuda.synchronize()
    outputs = []
    for x in inputs:
        with torch.cuda.stream(torch.cuda.Stream()):
            outputs.append(model(x))
    model.synchronize()
    assert all(same(output, plain(x)) for output, x in zip(outputs, inputs, strict=True))


def test_a_call_waits_for_one_on_a_stream_that_is_gone(library, plain):
    """The driver may give a new stream the handle of one that is destroyed but still busy."""
    driver, model = ctypes.CDLL("libcuda.so.1"), ingot.load(library)
    x = rows(300)
    model(x)
    stream, kept = ctypes.c_void_p(), []
    for delay in 500_000_000, 0:
        assert driver.cuStreamCreate(ctypes.byref(stream), 1) == 0
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.value)):
            torch.cuda._sleep(delay)
            kept.append((model(x), torch.cuda.current_stream().record_event()))
        assert driver.cuStreamDestroy_v2(stream) == 0
    (_, first), (output, second) = kept
    second.synchronize()
    assert first.query()
    assert same(output, plain(x))


def test_each_threads_default_stream_has_an_id_of_its_own(library):
    """The runtime tells streams apart by it."""
    driver, per_thread = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(2)

    def identify(stream):
        torch.cuda.synchronize()
        number = ctypes.c_ulonglong()
        assert driver.cuStreamGetId(stream, ctypes.byref(number)) == 0
        return number.value

    numbers = [identify(None), identify(per_thread)]
    for _ in range(3):
        with ThreadPoolExecutor(1) as pool:
            numbers.append(pool.submit(identify, per_thread).result())
    assert len(set(numbers)) == 5
    assert numbers[:2] == [identify(None), identify(per_thread)]


def test_a_models_whole_life_disturbs_no_capture_on_another_thread(library, plain):
    driver, x, stream = ctypes.CDLL("libcuda.so.1"), rows(300), torch.cuda.Stream()
    expected = plain(x)

    def live():
        with ingot.load(library) as model, torch.cuda.stream(stream):
            return model(x)

    # This leaves memory for the outputs in PyTorch's cache, whose own allocations would break the
    # capture. torch.cuda.graph would empty that cache, so the capture is made with the driver.
    torch.cuda.synchronize()
    live()
    capturing, graph = ctypes.c_void_p(torch.cuda.Stream().cuda_stream), ctypes.c_void_p()
    global_mode = 0
    assert driver.cuStreamBeginCapture_v2(capturing, global_mode) == 0
    with ThreadPoolExecutor(1) as pool:
        output = pool.submit(live)
    assert driver.cuStreamEndCapture(capturing, ctypes.byref(graph)) == 0
    driver.cuGraphDestroy(graph)
    assert same(output.result(), expected)


def test_eight_threads(library, plain):
    inputs = [rows(100 + 500 * thread) for thread in range(8)]
    torch.cuda.synchronize()

    def work(x):
        with ingot.load(library) as model, torch.cuda.stream(torch.cuda.Stream()):
            return [model(x) for _ in range(20)][-1]

    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(work, inputs))
    assert all(same(output, plain(x)) for output, x in zip(outputs, inputs, strict=True))


def test_a_fault_is_reported_once(check):
    table = torch.nn.Embedding(10, 8)
    model = check.load(check.compile(check.export(table, torch.tensor([1, 2]))))
    model(torch.tensor([1, 10], device="cuda"))
    with pytest.raises(ingot.FaultError):
        model.synchronize()
    result = model(torch.tensor([9, 0], device="cuda"))
    model.synchronize()
    assert torch.equal(result.cpu(), table.weight[[9, 0]])


@torch.library.custom_op("shared::reverse", mutates_args=())
def reverse(x: torch.Tensor) -> torch.Tensor:
    return x.flip(0)


reverse.register_fake(torch.empty_like)

REVERSE_ON_HOST = """
#include <ingot/op.h>

ingot_status reverse(const ingot_op_call *call) {
  const DLTensor *x = call->arguments[0].as.tensor;
  int count = (int)x->shape[0];
  const ingot_op_grid grid = {{1, 1, 1}, {128, 1, 1}, 4 * count};
  void *parameters[] = {(void *)&x->data, (void *)&call->results[0].data, &count, NULL};
  return call->launch(call, "reverse", grid, parameters);
}
"""

REVERSE_ON_DEVICE = """
extern "C" __global__ void reverse(const float *x, float *out, int count) {
  __shared__ float head[4096];
  extern __shared__ float rest[];
  for (int i = threadIdx.x; i < count; i += blockDim.x)
    (i < 4096 ? head : rest)[i] = x[i];
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x)
    out[count - 1 - i] = (i < 4096 ? head : rest)[i];
}
"""


def test_a_custom_kernel_gets_any_shared_memory_that_fits(check, tmp_path):
    """Its declared 16 KB count towards the 48 KB that a kernel has by default."""
    (tmp_path / "reverse.c").write_text(REVERSE_ON_HOST)
    (tmp_path / "reverse.cu").write_text(REVERSE_ON_DEVICE)
    operator = {"schema": "shared::reverse(Tensor x) -> Tensor", "cuda": "reverse"}
    code = {"sources": ["reverse.c"], "kernels": ["reverse.cu"]}
    file = tmp_path / "ops.json"
    file.write_text(json.dumps({"format": 1, "operators": [operator], "cuda": code}))
    archive = check.export(lambda x: reverse(x), torch.ones(8), dynamic_shapes=({0: Dim("n")},))
    compiled = check.compile(archive, "--custom-ops", str(file))
    if not torch.cuda.is_available():
        assert "shared=40000" in launches(compiled.library, {"x": np.ones(10_000, np.float32)})[0]
    model = check.load(compiled)
    for count in 10_000, 20_000, 100, 20_000:
        x = torch.randn(count, device="cuda")
        assert torch.equal(model(x), x.flip(0))
