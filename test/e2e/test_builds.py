"""ingot in other people's builds: the installed package, CMake, Make, the wheel and the cache."""

import os
import pty
import runpy
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from bench.toolchain import compiler_path
from harness import run_ingot

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "two_models"
TRANSFORMER = ROOT / "examples" / "transformer" / "transformer.pt2"


def shell(*command: object, status: int = 0, cwd: Path | None = None, **variables: object) -> str:
    """What a command prints, in an environment that knows nothing of the checkout."""
    inherited = {k: v for k, v in os.environ.items() if k not in ("INGOT_COMPILER", "PYTHONPATH")}
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=inherited | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def path_with(prefix: Path) -> str:
    return f"{prefix / 'bin'}:{os.environ['PATH']}"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory) -> Path:
    """An installation that has been moved since it was made."""
    build, folder = compiler_path().parents[1], tmp_path_factory.mktemp("installed")
    if not (build / "cmake_install.cmake").exists():
        pytest.skip("there is no build folder to install from")
    shell("cmake", "--install", build, "--prefix", folder / "first")
    yield (folder / "first").rename(folder / "moved prefix")
    shutil.rmtree(folder)


class Project:
    """A copy of the example, with its archives."""

    def __init__(self, folder: Path):
        self.folder = shutil.copytree(EXAMPLE, folder)
        self.models = runpy.run_path(EXAMPLE / "export.py")["make_models"]()
        for name in self.models:
            self.export(name)

    def export(self, name: str) -> None:
        model, x = self.models[name]
        torch.export.save(torch.export.export(model, (x,)), self.folder / f"{name}.pt2")

    def assert_right(self, program: Path) -> None:
        expected = self.models["classifier"][0](self.models["encoder"][0](torch.arange(1.0, 5)))
        printed = torch.tensor([float(line) for line in shell(program, cwd=Path("/")).split()])
        torch.testing.assert_close(printed, expected, rtol=0, atol=2e-6)


@pytest.fixture
def project(tmp_path) -> Project:
    return Project(tmp_path / "my project")


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_cmake_project_builds_two_models_and_guards_them(prefix, project, generator):
    build = project.folder.with_name("its build")
    shell("cmake", project.folder, "-B", build, "-G", generator, f"-DCMAKE_PREFIX_PATH={prefix}")

    def rebuilt() -> set[str]:
        output = shell("cmake", "--build", build, "--parallel", 2)
        return {name for name in project.models if f"Compiling the model {name}" in output}

    def ctest(status: int) -> str:
        return shell("ctest", "--output-on-failure", cwd=build, status=status)

    assert rebuilt() == {"encoder", "classifier"}
    project.assert_right(build / "classify")
    assert "--update" in ctest(8)
    shell("cmake", "--build", build, "--target", "update_golden")
    assert "100% tests passed, 0 tests failed out of 4" in ctest(0)
    (project.folder / "main.c").touch()
    assert rebuilt() == set()

    project.models["classifier"][0][0].weight.data[1, 2] += 0.5
    project.export("classifier")
    assert rebuilt() == {"classifier"}
    project.assert_right(build / "classify")
    report = ctest(8)
    assert "1 tests failed" in report and "classifier.numerics (Failed)" in report
    assert "output_0 float32[3]: 3 of 3 elements differ" in report

    project.models["encoder"][0][1] = torch.nn.Tanh()
    project.export("encoder")
    assert rebuilt() == {"encoder"}
    project.assert_right(build / "classify")
    lines = ctest(8).splitlines()
    assert any(line.startswith("-") and "gelu" in line for line in lines)
    assert any(line.startswith("+") and "tanh" in line for line in lines)

    with (project.folder / "CMakeLists.txt").open("r+") as file:
        text = file.read().replace("cpu STATIC", "cpu STATIC OPTIONS --no-fuse")
        file.seek(0), file.write(text)
    assert rebuilt() == {"classifier"}
    (prefix / "bin" / "ingot").touch()
    assert rebuilt() == {"encoder", "classifier"}
    assert rebuilt() == set()


