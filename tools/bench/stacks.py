"""Narrow models of any depth, so that compiling them is all bookkeeping and no weights."""

import torch
import transformers as hf
from torch import nn
from torch.export import Dim

from bench.case import Case, FirstOutput
from bench.workloads import DecodeStep

_VOCABULARY = 256


def llama(layers: int) -> Case:
    """A step of generation, which writes two caches in each layer."""
    config = hf.LlamaConfig(
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=layers,
        vocab_size=_VOCABULARY,
        num_attention_heads=2,
        num_key_value_heads=1,
    )
    step = DecodeStep(hf.LlamaForCausalLM(config).bfloat16(), batch=1, cache_len=64)
    return Case(step, lambda: (torch.randint(_VOCABULARY, (1, 1)), torch.tensor([32])))


def bert(layers: int) -> Case:
    """With a dynamic batch and length."""
    config = hf.BertConfig(
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=layers,
        num_attention_heads=1,
        vocab_size=_VOCABULARY,
    )
    sizes = {0: Dim.DYNAMIC(max=64), 1: Dim.DYNAMIC(max=512)}
    return Case(
        FirstOutput(hf.BertModel(config, add_pooling_layer=False).bfloat16()),
        lambda: (torch.randint(_VOCABULARY, (3, 24)), torch.ones(3, 24, dtype=torch.long)),
        dynamic_shapes=((sizes, sizes),),
    )


class _Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x).add_(x).relu_()


def resnet(layers: int) -> Case:
    def normalized() -> list[nn.Module]:
        return [nn.Conv2d(16, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16)]

    blocks = (_Residual(*normalized(), nn.ReLU(inplace=True), *normalized()) for _ in range(layers))
    return Case(nn.Sequential(*blocks).bfloat16(), lambda: (torch.randn(2, 16, 8, 8).bfloat16(),))


class _Updates(nn.Module):
    def __init__(self, layers: int) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        for _ in range(self.layers):
            x[1:].add_(y[:-1])
            x.t()[::2].mul_(0.5)
            x.view(4, -1)[1].copy_(x[-4:].flatten().sin())
            y = y + x
        return y


def updates(layers: int) -> Case:
    """One input, which each layer writes through three views."""
    return Case(_Updates(layers), lambda: (torch.randn(16, 16), torch.randn(16, 16)))


def gpt2(layers: int) -> Case:
    config = hf.GPT2Config(
        n_embd=64, n_layer=layers, n_head=1, vocab_size=_VOCABULARY, bos_token_id=0, eos_token_id=0
    )
    model = FirstOutput(hf.GPT2LMHeadModel(config).bfloat16(), use_cache=False)
    case = Case(model, lambda: (torch.randint(_VOCABULARY, (2, 32)),))
    model.requires_grad_(True)
    return case
