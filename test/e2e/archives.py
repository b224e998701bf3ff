"""Takes .pt2 archives apart and puts them together again."""

import io
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

# In an archive that was saved as model.pt2.
GRAPH = "model/models/model.json"
WEIGHTS = "model/data/weights/model_weights_config.json"


def files_of(archive: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(archive) as source:
        return {name: source.read(name) for name in source.namelist()}


def edited(archive: Path, name: str, edit: Callable[[Any], object]) -> dict[str, bytes]:
    """The archive's files, after `edit` has changed the JSON of one."""
    files = files_of(archive)
    document = json.loads(files[name])
    edit(document)
    return files | {name: json.dumps(document).encode()}


def pack(path: Path, files: dict[str, bytes], method: int = zipfile.ZIP_STORED) -> Path:
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as out:
        for name, data in files.items():
            out.writestr(name, data)
    return path


def saved(value: object) -> bytes:
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()
