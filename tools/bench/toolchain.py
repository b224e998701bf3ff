"""Finds the compiler under test, and looks inside the libraries that it writes."""

import importlib.util
import mmap
import os
import re
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def compiler_path() -> Path:
    """$INGOT_COMPILER, else this checkout's build, else the `ingot` on PATH."""
    built = ROOT / "build" / "bin" / "ingot"
    found = os.environ.get("INGOT_COMPILER") or (built if built.exists() else shutil.which("ingot"))
    if not found:
        raise FileNotFoundError("no ingot compiler: run `tools/dev build` or set INGOT_COMPILER")
    return Path(found).absolute()


def processor_name() -> str:
    match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return match[1] if match else "unknown"


def cuobjdump_path() -> str | None:
    """The CUDA Toolkit's, else the copy that comes with Triton, and so with PyTorch."""
    triton = importlib.util.find_spec("triton")
    folders = [*os.get_exec_path(), "/usr/local/cuda/bin"]
    if triton and triton.origin:
        folders.append(str(Path(triton.origin).parent / "backends" / "nvidia" / "bin"))
    return shutil.which("cuobjdump", path=os.pathsep.join(folders))


_ELF64 = b"\x7fELF\x02\x01\x01"
# e_machine, e_phoff, e_shoff, e_phentsize, e_phnum, e_shentsize and e_shnum.
_ELF_HEADER = struct.Struct("<18xH12xQQ6xHHHH")
_EM_CUDA = 190


def cubins(library: Path) -> Iterator[bytes]:
    """The GPU code in a library: bare ELF images, which cuobjdump does not look for."""
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        start = 0
        while (start := data.find(_ELF64, start + 1, len(data) - _ELF_HEADER.size)) > 0:
            machine, programs, sections, *table = _ELF_HEADER.unpack_from(data, start)
            if machine == _EM_CUDA:
                size = max(programs + table[0] * table[1], sections + table[2] * table[3])
                yield data[start : start + size]


def count_sass(library: Path, opcodes: Iterable[str]) -> dict[str, int] | None:
    """How often each instruction occurs in a library, or None where there is no cuobjdump."""
    cuobjdump = cuobjdump_path()
    if not cuobjdump:
        return None
    # cuobjdump runs nvdisasm, which lies beside it.
    path = os.pathsep.join([str(Path(cuobjdump).parent), *os.get_exec_path()])

    def disassemble(cubin: bytes) -> str:
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(cubin)
            file.flush()
            command = [cuobjdump, "--dump-sass", file.name]
            environment = os.environ | {"PATH": path}
            return subprocess.run(command, capture_output=True, text=True, env=environment).stdout

    with ThreadPoolExecutor(4) as pool:
        sass = "".join(pool.map(disassemble, cubins(library)))
    return {opcode: sass.count(f" {opcode}") for opcode in opcodes}
