"""Files that are not what they should be are named for what they are, and leave no output."""

import io
import json
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn

from harness import Call, run_ingot


class Small(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.register_buffer("calls", torch.zeros(1))
        self.register_buffer("scale", torch.arange(8.0)[1::2], persistent=False)

    def forward(self, x):
        self.calls.add_(1)
        return (self.second(self.first(x)) * self.scale + self.calls).clamp(min=-float("inf"))


@pytest.fixture(scope="module")
def good(tmp_path_factory) -> Path:
    path = tmp_path_factory.mktemp("good") / "model.pt2"
    torch.export.save(torch.export.export(Small(), (torch.ones(2, 4),)), path)
    return path


def refusal(path: Path, status: int = 2) -> str:
    folder = path.parent / "out"
    folder.mkdir(exist_ok=True)
    done = run_ingot("compile", path, "-o", folder / "libm.so", "--target", "cpu", status=status)
    assert not list(folder.iterdir())
    return done.stderr


def files_of(archive: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(archive) as source:
        return {name: source.read(name) for name in source.namelist()}


def pack(path: Path, files: dict[str, bytes], method: int = zipfile.ZIP_STORED) -> Path:
    with zipfile.ZipFile(path, "w", method) as out:
        for name, data in files.items():
            out.writestr(name, data)
    return path


def saved(value: object) -> bytes:
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def check_matches_small(check, archive: Path) -> None:
    check.compare(check.compile(archive), Small(), [Call((torch.randn(2, 4),))] * 2)


FOREIGN = {
    "is empty": lambda path: path.write_bytes(b""),
    "Git LFS pointer": lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
    "torch.save checkpoint": lambda path: torch.save(Small().state_dict(), path),
    "Python pickle": lambda path: path.write_bytes(pickle.dumps({})),
    "TorchScript": lambda path: torch.jit.trace(nn.ReLU(), torch.ones(1)).save(path),
    "ONNX": lambda path: path.write_bytes(b"\x08\x08\x12\x07pytorch\x1a\x032.9"),
    "safetensors": lambda path: path.write_bytes((2).to_bytes(8, "little") + b"{}"),
    "AOTInductor package": lambda path: pack(
        path, {"m/archive_format": b"pt2", "m/data/aotinductor/model/x.so": b""}
    ),
    "cannot be read: No such file": lambda path: None,
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("cause", FOREIGN)
def test_foreign_files(cause, tmp_path):
    path = tmp_path / "model.pt2"
    FOREIGN[cause](path)
    assert cause in refusal(path)
    assert cause in run_ingot("inspect", path, status=2).stderr


@pytest.mark.parametrize("kept", [0.001, 0.5, 0.99])
def test_truncated(good, kept, tmp_path):
    data, path = good.read_bytes(), tmp_path / "model.pt2"
    path.write_bytes(data[: int(len(data) * kept)])
    assert "is truncated" in refusal(path) or "is damaged" in refusal(path)


def test_a_flipped_bit_in_a_weight(good, tmp_path):
    data, path = bytearray(good.read_bytes()), tmp_path / "model.pt2"
    data[data.index(files_of(good)["model/data/weights/weight_0"])] ^= 1
    path.write_bytes(data)
    assert "weight_0 does not match its checksum" in refusal(path)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("data/weights/weight_0", None, "weight_0, which holds 'first.weight', is missing"),
        ("data/weights/weight_0", b"1234", "'first.weight' needs 64 bytes"),
        ("data/weights/model_weights_config.json", None, "no entry for parameter 'first.weight'"),
        ("models/model.json", None, "holds no exported program"),
        ("models/model.json", b'{"graph_module": ', "is not valid JSON"),
        ("models/model.json", b"[]", "is not an exported program"),
    ],
)
def test_missing_and_damaged_parts(good, name, data, cause, tmp_path):
    files = files_of(good)
    del files[f"model/{name}"]
    if data is not None:
        files[f"model/{name}"] = data
    assert cause in refusal(pack(tmp_path / "model.pt2", files))


@pytest.mark.parametrize(
    ("edit", "status", "cause"),
    [
        (lambda p: p["schema_version"].update(major=9), 3, "schema version 9"),
        (lambda p: p["graph_module"]["graph"]["nodes"].pop(1), 2, "without defining it"),
        (lambda p: p["graph_module"]["graph"]["tensor_values"].pop("mul"), 2, "no type for 'mul'"),
        (lambda p: p["guards_code"].append("math.sin(L['x'].size()[0]) > 0"), 3, "the guard"),
    ],
)
def test_graphs_that_cannot_be_read(good, edit, status, cause, tmp_path):
    files = files_of(good)
    program = json.loads(files["model/models/model.json"])
    edit(program)
    files["model/models/model.json"] = json.dumps(program).encode()
    assert cause in refusal(pack(tmp_path / "model.pt2", files), status)


def test_meta_weights(check):
    archive = check.export(Small().to("meta"), torch.ones(2, 4, device="meta"))
    options = "-o", archive.with_name("libmodel.so"), "--target", check.target
    assert "meta device" in run_ingot("compile", archive, *options, status=2).stderr
    assert "plan.launch" in run_ingot("compile", archive, "--emit", "plan").stdout
    assert "first.weight" in run_ingot("inspect", archive, "--json").stdout


def test_everything_unsupported_is_listed_at_once(check):
    class Mixer(nn.Module):
        def forward(self, x):
            return torch.linalg.matrix_exp(x)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(Mixer(), Mixer(), Mixer())

        def forward(self, x, z):
            y = torch.linalg.pinv(self.layers(x))
            return y, torch.binomial(x, x), z + 1

    archive = check.export(Model(), torch.eye(2), torch.ones(1, dtype=torch.complex64))
    message = refusal(archive, status=3)
    line = Mixer.forward.__code__.co_firstlineno + 1
    assert (
        f"test_bad_archives.py:{line}: error: aten.linalg_matrix_exp is not supported "
        "(in layers.0, and 2 more places)"
    ) in message
    for cause in ("aten.linalg_pinv", "aten.binomial", "complex64 tensors"):
        assert cause in message


def test_recompressed_and_unpacked(check, good, tmp_path):
    check_matches_small(check, pack(tmp_path / "small.pt2", files_of(good), zipfile.ZIP_DEFLATED))
    shutil.unpack_archive(good, tmp_path / "unpacked", "zip")
    check_matches_small(check, tmp_path / "unpacked")


def test_sizes_and_offsets_in_zip64_fields(check, good, tmp_path, monkeypatch):
    # As in an archive past 4 GiB.
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 20)
    check_matches_small(check, pack(tmp_path / "large.pt2", files_of(good)))


def as_torch_2_6(good: Path, weights: object) -> dict[str, bytes]:
    graph = files_of(good)["model/models/model.json"].replace(b'"-Infinity"', b"-Infinity")
    return {
        "serialized_exported_program.json": graph,
        "serialized_state_dict.pt": saved(weights),
        "serialized_constants.pt": saved({"scale": Small().scale}),
    }


def as_torch_2_8(good: Path, weights: object) -> dict[str, bytes]:
    files = {name: data for name, data in files_of(good).items() if "/data/" not in name}
    files["model/data/weights/model.pt"] = saved(weights)
    files["model/data/constants/model.pt"] = saved({"scale": Small().scale})
    return files


@pytest.mark.parametrize("layout", [as_torch_2_6, as_torch_2_8])
def test_pickled_weights(check, good, layout, tmp_path):
    weights = Small().state_dict(keep_vars=True)
    check_matches_small(check, pack(tmp_path / "old.pt2", layout(good, weights)))


def test_pickled_code_is_refused_and_not_run(good, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    archive = pack(tmp_path / "old.pt2", as_torch_2_6(good, {"first.weight": MakesAFolder()}))
    assert "mkdir" in refusal(archive, status=3)
    assert not (tmp_path / "ran").exists()