def test_cmake_takes_generated_archives_entry_points_and_gpus(prefix, project):
    (project.folder / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.21)
        project(p C)
        find_package(ingot REQUIRED)
        add_custom_command(OUTPUT made.pt2
          COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_SOURCE_DIR}/encoder.pt2 made.pt2 VERBATIM)
        ingot_add_model(gpu MODEL one=made.pt2 two=encoder.pt2 TARGET sm_80 sm_90a WEIGHTS external)
        install(IMPORTED_RUNTIME_ARTIFACTS gpu DESTINATION lib)
        install(FILES $<TARGET_PROPERTY:gpu,INGOT_WEIGHTS> DESTINATION lib)
        enable_testing()
        ingot_add_golden_test(gpu ONLY structure)
    """)
    shell("cmake", "-B", "build", cwd=project.folder, PATH=path_with(prefix))
    shell("cmake", "--build", "build", "--target", "update_golden", cwd=project.folder)
    assert "0 tests failed out of 1" in shell("ctest", cwd=project.folder / "build")
    shell("cmake", "--install", "build", "--prefix", "out", cwd=project.folder)
    assert sorted(os.listdir(project.folder / "out/lib")) == [
        "gpu.weights.safetensors",
        "libgpu.so",
    ]
    summary = run_ingot("inspect", project.folder / "out/lib/libgpu.so").stdout
    assert "for sm_80,sm_90a" in summary and "entry one" in summary and "entry two" in summary


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_cmake_passes_on_odd_paths_or_refuses_them(prefix, tmp_path, generator):
    def configure(archive: str, status: int = 0) -> str:
        shutil.copy(TRANSFORMER, tmp_path / archive)
        (tmp_path / "CMakeLists.txt").write_text(f"""
            cmake_minimum_required(VERSION 3.21)
            project(p NONE)
            find_package(ingot REQUIRED)
            ingot_add_model(m MODEL [[{archive}]] TARGET cpu STATIC)
        """)
        command = "cmake", "-B", "build", "-G", generator
        return shell(*command, cwd=tmp_path, status=status, PATH=path_with(prefix))

    configure("-@a b,é$x&'.pt2")
    builds = [shell("cmake", "--build", "build", cwd=tmp_path) for _ in range(2)]
    assert "Compiling the model" in builds[0] and (tmp_path / "build/ingot/m/libm.a").exists()
    # Ninja cannot read such a name in a depfile, and so builds again.
    assert generator == "Ninja" or "Compiling the model" not in builds[1]
    for archive in "a;b.pt2", "$(x).pt2":
        assert "cannot pass on a path" in configure(archive, status=1)


def test_make_builds_two_static_libraries(prefix, project):
    def make(*arguments: str, status: int = 0) -> str:
        return shell("make", *arguments, status=status, cwd=project.folder, PATH=path_with(prefix))

    make("-j2")
    project.assert_right(project.folder / "classify")
    make("--question")
    (project.folder / "encoder.pt2").touch()
    assert make().count("ingot compile") == 1
    symbols = shell("nm", "-g", "--defined-only", "-j", project.folder / "libencoder.a").split()
    assert symbols == ["encoder_get_api", "encoder_load"]
    assert "library encoder for cpu" in run_ingot("inspect", project.folder / "libencoder.a").stdout


def test_a_static_library_finds_external_weights_beside_the_program(project):
    for name in project.models:
        options = "-o", f"lib{name}.a", "--target", "cpu", "--weights", "external"
        run_ingot("compile", f"{name}.pt2", *options, cwd=project.folder)
    libraries = "libencoder.a", "libclassifier.a", "-lm", "-ldl", "-pthread"
    shell("cc", "main.c", *libraries, "-Wl,--gc-sections", "-s", cwd=project.folder)
    project.assert_right(project.folder / "a.out")
    encoder = project.models["encoder"][0]
    encoder[0].bias.data += 1
    save_file(encoder.state_dict(), project.folder / "encoder.weights.safetensors")
    project.assert_right(project.folder / "a.out")


def test_make_reads_a_depfile_with_odd_names(tmp_path):
    unpacked = tmp_path / "a b#c$d:e"
    shutil.unpack_archive(TRANSFORMER, unpacked, "zip")
    options = "-o", "libm.so", "--target", "cpu", "--depfile"
    run_ingot("compile", unpacked.name, *options, "m.d", cwd=tmp_path)
    (tmp_path / "Makefile").write_text("libm.so:\n\ttrue\ninclude m.d\n")
    shell("make", "--question", cwd=tmp_path)
    later = time.time() + 10
    os.utime(next(unpacked.rglob("weight_0")), (later, later))
    shell("make", "--question", cwd=tmp_path, status=1)
    archive = shutil.copy(TRANSFORMER, tmp_path)
    refusal = shell(compiler_path(), "compile", archive, *options, archive, cwd=tmp_path, status=2)
    assert "would overwrite" in refusal and Path(archive).read_bytes() == TRANSFORMER.read_bytes()


USE_PACKAGE = """
import ingot, importlib.metadata, sys
assert ingot.load(ingot.compile(sys.argv[1], "libm.so", target="cpu")).entries == ["forward"]
assert importlib.metadata.entry_points(group="torch_dynamo_backends")["ingot"]
print(ingot.__file__, ingot._compile._find_compiler())
"""


def test_an_installation_has_the_python_package(prefix, tmp_path):
    command = sys.executable, "-c", USE_PACKAGE, TRANSFORMER
    assert shell(*command, cwd=tmp_path, PYTHONPATH=prefix / "python").count(str(prefix)) == 2
    assert sorted(os.listdir(prefix / "include/ingot")) == sorted(
        header.name for header in (ROOT / "include/ingot").glob("*.h")
    )


def test_the_wheel_gives_the_command_and_both_packages(prefix, project, tmp_path):
    environment = tmp_path / "an environment"
    shell(sys.executable, "-m", "venv", "--without-pip", environment)
    pip = sys.executable, "-m", "pip"
    shell(*pip, "wheel", ROOT, "-w", tmp_path, INGOT_PROGRAM=prefix / "bin/ingot")
    (wheel,) = tmp_path.glob("ingot-*-py3-none-linux_x86_64.whl")
    shell(*pip, "--python", environment, "install", wheel)

    version = shell(environment / "bin/ingot", "--version").split()[-1]
    assert wheel.name.startswith(f"ingot-{version}-")
    assert_installed(environment, project, tmp_path)


@pytest.mark.skipif("INGOT_CONDA" not in os.environ, reason="builds all of ingot again")
def test_pip_builds_a_git_url_in_a_conda_environment(project, tmp_path):
    """$INGOT_CONDA is the folder of an environment made from cmake/environment.yml."""
    environment = Path(os.environ["INGOT_CONDA"])
    shell("micromamba", "run", "-p", environment, "pip", "install", f"git+{ROOT.as_uri()}")
    assert_installed(environment, project, tmp_path)
    options = "-o", tmp_path / "libgpu.so", "--target", "sm_90a"
    shell(environment / "bin/ingot", "compile", TRANSFORMER, *options, CUDA_HOME=tmp_path)


def assert_installed(environment: Path, project: Project, tmp_path: Path) -> None:
    used = shell(environment / "bin/python", "-c", USE_PACKAGE, TRANSFORMER, cwd=tmp_path)
    assert used.count(str(environment)) == 2
    shell("cmake", "-B", "build", cwd=project.folder, PATH=path_with(environment))
    shell("cmake", "--build", "build", cwd=project.folder)
    project.assert_right(project.folder / "build/classify")


@pytest.mark.parametrize("target", ["cpu", "sm_90a"])
def test_the_cache_saves_work_and_never_changes_a_byte(target, project, tmp_path):
    cache, log, compiler = tmp_path / "the cache", tmp_path / "log", tmp_path / "cc"
    compiler.write_text(f'#!/bin/sh\necho >>"{log}"\nexec cc "$@"\n')
    compiler.chmod(0o755)

    def build(jobs: int, cache: object = cache) -> bytes:
        folder = tmp_path / f"folder {jobs}"
        folder.mkdir()
        shutil.copy(project.folder / "classifier.pt2", folder)
        options = "-o", "libm.a" if target == "cpu" else "libm.so", "--target", target, "-j", jobs
        command = compiler_path(), "compile", "classifier.pt2", *options
        assert shell(*command, cwd=folder, INGOT_CACHE=cache, INGOT_CC=compiler) == ""
        assert len(os.listdir(folder)) == 3
        return (folder / options[1]).read_bytes()

    def entries() -> dict[Path, int]:
        return {entry: entry.stat().st_ino for entry in cache.glob("kernels/llvmcache-*")}

    expected = build(1, cache=0)
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(build, [2, 3, 4])) == {expected}
    stored, runs = entries(), log.read_text()
    assert build(5) == expected
    assert len(stored) >= 3 and entries() == stored and log.read_text() == runs

    first, *others = stored
    first.write_bytes(others[0].read_bytes())
    others[0].write_bytes(b"")
    for entry in others[1:]:
        damaged = bytearray(entry.read_bytes())
        damaged[len(damaged) // 2] ^= 1
        entry.write_bytes(damaged)
    assert build(6) == expected
    assert build(7, cache=log) == expected


@pytest.mark.parametrize("name", ["libm.so", "libm.a"])
def test_an_equal_output_is_only_touched_and_any_other_is_replaced(name, tmp_path):
    library = tmp_path / name
    command = "compile", TRANSFORMER, "-o", library, "--target", "cpu"
    run_ingot(*command)
    expected, inode = library.read_bytes(), library.stat().st_ino
    os.utime(library, (0, 0))
    run_ingot(*command)
    assert library.stat().st_ino == inode and library.stat().st_mtime > 0

    def flipped(at: int) -> bytes:
        return expected[:at] + bytes([expected[at] ^ 1]) + expected[at + 1 :]

    padding = expected.rindex(bytes(200)) + 100
    places = 40, padding, len(expected) * 9 // 10, len(expected) - 1
    for other in *map(flipped, places), expected[:-1], expected + b"x":
        library.write_bytes(other)
        run_ingot(*command)
        assert library.read_bytes() == expected


def test_progress_shows_only_on_a_terminal(tmp_path):
    slow = tmp_path / "cc"
    slow.write_text('#!/bin/sh\nsleep 1\nexec cc "$@"\n')
    slow.chmod(0o755)
    command = compiler_path(), "compile", TRANSFORMER, "-o", tmp_path / "libm.so", "--target=cpu"
    settings = {"INGOT_CC": str(slow), "INGOT_CACHE": "0", "TERM": "xterm"}

    def on_terminal(*flags: str, **variables: str) -> bytes:
        ours, theirs = pty.openpty()
        with subprocess.Popen(
            [*command, *flags], stderr=theirs, env=os.environ | settings | variables
        ) as process:
            os.close(theirs)
            shown = b""
            with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
                while True:
                    shown += terminal.read(4096)
        assert process.returncode == 0
        return shown

    with ThreadPoolExecutor() as pool:
        silent = [pool.submit(on_terminal, "-q"), pool.submit(on_terminal, INGOT_PROGRESS="0")]
        piped = pool.submit(shell, *command, **settings)
        shown = on_terminal()
    assert b" s] linking" in shown and shown.endswith(b"\r\x1b[K") and b"\n" not in shown
    assert not any(run.result() for run in (*silent, piped))


def test_completion_follows_the_options(prefix):
    def complete(*words: str) -> list[str]:
        script = (
            'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _ingot ingot;'
            'echo "${COMPREPLY[*]}"'
        )
        file = prefix / "share/bash-completion/completions/ingot"
        return shell("bash", "-c", script, file, "ingot", *words, PATH=path_with(prefix)).split()

    assert complete("comp") == ["compile", "completion"]
    assert complete("compile", "m.pt2", "--weights", "") == ["embed", "external"]
    assert complete("compile", "--emit", "=", "p") == ["prim", "plan", "ptx"]
    assert complete("compile", "--target", "sm_9") == ["sm_90a"]
    assert complete("compile", "-o", "") == []
    for command in complete(""):
        text = run_ingot(command, "--help").stdout
        assert all(f" {flag}" in text for flag in complete(command, "--"))
        assert max(map(len, text.splitlines())) <= 100
