"""The workspace stays near the peak of live tensors when sizes are dynamic."""

import math
import re

import pytest
import timm
import torch
import transformers
from torch.export import Dim

from bench.toolchain import live_peak


def excess(compiled, *shapes: tuple[int, ...]) -> list[float]:
    """The workspace as a multiple of the live peak, for each shape of the one input."""
    plan, (entry,) = compiled.emit("plan"), compiled.inspect()["entries"]

    def ratio(shape: tuple[int, ...]) -> float:
        sizes = dict(zip(map(str, entry["inputs"][0]["shape"]), shape, strict=True))

        def evaluate(formula: str) -> int:
            return eval(re.sub(r"\{.*?\}", "", formula), sizes)

        fixed = re.sub(
            r'slice \d+ to \d+ bytes <"(.*?)">',
            lambda found: f"slice 0 to {math.ceil(evaluate(found[1]) / 256) * 256}",
            plan,
        )
        return evaluate(entry["workspace"]) / live_peak(fixed)

    return [ratio(shape) for shape in shapes]


def assert_tight(ratios: list[float]) -> None:
    assert ratios == pytest.approx([1.075] * len(ratios), abs=0.075 + 1e-9)


def test_dynamic_height_and_width(check):
    model = timm.create_model("resnet26", channels=(8, 16, 32, 64), num_classes=10).eval()
    compiled = check(
        model,
        torch.randn(2, 3, 96, 128),
        dynamic_shapes=({0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC},),
        also=[(torch.randn(3, 3, 64, 160),)],
    )
    assert_tight(excess(compiled, (2, 3, 64, 64), (8, 3, 224, 224), (32, 3, 480, 640)))


def test_dynamic_batch_and_length(check):
    config = transformers.BertConfig(
        vocab_size=99, hidden_size=128, num_hidden_layers=2, num_attention_heads=2
    )
    sizes = {0: Dim("batch", min=1, max=64), 1: Dim("length", min=2, max=512)}
    compiled = check(
        transformers.BertModel(config).eval(),
        torch.randint(99, (2, 16)),
        dynamic_shapes=(sizes,),
        also=[(torch.randint(99, (5, 77)),)],
    )
    assert_tight(excess(compiled, (1, 16), (8, 77), (64, 512)))
