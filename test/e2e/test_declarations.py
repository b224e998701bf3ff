"""The runtime declares what it uses of CUDA, NVRTC, NCCL and MPI by itself, so that it builds
without them. These tests hold that to the real headers, wherever they are installed."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

RUNTIME = Path(__file__).parents[2] / "runtime"
TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"
PACKAGES = Path(sysconfig.get_path("purelib")) / "nvidia"
FOLDERS = TOOLKIT, PACKAGES / "cu13" / "include", PACKAGES / "nccl" / "include"

PRELUDE = r"""
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string>
#include <type_traits>
#define TEXT(x) #x
#define EXPANDED(x) TEXT(x)

// What the calling convention sees of a type: a number's kind and size, and whether a pointer is
// to a 4-byte number. Other pointers and 64-bit integers are alike.
template <class T> std::string shape() {
  using Target = std::remove_cv_t<std::remove_pointer_t<T>>;
  constexpr bool isNumber = std::is_arithmetic_v<Target> || std::is_enum_v<Target>;
  if constexpr (std::is_void_v<T>)
    return "void";
  else if constexpr (std::is_pointer_v<T> && isNumber)
    return sizeof(Target) == 4 ? shape<Target>() + "*" : "8";
  else
    return (std::is_floating_point_v<T> ? "float" : "") + std::to_string(sizeof(T));
}
template <class R, class... A> void show(const char *name, R (*)(A...)) {
  printf("%s %s\n", name, (shape<R>() + ... + (" " + shape<A>())).c_str());
}
"""


def find(header: str) -> Path:
    for folder in FOLDERS:
        if (folder / header).exists():
            return folder / header
    pytest.skip(f"{header} is not installed")


@pytest.fixture
def evaluate(tmp_path):
    def run(declarations: str, statements: list[str], *flags: object) -> list[str]:
        source, program = tmp_path / "facts.cpp", tmp_path / "facts"
        source.write_text(f"{PRELUDE}{declarations}\nint main() {{ {''.join(statements)} }}")
        folders = (f"-I{folder}" for folder in FOLDERS)
        subprocess.run(["c++", "-std=c++17", *folders, source, *flags, "-o", program], check=True)
        return subprocess.check_output(program, text=True).splitlines()

    return run


def numbers(facts: list[str]) -> list[str]:
    return [f'printf("%zu\\n", (size_t){fact});' for fact in facts]


def functions(text: str, prefix: str = "") -> tuple[list[str], list[str]]:
    """Statements that show the rows of a table as it has them, and as the real header does."""
    rows = re.findall(r"^  X\((\w+),(?: \w*,)?[\s\\]+(\(.*?\))\)\s*\\?$", text, re.M | re.S)
    assert len(rows) == len(re.findall(r"^  X\([cA-Z]", text, re.M)) > 0
    ours = [f'show("{name}", (int (*){parameters})0);' for name, parameters in rows]
    return ours, [f'show("{name}", (decltype(&{prefix}{name}))0);' for name, _ in rows]


def test_the_driver(evaluate):
    header = RUNTIME / "cuda" / "driver.h"
    text = header.read_text()
    facts = re.findall(r"^  (CU\w+) = \d+,", text, re.M)
    for body, name in re.findall(r"^typedef \w+[^\n;]*\{\n(.*?)^\} (CU\w+);", text, re.S | re.M):
        fields = re.findall(r"(\w+)(?:\[\d+\])?[,;]", body) if "Value" not in name else []
        facts += [f"sizeof({name})", *(f"offsetof({name}, {field})" for field in fields)]
    ours, theirs = functions(text)
    # cuda.h maps each function's name to its current version with a macro.
    for name, version in re.findall(r"X\((cu\w+), (\w*),", text):
        ours.append(f'puts("{name}{version}");')
        theirs.append(f"puts(EXPANDED({name}));")
    assert evaluate(f'#include "{header}"', numbers(facts) + ours) == evaluate(
        f'#include "{find("cuda.h")}"', numbers(facts) + theirs
    )


def test_nvrtc(evaluate):
    text = (RUNTIME / "lazy" / "compile.c").read_text()
    names, values = map(list, zip(*re.findall(r"(NVRTC_\w+) = (\d+)", text), strict=True))
    ours, theirs = functions(text, "nvrtc")
    assert evaluate("using nvrtcProgram = void *;", numbers(values) + ours) == evaluate(
        f'#include "{find("nvrtc.h")}"', numbers(names) + theirs
    )


def test_nccl(evaluate):
    text = (RUNTIME / "mesh" / "nccl.c").read_text()
    constants = re.findall(r"NCCL_([A-Z_\d]+) = (\d+)", text)
    names = ["nccl" + name.title().replace("_", "") for name, _ in constants]
    ours, theirs = functions(text, "nccl")
    types = re.search(r"typedef struct NcclComm.*?UniqueId;", text, re.S)[0]
    find("crt/host_config.h")
    assert evaluate(
        types + "using CUstream = void *;", numbers([value for _, value in constants]) + ours
    ) == evaluate(f'#include "{find("nccl.h")}"', numbers(names) + theirs)


@pytest.mark.skipif(not shutil.which("mpicc"), reason="needs MPI")
def test_mpi(evaluate):
    """Of whichever kind `mpicc` is for."""
    text = (RUNTIME / "mesh" / "mpi.c").read_text()
    flags = subprocess.check_output(["mpicc", "-show"], text=True).split()[1:]
    prelude = "#define OMPI_SKIP_MPICXX\n#define MPICH_SKIP_MPICXX\n#include <mpi.h>\n"
    handles = re.findall(r"X\(\w+, (MPI_\w+), (\w+), (\w+)\)", text)
    claims = [f"MPI_{name} == {value}" for name, value in re.findall(r"(THREAD_\w+) = (\d)", text)]
    claims += ["sizeof(MPI_Status) <= 64", "MPI_MAX_ERROR_STRING <= 1024", "MPI_SUCCESS == 0"]
    (is_open_mpi,) = evaluate(prelude, numbers(["(sizeof(MPI_Comm) == 8)"]), *flags)
    if is_open_mpi == "1":
        claims += [f"(void *){name} == &{symbol}" for name, symbol, _ in handles]
        claims += ["MPI_IN_PLACE == (void *)1"]
    else:
        claims += [f"{name} == {number}" for name, _, number in handles]
        claims += ["MPI_IN_PLACE == (void *)-1"]
    ours, theirs = functions(text, "MPI_")
    checks = [f'puts({claim} ? "true" : "{claim}");' for claim in claims]
    assert evaluate(prelude + "using Handle = MPI_Comm;", ours, *flags) + ["true"] * len(
        claims
    ) == evaluate(prelude, theirs + checks, *flags)
