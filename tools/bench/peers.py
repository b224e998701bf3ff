"""The contenders that ingot is measured against, each at its best setting."""

import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import ingot
from bench.jobs import Update
from bench.modes import Spec
from bench.subject import Subject, atomically

Model = Callable[..., torch.Tensor]


def _options(peer: str) -> dict[str, Any]:
    tuned = peer.endswith("-tuned")
    return {"max_autotune": tuned, "freezing": tuned}


def _record(subject: Subject, peer: str) -> Path:
    return subject.folder / f"{peer}.json"


def _torch_compile(subject: Subject, peer: str) -> Model:
    # The job that compiles it fills these caches, and the job that times it reads them.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(subject.folder / "inductor")
    os.environ["TRITON_CACHE_DIR"] = str(subject.folder / "triton")
    return torch.compile(subject.case.module, options=_options(peer), fullgraph=True)


def _compile_aoti(subject: Subject, peer: str) -> bool:
    # Importing Inductor takes seconds, which the quick modes need not spend.
    from torch._inductor import aoti_compile_and_package
    from torch._inductor.exc import InductorError

    package = str(_record(subject, peer).with_suffix(".pt2"))
    try:
        aoti_compile_and_package(
            subject.program, package_path=package, inductor_configs=_options(peer)
        )
    except InductorError:
        return False
    return True


def compile_peer(spec: Spec, peer: str) -> Iterator[Update]:
    """A job. Where AOTInductor fails, torch.compile with the same options stands in."""
    subject = Subject(spec)
    # ingot's archive is made here too, so that the case is exported only once.
    subject.archive()
    if peer == "static":
        subject.archive(static=True)
        return
    record = _record(subject, peer)
    if not record.exists():
        start = time.perf_counter()
        backend = "AOTInductor"
        if not (peer.startswith("aoti") and _compile_aoti(subject, peer)):
            start = time.perf_counter()
            backend = "torch.compile"
            _torch_compile(subject, peer)(*subject.example)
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
    if peer == "static":
        return ingot.load(subject.library(subject.archive(static=True))), {}
    if peer == "unquantized":
        return ingot.load(subject.library(subject.archive(), quantize=False)), {}
    record = _record(subject, peer)
    if not record.exists():
        raise RuntimeError("it did not compile")
    facts = json.loads(record.read_text())
    if facts["backend"] == "torch.compile":
        return _torch_compile(subject, peer), facts
    from torch._inductor import aoti_load_package

    package = str(record.with_suffix(".pt2"))
    return aoti_load_package(package, run_single_threaded=True), facts
