"""The Python package: calling conventions, layouts, state, loading and errors."""

import collections
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.export import Dim
from torch.utils import _pytree as pytree

import ingot
from harness import Checker
from mock_driver import run_on_mock

PACKAGE_PATH = str(Path(ingot.__file__).parents[1])

Pair = collections.namedtuple("Pair", ["low", "high"])
pytree._register_namedtuple(Pair, serialized_type_name="test_python.Pair")


class Counter(torch.nn.Module):
    def __init__(self, step=1.0):
        super().__init__()
        self.step = step
        self.register_buffer("total", torch.zeros(2, 3))

    def forward(self, x):
        self.total += x * self.step
        return self.total * 2


def load(check, program, *args, **options):
    return check.load(check.compile(check.export(program, *args, **options)))


def nested(x, parts, *, scale):
    total = x * scale + parts["a"] + parts["b"][0]
    return {"pair": Pair(total - 1, total + 1), "rest": [total, None, 3]}


def test_arguments_keep_eagers_structure(check):
    x, a, b = torch.randn(3, 4).unbind()
    model = load(check, nested, x, {"a": a.clone(), "b": [b.clone()]}, kwargs={"scale": 2})
    x, a, b = (tensor.to(check.device) for tensor in (x, a, b))
    parts = {"b": [b], "a": a}

    result = model(parts=parts, scale=2, x=x)
    expected = nested(x, parts, scale=2)
    assert type(result["pair"]) is Pair
    assert result["rest"][1:] == [None, 3]
    torch.testing.assert_close(result["pair"], expected["pair"])

    for args, kwargs, message in [
        ((x, parts), {}, "missing 'scale'"),
        ((x, parts, 2), {}, "3 positional arguments"),
        ((x, parts), {"scale": 2, "x": x}, "'x', twice"),
        ((x, parts), {"scale": 2, "other": 1}, "'other', which it was not exported with"),
        ((x, parts), {"scale": 3}, "constant 2, but is 3"),
        ((x, parts), {"scale": 2.0}, "constant 2, but is 2.0"),
        ((x, {"a": a}), {"scale": 2}, "parts must have the keys"),
        ((x, {"a": a, "b": [b, b]}), {"scale": 2}, r"parts\['b'\] must have 1 items"),
        ((x, {"a": a, "b": b}), {"scale": 2}, "must be a list"),
        (([1.0], parts), {"scale": 2}, "'x' must be a tensor"),
        ((x.double(), parts), {"scale": 2}, "float64, expected float32"),
        ((x.cfloat(), parts), {"scale": 2}, "complex64"),
        ((x[:3], parts), {"scale": 2}, r"shape \[3\], expected \[4\]"),
        ((x[None], parts), {"scale": 2}, "rank 2"),
        ((x.to("meta"), parts), {"scale": 2}, "meta"),
    ]:
        with pytest.raises(ingot.InputError, match=message):
            model(*args, **kwargs)


def test_a_constant_zero_keeps_its_sign(check):
    x = torch.ones(3, device=check.device)
    model = load(check, lambda x, divisor: x / divisor, x.cpu(), 0.0)
    assert model(x, np.float64(0)).isposinf().all()
    with pytest.raises(ingot.InputError, match=r"constant 0\.0, but is -0\.0"):
        model(x, -0.0)


