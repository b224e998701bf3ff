"""The files that `ingot` reads beside an archive, and those that it writes."""

import io
import json
import os
import re
import shutil
import struct
import subprocess
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import safetensors
import torch

from bench.toolchain import compiler_path
from harness import Checker, run_ingot

ODD = "a\x1b[2J\x9b\u202e<é>"
SHOWN = r"a\x1b[2J\u009b\u202e<é>"
X = np.arange(6, dtype=np.float32).reshape(2, 3)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = torch.nn.ModuleDict({ODD: torch.nn.Linear(3, 3, bias=False)})
        torch.nn.init.eye_(self.parts[ODD].weight)
        self.register_buffer(ODD, torch.zeros(5000))

    def forward(self, x):
        getattr(self, ODD).add_(1)
        return self.parts[ODD](x)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It returns its input."""
    check = Checker("cpu", tmp_path_factory.mktemp("files"))
    return check.compile(check.export(Model(), torch.from_numpy(X)))


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)


def limited(limit, *arguments, status):
    command = ["prlimit", limit, compiler_path(), *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr


def with_length(header: str, data: bytes = b"") -> bytes:
    text = header.encode(errors="surrogateescape")
    return struct.pack("<Q", len(text)) + text + data


def npy(header: str, data: bytes = X.tobytes(), version: bytes = b"\2\0") -> bytes:
    return b"\x93NUMPY" + version + struct.pack("<I", len(header)) + header.encode() + data


def reading(model, contents: bytes, status: int = 0) -> str:
    Path("input").write_bytes(contents)
    done = run_ingot("run", model.library, "-i", "input", "-o", "out.npy", status=status)
    assert status or np.array_equal(np.load("out.npy"), X)
    return done.stderr


ENTRY = '"x":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]}'
EMPTY = '{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'


@pytest.mark.parametrize(
    ("header", "more", "cause"),
    [
        ('{"__metadata__":null,ENTRY}\t\r\n ', 0, None),
        ('{ENTRY,"x\\u0000y":EMPTY,"\\ud83d\\ude00é":EMPTY}', 0, None),
        ("{" + ENTRY[:-1] + ',"other":[-1.5e3,{"a":true}]}}', 0, None),
        ("{ENTRY}", 1, "byte 24 of the data belongs to no tensor"),
        ("{" + ENTRY.replace("0,24", "4,28") + "}", 4, "byte 0 of the data"),
        ("{ENTRY," + ENTRY.replace('"x"', '"y"') + "}", 0, "overlaps"),
        ('{ENTRY,"x":EMPTY}', 0, "has 'x' twice"),
        ("{" + ENTRY[:-1] + ',"dtype":"F32"}}', 0, "same key twice"),
        ('{ENTRY,"__metadata__":{"a":1}}', 0, "damaged"),
        ("{ENTRY}\0", 0, "damaged"),
        ("{ENTRY}{}", 0, "damaged"),
        ("{ENTRY,}", 0, "damaged"),
        *[("{" + ENTRY.replace("2,3", f"{n},3") + "}", 0, "damaged") for n in ("02", "+2", "2.0")],
        *[(f'{{ENTRY,"{name}":EMPTY}}', 0, "damaged") for name in ("\\ud800", "\udcff", "\n")],
    ],
)
def test_safetensors_are_read_as_their_library_reads_them(model, header, more, cause):
    header = header.replace("ENTRY", ENTRY).replace("EMPTY", EMPTY)
    contents = with_length(header, X.tobytes() + bytes(more))
    if cause is None:
        safetensors.deserialize(contents)
        reading(model, contents)
    else:
        with pytest.raises(safetensors.SafetensorError):
            safetensors.deserialize(contents)
        assert cause in reading(model, contents, status=2)


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
def test_npy_is_read_as_numpy_reads_it(model):
    plain = "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }\n"
    for contents in [
        npy('{"shape":(2L,3L,),"fortran_order":False,"descr":"float32"}'),
        npy(plain.replace("<f4", "=f"), X.tobytes() + b"another array", b"\3\0"),
        npy(plain.replace("<", ">").replace("False", "True"), X.astype(">f4").T.tobytes()),
    ]:
        assert np.array_equal(np.load(io.BytesIO(contents)), X)
        reading(model, contents)
    for contents, cause in [
        (npy(plain, version=b"\4\0"), "version 4.0"),
        (npy(plain.replace("False", "1")), "lacks a valid"),
        (npy(plain.replace("2, 3", "2 3")), "lacks a valid"),
        (npy(plain.replace("}", "'strides': (1, 2)}")), "lacks a valid"),
        (npy(plain.replace("'<f4'", "[('a', '<f4')]"), b""), "structured"),
    ]:
        with pytest.raises(ValueError):
            np.load(io.BytesIO(contents))
        assert cause in reading(model, contents, status=2)


def zip_of(count: int, claimed: int = 0) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as file:
        for index in range(count):
            file.writestr(f"{index}.npy", b"")
            file.filelist[-1].file_size = claimed
    return buffer.getvalue()


def entries(value: str) -> str:
    return ",".join(f'"{index}":{value}' for index in range(500_001))


SHAPE = "{{'descr':'<f4','fortran_order':False,'shape':({})}}"
TENSOR_LIMITS = {
    "at most 100000000 bytes": lambda: struct.pack("<Q", 10**8 + 1) + b"{}",
    "500000 tensors": lambda: with_length("{" + entries(EMPTY) + "}"),
    "500000 keys": lambda: with_length('{"__metadata__":{' + entries('""') + "}}"),
    "'x' has more than 64 axes": lambda: with_length('{"x":{"shape":[' + "1," * 49_000_000),
    "header is damaged": lambda: with_length('{"x":{"other":' + "[" * 99_000_000),
    "10000 bytes": lambda: npy(SHAPE.format("") + " " * 10_000),
    "array has more than 64 axes": lambda: npy(SHAPE.format("1," * 65)),
    "10000 arrays": lambda: zip_of(10_001),
    "2 GiB": lambda: zip_of(3, claimed=1 << 30),
}
JSON_LIMITS = {
    "16 MiB": lambda: b" " * (17 << 20),
    "nests over 32": lambda: b"[" * (16 << 20),
    "100000 values": lambda: b"[" + b'{"":0},' * 2_000_000,
}
CASE = b"ingot golden case 1\n"
GOLDEN_LIMITS = {
    "64 MiB": ("a.case.txt", lambda: CASE + b"\n" * (64 << 20)),
    "64 axes": ("a.case.txt", lambda: CASE + b"input x int8[" + b"1," * 1_000_000 + b"1]"),
    "100000 tensors": (
        "a.case.txt",
        lambda: CASE + b"".join(b"input %d int8[0]\n" % index for index in range(100_001)),
    ),
    "1000000 lines": ("cpu.structure.txt", lambda: b"ingot golden structure 1" + b"\n" * 10**7),
}
GIGABYTE = f"--as={10**9}"


def compiling_with(model, flag: str, file: str) -> list[object]:
    more = {"--tuning": ["--target=sm_90a"], "--shard": ["--target=cpu", "--mesh=tp=2"]}
    return ["compile", model.archive, "--emit=aten", flag, file, *more.get(flag, ["--target=cpu"])]


@pytest.mark.parametrize("cause", TENSOR_LIMITS)
def test_limits_of_tensor_files(model, cause):
    Path("input").write_bytes(TENSOR_LIMITS[cause]())
    command = "run", model.library, "--threads=1", "-i", "input", "-o", "out.npy"
    assert cause in limited(GIGABYTE, *command, status=2)
    os.remove("input")


@pytest.mark.parametrize("flag", ["--tuning", "--shard", "--custom-ops"])
def test_limits_of_json_files(model, flag):
    for cause, contents in JSON_LIMITS.items():
        Path("input").write_bytes(contents())
        assert cause in limited(GIGABYTE, *compiling_with(model, flag, "input"), status=2)
    assert "16 MiB" in limited(GIGABYTE, *compiling_with(model, flag, "/dev/zero"), status=2)
    os.remove("input")


def test_limits_of_operators_and_profiles(model):
    Path("ops.json").write_text(json.dumps({"format": 1, "operators": [{}] * 1001}))
    command = compiling_with(model, "--custom-ops", "ops.json")
    assert "1000 operators" in limited(GIGABYTE, *command, status=2)
    command = "explain", model.library, "--profile=/dev/zero"
    assert "64 MiB" in limited(GIGABYTE, *command, status=2)


@pytest.mark.parametrize("cause", GOLDEN_LIMITS)
def test_limits_of_golden_files(model, cause):
    name, contents = GOLDEN_LIMITS[cause]
    Path(name).write_bytes(contents())
    assert cause in limited(GIGABYTE, "check", model.library, "--golden=.", status=2)
    os.remove(name)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_text_as_editors_and_shells_save_it(model, encoding):
    def save(path, text):
        mark = "\ufeff" if encoding == "utf-16-be" else ""
        Path(path).write_text(mark + text, encoding=encoding, newline="\r\n")

    schema = "demo::twice(Tensor x) -> Tensor"
    for flag, contents in {
        "--tuning": {"format": 1, "choices": [], "note": "é"},
        "--shard": {"format": 1, "placements": {"x": "Shard(0)"}},
        "--custom-ops": {"format": 1, "operators": [{"schema": schema}]},
    }.items():
        save("input", json.dumps(contents, indent=2, ensure_ascii=False))
        run_ingot(*compiling_with(model, flag, "input"))
    Path("input").write_text("{}", encoding="utf-16-le")
    assert (
        "UTF-16 with a byte-order mark"
        in run_ingot(*compiling_with(model, "--shard", "input"), status=2).stderr
    )

    run_ingot("check", model.library, "--golden=golden", "--update")
    for path in Path("golden").glob("*.txt"):
        save(path, path.read_text())
    assert run_ingot("check", model.library, "--golden=golden").stdout.count("ok ") == 2


@pytest.mark.parametrize("key", ["\U0001f600", "\U00020bb7", "\U0010fffd", r"\ud842\udfb7"])
def test_escaped_characters_in_json(model, key):
    Path("plan.json").write_text(json.dumps({"format": 1, key: {}}))
    refusal = run_ingot(*compiling_with(model, "--shard", "plan.json"), status=2).stderr
    assert f'"{key}" is none of the keys' in refusal


def test_paths_with_spaces_and_accents(model):
    folder = Path("mes modèles (2)")
    folder.mkdir()
    archive, library = shutil.copy(model.archive, folder / "été 1.pt2"), folder / "libnet.so"
    given, output = shutil.copy("x.npy", folder / "entrée 1.npy"), folder / "sortie à.npz"
    run_ingot("compile", archive, "-o", library, "--target=cpu", "--depfile", folder / "é 1.d")
    run_ingot("compile", archive, "--target=cpu", "--emit=prim", "-o", folder / "é 1.mlir")
    run_ingot("run", library, "-i", given, "-o", output, "--mutations")
    assert np.load(output)[f"state.{ODD}"].sum() == 5000
    profile = folder / "é 1.json"
    bench = "bench", library, "-i", f"x={given}", "--rounds=1", "--calls=1", "--profile", "--json"
    profile.write_text(run_ingot(*bench).stdout)
    run_ingot("explain", archive, "--profile", profile, "-o", folder / "é 1.html")
    assert '"title":"été 1.pt2"' in (folder / "é 1.html").read_text()
    golden = "check", library, "--golden", folder / "réf 1"
    assert f"wrote {folder}/réf 1/" in run_ingot(*golden, "--update").stdout
    run_ingot(*golden, "--junit", folder / "é 1.xml")
    assert "réf 1" in ElementTree.parse(folder / "é 1.xml").find(".//testcase").get("file")


@pytest.mark.parametrize("name", ["été (1).pt2", "lr=0.1.pt2", "50%.pt2"])
def test_make_and_ninja_read_the_depfile(model, name):
    shutil.copy(model.archive, name)
    Path("Makefile").write_text("libm.so:\n\ttrue\ninclude m.d\n")
    command = f"'{compiler_path()}' compile './{name}' -o libm.so --target=cpu --depfile m.d"
    Path("build.ninja").write_text(
        f"rule ingot\n  command = {command}\n  depfile = m.d\nbuild libm.so: ingot\n"
    )
    subprocess.run(["ninja"], check=True, capture_output=True)

    def stale():
        planned = subprocess.check_output(["ninja", "-n"], text=True)
        return subprocess.run(["make", "--question"]).returncode, "no work" not in planned

    assert stale() == (0, False)
    later = os.stat("libm.so").st_mtime + 10
    os.utime(name, (later, later))
    assert stale() == (1, True)


def test_a_depfile_that_cannot_be_written_stops_the_compile(model):
    command = "compile", shutil.copy(model.archive, "a;b.pt2"), "-o", "libm.so", "--target=cpu"
    assert "cannot name 'a;b.pt2'" in run_ingot(*command, "--depfile=m.d", status=2).stderr
    command = "compile", model.archive, *command[2:]
    assert "absent/m.d" in run_ingot(*command, "--depfile=absent/m.d", status=2).stderr
    assert "overwrite" in run_ingot(*command, "--depfile=libm.so", status=2).stderr
    assert sorted(os.listdir()) == ["a;b.pt2", "x.npy"]


def test_names_from_an_archive_cannot_steer_the_terminal(model):
    def shown(*arguments, status=0):
        done = run_ingot(*arguments, status=status)
        assert not re.search("[\0-\x09\x0b-\x1f\x7f-\x9f\u202e]", done.stdout + done.stderr)
        return done.stdout + done.stderr

    for path in model.archive, model.library:
        assert f"parts.{SHOWN}.weight" in shown("inspect", path, "--all")
        weights = json.loads(shown("inspect", path, "--json"))["weights"]
        assert f"parts.{ODD}.weight" in [weight["name"] for weight in weights]
    assert f" in parts.{SHOWN}\n" in shown("inspect", model.library, "--fragments")
    assert SHOWN in shown("bench", model.library, "--rounds=1", "--calls=1", "--profile")
    for stage in "aten", "plan", "shim":
        shown("compile", model.archive, "--target=cpu", "--emit", stage)
    assert rf"{SHOWN}\xff" in shown("inspect", ODD + "\udcff", status=2)

    golden = "check", model.library, "--golden=golden"
    shown(*golden, "--update")
    case = Path("golden/forward.case.txt")
    case.write_bytes(case.read_bytes() + f"result {ODD}".encode() + b"\xff int8[0]\n")
    assert rf"{SHOWN}\xff: the library no longer" in shown(*golden, "--junit=out.xml", status=1)
    assert SHOWN in ElementTree.parse("out.xml").find(".//failure").text


def files() -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_a_full_disk_leaves_every_earlier_file(model):
    golden = "check", model.library, "--golden=golden"
    run_ingot(*golden, "--update")
    for name in "out.npz", "out.safetensors", "out":
        Path(name).write_text("earlier")
    before = files()
    running = "run", model.library, "-i", "x.npy", "--mutations", "-o"
    for room, *command in [
        (100, *running, "out.npz"),
        (100, *running, "out.safetensors"),
        (100, "compile", model.archive, "--target=cpu", "--emit=prim", "-o", "out"),
        (100, "explain", model.library, "-o", "out"),
        (100, *golden, "--junit=out"),
        (100, *golden, "--update", "-i", "x.npy"),
        (10_000, *golden, "--update", "--after=forward", "--case=next"),
    ]:
        assert "cannot write" in limited(f"--fsize={room}", *command, status=4)
        assert files() == before


def test_an_output_is_written_through_a_link(model):
    Path("real.npy").touch()
    Path("link.npy").symlink_to("real.npy")
    run_ingot("run", model.library, "-i", "x.npy", "-o", "link.npy")
    assert np.array_equal(np.load("real.npy"), X)


@pytest.mark.parametrize("arguments", [["--help"], ["ops"], ["inspect", "--json", "LIBRARY"]])
def test_results_that_are_lost_fail_the_command(model, arguments):
    command = [
        compiler_path(),
        *(model.library if word == "LIBRARY" else word for word in arguments),
    ]
    for redirection in ">&-", ">/dev/full":
        shell = ["sh", "-c", f'"$@" {redirection}', "sh", *command]
        done = subprocess.run(shell, capture_output=True, text=True)
        assert done.returncode == 4 and "cannot write to stdout" in done.stderr
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.returncode == 4 and "error" not in done.stderr
