"""What any release stored opens whole, and gives the values that eager gave then."""

import json
import re
import shutil
from xml.etree import ElementTree

import pytest
import torch
from safetensors.torch import load_file, save_file

import ingot
from bench.toolchain import compiler_path
from harness import run_ingot
from mock_driver import launches
from ranks import mpirun


def inspect(library):
    return json.loads(run_ingot("inspect", library, "--json").stdout)


def run_arguments(library, x, folder):
    save_file({"x": x}, folder / "in.safetensors")
    return "run", library, "-i", folder / "in.safetensors", "-o", folder / "out.safetensors"


def test_a_library_runs_from_python(libraries, expected):
    with ingot.load(libraries["cpu"]) as model:
        assert torch.equal(model(expected["x"]), expected["y"])
        assert torch.equal(model.state()["total"], expected["total"])
        model.load_weights({"down.bias": torch.zeros(16)})
        assert (model(expected["x"].numpy()) == expected["unbiased"].numpy()).all()

        model.seed(7, 1)
        x = expected["x"].flatten().clone()
        picked = model.entry("pick")(x, torch.tensor(1), 5, scale=0.5)
        assert (picked.pop("count"), picked.pop("label")) == (10, "picked")
        wanted = {name: expected[name] for name in ("kept", "noise", "written")}
        torch.testing.assert_close(picked | {"written": x}, wanted, rtol=0, atol=0)


def test_a_library_runs_from_the_command_line(libraries, expected, tmp_path):
    run_ingot(*run_arguments(libraries["cpu"], expected["x"], tmp_path), "--mutations")
    results = load_file(tmp_path / "out.safetensors")
    assert torch.equal(results["output_0"], expected["y"])
    assert torch.equal(results["state.total"], expected["total"])


def test_libraries_and_a_profile_can_be_read(release, stored, tmp_path):
    for library in stored.values():
        metadata = inspect(library)
        assert metadata["compiler_version"] == release.name
        text = run_ingot("inspect", library, "--all", "--fragments").stdout
        assert all(kernel["name"] in text for kernel in metadata["kernels"])

    page, profile = tmp_path / "page.html", release / "profile.json"
    run_ingot("explain", stored["cpu"], "--profile", profile, "-o", page)
    assert json.loads(profile.read_text())["profile"]["device"] in page.read_text()


def test_a_gpu_library_runs_on_the_mock_driver(stored, expected):
    trace = launches(stored["sm_90a"], {"x": expected["x"].numpy()})
    symbols = [kernel["symbol"] for kernel in inspect(stored["sm_90a"])["kernels"]]
    assert any(symbols)
    assert all(any(symbol in line for line in trace) for symbol in filter(None, symbols))


def test_a_gpu_library_runs_on_a_gpu(stored, expected):
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("there is no sm_90 GPU to run it on")
    with ingot.load(stored["sm_90a"]) as model:
        assert torch.equal(model(expected["x"].cuda()).cpu(), expected["y"])
        assert torch.equal(model.state()["total"].cpu(), expected["total"])


def test_external_weights(release, fresh, expected, tmp_path):
    # With no weights beside it, the library has only the stored ones to go by.
    library = shutil.copy(fresh["external"], tmp_path)
    model = ingot.load(library, weights=release / "train/model.weights.safetensors")
    assert torch.equal(model(expected["x"]), expected["y"])


def test_training_goes_on_from_a_checkpoint(release, libraries, expected, tmp_path):
    checkpoint = release / "checkpoint.safetensors"
    model = ingot.load(libraries["train"])
    model.load_state(checkpoint)
    model.save_state(tmp_path / "again")
    saved, again = load_file(checkpoint), load_file(tmp_path / "again")
    torch.testing.assert_close({name: again[name] for name in saved}, saved, rtol=0, atol=0)

    model.step(model.backward(model(expected["x"]).detach()), lr=0.01)
    trained = {k.removeprefix("trained."): v for k, v in expected.items() if "trained." in k}
    torch.testing.assert_close({name: model.state()[name] for name in trained}, trained)


def test_a_tuning_file_still_chooses_each_schedule(release, fresh):
    choices = json.loads((release / "tuning.json").read_text())["choices"]
    kernels = [kernel for kernel in inspect(fresh["tuned"])["kernels"] if kernel.get("problem")]
    # A lazy library keeps several candidates for a problem that the file does not settle.
    assert sorted(k["schedules"] for k in kernels) == sorted([c["schedule"]] for c in choices)


