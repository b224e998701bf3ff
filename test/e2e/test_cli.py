"""The `ingot` command: its files, its messages and its exit statuses."""

import io
import json
import shutil
import struct

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save, save_file
from torch.export import Dim

from harness import Checker, run_ingot


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(5, 3)
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, x, ids):
        self.calls += 1
        x *= 2
        return x + self.table(ids), ids > 1


@pytest.fixture(scope="module")
def scaled(target, tmp_path_factory):
    """A module, and a library of it with a dynamic size and a transposed, mutated input."""
    check, module, rows = (
        Checker(target, tmp_path_factory.mktemp("cli")),
        Scaled(),
        Dim("n", max=64),
    )
    example = torch.randn(3, 4).t(), torch.arange(4)
    archive = check.export(module, *example, dynamic_shapes=({0: rows}, {0: rows}))
    return module, check.compile(archive)


@pytest.fixture
def library(scaled, check):
    check.require_device()
    return scaled[1].library


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def safetensors(header):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "compile"),
        ("frobnicate", "frobnicate"),
        ("compile", "archives is required"),
        ("compile m.pt2", "-o"),
        ("compile m.pt2 --emit sass", "aten"),
        ("compile m.pt2 -o libm.so -j 0", "--jobs"),
        ("compile m.pt2 -o libm.so", "m.pt2"),
        ("compile a.pt2 b.pt2 -o libm.so", "NAME=a.pt2"),
        ("compile f=a.pt2 f=b.pt2 -o libm.so", "two entry points"),
        ("compile 1f=a.pt2 -o libm.so", "identifier"),
        ("run libc.so.6 -o out.npy", "libc.so.6"),
        ("inspect absent", "absent"),
    ],
)
def test_bad_usage(arguments, message, tmp_path):
    done = run_ingot(*arguments.split(), status=2)
    assert message in done.stderr
    assert not done.stdout
    assert not list(tmp_path.iterdir())


def test_help_and_version():
    assert "--emit" in run_ingot("compile", "--help").stdout
    assert run_ingot("--version").stdout.startswith("ingot 0.")


def test_ops():
    assert "aten.add.Tensor" in run_ingot("ops").stdout.splitlines()
    listing = json.loads(run_ingot("ops", "conv", "--json").stdout)
    names = [op["name"] for op in listing["operators"]]
    assert "aten.conv2d.default" in names
    assert all("conv" in name for name in names)


def test_compile_names_its_default_target_and_writes_a_header(scaled, tmp_path):
    shutil.copy(scaled[1].archive, "lr=0.1.pt2")
    done = run_ingot("compile", "lr=0.1.pt2", "-o", "libnet.so")
    target = json.loads(run_ingot("inspect", "libnet.so", "--json").stdout)["target"]
    assert f"compiling for {target}" in done.stderr
    assert not done.stdout
    assert {path.name for path in tmp_path.iterdir()} == {"lr=0.1.pt2", "libnet.so", "net.h"}
    assert "overwrite" in run_ingot("compile", "lr=0.1.pt2", "-o", "lr=0.1.pt2", status=2).stderr


@pytest.mark.parametrize("stage", ["aten", "prim", "kernel", "plan", "shim", "llvm"])
def test_emit(scaled, stage, tmp_path):
    command = ["compile", scaled[1].archive, "--target", "cpu", "--emit", stage]
    text = run_ingot(*command).stdout
    run_ingot(*command, "-o", "stage.txt")
    assert text and text == (tmp_path / "stage.txt").read_text()
    assert str(scaled[1].archive.parent) not in text


def test_a_failure_leaves_the_earlier_output(scaled, tmp_path):
    (tmp_path / "cut.pt2").write_bytes(scaled[1].archive.read_bytes()[:900])
    (tmp_path / "out").write_text("earlier")
    for flags in ([], ["--emit", "prim"]):
        assert "truncated" in run_ingot("compile", "cut.pt2", "-o", "out", *flags, status=2).stderr
    assert (tmp_path / "out").read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2


def test_a_full_disk_is_the_environments_fault(scaled):
    done = run_ingot("compile", scaled[1].archive, "--emit", "aten", "-o", "/dev/full", status=4)
    assert "No space left" in done.stderr


def test_inspect(scaled):
    for path in (scaled[1].archive, scaled[1].library):
        text = run_ingot("inspect", path, "--all").stdout
        assert all(word in text for word in ("ids", "int64", "64", "table.weight"))
        (entry,) = json.loads(run_ingot("inspect", path, "--json").stdout)["entries"]
        assert [tensor["name"] for tensor in entry["inputs"]] == ["x", "ids"]
    described = scaled[1].inspect()
    assert described["workspace_bytes"] >= 0
    assert all({"name", "kind", "origins"} <= kernel.keys() for kernel in described["kernels"])


