"""Tiny forms of common architectures, with a dynamic batch and, for text, a dynamic length."""

import pytest
import timm
import torch
import torchvision
import transformers as hf
from torch.export import Dim

from bench.case import FirstOutput
from bench.workloads import DecodeStep
from harness import Call

VOCABULARY = 97
TEXT = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": VOCABULARY,
    "pad_token_id": 0,
}
GROUPED = {**TEXT, "num_key_value_heads": 2, "head_dim": 16}
EXPERTS = {**GROUPED, "num_experts_per_tok": 2, "moe_intermediate_size": 32}

DECODERS = {
    "llama": GROUPED,
    "qwen2": GROUPED,
    "qwen3": GROUPED,
    "mistral": {**GROUPED, "sliding_window": 4},
    "gemma": GROUPED,
    "gemma2": {**GROUPED, "sliding_window": 4},
    "gemma3_text": {**GROUPED, "sliding_window": 4},
    "phi": TEXT,
    "phi3": TEXT,
    "gpt2": TEXT,
    "gpt_neox": TEXT,
    "opt": {**TEXT, "ffn_dim": 128, "word_embed_proj_dim": 64},
    "olmo2": GROUPED,
}
MIXTURES = {
    "qwen3_moe": {**EXPERTS, "num_experts": 4},
    "mixtral": {**EXPERTS, "num_local_experts": 4},
}
ENCODERS = {
    "bert": TEXT,
    "roberta": TEXT,
    "distilbert": {**TEXT, "hidden_dim": 128},
    "albert": {**TEXT, "embedding_size": 32},
    "electra": {**TEXT, "embedding_size": 32},
}

SMALL = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 2}
PICTURES = {
    "vit": lambda: timm.create_model("vit_tiny_patch16_224", **SMALL),
    "deit": lambda: timm.create_model("deit_tiny_distilled_patch16_224", **SMALL),
    "swin": lambda: timm.create_model(
        "swin_tiny_patch4_window7_224",
        img_size=32,
        window_size=4,
        embed_dim=16,
        depths=(2, 2),
        num_heads=(2, 2),
    ),
    "mixer": lambda: timm.models.MlpMixer(img_size=32, patch_size=8, num_blocks=2, embed_dim=32),
    "convnext": lambda: timm.create_model("convnext_atto", depths=(1, 1, 1, 1)),
    "resnet": lambda: timm.create_model("resnet10t"),
    "mobilenetv3": lambda: timm.create_model("mobilenetv3_small_050"),
    "efficientnet": lambda: timm.create_model("test_efficientnet"),
    "densenet": lambda: torchvision.models.DenseNet(8, (2, 2), 16),
    "squeezenet": torchvision.models.squeezenet1_1,
    "shufflenet": lambda: torchvision.models.ShuffleNetV2([2, 2, 2], [8, 16, 32, 64, 64]),
}


def tokens(batch, length):
    return torch.randint(1, VOCABULARY, (batch, length))


def padded(batch, length):
    return tokens(batch, length), (
        torch.arange(length) < length - torch.arange(batch)[:, None]
    ).long()


def check_sizes(check, model, draw, first, second):
    sizes = tuple({axis: Dim.DYNAMIC for axis in range(len(first))} for _ in draw(*first))
    check(model.eval(), *draw(*first), dynamic_shapes=(sizes,), also=[draw(*second)])


@pytest.mark.parametrize("name", [*DECODERS, *MIXTURES])
def test_decoder(check, name):
    model = hf.AutoModelForCausalLM.from_config(
        hf.AutoConfig.for_model(name, **{**DECODERS, **MIXTURES}[name])
    )
    # Eager has no grouped product in float64, which float32 would need as its reference.
    model = FirstOutput(model.bfloat16() if name in MIXTURES else model, use_cache=False)
    check_sizes(check, model, lambda *shape: (tokens(*shape),), (2, 9), (3, 14))


def test_mixture_in_float32(check):
    """It exports a custom operator. The same weights in a loop over experts are the reference."""
    model = hf.AutoModelForCausalLM.from_config(hf.Qwen3MoeConfig(**MIXTURES["qwen3_moe"]))
    module = FirstOutput(model, use_cache=False).eval()
    sizes = (({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},),)
    compiled = check.compile(check.export(module, tokens(2, 9), dynamic_shapes=sizes))
    model.set_experts_implementation("eager")
    check.compare(compiled, module, [Call((tokens(2, 9),)), Call((tokens(3, 14),))])


@pytest.mark.parametrize("flags", [(), ("--no-functionalize",)], ids=str)
def test_llama_with_a_cache(check, flags):
    def step(start, length):
        return tokens(1, length), torch.arange(start, start + length)

    module = DecodeStep(hf.LlamaForCausalLM(hf.LlamaConfig(**GROUPED)).eval(), 1, 32)
    length = Dim("length", min=1, max=31)
    sizes, also = ({1: length}, {0: length}), [step(5, 1), step(6, 3)]
    check(module, *step(0, 5), dynamic_shapes=sizes, strict=True, also=also, flags=flags)


@pytest.mark.parametrize("name", ENCODERS)
def test_encoder(check, name):
    model = hf.AutoModel.from_config(hf.AutoConfig.for_model(name, **ENCODERS[name]))
    check_sizes(check, FirstOutput(model), padded, (2, 9), (3, 14))


def test_t5(check):
    config = hf.T5Config(d_model=32, d_kv=8, d_ff=64, num_layers=2, vocab_size=VOCABULARY)
    model = FirstOutput(hf.T5Model(config), use_cache=False)
    check_sizes(check, model, lambda b, n: (*padded(b, n), tokens(b, n - 3)), (2, 9), (3, 14))


def test_whisper(check):
    stack = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    config = hf.WhisperConfig(
        d_model=32,
        max_source_positions=20,
        **{f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in stack.items()},
    )

    class Transcriber(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = hf.WhisperModel(config)

        def forward(self, sound, text):
            return self.model(sound, decoder_input_ids=text, use_cache=False)[0]

    check(
        Transcriber().eval(),
        torch.randn(2, 80, 40),
        tokens(2, 5),
        dynamic_shapes=({0: Dim.DYNAMIC}, {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}),
        also=[(torch.randn(3, 80, 40), tokens(3, 8))],
    )


@pytest.mark.parametrize("name", PICTURES)
def test_pictures(check, name):
    check(
        PICTURES[name]().eval(),
        torch.randn(2, 3, 32, 32),
        dynamic_shapes=({0: Dim.DYNAMIC},),
        also=[(torch.randn(3, 3, 32, 32),)],
    )
