"""A program that was written against any release keeps working."""

import ctypes
import shutil

import pytest
import torch

import surfaces
from bench.toolchain import ROOT, compiler_path
from commands import output_of
from harness import run_ingot
from ingot import _abi
from layouts import PRELUDE
from samples import INSPECTED, RELEASES, STORED


def lost(release, name, facts):
    """The release's facts that no longer hold."""
    frozen = (release / f"interface/{name}.txt").read_text().splitlines()
    assert frozen
    return sorted(set(frozen) - set(facts))


def assert_client_is_right(program, release, expected, folder):
    weights = release / "train/model.weights.safetensors"
    lines = [line.split() for line in output_of(program, weights, folder / "state").splitlines()]
    assert [line[0] for line in lines] == [
        "y",
        "total",
        "kept",
        "written",
        "noise",
        "unbiased",
        "y",
    ]
    for name, *numbers in lines:
        assert torch.equal(torch.tensor(list(map(float, numbers))), expected[name].flatten()), name


def test_this_release_has_samples():
    version = run_ingot("--version").stdout.split()[-1]
    assert (RELEASES / version).exists(), "run make_samples.py, as docs/compatibility.md says"


def test_exported_symbols(release, fresh):
    symbols = set().union(*(surfaces.symbols(fresh[recipe]) for recipe in STORED))
    assert lost(release, "symbols", symbols) == []
    # Any other name could collide with a program's own, or with a second model's.
    others = {fact for fact in symbols if not fact.split()[-1].startswith("model_")}
    assert others == {"libmodel.so T ingot_get_api"}


def test_layouts_types_and_constants(release):
    output_of("cc", "-fsyntax-only", "-I", ROOT / "include", release / "interface/layouts.c")


def test_python_lays_structs_out_as_the_header_does(tmp_path):
    names = {"DLDevice": _abi.DLDevice, "DLDataType": _abi.DLDataType, "DLTensor": _abi.DLTensor}
    for name in (
        *("error", "tensor_info", "entry_info", "model_info", "model_options"),
        *("kernel_event", "context_options", "api"),
    ):
        names[f"ingot_{name}"] = getattr(_abi, name.title().replace("_", ""))
    lines = [
        f"HOLDS(offsetof({name}, {member}) == {getattr(struct, member).offset})"
        f"HOLDS(sizeof((({name} *)0)->{member}) == {ctypes.sizeof(kind)})"
        for name, struct in names.items()
        for member, kind in struct._fields_
    ]
    (tmp_path / "abi.c").write_text(PRELUDE + "\n".join(lines))
    output_of("cc", "-fsyntax-only", "-I", ROOT / "include", tmp_path / "abi.c")


@pytest.mark.parametrize("recipe", ["cpu", "static"])
@pytest.mark.parametrize(("header", "library"), [("stored", "fresh"), ("fresh", "stored")])
def test_c_client(request, release, expected, tmp_path, header, library, recipe):
    include = request.getfixturevalue(header)["cpu"].parent
    path = request.getfixturevalue(library)[recipe]
    output_of(
        *("cc", "-std=c11", release / "sources/client.c", "-I", include, path),
        *(f"-Wl,-rpath,{path.parent}", "-lm", "-ldl", "-pthread", "-o", tmp_path / "client"),
    )
    assert_client_is_right(tmp_path / "client", release, expected, tmp_path)


def test_cmake_project(release, expected, tmp_path):
    if not shutil.which("cmake"):
        pytest.skip("needs CMake")
    # An installation that links to the compiler, which is large. test_builds.py has a real one.
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    package = shutil.copytree(ROOT / "cmake/package", prefix / "share/cmake/ingot")
    (package / "ingotConfigVersion.cmake").write_text("set(PACKAGE_VERSION_COMPATIBLE TRUE)\n")
    (prefix / "include").symlink_to(ROOT / "include")
    (prefix / "bin").symlink_to(compiler_path().parent)

    output_of("cmake", release / "sources", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", build)
    assert_client_is_right(build / "client", release, expected, tmp_path)
    assert "stored.numerics" in output_of("ctest", "--no-tests=error", "-L", "ingot", cwd=build)


def test_commands_and_flags(release):
    assert lost(release, "command_line", surfaces.command_line()) == []


def test_environment_variables(release):
    assert lost(release, "variables", surfaces.variables()) == []


def test_operators(release):
    assert lost(release, "operators", surfaces.operators()) == []


def test_exit_statuses(release, stored, tmp_path, monkeypatch):
    archive, library = release / "model.pt2", tmp_path / "libmodel.so"
    check = "check", stored["cpu"], "--golden", release / "golden"
    run_ingot(*check, status=0)
    run_ingot(*check, "--weights", release / "checkpoint.safetensors", status=1)
    run_ingot("compile", archive, "--no-such-flag", status=2)
    run_ingot("compile", release / "tuning.json", "-o", library, status=2)
    run_ingot("compile", release / "custom/model.pt2", "-o", library, "--target", "cpu", status=3)
    monkeypatch.setenv("INGOT_CC", str(tmp_path / "absent"))
    run_ingot("compile", archive, "-o", library, "--target", "cpu", status=4)


def test_json_keys_and_types(release, fresh):
    outputs = surfaces.json_outputs(release, {recipe: fresh[recipe] for recipe in INSPECTED})
    types = surfaces.json_types(outputs)
    changed = {}
    for line in (release / "interface/json.txt").read_text().splitlines():
        path, _, kinds = line.rpartition(" ")
        if not types[path] or not types[path] <= set(kinds.split("|")):
            changed[path] = f"was {kinds}, and is {'|'.join(types[path]) or 'absent'}"
    assert changed == {}


def test_python_names_and_signatures(release, stored):
    assert lost(release, "python", surfaces.python_names(stored["cpu"])) == []
