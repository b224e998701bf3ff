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


def ingot_output(*arguments: object) -> str:
    """Runs a command without the kernel cache, so that every compile time is a cold one."""
    command = [str(compiler_path()), *map(str, arguments)]
    environment = os.environ | {"INGOT_CACHE": "0"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        raise RuntimeError(f"ingot {arguments[0]} exited with {done.returncode}: {done.stderr}")
    return done.stdout


def live_peak(plan: str) -> int | None:
    """The most bytes of workspace in use at one launch of a printed plan, if its sizes are static.

    No placement can do with less, so this is what `workspace_bytes` is held against.
    """
    sizes: dict[str, int] = {}
    slices_of: dict[str, set[str]] = {}
    lives: dict[str, range] = {}
    # The kernels that follow the entry use the same names for other values.
    entry = plan.partition("plan.entry")[2].partition("\n  }")[0]
    for time, line in enumerate(entry.splitlines()):
        values = re.findall(r"(?<= |\()%\d+", line)
        used = {name for value in values for name in slices_of.get(value, ())}
        if match := re.match(r" *(%\d+) = plan.slice (\d+) to (\d+)( bytes)?", line):
            if match[4]:
                return None
            sizes[match[1]], slices_of[match[1]] = int(match[3]) - int(match[2]), {match[1]}
        elif re.match(r" *%\d+ = ", line):
            # A descriptor or a view stands for the slice that it is made from.
            slices_of[values[0]] = used
        else:
            for name in used:
                lives[name] = range(lives[name].start if name in lives else time, time + 1)
    starts = {life.start for life in lives.values()}
    return max(
        (sum(sizes[name] for name, life in lives.items() if time in life) for time in starts),
        default=0,
    )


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
