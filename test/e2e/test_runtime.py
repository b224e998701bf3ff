"""The runtime under failed allocations, refused calls, threads and long use.

The C programs of clients/ do the work. They run on the chosen target and on the mock driver, and
hold each result to the bits of an undisturbed call, which the first test here compares with eager.
"""

import functools
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.export import Dim

import ingot
from bench.accuracy import Copier, compare
from harness import Checker, run_ingot
from mock_driver import run_on_mock

ROOT = Path(__file__).parents[2]
CLIENTS = Path(__file__).with_name("clients")
SANITIZERS = {"thread": "-fsanitize=thread", "address": "-fsanitize=address,undefined"}


class Net(nn.Module):
    """Has folded weights, state, random numbers, a guard, and sizes and branches from data."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.gate, self.up = nn.Linear(64, hidden, bias=False), nn.Linear(64, hidden, bias=False)
        self.down = nn.Linear(hidden, 64)
        self.nothing = nn.Parameter(torch.zeros(0, 64))
        self.history = nn.Buffer(torch.rand(64, 8).T)
        self.calls = nn.Buffer(torch.zeros(()))

    def forward(self, x, sum):
        torch._check(x.shape[0] % 251 != 0)
        y = self.down(self.gate(x).sigmoid() * self.up(x))
        self.history += torch.cat([y, self.nothing]).mean(0)
        sum += y
        return y.softmax(-1), torch.rand_like(y)

    def staged(self, x, count):
        self.calls += 1
        y = torch.cond(count > 4, torch.sin, torch.cos, (x * self.calls,)).cumsum(0)
        return y, torch.arange(count.item() * 100).flip(0) * y[0, 0]

    def search(self, x):
        def halve(steps, x):
            return steps + 1, x / 2

        start = torch.zeros((), dtype=torch.int64), x.exp()
        steps, y = torch.while_loop(lambda _, x: x.max() > 1, halve, start)
        return steps, y[y > 0.5]


def examples() -> dict[str, tuple[torch.Tensor, ...]]:
    x = torch.rand(9, 64)
    return {"forward": (x, x + 1), "staged": (x, torch.tensor(6)), "search": (x,)}


def export_net(net: Net, folder: Path) -> dict[str, Path]:
    rows = {0: Dim.DYNAMIC(min=2, max=256)}
    archives = {}
    for name, args in examples().items():
        module = Copier().module(net)
        module.__class__ = type("Entry", (Net,), {"forward": getattr(Net, name)})
        sizes = [rows if arg.ndim else None for arg in args]
        with torch.no_grad():
            exported = torch.export.export(module, args, dynamic_shapes=sizes)
        archives[name] = folder / f"{name}.pt2"
        torch.export.save(exported, archives[name])
    return archives


class Workshop:
    """Makes each archive, library and program when it is first asked for."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.made = functools.cache(lambda make, *args: make(*args))
        torch.manual_seed(0)
        self.modules = {
            # An embedded library keeps no original of a projection this large.
            "embedded": Net(264),
            "external": Net(32),
            "training": nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 4, bias=False)),
        }

    def archives(self, model: str) -> dict[str, Path]:
        module, folder = self.modules[model], self.folder / model
        folder.mkdir()
        tensors = {name: tensor.contiguous() for name, tensor in module.state_dict().items()}
        save_file(tensors, folder / "weights.safetensors")
        if isinstance(module, Net):
            return export_net(module, folder)
        torch.export.save(torch.export.export(module, (torch.rand(5, 8),)), folder / "forward.pt2")
        return {"forward": folder / "forward.pt2"}

    def compiler(self, sanitizer: str) -> Path:
        """A `cc` that instruments, and links an instrumented runtime in place of ingot's own."""
        folder = self.folder / sanitizer
        folder.mkdir()
        flags = [SANITIZERS[sanitizer], "-fno-sanitize-recover=all", "-g1"]
        options = "-O1", "-ffp-contract=off", "-fPIC", "-fvisibility=hidden"
        includes = f"-I{ROOT / 'runtime'}", f"-I{ROOT / 'include'}"
        for part in "core", "cpu", "cuda":
            for source in ROOT.glob(f"runtime/{part}/*.c"):
                output = folder / f"{part}_{source.stem}.o"
                subprocess.run(
                    ["cc", "-c", *flags, *options, *includes, source, "-o", output], check=True
                )
        subprocess.run(["ar", "rcs", "runtime.a", *folder.glob("*.o")], cwd=folder, check=True)
        script = folder / "cc"
        script.write_text(
            "#!/bin/sh\n"
            # ingot loads the library that folds constants, so that one must stay plain.
            f'case "$*" in *_{sanitizer}.so*) ;; *) exec cc "$@";; esac\n'
            "for word; do\n  shift\n"
            f"  case $word in *.a) word={shlex.quote(str(folder / 'runtime.a'))};; esac\n"
            f'  set -- "$@" "$word"\ndone\nexec cc "$@" {shlex.join(flags)}\n'
        )
        script.chmod(0o755)
        return script

    def library(self, model: str, target: str, sanitizer: str | None) -> Path:
        archives = dict(self.made(self.archives, model))
        if target == "mock":
            # Without kernels, a loop would never end.
            archives.pop("search", None)
        flags = {
            "embedded": (),
            "external": ("--weights", "external"),
            "training": ("--train", "--optimizer", "adamw"),
        }[model]
        path = self.folder / model / f"lib{target}_{sanitizer or 'plain'}.so"
        with pytest.MonkeyPatch.context() as patch:
            if sanitizer:
                patch.setenv("INGOT_CC", str(self.made(self.compiler, sanitizer)))
            entries = [f"{name}={archive}" for name, archive in archives.items()]
            arch = "sm_90a" if target == "mock" else target
            run_ingot("compile", *entries, "-o", path, "--target", arch, *flags)
        return path

    def program(self, name: str, sanitizer: str | None) -> Path:
        path = self.folder / f"{name}_{sanitizer or 'plain'}"
        compiler = "cc", "-O1", "-g1", "-pthread", f"-I{ROOT / 'include'}"
        sources = [CLIENTS / f"{name}.c", CLIENTS / "client.c"]
        if name in ("failures", "endurance"):
            # It runs before a sanitizer is ready, so it is never instrumented.
            sources.append(self.folder / "ledger.o")
            subprocess.run([*compiler, "-c", CLIENTS / "ledger.c", "-o", sources[-1]], check=True)
        flags = [SANITIZERS[sanitizer], "-fno-sanitize-recover=all"] if sanitizer else []
        subprocess.run([*compiler, *flags, *sources, "-ldl", "-o", path], check=True)
        return path


