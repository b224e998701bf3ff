"""Forward plus backward of a workload under a cross-entropy loss, beside torch.compile."""

import functools
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F

import ingot
from bench import timing, toolchain, workloads
from bench.accuracy import Copier, Mismatch, compare, poisoned_allocations, wider_dtype
from bench.case import Case, Inputs
from bench.jobs import QUIET, Update
from bench.measure import describe_machine, seconds_since, summarize_times
from bench.modes import Spec
from bench.subject import Subject

# The loss, each label's share of it, and each parameter's gradient.
Results = Mapping[str, torch.Tensor]


class WithLoss(torch.nn.Module):
    """The last axis of the output holds the classes. The loss is in float32, as in transformers."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, labels: torch.Tensor, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        logits = self.module(*inputs).float().flatten(0, -2)
        losses = F.cross_entropy(logits, labels, reduction="none")
        return losses.mean(), losses.detach()


def build(name: str, tiny: bool, dtype: torch.dtype) -> Case:
    workload = workloads.build(name, tiny, dtype)
    rows, classes = workload.module(*workload.draw()).flatten(0, -2).shape
    case = Case(
        WithLoss(workload.module), lambda: (torch.randint(classes, (rows,)), *workload.draw())
    )
    case.module.requires_grad_()
    return case


def _autograd(module: torch.nn.Module, call: Callable[..., Any], inputs: Inputs) -> Results:
    names, parameters = zip(*module.named_parameters(), strict=True)
    with torch.enable_grad():
        loss, losses = call(*inputs)
    gradients = torch.autograd.grad(loss, parameters, allow_unused=True)
    used = {name: g for name, g in zip(names, gradients, strict=True) if g is not None}
    return {"loss": loss.detach(), "losses": losses, **used}


def _judge(actual: Results, eager: Results, wide: Results) -> dict[str, Any]:
    try:
        # Eager's error in a single number may be near 0 by chance, so the terms are compared.
        names = eager.keys() - {"loss"}
        errors = {name: compare(name, actual[name], eager[name], wide[name]) for name in names}
        compare("loss", actual["loss"], actual["losses"].mean(), actual["losses"].double().mean())
    except Mismatch as mismatch:
        return {"right": False, "mismatch": str(mismatch)}
    worst = max(errors, key=lambda name: errors[name].actual / (errors[name].allowed or 1))
    return {"right": True, "errors": vars(errors[worst]) | {"of": worst}}


def _peak_bytes(run: timing.Run) -> int:
    """The most that one call holds of PyTorch's memory, beside weights and inputs."""
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    run()
    return torch.cuda.max_memory_allocated() - before


def _peer(subject: Subject, peer: str) -> Callable[..., Any]:
    if peer == "eager":
        return subject.case.module
    if not peer.startswith("compile"):
        raise ValueError(f"the peer {peer} cannot train")
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(subject.folder / "inductor"))
    options: dict[str, Any] = {"max_autotune": peer.endswith("-tuned")}
    return torch.compile(subject.case.module, options=options, fullgraph=True)


def measure(spec: Spec) -> Iterator[Update]:
    yield {"stage": "export", "machine": describe_machine(spec.device)}
    subject = Subject(spec)
    archive, module, on_gpu = subject.archive(), subject.case.module, spec.device == "cuda"
    yield {"stage": "compile"}
    start = time.perf_counter()
    library = subject.library(archive, "--train")
    facts = json.loads(toolchain.ingot_output("inspect", library, "--json"))
    yield {"compile_s": seconds_since(start), "kernels": len(facts["kernels"])}

    yield {"stage": "prepare", "seed": torch.seed()}
    inputs = subject.draw()
    widen = Copier(wider_dtype(module.parameters()))
    wider = widen.module(module)
    expected = _autograd(module, module, inputs), _autograd(wider, wider, widen.tree(inputs))
    contenders: dict[str, timing.Run] = {}
    verdicts, peaks = {}, {}
    for peer in spec.peers:
        run = functools.partial(_autograd, module, _peer(subject, peer), inputs)
        start = time.perf_counter()
        verdicts[peer] = _judge(run(), *expected) | {"compile_s": seconds_since(start)}
        if on_gpu:
            peaks[f"{peer} graph"] = _peak_bytes(run)
            torch.cuda.empty_cache()
        contenders |= {f"{peer} graph": timing.captured(run)} if on_gpu else {peer: run}
    yield {"peers": verdicts}

    yield QUIET
    yield {"stage": "check"}
    model: Any = ingot.load(library)

    def step() -> Results:
        loss, losses = model(*inputs)
        gradients = model.backward()
        gradients.update(loss=loss, losses=losses)
        return gradients

    if on_gpu:
        # On the first call, since the model keeps a call's saved values until the next.
        peaks["ingot"] = _peak_bytes(step) + facts["workspace_bytes"]
        yield {"peak_bytes": peaks}
    with poisoned_allocations():
        first = step()
    model.synchronize()
    verdict = _judge(first, *expected)
    yield verdict

    yield {"stage": "time"}
    contenders["ingot"] = step
    yield summarize_times(timing.interleaved(contenders, spec.rounds, spec.device, False))
    last = step()
    if verdict["right"] and not all(torch.equal(first[name], last[name]) for name in first):
        yield {"right": False, "mismatch": "the same inputs gave other bits after the timing"}
    if spec.profile and on_gpu:
        yield {"stage": "profile"}
        yield {"profile": timing.kernel_profile(step)}
    yield {"stage": "done"}
