"""Records what eager PyTorch computes, as golden files for `ingot check`."""

import copy
import importlib
import json
import os
import struct
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ._calling import Calling
from ._compile import as_flags, run_command
from ._errors import InputError

_Tensors = dict[str, Any]
_Call = tuple[Sequence[Any], Mapping[str, Any]]

_SAFETENSORS_TYPES = {
    "bool": "BOOL",
    "uint8": "U8",
    "int8": "I8",
    "int16": "I16",
    "int32": "I32",
    "int64": "I64",
    "float16": "F16",
    "bfloat16": "BF16",
    "float32": "F32",
    "float64": "F64",
}


def _save(tensors: _Tensors, path: Path) -> Path:
    torch = importlib.import_module("torch")
    header, contents, end = {}, [], 0
    for name, tensor in tensors.items():
        flat = tensor.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
        contents.append(flat.view(torch.uint8).numpy().tobytes())
        header[name] = {
            "dtype": _SAFETENSORS_TYPES[str(tensor.dtype).removeprefix("torch.")],
            "shape": list(tensor.shape),
            "data_offsets": [end, end + len(contents[-1])],
        }
        end += len(contents[-1])
    text = json.dumps(header).encode()
    path.write_bytes(b"".join([struct.pack("<Q", len(text)), text, *contents]))
    return path


def choose_entry(metadata: Mapping[str, Any], name: str | None) -> dict[str, Any]:
    """The named entry point of a library's metadata, or the only one, or else "forward"."""
    entries: dict[str, dict[str, Any]] = {entry["name"]: entry for entry in metadata["entries"]}
    name = name or (next(iter(entries)) if len(entries) == 1 else "forward")
    if name not in entries:
        raise InputError(f"there is no entry point '{name}'; the library has {list(entries)}")
    return entries[name]


def _run_eager(
    module: Any,
    calls: Sequence[_Call],
    metadata: Mapping[str, Any],
    entry: Mapping[str, Any],
    widen: bool,
) -> Iterator[tuple[_Tensors, _Tensors]]:
    """Each call's inputs and results under the library's names, from a copy of `module`."""
    torch = importlib.import_module("torch")
    pytree = importlib.import_module("torch.utils._pytree")

    def own(tensor: Any) -> Any:
        wider = widen and tensor.dtype in (torch.float16, torch.bfloat16)
        return tensor.detach().to(torch.float32 if wider else tensor.dtype, copy=True)

    # A library without state leaves the module as it is, and a large one is costly to copy.
    if widen or metadata["state"]:
        module = copy.deepcopy(module)
    if widen:
        module.float()
    calling = Calling(entry["name"], entry["calling"])
    for call in calls:
        args, kwargs = pytree.tree_map_only(torch.Tensor, own, (tuple(call[0]), dict(call[1])))
        tensors, sizes = calling.flatten(args, kwargs)
        tensors |= {i: torch.empty((size, 0), dtype=torch.uint8) for i, size in sizes.items()}
        inputs = {entry["inputs"][index]["name"]: own(tensor) for index, tensor in tensors.items()}
        with torch.no_grad():
            leaves = pytree.tree_leaves(module(*args, **kwargs))
        described = entry["calling"]["outputs"]
        if len(leaves) != len(described):
            raise InputError(
                f"the module returns {len(leaves)} values, and the library {len(described)}"
            )

        results = {}
        for leaf, value in zip(described, leaves, strict=True):
            if leaf["kind"] != "constant":
                output = entry["outputs"][leaf["index"]]
                dtype = getattr(torch, output["dtype"]) if leaf["kind"] == "scalar" else None
                results[output["name"]] = torch.as_tensor(value, dtype=dtype)
        for index, info in enumerate(entry["inputs"]):
            if info["written"]:
                results[info["name"]] = tensors[index]
        held = dict(module.named_buffers(remove_duplicate=False))
        held |= module.named_parameters(remove_duplicate=False)
        for state in metadata["state"]:
            # A storage that no one buffer fills has no counterpart in the module.
            if state["name"] in held and list(held[state["name"]].shape) == state["shape"]:
                results["state." + state["name"]] = held[state["name"]]
        yield inputs, {name: own(tensor) for name, tensor in results.items()}


def record_golden(
    module: Any,
    library: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    then: Sequence[Sequence[Any]] = (),
    case: str | None = None,
    entry: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Writes to `folder` the library's structure, and eager's results for the arguments.

    Each of `then` holds the positional arguments of a further call, on the state that the one
    before it left. Neither `module` nor the arguments change. The library is not run, so it needs
    no GPU.
    """
    torch = importlib.import_module("torch")
    if isinstance(args, torch.Tensor):
        raise InputError("`args` is a tuple of arguments, as in (x,)")
    path = os.path.abspath(library)
    metadata = json.loads(run_command("inspect", path, "--json"))
    described = choose_entry(metadata, entry)
    calls: list[_Call] = [(later, kwargs or {}) for later in (args, *then)]
    outcomes = list(_run_eager(module, calls, metadata, described, widen=False))

    precise = []
    tensors = [*module.parameters(), *outcomes[0][0].values()]
    if any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in tensors):
        try:
            precise = list(_run_eager(module, calls, metadata, described, widen=True))
        except RuntimeError:
            precise = []  # The model spells out its narrow type, so the default tolerances stay.

    first = case or described["name"]
    names = [first, *(f"{first}.{number}" for number in range(1, len(calls)))]
    with tempfile.TemporaryDirectory(prefix="ingot-") as scratch:
        for index, (inputs, results) in enumerate(outcomes):
            options = {
                "golden": os.fspath(folder),
                "entry": described["name"],
                "case": names[index],
                "after": names[index - 1] if index else None,
                "input": _save(inputs, Path(scratch, "inputs")),
                "expected": _save(results, Path(scratch, "results")),
                "precise": _save(precise[index][1], Path(scratch, "precise")) if precise else None,
                "source": f"eager PyTorch {torch.__version__}",
                "rtol": rtol,
                "atol": atol,
            }
            run_command("check", path, "--update", *as_flags(options))