def test_run_reads_and_writes_every_format(scaled, library):
    x, ids = torch.randn(7, 3), torch.arange(7) % 5
    expected = 2 * x + scaled[0].table(ids).detach()
    save_file({"x": x, "ids": ids, "unused": ids.clone()}, "in.safetensors", {"note": "ignored"})
    run_ingot("run", library, "--input", "in.safetensors", "--output", "out.safetensors")
    outputs = load_file("out.safetensors")
    assert outputs.keys() == {"output_0", "output_1"}
    assert torch.equal(outputs["output_0"], expected)
    assert torch.equal(outputs["output_1"], ids > 1)

    np.savez_compressed("in.npz", x=x.numpy(), ids=ids.numpy())
    np.save("x.npy", np.asfortranarray(x.numpy()))
    np.save("other.npy", ids.numpy().astype(">i8"))
    for inputs in (["-i", "in.npz"], ["-i", "x.npy", "-i", "ids=other.npy"]):
        run_ingot("run", *inputs, library, "-o", "out.npz", "--mutations")
        with np.load("out.npz") as arrays:
            assert np.array_equal(arrays["output_0"], expected)
            assert np.array_equal(arrays["x"], 2 * x)
            assert arrays["state.calls"] == 1
    assert "one tensor" in run_ingot("run", library, *inputs, "-o", "out.npy", status=2).stderr
    assert ".npz" in run_ingot("run", library, *inputs, "-o", "out.txt", status=2).stderr


def test_run_with_one_array(check):
    library = check.compile(check.export(lambda x: x + 1, torch.zeros(()))).library
    check.require_device()
    np.save("anything.npy", np.float32(2))
    run_ingot("run", library, "-i", "anything.npy", "-o", "out.npy")
    assert np.load("out.npy").tolist() == 3


def test_run_keeps_bfloat16_out_of_numpys_formats(check):
    x = torch.randn(9).bfloat16()
    library = check.compile(check.export(lambda x: -x, x)).library
    check.require_device()
    save_file({"x": x}, "in.safetensors")
    run_ingot("run", library, "-i", "in.safetensors", "-o", "out.safetensors")
    assert torch.equal(load_file("out.safetensors")["output_0"], -x)
    done = run_ingot("run", library, "-i", "in.safetensors", "-o", "out.npy", status=2)
    assert "use .safetensors" in done.stderr


X, IDS = np.ones((2, 3), np.float32), np.arange(2)
BAD_INPUTS = {
    "empty": b"",
    "not a .safetensors": b"some other kind of file",
    "truncated inside its header": save({"x": torch.ones(3)})[:20],
    "'x' lies past the end": save({"x": torch.ones(3)})[:-1],
    "damaged, near byte 1": struct.pack("<Q", 2) + b"{]",
    "lacks a valid": safetensors({"x": {"dtype": "F32", "data_offsets": [0, 0]}}),
    "do not fit": safetensors({"x": {"dtype": "F32", "shape": [2**62], "data_offsets": [0, 0]}}),
    "dtype U32": safetensors({"x": {"dtype": "U32", "shape": [0], "data_offsets": [0, 0]}}),
    "23 of 24 bytes": npy(X)[:-1],
    "dtype '<c8'": npy(X.astype(np.complex64)),
    "truncated or damaged": npz(x=X, ids=IDS)[:-30],
    "x.npy is damaged": npz(x=X, ids=IDS).replace(X.tobytes(), bytes(X.nbytes)),
    "missing inputs: ids (--input gave id, x)": npz(x=X, id=IDS),
    "float64, expected float32": npz(x=X.astype(float), ids=IDS),
    "rank 1": npz(x=X[0], ids=IDS),
    "size 65": npz(x=np.ones((65, 3), np.float32), ids=np.zeros(65, int)),
    "range": npz(x=X, ids=IDS + 4),
}


@pytest.mark.parametrize("message", BAD_INPUTS)
def test_run_names_what_is_wrong_with_its_input(library, message, tmp_path):
    (tmp_path / "input").write_bytes(BAD_INPUTS[message])
    assert message in run_ingot("run", library, "-i", "input", "-o", "out.npz", status=2).stderr
    assert not (tmp_path / "out.npz").exists()


def test_bench(library):
    assert "--shape x=" in run_ingot("bench", library, status=2).stderr
    assert "forward" in run_ingot("bench", library, "--entry", "decode", status=2).stderr
    command = ["bench", library, "--shape", "x=8x3", "--shape", "ids=8", "--calls", 2]
    assert "ms per call" in run_ingot(*command).stdout
    times = json.loads(run_ingot(*command, "--json").stdout)
    assert 0 < times["min_ms"] <= times["median_ms"] <= times["max_ms"]