def test_golden_files(release, stored, fresh, tmp_path):
    def passed(library, *options):
        report = tmp_path / "report.xml"
        run_ingot("check", library, "--golden", release / "golden", "--junit", report, *options)
        return sum(len(case) == 0 for case in ElementTree.parse(report).iter("testcase"))

    assert passed(stored["cpu"]) == 3
    # A later compiler may well make other kernels, and the structure is there to show it.
    assert passed(fresh["cpu"], "--only", "numerics") == 2


@pytest.mark.parametrize(
    ("recipe", "axes", "columns"), [("plan", {"dp", "tp"}, 8), ("tp_plan", {"tp"}, 16)]
)
def test_sharding_plans(fresh, expected, tmp_path, recipe, axes, columns):
    sharding = inspect(fresh[recipe])["sharding"]
    placed = {tensor["name"]: tensor["placements"] for tensor in sharding["tensors"]}
    assert placed["up.weight"]["tp"] == "Shard(0)" and placed["down.weight"]["tp"] == "Shard(1)"
    assert {collective["mesh_axis"] for collective in sharding["collectives"]} == axes

    *arguments, _ = run_arguments(fresh[recipe], expected["x"], tmp_path)
    mpirun(sharding["ranks"], compiler_path(), *arguments, tmp_path / "{rank}.safetensors")
    assert torch.equal(
        load_file(tmp_path / "0.safetensors")["output_0"], expected["y"][:, :columns]
    )


def test_custom_operators(fresh, expected):
    y = ingot.load(fresh["custom"])(expected["custom.x"])
    torch.testing.assert_close(y, expected["custom.y"])
    trace = launches(fresh["custom_sm_90a"], {"x": expected["custom.x"].numpy()})
    assert any("detrend" in line for line in trace)


COMPILE = "compile -o libnew.so --target"
# A file, the text before its version, and a command that reads it.
VERSIONED = [
    ("cpu/libmodel.so", '{"format":', "inspect cpu/libmodel.so"),
    ("train/model.weights.safetensors", '"ingot.format":"', "bench train/libmodel.so"),
    ("tuning.json", '"format": ', f"{COMPILE} sm_90a tuned.pt2 --tuning tuning.json"),
    ("golden/cpu.structure.txt", "golden structure ", "check cpu/libmodel.so -g golden"),
    ("golden/forward.case.txt", "golden case ", "check cpu/libmodel.so -g golden"),
    (
        "sources/plan.json",
        '"format": ',
        f"{COMPILE} cpu model.pt2 --mesh dp=2,tp=2 --shard sources/plan.json",
    ),
    (
        "custom/ops.json",
        '"format": ',
        f"{COMPILE} cpu custom/model.pt2 --custom-ops custom/ops.json",
    ),
    ("profile.json", '"format": ', "explain cpu/libmodel.so --profile profile.json"),
]


def with_later_version(release, folder, name, before):
    """A copy of the release, in which one file claims to be of version 9."""
    copy = shutil.copytree(release, folder / "later")
    contents, count = re.subn(
        re.escape(before).encode() + rb"\d", before.encode() + b"9", (copy / name).read_bytes()
    )
    assert count > 0
    (copy / name).write_bytes(contents)
    return copy


@pytest.mark.parametrize(("name", "before", "command"), VERSIONED, ids=[v[0] for v in VERSIONED])
def test_a_later_version_is_refused(release, tmp_path, name, before, command):
    folder = with_later_version(release, tmp_path, name, before)
    message = run_ingot(*command.split(), status=2, cwd=folder).stderr
    assert re.search("format|version|later|newer", message.replace(str(folder), ""))


def test_python_refuses_a_later_library_or_checkpoint(release, fresh, tmp_path):
    folder = with_later_version(release, tmp_path / "1", "cpu/libmodel.so", '{"format":')
    with pytest.raises(ingot.InputError, match="needs the Python package"):
        ingot.load(folder / "cpu/libmodel.so")
    folder = with_later_version(
        release, tmp_path / "2", "checkpoint.safetensors", 'ingot.format":"'
    )
    with pytest.raises(ingot.InputError, match=r"(format|version) '?9"):
        ingot.load(fresh["train"]).load_state(folder / "checkpoint.safetensors")
