"""Finds the compiler under test, and looks inside the libraries that it writes."""

import os
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def compiler_path() -> Path:
    """$INGOT_COMPILER, else this checkout's build, else the `ingot` on PATH."""
    built = ROOT / "build" / "bin" / "ingot"
    found = os.environ.get("INGOT_COMPILER") or (built if built.exists() else shutil.which("ingot"))
    if not found:
        raise FileNotFoundError("no ingot compiler: run `tools/dev build` or set INGOT_COMPILER")
    return Path(found).absolute()
