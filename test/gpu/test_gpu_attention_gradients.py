"""The gradient of attention, and the rewrites that make training fast."""

import json
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from bundle import Bundle, normal
from gradients import Trial

BF16, F16 = torch.bfloat16, torch.float16
LOWEST = torch.finfo(BF16).min

attend = F.scaled_dot_product_attention
causal = partial(attend, is_causal=True)


def trained(draw):
    return lambda: draw().requires_grad_()


def qkv(batch, heads, queries, keys, size, kv_heads=None, width=None, dtype=BF16):
    return (
        trained(normal(dtype, batch, heads, queries, size, scale=2)),
        trained(normal(dtype, batch, kv_heads or heads, keys, size)),
        trained(normal(dtype, batch, kv_heads or heads, keys, width or size)),
    )


def run_fused(check, trial, kernels, *flags):
    compiled = check.compile(trial.archive, "--train", *flags)
    if check.target != "cpu":
        names = [kernel["name"] for kernel in compiled.inspect()["kernels"]]
        assert sum(name.startswith("attention_gradient") for name in names) == kernels
        assert not [name for name in names if name.startswith("gemm")]
    trial.compare(compiled)
    if check.target == "cpu" or flags:
        return
    # Again, on each kernel's last candidate, which is nearly always an mma.sync one.
    offered = check.compile(trial.archive, "--train", "--kernels", "lazy").inspect()["kernels"]
    last = {each["problem"]: each["schedules"][-1] for each in offered if "problem" in each}
    choices = [{"target": check.target, "problem": p, "schedule": s} for p, s in last.items()]
    tuning = trial.archive.with_name("tuning.json")
    tuning.write_text(json.dumps({"format": 1, "choices": choices}))
    trial.run("--tuning", str(tuning))


def test_masks(check):
    length = 200
    distance = torch.arange(length)[:, None] - torch.arange(length)

    def keep():
        """The first sequence sees no key at all."""
        return torch.arange(length) < torch.tensor([0, 70]).view(2, 1, 1, 1)

    def additive(q, k, v, keep):
        return (q @ k.mT / 8 + (~keep).to(q.dtype) * LOWEST).softmax(-1) @ v

    def filled(q, k, v, keep):
        return (q @ k.mT / 8).masked_fill(~keep, LOWEST).softmax(-1) @ v

    inputs = qkv(2, 2, length, length, 64)
    bundle = Bundle()
    bundle.add("unmasked", partial(attend, scale=0.2), *inputs)
    bundle.add("padding", attend, *inputs, keep)
    bundle.add("additive", additive, *inputs, keep)
    bundle.add("filled", filled, *inputs, keep)
    bundle.add("bias", attend, *inputs, normal(BF16, 1, 2, length, length))
    bundle.add("window", lambda *x: attend(*x, (distance >= 0) & (distance < 30)), *inputs)
    run_fused(check, Trial(check, bundle, bundle.draw()), 6)


def test_shapes(check):
    grouped = partial(causal, enable_gqa=True)
    bundle = Bundle()
    bundle.add("size32", causal, *qkv(1, 2, 129, 129, 32, dtype=F16))
    bundle.add("size80_width128", causal, *qkv(1, 1, 150, 150, 80, width=128))
    bundle.add("size256", causal, *qkv(1, 1, 70, 70, 256))
    bundle.add("grouped", grouped, *qkv(2, 4, 197, 197, 64, 2))
    bundle.add("short", causal, *qkv(3, 2, 37, 37, 64))
    bundle.add("many_units", causal, *qkv(12, 12, 130, 130, 8))
    bundle.add("oblong", grouped, *qkv(1, 2, 70, 300, 64, 1))
    bundle.add("one_query", attend, *qkv(2, 2, 1, 127, 128))
    run_fused(check, Trial(check, bundle, bundle.draw()), 10)


def test_dynamic_batch_and_length(check):
    def draw(batch, length):
        keep = torch.arange(length) < torch.randint(1, length + 1, (batch, 1, 1, 1))
        return *(each() for each in qkv(batch, 2, length, length, 64)), keep

    def program(q, k, v, keep):
        return attend(q, k, v, keep), causal(q, k, v)

    batch, length = Dim("batch", min=1, max=16), Dim("length", min=1, max=1024)
    sizes = ({0: batch, 2: length},) * 3 + ({0: batch, 3: length},)
    also = [draw(1, 7), draw(3, 129), draw(1, 320)]
    run_fused(check, Trial(check, program, *draw(2, 40), dynamic_shapes=sizes, also=also), 2)


def test_a_checkpointed_attention_stays_fused(check):
    class Attend(torch.nn.Module):
        def forward(self, x):
            return causal(x, x * 2, x * 3)

    (draw, *_), model = qkv(1, 2, 70, 70, 16), torch.nn.Sequential(Attend(), Attend())
    trial = Trial(check, model, draw())
    run_fused(check, trial, 2, "--checkpoint", "0")


class TiedHead(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(509, 64).to(BF16) / 8)
        self.norm = torch.nn.LayerNorm(64, dtype=BF16)
        self.up, self.down = (
            torch.nn.Linear(64, 256, dtype=BF16),
            torch.nn.Linear(256, 64, dtype=BF16),
        )

    def forward(self, tokens, labels, with_logits):
        x = F.embedding(tokens, self.table)
        logits = (x + self.down(F.gelu(self.up(self.norm(x))))) @ self.table.T
        loss = F.cross_entropy(logits.float().flatten(0, 1), labels)
        return (loss, logits / 4096) if with_logits else loss


@pytest.mark.parametrize("with_logits", [False, True])
def test_an_unaligned_vocabulary(check, with_logits):
    model = TiedHead()
    model.forward = partial(model.forward, with_logits=with_logits)
    trial = Trial(check, model, torch.randint(40, (2, 320)), torch.randint(509, (640,)))
    compiled = check.compile(trial.archive, "--train")
    if check.target == "sm_90a":
        products = [k for k in compiled.inspect()["kernels"] if k["name"].startswith("gemm")]
        assert all(kernel["schedules"][0].startswith("wgmma") for kernel in products)
    trial.compare(compiled)
