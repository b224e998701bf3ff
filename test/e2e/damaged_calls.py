"""Damages one call of an archive at a time, and reports each compile that crashes or hangs.

python test/e2e/damaged_calls.py build/bin/ingot 1000 SEED.pt2... [-- FLAG...]
"""

import collections
import copy
import json
import random
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

INTEGERS = [0, 1, -1, 2, 3, 7, -7, 100, 2**20, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63)]
# uint8, int32, int64, float16, float32, float64, bool and bfloat16, as archives number them.
DTYPES = [1, 4, 5, 6, 7, 8, 12, 13]


def tensor_names(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and value.keys() == {"name"}:
        yield value["name"]
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from tensor_names(inner)


class Call:
    """One node of an archive's graph, whose tensors are the inputs of an archive of its own."""

    def __init__(self, files: dict[str, bytes], model: Json, node: Json) -> None:
        self._files, self._model = files, model
        self.node = copy.deepcopy(node)
        known = model["graph_module"]["graph"]["tensor_values"]
        self.tensors = {name: copy.deepcopy(known[name]) for name in tensor_names(node)}

    def copy(self) -> "Call":
        return Call(self._files, self._model, self.node)

    def argument(self, name: str) -> Json:
        return next(given for given in self.node["inputs"] if given["name"] == name)

    def set_sizes(self, tensor: str, sizes: list[Any]) -> None:
        sizes = [{"as_int": size} if isinstance(size, int) else size for size in sizes]
        strides, stride = [], 1
        for size in reversed(sizes):
            strides.insert(0, {"as_int": min(stride, 2**62)})
            stride *= max(size.get("as_int", 4), 1)
        self.tensors[tensor].update(sizes=sizes, strides=strides)

    def write(self, path: Path) -> Path:
        def tensors(key: str) -> list[Json]:
            names = dict.fromkeys(tensor_names(self.node[key]))
            return [{"as_tensor": {"name": name}} for name in names]

        def tree(kind: str | None, *children: Json, context: str = "null") -> Json:
            return {"type": kind, "context": kind and context, "children_spec": children}

        inputs, outputs = tensors("inputs"), tensors("outputs")
        positional = tree("builtins.tuple", *[tree(None)] * len(inputs))
        given = tree("builtins.tuple", positional, tree("builtins.dict", context="[]"))
        calling = {
            "inputs": [],
            "outputs": [],
            "in_spec": json.dumps([1, given]),
            "out_spec": json.dumps([1, tree("builtins.tuple", *[tree(None)] * len(outputs))]),
            "forward_arg_names": list(tensor_names(inputs)),
        }
        module = self._model["graph_module"]
        graph = {"inputs": inputs, "outputs": outputs, "tensor_values": self.tensors}
        module = module | {
            "graph": module["graph"] | graph | {"nodes": [self.node]},
            "signature": {
                "input_specs": [{"user_input": {"arg": tensor}} for tensor in inputs],
                "output_specs": [{"user_output": {"arg": tensor}} for tensor in outputs],
            },
            "module_call_graph": [{"fqn": "", "signature": calling}],
        }
        model = json.dumps(self._model | {"graph_module": module, "guards_code": []})
        with zipfile.ZipFile(path, "w") as out:
            for name, data in self._files.items():
                out.writestr(name, model if name.endswith("models/model.json") else data)
        return path


def calls_in(archive: Path) -> list[Call]:
    with zipfile.ZipFile(archive) as source:
        files = {name: source.read(name) for name in source.namelist() if "sample_in" not in name}
    model = json.loads(next(files[name] for name in files if name.endswith("models/model.json")))
    nodes = model["graph_module"]["graph"]["nodes"]
    return [Call(files, model, node) for node in nodes if any(tensor_names(node["outputs"]))]


def damage_list(items: list[Any], new: Any, rng: random.Random) -> list[Any]:
    at = rng.randrange(len(items) + 1)
    before, after = items[:at], items[at:]
    return rng.choice(
        [[], [*before, new], [*before, new, *after], [*before, new, *after[1:]], before + after[1:]]
    )


def damage(call: Call, rng: random.Random) -> None:
    if not call.node["inputs"] or rng.random() < 0.5:
        name = rng.choice(list(call.tensors))
        if rng.random() < 0.15:
            call.tensors[name]["dtype"] = rng.choice(DTYPES)
        else:
            size = rng.choice([0, 1, 1, 2, 3, 5, 9, -1, 2**31, 2**62])
            call.set_sizes(name, damage_list(call.tensors[name]["sizes"], size, rng))
        return
    # A tensor is better damaged in its type.
    weights = [1 if "as_tensor" in given["arg"] else 6 for given in call.node["inputs"]]
    given = rng.choices(call.node["inputs"], weights)[0]
    ((kind, value),) = given["arg"].items()
    if kind == "as_int":
        value = rng.choice(INTEGERS)
    elif kind == "as_ints":
        value = damage_list(value, rng.choice(INTEGERS), rng)
    elif kind == "as_bool":
        value = not value
    elif kind == "as_float":
        value = rng.choice([0.0, -1.0, 1e300])
    elif kind == "as_string":
        value = "".join(damage_list(list(value), rng.choice("ij,.z"), rng))
    elif isinstance(value, list) and value:
        value = damage_list(value, rng.choice(value), rng)
    else:
        kind, value = rng.choice([("as_none", True), ("as_int", 2), ("as_float", 0.5)])
    given["arg"] = {kind: value}


def survey(
    compiler: Path | str, calls: list[Call], count: int, folder: Path, flags: list[str]
) -> tuple[collections.Counter[int], list[str]]:
    """How often each exit status came, and the failures, whose archives stay in `folder`."""
    statuses, failures = collections.Counter[int](), []
    for index in range(count):
        rng = random.Random(index)
        call = rng.choice(calls).copy()
        for _ in range(rng.choice([1, 1, 2])):
            damage(call, rng)
        path = call.write(folder / f"{index}.pt2")
        command = ["timeout", "20", compiler, "compile", path, "--emit", "plan", *flags]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        statuses[done.returncode] += 1
        if done.returncode in (0, 2, 3):
            path.unlink()
        else:
            failures.append(f"{path} {call.node['target']}: {done.returncode} {done.stderr[:300]}")
    return statuses, failures


def main(compiler: str, count: str, *rest: str) -> None:
    seeds = rest[: rest.index("--")] if "--" in rest else rest
    calls = [call for seed in seeds for call in calls_in(Path(seed))]
    folder = Path(tempfile.mkdtemp(prefix="damaged-"))
    statuses, failures = survey(compiler, calls, int(count), folder, list(rest[len(seeds) + 1 :]))
    print(*failures, f"exit statuses: {dict(statuses)}", sep="\n")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main(*sys.argv[1:])
