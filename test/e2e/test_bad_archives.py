"""Archives work however they were stored. Other files are named, and leave no output."""

import os
import pickle
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn
from torch._export.serde.serialize import serialize_torch_artifact
from torch._subclasses.fake_tensor import FakeTensorMode

from archives import GRAPH, WEIGHTS, edited, files_of, pack, saved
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


def check_matches_small(check, archive: Path) -> None:
    check.compare(check.compile(archive), Small(), [Call((torch.randn(2, 4),))] * 2)


FOREIGN = {
    "is empty": lambda path: path.write_bytes(b""),
    "Git LFS pointer": lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
    "torch.save checkpoint": lambda path: torch.save(Small().state_dict(), path),
    "checkpoint in the old format": lambda path: torch.save(
        Small().state_dict(), path, _use_new_zipfile_serialization=False
    ),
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
    message = refusal(path)
    assert cause in message
    if not cause.startswith(("is empty", "cannot be read")):
        assert ("git lfs pull" if "LFS" in cause else "torch.export.save") in message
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
        ("data/weights/weight_0", b"version https://git-lfs.github.com/", "Git LFS pointer"),
        ("data/weights/weight_0", b"version https://git-lfs.github.com/" * 2, "Git LFS pointer"),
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
        (lambda p: p["graph_module"]["graph"]["nodes"][1]["outputs"].clear(), 2, "of results"),
        (lambda p: p["guards_code"].append("math.sin(L['x'].size()[0]) > 0"), 3, "the guard"),
    ],
)
def test_graphs_that_cannot_be_read(good, edit, status, cause, tmp_path):
    assert cause in refusal(pack(tmp_path / "model.pt2", edited(good, GRAPH, edit)), status)


def ints(*values: int) -> list[dict[str, int]]:
    return [{"as_int": value} for value in values]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"storage_offset": {"as_int": 1}}, "needs 68 bytes"),
        ({"strides": ints(5, 1)}, "needs 76 bytes"),
        ({"storage_offset": {"as_int": -1}}, "make no sense"),
        ({"strides": ints(-4, 1)}, "make no sense"),
        ({"strides": ints(4)}, "make no sense"),
        # Each of these lies within the storage, in arithmetic that wraps.
        ({"storage_offset": {"as_int": 2**62}}, "spans more than 2^48"),
        ({"storage_offset": {"as_int": 2**64 - 1}}, "make no sense"),
        ({"strides": ints((2**64 + 2) // 3, 1)}, "spans more than 2^48"),
        ({"sizes": ints(2**32, 2**32), "strides": ints(0, 0)}, "spans more than 2^48"),
        ({"sizes": ints(0, 4)}, "another shape"),
        ({"dtype": 4}, "saved as int32, and the graph takes it as float32"),
    ],
)
def test_a_weight_must_fit_its_storage_and_the_graph(good, changes, cause, tmp_path):
    def edit(weights):
        for name in "first.weight", "second.weight":
            weights["config"][name]["tensor_meta"].update(changes)

    assert cause in refusal(pack(tmp_path / "model.pt2", edited(good, WEIGHTS, edit)))


def test_integers_that_need_all_64_bits(check):
    def model(x, n):
        return x.clamp(max=2**63) + x * 2**63, n * 0x9E3779B97F4A7C15

    check(model, torch.randn(5), torch.arange(5))


def test_the_names_of_ingots_own_state_are_refused(check):
    model = nn.Sequential()
    model.add_module("ingot", nn.Linear(2, 2))
    assert "'ingot.weight'" in refusal(check.export(model, torch.ones(2)), status=3)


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


@pytest.fixture(scope="module")
def unpacked(good) -> Path:
    """As a Mac leaves it."""
    top = good.with_name("unpacked é")
    shutil.unpack_archive(good, top, "zip")
    for litter in (
        "model/.DS_Store",
        "model/models/._model.json",
        "__MACOSX/model/._archive_format",
        "__MACOSX/model/models/._model.json",
    ):
        (top / litter).parent.mkdir(parents=True, exist_ok=True)
        (top / litter).write_bytes(b"\0\5\26\7")
    return top


def zipped(folder: Path, path: Path, *flags: str) -> Path:
    subprocess.run(["zip", "-qr", *flags, path, "."], cwd=folder, check=True)
    return path


def as_from_windows(good: Path) -> dict[str, bytes]:
    def text(data):
        return b"\xef\xbb\xbf" + data.replace(b', "', b',\r\n"') + b"\r\n"

    return {
        name.replace("/", "\\"): text(data) if name.endswith(".json") else data
        for name, data in files_of(good).items()
    }


STORED = {
    "renamed": lambda good, top, path: shutil.copy(good, path),
    "deflated": lambda good, top, path: pack(path, files_of(good), zipfile.ZIP_DEFLATED),
    "zip -r": lambda good, top, path: zipped(top, path),
    "zip -r inside": lambda good, top, path: zipped(top / "model", path, "-9"),
    "zip -r as a stream": lambda good, top, path: zipped(top, path, "-fd"),
    "folder": lambda good, top, path: top,
    "inner folder": lambda good, top, path: f"{top / 'model'}/",
    "BOM, CRLF, backslashes": lambda good, top, path: pack(path, as_from_windows(good)),
}


@pytest.fixture(scope="module")
def library_of_good(good) -> bytes:
    return library_of(good, good.parent)


def library_of(archive: object, folder: Path) -> bytes:
    run_ingot("compile", archive, "-o", folder / "libm.so", "--target", "cpu")
    return (folder / "libm.so").read_bytes()


@pytest.mark.parametrize("way", STORED)
def test_the_way_it_is_stored_makes_no_difference(way, good, unpacked, library_of_good, tmp_path):
    archive = STORED[way](good, unpacked, tmp_path / "mon modèle (2).bin")
    assert library_of(archive, tmp_path) == library_of_good


def test_saved_under_a_name_with_spaces_and_accents(check, tmp_path):
    path = tmp_path / "mon modèle.pt2"
    torch.export.save(torch.export.export(Small(), (torch.ones(2, 4),)), path)
    check_matches_small(check, path)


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


@pytest.mark.parametrize("kind", ["meta", "fake"])
def test_pickled_weights_without_values(good, kind, tmp_path):
    weights = Small().state_dict()
    with torch.device("meta") if kind == "meta" else FakeTensorMode():
        weights = {name: torch.empty(weight.shape) for name, weight in weights.items()}
    files = as_torch_2_6(good, {}) | {"serialized_state_dict.pt": serialize_torch_artifact(weights)}
    archive = pack(tmp_path / "old.pt2", files)
    assert "plan.launch" in run_ingot("compile", archive, "--emit", "plan").stdout
    assert "has no values for" in refusal(archive)


def test_pickled_weights_of_another_dtype(good, tmp_path):
    archive = pack(tmp_path / "old.pt2", as_torch_2_6(good, Small().double().state_dict()))
    assert "saved as float64, and the graph takes it as float32" in refusal(archive)


def test_pickled_code_is_refused_and_not_run(good, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    archive = pack(tmp_path / "old.pt2", as_torch_2_6(good, {"first.weight": MakesAFolder()}))
    assert "mkdir" in refusal(archive, status=3)
    assert not (tmp_path / "ran").exists()
