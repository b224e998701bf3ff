"""What a compile leaves behind when it is killed, runs out of disk, or meets another."""

import itertools
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import torch

import ingot
from bench.toolchain import compiler_path
from harness import Checker, run_ingot

X = torch.linspace(-1, 1, 96)[None]
LIBRARY, HEADER, WEIGHTS = "libnet.so", "net.h", "net.weights.safetensors"


class Net(torch.nn.Module):
    """Both versions have the same names and shapes, so either's weights would fit the other."""

    def __init__(self, old: bool):
        super().__init__()
        self.activation = torch.relu if old else torch.tanh
        self.same, self.weight = torch.eye(96), torch.nn.Parameter(torch.randn(96, 96))

    def forward(self, x):
        return self.activation(x @ self.same @ (self.weight * 2))


@pytest.fixture(scope="module")
def models(tmp_path_factory) -> dict[str, tuple[Net, Path]]:
    checker = Checker("cpu", tmp_path_factory.mktemp("archives"))
    nets = {"old": Net(True), "new": Net(False)}
    return {version: (net, checker.export(net, X)) for version, net in nets.items()}


@pytest.fixture(scope="module")
def preload(tmp_path_factory) -> Path:
    library = tmp_path_factory.mktemp("faults") / "faults.so"
    source = Path(__file__).with_name("output_faults.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    return library


class Site:
    """Folders for the outputs, the cache and temporary files."""

    def __init__(self, folder: Path, models, preload: Path):
        self.out, self.cache, self.temporary = (folder / name for name in ("out", "cache", "tmp"))
        self.out.mkdir(), self.temporary.mkdir()
        self.archives = {version: archive for version, (_, archive) in models.items()}
        self.weights = "external"
        self.environment = {
            "LD_PRELOAD": preload,
            "TMPDIR": self.temporary,
            "INGOT_CACHE": self.cache,
        }

    def start(self, version: str, **variables: object) -> subprocess.Popen[str]:
        options = "-o", self.out / LIBRARY, "--target=cpu", "-j1", f"--weights={self.weights}"
        return subprocess.Popen(
            [compiler_path(), "compile", self.archives[version], *options],
            env=os.environ | {k: str(v) for k, v in (self.environment | variables).items()},
            stderr=subprocess.PIPE,
            text=True,
        )

    def pause(self, version: str, function: str, call: int) -> subprocess.Popen[str]:
        process = self.start(version, FAULT="stop", FAULT_ON=function, FAULT_AT=call)
        event = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        assert event.si_code == os.CLD_STOPPED
        return process

    def build(self, version: str) -> dict[str, bytes]:
        assert finish(self.start(version)) == (0, "")
        return self.outputs()

    def outputs(self) -> dict[str, bytes]:
        assert not os.listdir(self.temporary)
        return {file.name: file.read_bytes() for file in self.out.iterdir()}

    def entries(self) -> dict[str, bytes]:
        files = (self.cache / "kernels").iterdir()
        return {file.name: file.read_bytes() for file in files if file.suffix != ".timestamp"}


def finish(process: subprocess.Popen[str]) -> tuple[int, str]:
    """Whatever cleans up after a kill has the same stderr, so this waits for that too."""
    process.send_signal(signal.SIGCONT)
    message = process.communicate()[1]
    return process.returncode, message


@pytest.fixture
def site(tmp_path, models, preload) -> Site:
    return Site(tmp_path, models, preload)


def assert_detected(site: Site, stale: set[str]) -> None:
    """A kill between two renames has left the earlier library beside later files."""
    assert stale in ({LIBRARY}, {LIBRARY, HEADER})
    if site.weights == "external":
        with pytest.raises(ingot.InputError, match=f"{WEIGHTS} is from another compile"):
            ingot.load(site.out / LIBRARY)
    notes = run_ingot("inspect", site.out / LIBRARY).stderr
    assert (f"{HEADER} is from another compile" in notes) == (HEADER not in stale)


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.parametrize("weights, named", [("external", False), ("embed", True)])
def test_a_fault_at_any_step_damages_nothing_and_leaves_no_litter(site, fault, weights, named):
    site.weights = weights
    if named:
        site.environment["FAULT_NO_TMPFILE"] = 1
    new, entries, old = site.build("new"), site.entries(), site.build("old")
    entries |= site.entries()
    # Without its entry, the largest, the last link is done again. Kernels would only add time.
    shutil.rmtree(site.cache), site.build("new")
    link = site.cache / "kernels" / max(site.entries(), key=lambda name: len(entries[name]))

    steps = set()
    for step in itertools.count(1):
        link.unlink(missing_ok=True)
        for name, contents in old.items():
            (site.out / name).write_bytes(contents)
        status, message = finish(site.start("new", FAULT=fault, FAULT_AT=step))
        outputs = site.outputs()
        assert site.entries().items() <= entries.items()
        if not message:
            break
        steps.add(message.split()[2])
        if status == 0:
            assert fault == "full" and outputs == new
        elif fault == "full":
            assert status == 4 and outputs == old, message
            assert "No space left on device" in message or "File too large" in message
        elif outputs != old:
            assert outputs.keys() == new.keys()
            assert_detected(site, {name for name in new if outputs[name] != new[name]})
            assert all(outputs[name] in (old[name], new[name]) for name in new)
    assert status == 0 and outputs == new
    assert steps >= {"posix_spawn", "pwrite", "flock", "rename"}


def test_two_compiles_to_one_path_take_turns(site):
    new = site.build("new")
    # The second finds its library unchanged, until the first has replaced it.
    first = site.pause("old", "rename", 2)
    second = site.pause("new", "flock", 2)
    assert finish(first)[0] == 0 and finish(second)[0] == 0
    assert site.outputs() == new


@pytest.mark.parametrize("weights", ["embed", "external"])
def test_a_loaded_library_outlives_its_file(site, models, weights):
    site.weights = weights
    loaded = {}
    for version in models:
        site.build(version)
        loaded[version] = ingot.load(site.out / LIBRARY)
    for version, (net, _) in models.items():
        torch.testing.assert_close(loaded[version](X), net(X), rtol=1e-4, atol=1e-4)


def test_weights_fit_a_library_that_differs_only_in_their_values(site, models, tmp_path):
    earlier, tuned = site.build("old"), Net(True)
    site.archives["tuned"] = Checker("cpu", tmp_path).export(tuned, X)
    site.build("tuned")
    (site.out / LIBRARY).write_bytes(earlier[LIBRARY])
    torch.testing.assert_close(ingot.load(site.out / LIBRARY)(X), tuned(X), rtol=1e-4, atol=1e-4)
    # Another's are taken when they are asked for by name.
    site.build("new")
    (site.out / "chosen").write_bytes(earlier[WEIGHTS])
    model = ingot.load(site.out / LIBRARY, weights=site.out / "chosen")
    torch.testing.assert_close(
        model(X), (X @ (models["old"][0].weight * 2)).tanh(), rtol=0, atol=1e-4
    )


@pytest.mark.parametrize("change", ["truncate", "overwrite", "replace"])
@pytest.mark.parametrize("function", ["posix_spawn", "pwrite"])
def test_an_archive_that_changes_meanwhile_is_refused(site, tmp_path, change, function):
    old, other = site.build("old"), site.archives["old"]
    archive = site.archives["new"] = Path(shutil.copy(site.archives["new"], tmp_path / "a.pt2"))
    os.utime(archive, (0, 0))
    process = site.pause("new", function, 1)
    if change == "replace":
        archive.unlink()
    archive.write_bytes(b"" if change == "truncate" else other.read_bytes())
    status, message = finish(process)
    assert status == 2 and f"{archive} was truncated or replaced while" in message
    assert site.outputs() == old


LOADER = r"""
#include "net.h"
#include <stdio.h>

int main(void) {
  ingot_error error = {"loaded"};
  ingot_model *model;
  net_load(NULL, &model, &error);
  printf("%c %s\n", *net_get_api()->info->metadata, error.message);
  return 0;
}
"""


def test_an_incomplete_or_newer_library_is_named(site):
    site.weights = "embed"
    whole, library = site.build("old")[LIBRARY], site.out / LIBRARY
    (site.out / "main.c").write_text(LOADER)
    subprocess.run(["cc", "main.c", library, "-Wl,-rpath,$ORIGIN"], cwd=site.out, check=True)
    assert subprocess.check_output(site.out / "a.out") == b"{ loaded\n"
    payload, end = whole.index(b'{"format":1,'), whole.rindex(b"ingot end")
    cuts = payload, (payload + end) // 2, end - 1, end + 4
    # A download that has reserved its room reads as zeros.
    for part in *(whole[:cut] for cut in cuts), whole[: cuts[1]].ljust(len(whole), b"\0"):
        library.write_bytes(part)
        assert b"{ the library of the model 'net' is truncated" in subprocess.check_output(
            site.out / "a.out"
        )
        assert "truncated" in run_ingot("inspect", library, status=2).stderr

    library.write_bytes(whole)
    assert json.loads(run_ingot("inspect", library, "--json").stdout)["format"] == 1
    library.write_bytes(whole.replace(b'{"format":1,', b'{"format":2,'))
    for command in "inspect", "bench":
        assert "format 2, which is newer" in run_ingot(command, library, status=2).stderr
