"""The contenders that ingot is measured against, each at its best setting."""

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.jobs import Update
from bench.modes import Spec
from bench.subject import Subject, atomically

Model = Callable[..., torch.Tensor]


def _options(peer: str) -> dict[str, Any]:
    tuned = peer == "aoti-tuned"
    return {"max_autotune": tuned, "freezing": tuned}


def _record(subject: Subject, peer: str) -> Path:
    return subject.folder / f"{peer}.json"


def _torch_compile(subject: Subject, peer: str) -> Model:
    return torch.compile(subject.case.module, options=_options(peer), fullgraph=True)


def compile_peer(spec: Spec, peer: str) -> Iterator[Update]:
    """A job: AOTInductor, or where that fails, torch.compile with the same options."""
    # Importing Inductor takes seconds, which the quick modes need not spend.
    from torch._inductor import aoti_compile_and_package
    from torch._inductor.exc import InductorError

    subject = Subject(spec)
    record = _record(subject, peer)
    if not record.exists():
        program = subject.case.export(subject.example)
        start = time.perf_counter()
        try:
            package = str(record.with_suffix(".pt2"))
            aoti_compile_and_package(program, package_path=package, inductor_configs=_options(peer))
            backend = "AOTInductor"
        except InductorError:
            # This fills Inductor's own cache, from which `load` compiles it again in seconds.
            start = time.perf_counter()
            _torch_compile(subject, peer)(*subject.example)
            backend = "torch.compile"
        facts = {"backend": backend, "compile_s": round(time.perf_counter() - start, 1)}
        with atomically(record) as partial:
            partial.write_text(json.dumps(facts))
    yield json.loads(record.read_text())


def load(subject: Subject, peer: str) -> tuple[Model, dict[str, Any]]:
    """The peer, and what is known of how it was compiled."""
    module = subject.case.module
    if peer == "eager":
        return module, {}
    if peer == "cudnn":
        return sdpa_kernel(SDPBackend.CUDNN_ATTENTION)(module), {}
    record = _record(subject, peer)
    if not record.exists():
        raise RuntimeError("it did not compile")
    facts = json.loads(record.read_text())
    if facts["backend"] == "torch.compile":
        return _torch_compile(subject, peer), facts
    from torch._inductor import aoti_load_package

    package = str(record.with_suffix(".pt2"))
    return aoti_load_package(package, run_single_threaded=True), facts
