"""Runs the kernels of the GPU tests under compute-sanitizer.

    python test/gpu/sanitize.py FOLDER [PYTEST ARGUMENT...]

Exporting and eager would take most of each tool's time, so the tests run once and outside it. As a
pytest plugin, this module records each library that they load, and a call for each set of shapes.
Each tool then replays the recordings, with an allocation for every tensor so that an overrun shows.
"""

import argparse
import faulthandler
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOOLS = "memcheck", "racecheck", "synccheck"
LIBRARY_TIMEOUT_S = 900
REPLAY_VARIABLES = {
    "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",
    # NCCL stays on this machine, as it does in the tests, and starts slowly under a tool.
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "INGOT_TIMEOUT": str(LIBRARY_TIMEOUT_S),
}


# ---- Recording ----


def pytest_configure() -> None:
    import torch

    from ingot._launch import Launcher
    from ingot._library import Library

    load, run = Library.__init__, Launcher.run
    # By inode, which the hard link keeps from being reused. A call that repeats an earlier load's
    # is then not copied to the host, which would break a capture on another thread.
    recordings, lock = {}, threading.Lock()

    def start_recording(path):
        folder = Path(tempfile.mkdtemp(dir=os.environ["INGOT_RECORDINGS"]))
        (folder / "library.so").hardlink_to(path)
        test = os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0]
        (folder / "name").write_text(f"{test} {Path(path).name}")
        return folder, set()

    def recording_load(library, path, *arguments, **options):
        load(library, path, *arguments, **options)
        inode = os.stat(path).st_ino
        with lock:
            if inode not in recordings:
                recordings[inode] = start_recording(path)
        library.recording, library.recorded = recordings[inode]

    def recording_run(launcher, framework, given):
        library = launcher.library
        shapes = launcher.name, *(tuple(tensor.shape) for tensor in given)
        with lock:
            if shapes not in library.recorded and not torch.cuda.is_current_stream_capturing():
                library.recorded.add(shapes)
                call = launcher.name.decode(), [torch.as_tensor(x).detach().cpu() for x in given]
                torch.save(call, library.recording / f"{len(library.recorded):04}.call")
        return run(launcher, framework, given)

    Library.__init__, Launcher.run = recording_load, recording_run


# ---- Replaying ----


def replay_library(recording: Path) -> None:
    import torch

    import ingot
    from ingot._tensors import torch_framework

    with ingot.load(recording / "library.so", cuda_graphs=False) as model:
        for call in sorted(recording.glob("*.call")):
            entry, inputs = torch.load(call, map_location="cuda")
            # Some tests make calls that are refused, or whose indices are out of range.
            with suppress(ingot.InputError, ingot.FaultError):
                model._entries[entry]._launcher.run(torch_framework(), inputs)
                model.synchronize()


def waiting_for(tool: str, folder: Path) -> list[Path]:
    recordings = (name.parent for name in folder.glob("*/name"))
    return sorted(recording for recording in recordings if not (recording / tool).exists())


def replay(tool: str, folder: Path) -> None:
    """Replays each recording that no other process of this tool has claimed."""
    for recording in waiting_for(tool, folder):
        try:
            (recording / tool).touch(exist_ok=False)
        except FileExistsError:
            continue
        print(f"{recording.name}: {(recording / 'name').read_text()}", flush=True)
        start = time.monotonic()
        faulthandler.dump_traceback_later(LIBRARY_TIMEOUT_S, exit=True)
        replay_library(recording)
        (recording / tool).write_text(f"{time.monotonic() - start:.2f}")


def sanitize(tool: str, folder: Path, worker: int) -> bool:
    """A fault ends a process, so this starts another for the recordings that are left."""
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    # NCCL provokes errors of the driver on purpose, and the runtime returns its own as statuses.
    command += ["--report-api-errors", "no", "--kernel-name-exclude", "kns=nccl"]
    command += ["--require-cuda-init", "no"]
    command += ["--show-backtrace", "device", sys.executable, __file__, "--replay", tool, folder]
    environment = {**os.environ, **REPLAY_VARIABLES}
    clean, before = True, None
    with open(folder / f"{tool}-{worker}.log", "a") as log:
        while (waiting := waiting_for(tool, folder)) and waiting != before:
            done = subprocess.run(command, stdout=log, stderr=log, env=environment)
            clean, before = clean and done.returncode == 0, waiting
    return clean and not waiting


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for recordings and logs; a second run resumes")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--workers", type=int, default=4, help="processes for each tool")
    parser.add_argument("--replay", choices=TOOLS, help=argparse.SUPPRESS)
    options, for_pytest = parser.parse_known_args()
    folder = options.folder.absolute()
    if options.replay:
        replay(options.replay, folder)
        return 0

    os.environ["PYTHONPATH"] = f"{HERE}:{HERE.parents[1] / 'runtime/python'}"
    os.environ.update(INGOT_RECORDINGS=str(folder), INGOT_LINE_INFO="1")
    clean = True
    if not folder.exists():
        folder.mkdir(parents=True)
        tests = [sys.executable, "-m", "pytest", "-p", "sanitize", f"--basetemp={folder}/tests"]
        clean = subprocess.run([*tests, *(for_pytest or [HERE])]).returncode == 0
    with ThreadPoolExecutor(len(options.tools) * options.workers) as pool:
        runs = {
            tool: [pool.submit(sanitize, tool, folder, i) for i in range(options.workers)]
            for tool in options.tools
        }
        for tool, workers in runs.items():
            passed = all([worker.result() for worker in workers])
            print(f"{tool}: {'clean' if passed else f'see {folder}/{tool}-*.log'}", flush=True)
            clean &= passed
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main())