class Venue:
    """Runs the clients on a target, or on "mock"."""

    def __init__(self, workshop: Workshop, target: str, sanitizer: str | None) -> None:
        self.workshop, self.target, self.sanitizer = workshop, target, sanitizer

    def library(self, model: str) -> Path:
        return self.workshop.made(self.workshop.library, model, self.target, self.sanitizer)

    def run(self, client: str, *arguments: object) -> None:
        command = [self.workshop.made(self.workshop.program, client, self.sanitizer), *arguments]
        if self.sanitizer:
            # Older sanitizers cannot cope with all the layouts that newer kernels choose.
            fixed = "setarch", "--addr-no-randomize"
            if subprocess.run([*fixed, "true"], capture_output=True).returncode == 0:
                command = [*fixed, *command]
        if self.target == "mock":
            print(run_on_mock(*command).stderr)
            return
        Checker(self.target, Path.cwd()).require_device()
        subprocess.run(list(map(str, command)), check=True, timeout=600)


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    return Workshop(tmp_path_factory.mktemp("runtime"))


@pytest.fixture(params=["target", "mock"])
def venue(request, workshop, target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("INGOT_NUM_THREADS", "3")

    def choose(sanitizer: str | None = None) -> Venue:
        place = target if request.param == "target" else "mock"
        if sanitizer and place not in ("cpu", "mock"):
            pytest.skip("the sanitizers cannot see into NVIDIA's driver")
        return Venue(workshop, place, sanitizer)

    return choose


@pytest.mark.parametrize("name", ["embedded", "external"])
def test_undisturbed_calls_match_eager(workshop, check, name):
    library = Venue(workshop, check.target, None).library(name)
    check.require_device()
    model = ingot.load(library)
    eager, wide = Copier().module(workshop.modules[name]), Copier().module(workshop.modules[name])
    for entry, args in examples().items():
        with torch.no_grad():
            expected = getattr(eager, entry)(*Copier().tree(args))
            widened = [arg.double() if arg.ndim else arg for arg in args]
            exact = getattr(wide.double(), entry)(*widened)
        actual = model.entry(entry)(*Copier(device=check.device).tree(args))
        # The second output of `forward` is random.
        for index in range(1 if entry == "forward" else 2):
            compare(f"{entry}[{index}]", actual[index], expected[index], exact[index])


@pytest.mark.parametrize(
    ("model", "sanitizer"),
    [("embedded", None), ("external", None), ("training", None), ("external", "address")],
)
def test_any_allocation_may_fail(venue, model, sanitizer, monkeypatch):
    # The client counts leaks itself, and its malloc hides the loader's from LeakSanitizer's rules.
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")
    place = venue(sanitizer)
    library = place.library(model)
    place.run("failures", library, library.with_name("weights.safetensors"))
    assert os.listdir() == ["state.safetensors"]


@pytest.mark.parametrize("sanitizer", [None, "address"])
def test_a_refused_call_changes_nothing(venue, sanitizer):
    place = venue(sanitizer)
    place.run("refusals", place.library("external"))


@pytest.mark.parametrize("sanitizer", [None, "thread"])
def test_threads_share_a_model_and_load_their_own(venue, sanitizer):
    place = venue(sanitizer)
    place.run("threads", place.library("embedded"), place.library("external"))


def test_nothing_grows_with_use(venue, monkeypatch):
    # Blocks in a thread's cache would count as in use.
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")
    place = venue()
    counts = (100, 10_000) if place.target == "mock" else (1_000, 100_000)
    place.run("endurance", place.library("external"), place.library("training"), *counts)


def test_a_fault_that_is_still_to_be_reported_keeps_the_earlier_checkpoint(check, tmp_path):
    class Tally(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(torch.ones(4))

        def forward(self, index):
            self.total += self.total[index]
            return self.total.sum()

    model = check.load(check.compile(check.export(Tally(), torch.tensor([1]))))
    path = tmp_path / "saved" / "state.safetensors"
    path.parent.mkdir()
    path.write_text("earlier")
    # On a CPU it is the run that reports it.
    with pytest.raises(ingot.FaultError):
        model(torch.tensor([4], device=check.device))
        model.save_state(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["earlier"]


def test_a_library_in_no_folder_does_not_search_the_working_one(workshop, tmp_path, monkeypatch):
    library = Venue(workshop, "cpu", None).library("external")
    for weights in library.parent.glob("*.weights.safetensors"):
        shutil.copy(weights, tmp_path)
    monkeypatch.chdir(tmp_path)
    with open(os.memfd_create("library"), "wb", buffering=0) as file:
        file.write(library.read_bytes())
        client = workshop.made(workshop.program, "refusals", None)
        command = client, f"/proc/self/fd/{file.fileno()}"
        done = subprocess.run(command, pass_fds=[file.fileno()], capture_output=True, text=True)
    assert "the library is in no folder" in done.stderr


@pytest.mark.parametrize("language", ["-xc -std=c99", "-xc++ -std=c++11"])
def test_the_headers_take_dlpack_from_its_own_header(tmp_path, language):
    """Whether that comes first under another name, or later under its usual one."""
    real = Path(torch.__file__).parent / "include" / "ATen" / "dlpack.h"
    (tmp_path / "dlpack").mkdir()
    shutil.copy(real, tmp_path / "dlpack")
    use = "DLTensor *of(DLManagedTensorVersioned *managed) { return &managed->dl_tensor; }"
    for headers, search in (
        ((real, "ingot/op.h"), ROOT),
        (("ingot/op.h", "dlpack/dlpack.h"), tmp_path),
    ):
        source = "".join(f'#include "{header}"\n' for header in headers) + use
        flags = *language.split(), "-Wall", "-Wextra", "-Werror", "-fsyntax-only"
        command = "cc", *flags, f"-I{ROOT / 'include'}", f"-I{search}", "-"
        subprocess.run(command, input=source, text=True, check=True)
