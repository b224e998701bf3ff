"""`--quantize`, whose yardstick is eager on the dequantized weights."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from torch.export import Dim
from transformers.pytorch_utils import Conv1D

from bench import workloads
from bench.modes import ENCODINGS
from bench.pretrained import GPT2, SENTENCES
from bench.quantization import dequantized
from bench.toolchain import ROOT
from bundle import Bundle, normal
from harness import Call, run_ingot

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32


def compare_quantized(check, module, archive, calls, encodings=ENCODINGS, exact=False):
    """Compiles all first, so that a machine without a GPU skips nothing that it could check."""
    libraries = {name: check.compile(archive, "--quantize", name) for name in encodings}
    for encoding, compiled in libraries.items():
        check.compare(compiled, dequantized(module, encoding), calls, exact=exact)
    return libraries


def check_bundle(check, bundle, exact=False):
    calls = [Call((bundle.draw(),)), Call((bundle.draw(),))]
    archive = check.export(bundle, *calls[0].args)
    return compare_quantized(check, bundle, archive, calls, exact=exact)


def linear(dtype, n, k, bias=True):
    """Rows and groups differ in scale and offset, so that a neighbour's would show."""
    layer = torch.nn.Linear(k, n, bias, dtype=dtype)
    spread = 0.5 + 2 * torch.rand(n, -(-k // 64)).repeat_interleave(64, 1)[:, :k]
    layer.weight.data = ((torch.randn(n, k) + 0.3) * spread / k**0.5).to(dtype)
    return layer


class Gate(torch.nn.Module):
    def __init__(self, dtype, width, inner):
        super().__init__()
        self.norm = torch.nn.RMSNorm(width, 1e-5, dtype=dtype)
        self.gate, self.up = linear(dtype, inner, width, False), linear(dtype, inner, width, False)
        self.down = linear(dtype, width, inner)

    def forward(self, x):
        y = self.norm(x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


class Transposed(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x.T)


class Experts(torch.nn.Module):
    def __init__(self, dtype, count, n, k):
        super().__init__()
        self.weight = torch.nn.Parameter(linear(dtype, count * n, k).weight.data.view(count, n, k))

    def forward(self, x, ends=None):
        if ends is None:
            return x @ self.weight.mT
        return F.grouped_mm(x, self.weight.mT, offs=ends)


# fmt: off
SIZES = [
    (1, 16, 64), (1, 50, 67), (2, 1000, 576), (1, 96, 4288), (5, 130, 200), (8, 256, 1024),
    (13, 72, 2056), (32, 192, 4096), (100, 259, 129), (300, 520, 328),
]
# fmt: on


@pytest.mark.parametrize("dtype", [BF16, F16, F32], ids=str)
def test_products_of_any_size(check, dtype):
    bundle = Bundle()
    for m, n, k in SIZES if dtype == BF16 else SIZES[1::3]:
        bundle.add(f"m{m}_n{n}_k{k}", linear(dtype, n, k), normal(dtype, m, k))
    for m in (1, 2, 40) if dtype == BF16 else (2,):
        bundle.add(f"gate_m{m}", Gate(dtype, 200, 192), normal(dtype, m, 200))
    bundle.add("k_by_n", Conv1D(80, 136).to(dtype), normal(dtype, 3, 136))
    bundle.add("transposed", Transposed(linear(dtype, 48, 72)), normal(dtype, 72, 24))
    for m in 2, 20:
        bundle.add(f"batch_m{m}", Experts(dtype, 3, 40, 96), normal(dtype, 3, m, 96))
    check_bundle(check, bundle)


def test_grouped_experts(check):
    bundle = Bundle()

    def ends():
        return torch.tensor([0, 3, 3, 150, 151, 200], dtype=torch.int32)

    bundle.add("experts", Experts(BF16, 6, 72, 136), normal(BF16, 200, 136), ends)
    check_bundle(check, bundle)


def test_rows_may_be_dynamic(check):
    module = Gate(BF16, 128, 256)
    calls = [Call((torch.randn(m, 128).to(BF16),)) for m in (7, 1, 129, 700)]
    archive = check.export(module, *calls[0].args, dynamic_shapes=({0: Dim("rows")},))
    compiled = check.compile(archive, "--quantize", "int4")
    # Rows without a bound are expected to be many.
    schedules = [
        kernel["schedules"][0] for kernel in compiled.inspect()["kernels"] if "schedules" in kernel
    ]
    assert not any("_8x" in name for name in schedules)
    compare_quantized(check, module, archive, calls)


@pytest.mark.parametrize("name", ["gpt2", "bert_b1", "moe_prefill", "resnet50"])
def test_whole_models(check, name):
    case = workloads.build(name, tiny=True, dtype=BF16)
    call = Call(case.draw())
    compare_quantized(check, case.module, check.export(case.module, *call.args), [call], ["int4"])


class Mixed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(40, 64)
        self.conv = torch.nn.Conv1d(64, 64, 1)
        self.attention = torch.nn.MultiheadAttention(64, 2, batch_first=True)
        self.k_by_n, self.norm = Conv1D(96, 64), torch.nn.BatchNorm1d(96)
        self.few_rows, self.short_rows = linear(F32, 8, 96), linear(F32, 64, 8)
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, ids):
        x = self.conv(self.table(ids).mT).mT
        x = self.attention(x, x[:, 1:], x[:, :-1])[0]
        return self.short_rows(self.few_rows(self.norm(self.k_by_n(x.flatten(0, 1)))))


@pytest.mark.parametrize("flags", [(), ("--no-fuse",), ("--numerics", "eager")], ids=" ".join)
def test_which_weights_are_quantized(check, flags):
    module, call = Mixed().eval(), Call((torch.randint(40, (2, 9)),))
    compiled = check.compile(check.export(module, *call.args), "--quantize", "int8", *flags)
    report = compiled.inspect()["quantized"]
    assert report["encoding"] == "int8"
    assert {weight["name"]: weight["axis"] for weight in report["weights"]} == {
        "attention.in_proj_weight": 1,
        "attention.out_proj.weight": 1,
        "k_by_n.weight": 0,
    }
    # Three slices of the first, and a batch norm that stays out of the last.
    assert compiled.emit("kernel").count("prim.unpack") == 5
    check.compare(compiled, dequantized(module, "int8"), [call])


def test_a_narrower_precision_reads_the_same_codes(check):
    module, x = Gate(F32, 128, 256), torch.randn(3, 128)
    compiled = check.compile(check.export(module, x), "--quantize", "int4", "--precision", "bf16")
    assert compiled.inspect()["weight_bytes"] < 3 * 128 * 256 * 0.7
    actual, module = check.load(compiled)(x.to(check.device)).cpu(), dequantized(module, "int4")
    with torch.no_grad(), torch.autocast("cpu", BF16):
        eager = module(x)
    wide = module.double()(x.double())
    assert (actual - wide).norm() <= 2 * (eager - wide).norm()


@pytest.mark.parametrize("storage", ["embed", "external"])
def test_a_weight_that_is_replaced_is_quantized_again(check, storage):
    module, x = Gate(F32, 128, 256), torch.randn(3, 128)
    compiled = check.compile(check.export(module, x), "--quantize", "int4", "--weights", storage)
    model, module = check.load(compiled), Gate(F32, 128, 256)
    model.load_weights(module.state_dict())
    torch.testing.assert_close(model(x.to(check.device)).cpu(), dequantized(module, "int4")(x))


def test_only_frozen_weights_are_quantized_in_training(check):
    module, x = Gate(F32, 128, 256), torch.randn(3, 128)
    archive, flags = check.export(module, x), ("--quantize", "int4", "--train")
    done = run_ingot("compile", archive, "--emit", "kernel", "--target", check.target, *flags)
    assert "--quantize found no weight" in done.stderr

    frozen = "--freeze", "gate", "--freeze", "up", "--freeze", "down.weight"
    model, eager = check.load(check.compile(archive, *flags, *frozen)), dequantized(module, "int4")
    output, upstream = eager(x), torch.randn(3, 128)
    output.backward(upstream)
    torch.testing.assert_close(model(x.to(check.device)).cpu(), output)
    gradient = model.backward(upstream.to(check.device))["norm.weight"].cpu()
    torch.testing.assert_close(gradient, eager.norm.weight.grad, rtol=1e-4, atol=1e-4)


def test_branches_share_quantized_weights(check):
    class Branches(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = linear(F32, 128, 128), linear(F32, 128, 128)

        def forward(self, x):
            return torch.cond(x.sum() > 0, self.first, self.second, (x,)) + self.first(x)

    module, x = Branches(), torch.rand(3, 128)
    archive = check.export(module, x)
    compiled = compare_quantized(check, module, archive, [Call((x,)), Call((-x,))], ["int8"])
    assert compiled["int8"].inspect()["weight_bytes"] < 2.2 * 128 * 128


def test_a_weight_that_is_not_finite_spoils_only_its_row(check):
    layer, x = linear(F32, 32, 128), torch.randn(3, 128)
    layer.weight.data[4, 70], layer.weight.data[9, 1] = torch.nan, torch.inf
    compare_quantized(check, layer, check.export(layer, x), [Call((x,))])


class Tied(torch.nn.Module):
    """Looks its weight up and returns it whole, which shows the dequantized values themselves."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, ids):
        return self.layer(x * 0), self.layer.weight[ids], self.layer.weight * 1


@pytest.mark.parametrize("dtype", [BF16, F16, F32], ids=str)
def test_every_use_of_a_weight_sees_exactly_the_formulas_values(check, dtype):
    layer = linear(dtype, 75, 150, False)
    rows = layer.weight.data
    rows[0], rows[1], rows[2, :64], rows[3, 5] = 0, 0.3, -1, 100
    rows[4] *= 1e-4
    rows[5] = torch.arange(150) / 2 - 63.5
    bundle = Bundle()
    bundle.add("tied", Tied(layer), normal(dtype, 2, 150), lambda: torch.randperm(75))
    check_bundle(check, bundle, exact=True)


@pytest.mark.pretrained
def test_the_perplexity_tool(tmp_path):
    """A model with one small layer and GPT-2's tokenizer is quick, and goes the same way."""
    config = hf.GPT2Config(n_embd=64, n_layer=1, n_head=2, initializer_range=0.2)
    model = hf.GPT2LMHeadModel(config).eval()
    tokenizer = hf.AutoTokenizer.from_pretrained(GPT2)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    text = " ".join(SENTENCES)
    (tmp_path / "text.txt").write_text(text)
    tool = sys.executable, ROOT / "tools/bench/perplexity.py", tmp_path / "text.txt"
    options = "--model", tmp_path, "--length", "16", "--windows", "2"
    lines = subprocess.check_output([*tool, *options], text=True).splitlines()[1:]

    windows = torch.tensor(tokenizer(text)["input_ids"][:32]).view(2, 16)
    models = {"float32": model} | {name: dequantized(model, name) for name in ENCODINGS}
    expected = {name: m(windows, labels=windows).loss.exp().item() for name, m in models.items()}
    actual = {line.split()[0]: float(line.split()[2]) for line in lines}
    assert actual == pytest.approx(expected, rel=1e-4)
