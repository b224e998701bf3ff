"""Builds a case from its seed, and keeps what is slow to make in the cache folder."""

import functools
import hashlib
import importlib
import inspect
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from bench.case import Case, Inputs
from bench.modes import Spec, split_case
from bench.quantization import dequantized
from bench.toolchain import ingot_output


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A job may be killed at any moment, and must not leave half a file in the cache."""
    partial = path.with_stem(f"partial-{os.getpid()}-{path.stem}")
    yield partial
    os.replace(partial, path)


class Subject:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        model, self.encoding = split_case(spec.name)
        builder = importlib.import_module(spec.mode.builder)
        torch.set_grad_enabled(False)
        # cuDNN would otherwise compute a float32 reference in tf32.
        torch.backends.cudnn.allow_tf32 = False
        torch.manual_seed(0)
        with torch.device(spec.device):
            self.case: Case = builder.build(model, spec.tiny, getattr(torch, spec.dtype))
        self.example = self.draw()
        # The weights were made in float32, and other jobs need that memory.
        torch.cuda.empty_cache()

        # Seeded weights differ between devices and library versions, so the key samples them.
        key = hashlib.sha256(f"{torch.__version__} {spec.device} {spec.tiny}".encode())
        key.update(inspect.getsource(builder).encode())
        for name, weight in self.case.module.named_parameters():
            key.update(f"{name} {weight.flatten()[-4:].tolist()}".encode())
        self.folder = spec.cache / f"{model}-{spec.dtype}-{key.hexdigest()[:12]}"
        self.folder.mkdir(parents=True, exist_ok=True)

    def draw(self) -> Inputs:
        with torch.device(self.spec.device):
            return self.case.draw()

    @functools.cached_property
    def program(self) -> torch.export.ExportedProgram:
        return self.case.export(self.example)

    def reference(self) -> torch.nn.Module:
        """What the library must agree with."""
        return dequantized(self.case.module, self.encoding) if self.encoding else self.case.module

    def archive(self, static: bool = False) -> Path:
        path = self.folder / ("static.pt2" if static else "model.pt2")
        if not path.exists():
            program = self.case.export(self.example, static=True) if static else self.program
            with atomically(path) as partial:
                torch.export.save(program, partial)
        return path

    def flags(self, quantize: bool = True) -> tuple[str, ...]:
        encoding = ("--quantize", self.encoding) if quantize and self.encoding else ()
        return "--target", self.spec.target, *self.spec.flags, *encoding

    def compile(self, archive: Path, *arguments: object, quantize: bool = True) -> str:
        return ingot_output("compile", archive, *self.flags(quantize), *arguments)

    def library(self, archive: Path, *arguments: object, quantize: bool = True) -> Path:
        """Compiles into the job's temporary folder, since a library is never used twice."""
        path = Path(tempfile.gettempdir()) / f"lib{archive.stem if quantize else 'unquantized'}.so"
        self.compile(archive, "-o", path, *arguments, quantize=quantize)
        return path
