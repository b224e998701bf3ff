"""Real MPI ranks on this machine, behind an object that stands in for `ingot.Model`.

Starting Python takes longer than most tests, so one set of ranks serves many. Run as a script,
this file is such a rank.
"""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

import ingot

TIMEOUT_S = 120

# Shared memory only, and no spinning: there may be more ranks than cores.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_coll": "basic,libnbc,self",
    "OMPI_MCA_osc": "sm",
    "OMPI_MCA_oob_tcp_if_include": "127.0.0.0/8",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
}


def _mpirun(count: int, command: Sequence[object], variables: dict[str, object]) -> dict[str, Any]:
    assert shutil.which("mpirun"), "these tests need Open MPI, which `tools/dev test` installs"
    own = {"OMP_NUM_THREADS": "1", "INGOT_TIMEOUT": "60"} | variables
    return {
        "args": ["mpirun", "-n", str(count), *map(str, command)],
        "env": os.environ | OPEN_MPI | {name: str(value) for name, value in own.items()},
        "stdin": subprocess.DEVNULL,
    }


def mpirun(
    count: int, *command: object, succeeds: bool = True, **variables: object
) -> subprocess.CompletedProcess[str]:
    """Runs a command on `count` ranks. After a ":" come further ranks, as for `mpirun`."""
    done = subprocess.run(
        **_mpirun(count, command, variables), capture_output=True, text=True, timeout=TIMEOUT_S
    )
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done


def _send(connection: Connection, value: Any) -> None:
    # Unlike pickle alone, this keeps tensors that share memory together.
    torch.save(value, buffer := io.BytesIO())
    connection.send_bytes(buffer.getvalue())


def _receive(connection: Connection) -> Any:
    return torch.load(io.BytesIO(connection.recv_bytes()), weights_only=False)


class Ranks:
    """A method that the class lacks is called on every rank's model, and must give all the same."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._folder = tempfile.TemporaryDirectory(prefix="ranks")
        address = str(Path(self._folder.name, "socket"))
        package = Path(ingot.__file__).parents[1]
        with Listener(address, backlog=count) as listener:
            listener._listener._socket.settimeout(TIMEOUT_S)
            command = sys.executable, __file__, address
            self._launcher = subprocess.Popen(**_mpirun(count, command, {"PYTHONPATH": package}))
            arrived = [listener.accept() for _ in range(count)]
        self._connections = sorted(arrived, key=_receive)

    def stop(self) -> None:
        for connection in self._connections:
            connection.close()
        try:
            assert self._launcher.wait(TIMEOUT_S) == 0
        finally:
            self._launcher.terminate()
            self._folder.cleanup()

    def each(self, method: str, arguments: Sequence[tuple], **kwargs: Any) -> list[Any]:
        """Calls a method with each rank's own arguments. Gives its result, or its exception."""
        for connection, args in zip(self._connections, arguments, strict=True):
            _send(connection, (method, args, kwargs))
        results = []
        for connection, args in zip(self._connections, arguments, strict=True):
            assert connection.poll(TIMEOUT_S), "a rank hangs"
            result, written = _receive(connection)
            results.append(result)
            for mine, theirs in zip(pytree.tree_leaves((args, kwargs)), written, strict=True):
                if theirs is not None:
                    mine.copy_(theirs)
        return results

    def _together(self, method: str, *args: Any, **kwargs: Any) -> Any:
        first, *others = self.each(method, [args] * self.count, **kwargs)
        for result in first, *others:
            if isinstance(result, Exception):
                raise result
        for other in others:
            for mine, theirs in zip(*map(pytree.tree_leaves, (first, other)), strict=True):
                if isinstance(mine, torch.Tensor):
                    torch.testing.assert_close(theirs, mine, rtol=0, atol=0, equal_nan=True)
        return first

    def load(self, library: Path, **options: Any) -> "Ranks":
        self._together("load", str(library), **options)
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._together("__call__", *args, **kwargs)

    def entry(self, name: str) -> Any:
        return lambda *args: self._together("entry", name, *args)

    def __getattr__(self, method: str) -> Any:
        return lambda *args, **kwargs: self._together(method, *args, **kwargs)


def _perform(models: list[ingot.Model], method: str, args: tuple, kwargs: dict) -> Any:
    if method == "load":
        while models:
            models.pop().close()
        return models.append(ingot.load(*args, **kwargs))
    if method == "entry":
        return models[0].entry(args[0])(*args[1:])
    result = getattr(models[0], method)(*args, **kwargs)
    return dict(result) if method in ("backward", "named_parameters") else result


def _serve(address: str) -> None:
    connection = Client(address)
    _send(connection, int(os.environ["OMPI_COMM_WORLD_RANK"]))
    # Fresh tensors hold NaN, so an element that no kernel writes shows.
    torch._C._set_deterministic_algorithms(True)
    models: list[ingot.Model] = []
    with contextlib.suppress(EOFError), torch.no_grad():
        while True:
            method, args, kwargs = _receive(connection)
            leaves = pytree.tree_leaves((args, kwargs))
            before = [x.clone() if isinstance(x, torch.Tensor) else None for x in leaves]
            try:
                result = _perform(models, method, args, kwargs)
            except ingot.IngotError as error:
                result = error
            written = [
                None if old is None or torch.equal(new, old) else new
                for new, old in zip(leaves, before, strict=True)
            ]
            _send(connection, (result, written))


if __name__ == "__main__":
    _serve(sys.argv[1])