class Foreign:
    """An array of another library, which speaks DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_arrays_are_read_and_never_written(check):
    model = load(check, lambda x, y: x.add_(y) * 2, torch.ones(3), torch.ones(3))
    x, y = torch.zeros(3, device=check.device), torch.arange(6.0, device=check.device)
    assert model(x, Foreign(y[::2])).tolist() == [0, 4, 8]
    if check.device == "cpu":
        fixed = np.arange(3, dtype=np.float32)[::-1]
        fixed.flags.writeable = False
        assert model(x, Foreign(fixed)).tolist() == [4, 6, 8]

    before = x.clone()
    for args, message in [
        ((Foreign(x), y[:3]), "writes to 'x', so pass PyTorch's or NumPy's"),
        ((x, Foreign(y[:3].requires_grad_())), "cannot take 'y', a Foreign"),
        ((np.zeros(3, np.float32)[::-1], y[:3]), "cannot write to 'x'"),
        ((x, np.zeros(3, ">f4")), "dtype >f4"),
    ]:
        with pytest.raises(ingot.InputError, match=message):
            model(*args)
    assert torch.equal(x, before)


def test_transformers_outputs_keep_their_class(check):
    outputs = pytest.importorskip("transformers.modeling_outputs")
    x = torch.randn(5)
    model = load(check, lambda x: outputs.CausalLMOutput(logits=x + 1), x)
    result = model(x.to(check.device))
    assert type(result) is outputs.CausalLMOutput
    assert result.loss is None
    torch.testing.assert_close(result.logits.cpu(), x + 1)


def test_numpy_needs_no_torch(check):
    x = torch.ones(3)
    archive = check.export(lambda x, y: Pair(x.add_(y), y * 2), x, x + 1)
    library = check.compile(archive).library
    check.require_device()
    script = """if True:
        import sys, ingot, numpy as np
        x = np.zeros(6, np.float32)
        result = ingot.load(sys.argv[1])(x[::-2], np.arange(3, dtype=np.float32))
        assert result.high.tolist() == [0, 2, 4] and x.tolist() == [0, 2, 0, 1, 0, 0]
        assert "torch" not in sys.modules
    """
    environment = {**os.environ, "PYTHONPATH": PACKAGE_PATH}
    subprocess.run([sys.executable, "-c", script, library], env=environment, check=True)


def test_numpy_arrays_travel_to_a_gpu_and_back(tmp_path):
    check = Checker("sm_90a", tmp_path)
    archive = check.export(lambda x, y: x.copy_(y) * 2, torch.ones(3), torch.ones(3))
    # The mock runs no kernels, but it does make copies.
    script = """if True:
        import sys, ingot, numpy as np
        x = np.arange(6, dtype=np.float32)
        with ingot.load(sys.argv[1]) as model:
            assert model(x[::2], np.ones(3, np.float32)).shape == (3,)
        assert x.tolist() == [1, 1, 1, 3, 1, 5]
    """
    library = check.compile(archive).library
    run_on_mock(sys.executable, "-c", script, library, PYTHONPATH=PACKAGE_PATH)


def test_inputs_of_any_layout_are_read_and_written(check):
    model = load(check, lambda x, y: x.mul_(y).sum(), torch.randn(4, 6), torch.randn(6, 4).t())
    y = torch.randn(6, device=check.device).expand(4, 6)
    for view in [lambda t: t[1:25].view(4, 6), lambda t: t[::2].view(6, 4).t()]:
        storage = torch.randn(48, device=check.device)
        expected = storage.clone()
        torch.testing.assert_close(model(view(storage), y), view(expected).mul_(y).sum())
        assert torch.equal(storage, expected)
        assert storage._version > 0

    x = torch.randn(6, 4, device=check.device).t()
    with pytest.raises(ingot.InputError, match="overlap"):
        model(x, x)
    with pytest.raises(ingot.InputError, match="share memory"):
        model(y, x)
    if check.device == "cpu":
        with pytest.raises(ingot.InputError, match="overlap"):
            model(x, x.numpy()[::-1])
    array = np.ones((4, 6), np.float32)
    with pytest.raises(ingot.InputError, match="read-only"):
        model(np.broadcast_to(array, array.shape), array.copy())


def test_dynamic_sizes_and_integers(check):
    model = load(
        check,
        lambda x, n: (x[:, None] + torch.arange(n), x.shape[0] * n),
        torch.randn(3),
        5,
        dynamic_shapes=({0: Dim("rows", max=9)}, Dim.DYNAMIC),
    )
    for rows, n in [(3, 5), (9, 2), (3, 7)]:
        grid, count = model(torch.zeros(rows, device=check.device), n)
        assert count == rows * n
        assert grid.tolist() == [list(range(n))] * rows
    with pytest.raises(ingot.InputError, match="size 10"):
        model(torch.zeros(10, device=check.device), 2)


def test_state_belongs_to_one_load(check, tmp_path):
    compiled = check.compile(check.export(Counter(), torch.ones(2, 3)))
    first, second = check.load(compiled), check.load(compiled)
    x = torch.ones(2, 3, device=check.device)
    first(x)
    snapshot = first.state()
    first(x)
    assert snapshot["total"].sum() == 6
    assert second.state()["total"].sum() == 0

    second.load_state(first.state())
    assert second(x).sum() == 36
    second.load_state({"total": np.full((3, 2), 5, np.float32).T})
    assert second.state()["total"].sum() == 30
    with pytest.raises(ingot.InputError, match=r"must be float32\[2, 3\]"):
        second.load_state({"total": torch.zeros(3)})
    second.reset_state()
    assert second.state()["total"].sum() == 0
    first.save_state(tmp_path / "state.safetensors")
    second.load_state(tmp_path / "state.safetensors")
    assert second.state()["total"].sum() == 12


def test_entries_share_state(check, tmp_path):
    x = torch.ones(2, 3)
    programs = {"up": torch.export.export(Counter(), (x,)), "down": check.export(Counter(-3.0), x)}
    library = ingot.compile(programs, tmp_path / "libboth.so", target=check.target, no_fuse=True)
    check.require_device()
    model = ingot.load(library)
    assert model.entries == ["up", "down"]
    model.entry("up")(x.to(check.device))
    assert model.entry("down")(x.to(check.device)).sum() == -24
    with pytest.raises(ingot.InputError, match="no entry point 'forward'"):
        model(x)


def test_only_a_lazy_library_saves_its_tuning(check, tmp_path):
    with pytest.raises(ingot.InputError, match="lazy"):
        load(check, torch.nn.ReLU(), torch.ones(3)).save_tuning(tmp_path / "tuning.json")
    assert not (tmp_path / "tuning.json").exists()


def test_a_fault_is_raised_once(check):
    model = load(check, torch.nn.Embedding(4, 2), torch.tensor([1]))
    with pytest.raises(ingot.FaultError, match="range"):
        model(torch.tensor([4], device=check.device))
        model.synchronize()
    model(torch.tensor([3], device=check.device))
    model.synchronize()


def test_load_refuses_other_files(check, tmp_path):
    compiled = check.compile(check.export(torch.nn.ReLU(), torch.ones(3)))
    (tmp_path / "text.so").write_text("hello")
    (tmp_path / "cut.so").write_bytes(compiled.library.read_bytes()[:5000])
    for path, message in [
        (tmp_path / "text.so", "not a shared library"),
        (tmp_path / "cut.so", "truncated"),
        (compiled.archive, "is an archive"),
        (np._core._multiarray_umath.__file__, "ingot did not compile it"),
    ]:
        with pytest.raises(ingot.InputError, match=message):
            ingot.load(path)
    with pytest.raises(FileNotFoundError):
        ingot.load("libc.so.6")


def test_compile_raises_by_cause(check, tmp_path, monkeypatch):
    library = tmp_path / "libmodel.so"
    with pytest.raises(ingot.InputError, match=r"missing\.pt2"):
        ingot.compile(tmp_path / "missing.pt2", library)
    with pytest.raises(ingot.InputError, match="not ReLU"):
        ingot.compile(torch.nn.ReLU(), library)
    archive = check.export(lambda x: torch.linalg.matrix_exp(x), torch.eye(3))
    with pytest.raises(ingot.UnsupportedError, match="matrix_exp"):
        ingot.compile(archive, library)
    monkeypatch.setenv("INGOT_COMPILER", str(tmp_path / "absent"))
    with pytest.raises(ingot.UnavailableError, match="absent"):
        ingot.compile(archive, library)
    assert not library.exists()
