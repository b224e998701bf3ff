"""The gradients of small, unmodified transformers and timm models."""

import pytest
import timm
import torch
import transformers as hf
from torch.export import Dim

from bench import workloads
from gradients import PARTITIONS, Trial
from sharded_models import Logits, Loss


class TokenLosses(Loss):
    """In 16 bits, the error of one number is too much a matter of luck to compare with eager's."""

    def forward(self, tokens):
        logits = self.model(tokens, use_cache=False).logits.flatten(0, 1).float()
        return torch.nn.functional.cross_entropy(
            logits, tokens.roll(-1).flatten(), reduction="none"
        )


def llama(dtype):
    return Logits(workloads._llama(tiny=True).to(dtype)), (torch.randint(512, (2, 32)),)


def gpt2(dtype):
    rates = dict(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, bos_token_id=0, eos_token_id=0)
    config = hf.GPT2Config(n_embd=128, n_layer=2, n_head=2, vocab_size=509, **rates)
    wrap = Loss if dtype == torch.float32 else TokenLosses
    return wrap(hf.GPT2LMHeadModel(config).to(dtype)), (torch.randint(509, (2, 32)),)


def bert(dtype):
    case = workloads.bert_b32(True, dtype)
    return case.module.requires_grad_(), case.draw()


def vit(dtype):
    case = workloads.vit(True, dtype)
    return case.module.requires_grad_(), (case.draw()[0].requires_grad_(),)


def resnet(dtype):
    """In training mode, so batch norm takes the batch's statistics and updates its own."""
    model = timm.create_model("resnet10t", channels=(16, 32, 32, 64), zero_init_last=False)
    return model.to(dtype), (torch.randn(4, 3, 64, 64, dtype=dtype),)


MODELS = [llama, gpt2, bert, vit, resnet]


@pytest.mark.parametrize("build", MODELS)
def test_float32(check, build):
    module, args = build(torch.float32)
    Trial(check, module, *args).run_both()


@pytest.mark.parametrize("build", [llama, gpt2])
def test_bfloat16(check, build):
    module, args = build(torch.bfloat16)
    Trial(check, module, *args).run_both()


def test_dynamic_batch_and_length(check):
    module, args = llama(torch.float32)
    sizes = {0: Dim.DYNAMIC(max=8), 1: Dim.DYNAMIC(max=64)}
    others = [(torch.randint(512, shape),) for shape in ((3, 17), (8, 64))]
    Trial(check, module, *args, dynamic_shapes=(sizes,), also=others).run()


def test_what_llama_saves(check):
    module, args = llama(torch.float32)
    trial = Trial(check, module, *args)

    def saved(*flags):
        return trial.run(*flags).inspect()["saved_bytes"]

    default, min_cut = (saved("--partition", name) for name in PARTITIONS)
    assert min_cut <= 0.7 * default
    assert 0 < saved("--memory-budget", "0.5") <= 0.5 * min_cut
    assert saved("--checkpoint", "model.model.layers.*") <= 0.25 * min_cut
