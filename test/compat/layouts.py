"""Writes the declarations of the C headers as static assertions, which a later header must pass."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from commands import output_of

PRELUDE = """\
#define INGOT_NO_DLPACK_INCLUDE
#include <ingot/op.h>

#define HOLDS(condition) _Static_assert(condition, #condition);
#define HAS_TYPE(what, ...) HOLDS(__builtin_types_compatible_p(__typeof__(what), __VA_ARGS__))
"""


def _members(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each member's name and type, those of a nested union included."""
    for node in record["inner"]:
        if node["kind"] == "RecordDecl":
            nested = node
        elif node["kind"] == "FieldDecl" and "(unnamed" in node["type"]["qualType"]:
            yield from _members(nested, f"{node['name']}.")
        elif node["kind"] == "FieldDecl":
            yield prefix + node["name"], node["type"]["qualType"]


def _assertions(nodes: list[dict[str, Any]]) -> Iterator[str]:
    """Assertions in which `@` stands for the value of the expression before it."""
    record = None
    for node in nodes:
        kind, name = node["kind"], node.get("name", "")
        if kind == "RecordDecl":
            record = node if "inner" in node else None
        elif kind == "EnumDecl":
            names = [constant["name"] for constant in node["inner"] if "name" in constant]
            yield from (f"HOLDS({constant} == @)" for constant in names)
        elif not re.fullmatch(r"(ingot_|DL)\w*[^_]", name):
            continue
        elif kind == "TypedefDecl" and record:
            members = dict(_members(record))
            yield f"HOLDS(sizeof({name}) {'>=' if 'struct_size' in members else '=='} @)"
            for member, spelling in members.items():
                yield f"HOLDS(offsetof({name}, {member}) == @)"
                yield f"HAS_TYPE((({name} *)0)->{member}, {spelling})"
        elif not node["type"]["qualType"].startswith("enum "):
            yield f"HAS_TYPE({name}, {node['type']['qualType']})"
        if kind != "RecordDecl":
            record = None
    yield "HOLDS(INGOT_API_VERSION >= @)"
    yield "HOLDS(sizeof INGOT_GET_API_SYMBOL == @)"
    yield "HOLDS(sizeof INGOT_RANDOM_STATE == @)"


def describe_headers(include: Path, scratch: Path) -> str:
    source, program = scratch / "layouts.c", scratch / "layouts"
    source.write_text(PRELUDE)
    tree = output_of(
        "clang-22", "-I", include, "-fsyntax-only", "-Xclang", "-ast-dump=json", source
    )
    statements = []
    for line in _assertions(json.loads(tree)["inner"]):
        if measured := re.fullmatch(r"HOLDS\((.*) [>=]= @\)", line):
            statements.append(f'printf("{line.replace("@", "%ld")}\\n", (long){measured[1]});')
        else:
            statements.append(f'puts("{line}");')
    source.write_text(f"{PRELUDE}#include <stdio.h>\nint main(void) {{{''.join(statements)}}}")
    output_of("clang-22", "-I", include, source, "-o", program)
    return f"{PRELUDE}\n{output_of(program)}"
