"""The anonymous memory that compiling takes does not grow with the weights."""

import resource
import shutil
import subprocess
import zipfile

import pytest
import torch
from safetensors import safe_open

import ingot
from bench.memory import compile_peak
from bench.toolchain import compiler_path
from harness import Checker

ROWS, COLUMNS = 40960, 1024
WEIGHT_BYTES = 2 * ROWS * COLUMNS * 4
X = torch.linspace(-1, 1, COLUMNS)[None]


class Gate(torch.nn.Module):
    """Its two matrices are merged into one, which is too large for the heap."""

    def __init__(self):
        super().__init__()
        self.gate = torch.nn.Parameter(torch.rand(ROWS, COLUMNS))
        self.up = torch.nn.Parameter(torch.rand(ROWS, COLUMNS))

    def forward(self, x):
        return (x @ self.gate.T).relu() * (x @ self.up.T)


class Table(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.rand(2, ROWS, COLUMNS).transpose(0, 1))

    def forward(self, ids):
        return self.rows[ids]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("large"), Gate()
    yield Checker("cpu", folder).export(module, X), module(X).detach()
    shutil.rmtree(folder)


@pytest.fixture
def library(tmp_path):
    yield tmp_path / "libm.so"
    shutil.rmtree(tmp_path)


def assert_small(archive, library, *flags: str) -> None:
    assert 0 < compile_peak(archive, "-o", library, "-j1", *flags) < WEIGHT_BYTES / 2


@pytest.mark.parametrize("weights", ["embed", "external"])
def test_folding_and_writing(exported, library, weights):
    assert_small(exported[0], library, "--target=cpu", f"--weights={weights}")
    with ingot.load(library) as model:
        assert (model(X) - exported[1]).norm() < 1e-5 * exported[1].norm()


def test_quantizing(exported, library):
    assert_small(exported[0], library, "--target=sm_90a", "--quantize=int8")


@pytest.mark.filterwarnings("ignore:No complete tensor")
def test_decompressing(check, library):
    stored, deflated = check.export(Table(), torch.tensor([3])), library.with_name("deflated.pt2")
    with (
        zipfile.ZipFile(stored) as old,
        zipfile.ZipFile(deflated, "w", zipfile.ZIP_DEFLATED, compresslevel=0) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert_small(deflated, library, "--target=cpu")


@pytest.mark.filterwarnings("ignore:No complete tensor")
def test_writing_a_weight_in_another_order(check, library):
    module = Table()
    archive = check.export(module, torch.tensor([3]))
    assert_small(archive, library, "--target=cpu", "--weights=external")
    with safe_open(library.with_name("m.weights.safetensors"), "pt") as file:
        assert torch.equal(file.get_tensor("rows"), module.rows)


def test_no_room_for_a_fold_is_a_full_disk(exported, library):
    command = compiler_path(), "compile", exported[0], "-o", library, "--target=cpu"
    limit = (WEIGHT_BYTES // 4,) * 2
    done = subprocess.run(
        command,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 4 and "(see TMPDIR): File too large" in done.stderr
    assert not list(library.parent.iterdir())
