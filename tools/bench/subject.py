"""Builds a case from its seed, and keeps what is slow to make in the cache folder."""

import hashlib
import importlib
import inspect
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from bench.case import Case, Inputs
from bench.modes import Spec


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A job may be killed at any moment, and must not leave half a file in the cache."""
    partial = path.with_stem(f"partial-{path.stem}")
    yield partial
    os.replace(partial, path)


class Subject:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        builder = importlib.import_module(spec.mode.builder)
        torch.set_grad_enabled(False)
        # cuDNN would otherwise compute a float32 reference in tf32.
        torch.backends.cudnn.allow_tf32 = False
        torch.manual_seed(0)
        with torch.device(spec.device):
            self.case: Case = builder.build(spec.name, spec.tiny, getattr(torch, spec.dtype))
        self.example = self.draw()

        # Seeded weights differ between devices and library versions, so the key samples them.
        key = hashlib.sha256(f"{torch.__version__} {spec.device} {spec.tiny}".encode())
        key.update(inspect.getsource(builder).encode())
        for name, weight in self.case.module.named_parameters():
            key.update(f"{name} {weight.flatten()[-4:].tolist()}".encode())
        self.folder = spec.cache / f"{spec.name}-{spec.dtype}-{key.hexdigest()[:12]}"
        self.folder.mkdir(parents=True, exist_ok=True)

    def draw(self) -> Inputs:
        with torch.device(self.spec.device):
            return self.case.draw()

    def archive(self) -> Path:
        path = self.folder / "model.pt2"
        if not path.exists():
            with atomically(path) as partial:
                torch.export.save(self.case.export(self.example), partial)
        return path
