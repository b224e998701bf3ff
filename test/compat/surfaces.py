"""Describes what programs depend on, as facts of one line each.

A release stores these lines. A later one may add to them, and must keep each.
"""

import dataclasses
import inspect
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ingot
from bench.toolchain import ROOT, compiler_path
from commands import output_of
from harness import run_ingot


def symbols(library: Path) -> set[str]:
    table = "--dynamic" if library.suffix == ".so" else "--extern-only"
    rows = map(str.split, output_of("nm", table, "--defined-only", library).splitlines())
    return {f"{library.name} {row[1]} {row[2]}" for row in rows if len(row) == 3}


def command_line() -> Iterator[str]:
    commands = run_ingot("--help").stdout.partition("Subcommands:")[2].partition("\n\n")[0]
    for command in re.findall(r"(?m)^  (\w+)", commands):
        text = run_ingot(command, "--help").stdout
        for flags, value in re.findall(r"(?m)^  ((?:-\w, )?--[\w-]+)(?: (\S+))?", text):
            # A switch has no value, a choice lists its values, and the rest name theirs.
            values = value.split("|") if "|" in value else ["VALUE" if value else ""]
            for flag in flags.split(", "):
                yield from (f"{command} {flag} {each}".strip() for each in values)
    targets = run_ingot("completion", "bash", "--", "compile", "--target", "").stdout
    yield from (f"compile --target {target}" for target in targets.split())


def variables() -> list[str]:
    """The documented ones that the compiler, the runtime inside it, or the package mentions."""
    table = (ROOT / "docs/installing.md").read_text().partition("## Environment")[2]
    code = [path.read_bytes() for path in (compiler_path(), *ROOT.glob("runtime/python/*/*.py"))]
    names = re.findall(r"`(INGOT_\w+)`", table)
    return [name for name in names if any(name.encode() in text for text in code)]


def operators() -> list[str]:
    return run_ingot("ops").stdout.split()


def _signature(name: str, function: Any) -> Iterator[str]:
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    yield f"{name} needs ({', '.join(p.name for p in named if p.default is p.empty)})"
    for position, parameter in enumerate(parameters):
        if parameter not in named:
            yield f"{name} takes any {parameter.kind.description} arguments"
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and parameter.name != "self":
            yield f"{name} takes {parameter.name} at {position}"
        if parameter.default is not parameter.empty:
            yield f"{name} takes {parameter.name}={parameter.default!r}"


def _members(name: str, kind: type) -> Iterator[str]:
    yield from (f"{name} is a {base.__name__}" for base in kind.__mro__[1:-1])
    if dataclasses.is_dataclass(kind):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind))
    for member, value in inspect.getmembers(kind):
        if not member.startswith("_") or member in ("__call__", "__enter__"):
            if inspect.isfunction(value):
                yield from _signature(f"{name}.{member}", value)
            elif isinstance(value, property):
                yield f"{name}.{member}"


def python_names(library: Path) -> Iterator[str]:
    for name in ingot.__all__:
        value = getattr(ingot, name)
        yield from (_members if inspect.isclass(value) else _signature)(name, value)
    with ingot.load(library) as model:
        for name, instance in ("Model", model), ("Entry", model.entry("forward")):
            # `training` is torch.nn.Module's.
            yield from (
                f"{name}.{key}" for key in vars(instance) if not re.match("_|training", key)
            )


_JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}


def json_types(documents: dict[str, list[Any]]) -> dict[str, set[str]]:
    """The types that occur at each path, in each command's documents."""
    types = defaultdict(set)

    def visit(path: str, value: Any) -> None:
        types[path].add(_JSON_TYPES.get(type(value), "number"))
        if isinstance(value, dict):
            for key, item in value.items():
                visit(f"{path}.{key}", item)
        for item in value if isinstance(value, list) else ():
            visit(f"{path}[]", item)

    for command, outputs in documents.items():
        for output in outputs:
            visit(f"{command} $", output)
    return types


def json_outputs(samples: Path, libraries: dict[str, Path]) -> dict[str, list[Any]]:
    """What each command prints for the archives in `samples`, and for libraries made of them."""

    def printed(*arguments: object) -> Any:
        return json.loads(run_ingot(*arguments, "--json").stdout)

    timing = "--entry", "forward", "--shape", "x=3x16", "--rounds", 1, "--calls", 1, "--profile"
    return {
        "inspect ARCHIVE": [printed("inspect", path) for path in sorted(samples.glob("*.pt2"))],
        "inspect LIBRARY": [printed("inspect", path) for path in libraries.values()],
        "bench": [printed("bench", libraries["cpu"], *timing)],
        "ops": [printed("ops", "relu")],
    }
