"""Generation with seeded weights, through entry points that share weights and a cache."""

import pytest
import torch
import transformers as hf
from torch.export import Dim

import ingot
from bench.quantization import dequantized
from bench.workloads import DecodeStep
from harness import Checker, Compiled, run_ingot

CACHE_LENGTH, VOCABULARY = 96, 1000


class Generator:
    """A small Llama, exported for a prompt of any length and for one token."""

    def __init__(self, check: Checker, dtype: torch.dtype) -> None:
        torch.manual_seed(0)
        config = hf.LlamaConfig(
            hidden_size=256,
            intermediate_size=512,
            num_hidden_layers=2,
            vocab_size=VOCABULARY,
            num_attention_heads=4,
            num_key_value_heads=2,
            tie_word_embeddings=True,
            # With the usual small weights, the last token would repeat for ever.
            initializer_range=0.2,
        )
        self.check = check
        self.model = hf.LlamaForCausalLM(config).to(dtype).eval()
        step, start = DecodeStep(self.model, 1, CACHE_LENGTH), torch.tensor([0])
        length = {1: Dim("length", min=2, max=CACHE_LENGTH - 1)}
        self.prefill = check.export(step, prompt(5), start, dynamic_shapes=(length, None))
        self.decode = check.export(step, prompt(1), start)

    def compile(self, *flags: str) -> Compiled:
        library = self.decode.with_name(f"lib{'_'.join(flags[1:]) or 'plain'}.so")
        if not library.exists():
            entries = f"prefill={self.prefill}", f"decode={self.decode}"
            run_ingot("compile", *entries, "-o", library, "--target", self.check.target, *flags)
        return Compiled(self.decode, library, self.check.target, flags)

    def call(self, model: ingot.Model, tokens: torch.Tensor, position: int) -> torch.Tensor:
        entry = model.entry("decode" if tokens.shape[1] == 1 else "prefill")
        return entry(tokens.to(self.check.device), torch.tensor([position]).to(self.check.device))


def prompt(length: int) -> torch.Tensor:
    return torch.randint(VOCABULARY, (1, length))


@pytest.fixture(scope="module")
def single(target, tmp_path_factory):
    return Generator(Checker(target, tmp_path_factory.mktemp("single")), torch.float32)


@pytest.fixture(scope="module")
def half(target, tmp_path_factory):
    return Generator(Checker(target, tmp_path_factory.mktemp("half")), torch.bfloat16)


def flags_for(encoding):
    return ("--quantize", encoding) if encoding else ()


@pytest.mark.parametrize("encoding", [None, "int4"])
def test_greedy_generation_of_64_tokens_equals_transformers(single, encoding):
    model, given = single.check.load(single.compile(*flags_for(encoding))), prompt(17)
    eager = dequantized(single.model, encoding) if encoding else single.model
    settings = hf.GenerationConfig(max_new_tokens=64, do_sample=False, eos_token_id=VOCABULARY)
    expected = eager.generate(given, settings, cache_implementation="dynamic")[0, 17:].tolist()

    tokens, position, actual = given, 0, []
    while len(actual) < 64:
        logits = single.call(model, tokens, position)
        position += tokens.shape[1]
        tokens = logits[:, -1:].argmax(-1)
        actual.append(tokens.item())
    assert actual == expected
    assert len(set(actual)) > 32


@pytest.mark.parametrize(("encoding", "bits"), [("int8", 8.5), ("int4", 5)])
def test_two_entry_points_hold_each_weight_once(half, encoding, bits):
    weights = sum(weight.numel() for weight in half.model.parameters())
    facts = half.compile("--quantize", encoding).inspect()
    assert weights / 2 < facts["weight_bytes"] < 1.02 * weights * bits / 8


@pytest.mark.parametrize("encoding", [None, "int4"])
def test_a_thousand_steps_equal_one_without_graphs_and_overlap(half, encoding, monkeypatch):
    compiled = half.compile(*flags_for(encoding))
    model = half.check.load(compiled)
    monkeypatch.setenv("INGOT_OVERLAP", "0")
    plain = ingot.load(compiled.library, cuda_graphs=False)
    given, device = prompt(40), half.check.device
    for each in model, plain:
        half.call(each, given, 0)

    arguments = prompt(1).to(device), torch.tensor([40]).to(device)
    expected = plain.entry("decode")(*arguments)
    # Nothing waits between the steps, so each overlaps the one before it as far as it can.
    differences = sum((model.entry("decode")(*arguments) != expected).sum() for _ in range(1000))
    assert differences == 0
    assert all(torch.equal(value, plain.state()[name]) for name, value in model.state().items())


@pytest.mark.parametrize("encoding", [None, "int4"])
@pytest.mark.parametrize(("length", "position"), [(1, CACHE_LENGTH), (1, 10**9), (7, CACHE_LENGTH)])
def test_a_position_past_the_cache_overwrites_nothing(half, encoding, length, position):
    model, token = half.check.load(half.compile(*flags_for(encoding))), prompt(1)
    half.call(model, prompt(30), 0)
    expected = half.call(model, token, 30)
    caches = {name: value.clone() for name, value in model.state().items() if value.ndim == 4}
    assert len(caches) >= 4

    with pytest.raises(ingot.FaultError, match=r"index out of range in aten\.index_copy"):
        half.call(model, prompt(length), position)
        model.synchronize()
    assert all(torch.equal(model.state()[name], value) for name, value in caches.items())
    assert torch.equal(half.call(model, token, 30), expected)
