"""Runs the `ingot` command."""

import importlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._errors import IngotError, InputError, UnavailableError, UnsupportedError

_EXCEPTIONS: dict[int, type[IngotError]] = {
    2: InputError,
    3: UnsupportedError,
    4: UnavailableError,
}


def _find_compiler() -> str:
    if chosen := os.environ.get("INGOT_COMPILER"):
        if found := shutil.which(chosen):
            return found
        raise UnavailableError(f"$INGOT_COMPILER is '{chosen}', which is not an executable file")
    package = Path(__file__).resolve().parent
    # After `pip install --target`, in an installation, in a checkout, and after `pip install`.
    places = [package / f"{up}/bin" for up in ("..", "../..", "../../../build", "../../../..")]
    found = shutil.which("ingot", path=os.pathsep.join([*map(str, places), *os.get_exec_path()]))
    if not found:
        raise UnavailableError("found no `ingot` on the PATH, and $INGOT_COMPILER is not set")
    return found


def run_command(*arguments: str) -> str:
    """Runs `ingot`, and returns what it printed. Its notes go to the logger "ingot"."""
    command = [_find_compiler(), *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode != 0:
        message = done.stderr.strip() or f"{command[0]} ended with status {done.returncode}"
        raise _EXCEPTIONS.get(done.returncode, IngotError)(message)
    for note in done.stderr.splitlines():
        logging.getLogger("ingot").info("%s", note)
    return done.stdout


def _archive(program: Any, spare: Path) -> str:
    """The path of an archive that holds `program`, which is saved at `spare` if need be."""
    if isinstance(program, str | os.PathLike):
        return os.path.abspath(program)
    export = importlib.import_module("torch.export") if "torch" in sys.modules else None
    if export is None or not isinstance(program, export.ExportedProgram):
        raise InputError(
            "ingot.compile takes the result of torch.export.export or the path of a .pt2 archive, "
            f"not {type(program).__name__}"
        )
    export.save(program, spare)
    return str(spare)


def as_flags(options: Mapping[str, Any]) -> list[str]:
    flags = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            flags.append(flag)
        elif isinstance(value, list | tuple):
            flags += [f"{flag}={each}" for each in value]
        elif value is not None and value is not False:
            flags.append(f"{flag}={value}")
    return flags


def compile(
    program: Any, output: str | os.PathLike[str], *, target: str | None = None, **options: Any
) -> Path:
    """Compiles `program` to the library `output` and its header, and returns the library's path.

    `program` is an ExportedProgram, the path of an archive, or a dictionary of either by the name
    of the entry point. Other keywords become the command's flags: `no_fuse=True`, `jobs=4`.
    A list repeats its flag.
    """
    entries = program if isinstance(program, Mapping) else {"forward": program}
    arguments = as_flags({"output": os.fsdecode(output), "target": target, **options})
    with tempfile.TemporaryDirectory(prefix="ingot-") as folder:
        for index, (name, entry) in enumerate(entries.items()):
            if not name.isidentifier():
                raise InputError(f"the name of an entry point must be an identifier, not '{name}'")
            arguments.append(f"{name}={_archive(entry, Path(folder, f'{index}.pt2'))}")
        run_command("compile", *arguments)
    return Path(output)
