"""`ingot check` and `ingot.record_golden`."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.export import Dim

import ingot
from harness import Checker, run_ingot


class Net(torch.nn.Module):
    def __init__(self, activation=torch.nn.ReLU):
        super().__init__()
        torch.manual_seed(0)
        self.fc, self.act = torch.nn.Linear(4, 3), activation()
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, x, scale):
        self.calls += 1
        scale *= 2
        return {"y": self.act(self.fc(x)) * scale * self.calls, "positive": x > 0}


def arguments(rows=2):
    return torch.randn(rows, 4), torch.ones(3)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The libraries of a model, and of the same with another weight or another layer."""
    check = Checker("cpu", tmp_path_factory.mktemp("golden"))
    modules = {"first": Net(), "weight": Net(), "layer": Net(torch.nn.Tanh)}
    modules["weight"].fc.bias.data[1] += 10
    dynamic = ({0: Dim("rows", max=5000)}, None)
    return {
        name: check.compile(check.export(module, *arguments(), dynamic_shapes=dynamic))
        for name, module in modules.items()
    }


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check_golden(compiled, *flags, status=0):
    return run_ingot("check", compiled.library, "--golden", "golden", *flags, status=status)


def files():
    return {path.name: path.read_bytes() for path in Path("golden").iterdir()}


def edit(name, old, new):
    path = Path("golden", name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_a_changed_weight_fails_on_numerics_alone(built):
    check_golden(built["first"], "--update", "--shape", "x=2x4")
    assert check_golden(built["first"]).stdout == "ok       structure\nok       case forward\n"

    lines = check_golden(built["weight"], "--junit", "out.xml", status=1).stdout.splitlines()
    assert lines[:2] == [
        "ok       structure",
        "DIFFERS  case forward, from golden/forward.case.txt",
    ]
    assert lines[2].startswith("output_0 float32[2, 3]: 2 of 6 elements differ")
    assert sorted(line[:11] for line in lines[3:]) == ["  at [0, 1]", "  at [1, 1]"]
    suite = ElementTree.parse("out.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert "2 of 6 elements" in suite.find("testcase[@name='case forward']/failure").text


def test_a_changed_layer_gives_a_diff_and_update_accepts_it(built, monkeypatch):
    check_golden(built["first"], "--update", "--shape", "x=2x4")
    before = files()
    assert check_golden(built["first"], "--update").stdout == ""

    monkeypatch.setenv("INGOT_UPDATE_GOLDEN", "0")
    lines = check_golden(built["layer"], "--only", "structure", status=1).stdout.splitlines()
    assert {"-    act: relu", "+    act: tanh", "     fc: linear"} <= set(lines)
    assert len(lines) < 15 and files() == before

    edit("forward.case.txt", "rtol 0.0001", "rtol 0.002")
    monkeypatch.setenv("INGOT_UPDATE_GOLDEN", "1")
    check_golden(built["layer"])
    monkeypatch.delenv("INGOT_UPDATE_GOLDEN")
    check_golden(built["layer"])
    assert b"rtol 0.002" in files()["forward.case.txt"]


def test_goldens_from_eager_cover_state_mutations_and_large_tensors(built):
    module, args = Net(), arguments()
    ingot.record_golden(module, built["first"].library, "golden", args, then=[arguments(2000)])
    assert module.calls == 0 and args[1].tolist() == [1, 1, 1]
    assert check_golden(built["first"]).stdout.count("ok ") == 3
    later = files()["forward.1.case.txt"].decode()
    assert "after forward\nsource eager PyTorch" in later and len(later) < 1000
    assert "result state.calls int64[]\n  2\n" in later and "\n  2 2 2\n" in later

    edit("forward.1.case.txt", "int64[]\n  2", "int64[]\n  3")
    assert "at []: golden 3, now 2" in check_golden(built["first"], status=1).stdout
    stored = load_file("golden/forward.1.case.safetensors")
    save_file({k: v.flip(0) for k, v in stored.items()}, "golden/forward.1.case.safetensors")
    assert "does not hold the x" in check_golden(built["first"], status=2).stderr


def test_text_keeps_every_value(check):
    special = [0.0, -0.0, 0.1, 100, 1e-7, 65504, 1 / 3, torch.inf, -torch.inf, torch.nan]
    dtypes = torch.bfloat16, torch.float16, torch.float32, torch.float64
    args = [torch.tensor(special, dtype=torch.float64).to(dtype) for dtype in dtypes]
    args += [torch.tensor([-(2**63), 2**63 - 1]), torch.tensor([255], dtype=torch.uint8)]
    args += [torch.empty(3, 0)]

    class Copy(torch.nn.Module):
        def forward(self, tensors):
            return [tensor.clone() for tensor in tensors]

    compiled = check.compile(check.export(Copy(), args))
    ingot.record_golden(Copy(), compiled.library, "golden", (args,), rtol=0, atol=0)
    assert b"  0 -0 0.1 100 1e-07 65504 0.33333334 inf\n  -inf nan\n" in files()["forward.case.txt"]
    check.require_device()
    check_golden(compiled)
    edit("forward.case.txt", " nan\n", " 1\n")
    assert "at [9]: golden nan, now 1" in check_golden(compiled, status=1).stdout


def test_structure_needs_no_gpu(built, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    gpu = Checker("sm_90a", tmp_path)
    first, layer = (gpu.compile(built[name].archive) for name in ("first", "layer"))
    ingot.record_golden(Net(), first.library, "golden", arguments())
    check_golden(first, "--only", "structure")
    check_golden(first, status=4)
    assert "+    act: tanh" in check_golden(layer, status=1).stdout
    assert "only numerics" in check_golden(built["first"]).stderr


def test_refusals(built):
    first = built["first"]
    assert "--update records them" in check_golden(first, status=2).stderr
    assert "--shape x=SIZES" in check_golden(first, "--update", status=2).stderr
    assert "--update" in check_golden(first, "--shape", "x=2x4", status=2).stderr
    record = "--update", "--shape", "x=1x4"
    assert "'../a'" in check_golden(first, *record, "--case", "../a", status=2).stderr
    check_golden(first, *record)
    assert "itself" in check_golden(first, *record, "--after", "forward", status=2).stderr
    assert "absent" in check_golden(first, "--weights", "absent", status=2).stderr

    shutil.copytree("golden", "good")
    for name, old, new, status, message in [
        ("forward.case.txt", "case 1", "case 2", 2, "has version 2 of its format"),
        ("cpu.structure.txt", "ingot", "other", 2, "does not begin with"),
        ("forward.case.txt", "[1, 4]", "[1, 5]", 2, "txt:6: error: x is float32[1, 5], but has 4"),
        ("forward.case.txt", "int64[]\n  1", "int64[]\n  1.5", 2, "'1.5' is not a value of int64"),
        ("forward.case.txt", "rtol 0.0001", "rtol -1", 2, "cannot read `rtol -1`"),
        ("forward.case.txt", "[1, 4]", "[1, 3]", 2, "x is float32[1, 3], but has more"),
        ("forward.case.txt", "input scale", "input x", 2, "the input x is given twice"),
        ("forward.case.txt", "entry", "after ../a\nentry", 2, "not the name of a case"),
        ("forward.case.txt", "[1, 4]", "[2, 2]", 1, "the call fails: "),
        ("forward.case.txt", "input x", "input z", 1, "the input 'x' was not recorded"),
    ]:
        edit(name, old, new)
        done = check_golden(first, status=status)
        assert message in done.stdout + done.stderr
        shutil.copytree("good", "golden", dirs_exist_ok=True)
