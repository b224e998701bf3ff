"""Runs clang-tidy on every C and C++ source, skipping those that passed with the same contents."""

import argparse
import functools
import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
# The sources that CMake does not build: examples, and programs that tests compile.
PATTERNS = "examples/*/*.c", "examples/*/*.cpp", "test/e2e/**/*.c", "test/gpu/**/*.c"
LOOSE = [source for pattern in PATTERNS for source in ROOT.glob(pattern)]
TIDY = "clang-tidy-22"


@dataclass(frozen=True)
class Unit:
    source: Path
    # How clang-tidy learns the compiler's flags.
    arguments: tuple[str, ...]
    # What the verdict depends on besides those. With no inputs, it is not cached.
    command: str = ""
    inputs: tuple[Path, ...] = ()


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def inputs_by_source() -> dict[Path, tuple[Path, ...]]:
    """What each source read when it was last compiled, from Ninja's log."""
    if not (BUILD / "build.ninja").exists():
        return {}
    inputs = {}
    for record in output_of("ninja", "-C", BUILD, "-t", "deps").split("\n\n"):
        paths = [Path(os.path.normpath(BUILD / line.strip())) for line in record.splitlines()[1:]]
        # The precompiled header differs from build to build, and holds only upstream's code.
        ours = [path for path in paths if path.is_relative_to(ROOT) and "_pch" not in path.name]
        for path in ours:
            if path.suffix in (".c", ".cpp"):
                inputs[path] = tuple(sorted(set(ours)))
    return inputs


def built_units() -> Iterator[Unit]:
    inputs = inputs_by_source()
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    for source, command in {Path(entry["file"]): entry["command"] for entry in entries}.items():
        if source.suffix in (".c", ".cpp") and not source.is_relative_to(BUILD):
            yield Unit(source, ("-p", str(BUILD)), command, inputs.get(source, ()))


def loose_units() -> Iterator[Unit]:
    """These include generated headers, whose declarations depend only on their names."""
    folder = BUILD / "lint"
    folder.mkdir(exist_ok=True)
    archive = ROOT / "examples" / "transformer" / "transformer.pt2"
    for name in "transformer", "minilm", "smollm", "bytes", "classifier", "encoder", "model":
        library = folder / f"lib{name}.so"
        output_of(BUILD / "bin" / "ingot", "compile", archive, "-o", library, "--target", "cpu")
    system = [folder, *output_of("mpicc", "--showme:incdirs").split()]
    includes = [f"-I{ROOT / name}" for name in ("include", "runtime")]
    includes += [f"-isystem{path}" for path in system]
    for source in LOOSE:
        standard = "-std=gnu11" if source.suffix == ".c" else "-std=c++17"
        yield Unit(source, ("--", standard, *includes))


@functools.cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes() if path.exists() else b"").digest()


def key_of(unit: Unit, version: str) -> str:
    key = hashlib.sha256((version + unit.command.replace(str(ROOT), "")).encode())
    settings = (folder / ".clang-tidy" for folder in unit.source.parents)
    for path in [*unit.inputs, *(path for path in settings if path.is_relative_to(ROOT))]:
        key.update(digest(path))
    return key.hexdigest()


def passes(unit: Unit, version: str, cache: Path) -> bool:
    stamp = cache / key_of(unit, version)
    if stamp.exists():
        return True
    command = [TIDY, "--quiet", str(unit.source), *unit.arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print((done.stdout or done.stderr).replace(f"{ROOT}/", ""), end="", flush=True)
    elif unit.inputs:
        stamp.touch()
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT], help="files or folders")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache" / "ingot" / "tidy")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)

    def chosen(path: Path) -> bool:
        return any(path.is_relative_to(choice.resolve()) for choice in options.paths)

    units = list(built_units())
    if any(map(chosen, LOOSE)):
        units += loose_units()
    units = [unit for unit in units if chosen(unit.source)]
    version = output_of(TIDY, "--version").splitlines()[0]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda unit: passes(unit, version, options.cache), units))
    print(f"{sum(verdicts)} of {len(verdicts)} sources pass")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
