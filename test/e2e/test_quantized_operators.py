"""Models that were quantized before they were exported: int8 and float8 weights and products."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.nn import Buffer

from bundle import Bundle, integers, normal
from harness import run_ingot

BF16, F16, F32, F8 = torch.bfloat16, torch.float16, torch.float32, torch.float8_e4m3fn


def packed_encodings(compiled):
    """How each product that decodes its weights itself has them stored."""
    lines = compiled.emit("kernel").splitlines()
    return sorted(line.split('"')[1] for line in lines if "prim.unpack" in line)


def int8_product(x, weight, scales, by_hand=False):
    if by_hand or x.dtype == torch.float64:
        return F.linear(x, weight.to(x.dtype)) * scales
    return torch._weight_int8pack_mm(x, weight, scales)


class Int8Linear(torch.nn.Module):
    def __init__(self, dtype, n, k, by_hand=False):
        super().__init__()
        self.weight = Buffer(torch.randint(-128, 128, (n, k), dtype=torch.int8))
        self.scales = Buffer((torch.rand(n) / 1000).to(dtype))
        self.by_hand = by_hand

    def forward(self, x):
        return int8_product(x, self.weight, self.scales, self.by_hand)


def test_int8_weights_stay_int8(check):
    bundle = Bundle()
    for name, dtype in ("bf16", BF16), ("f16", F16), ("f32", F32):
        for m in 1, 40:
            bundle.add(f"{name}_m{m}", Int8Linear(dtype, 72, 160), normal(dtype, m, 160))
    bundle.add("by_hand", Int8Linear(BF16, 35, 50, by_hand=True), normal(BF16, 3, 50))
    weight = integers(-128, 128, 8, 32, dtype=torch.int8)
    bundle.add("input", int8_product, normal(F32, 3, 32), weight, normal(F32, 8))
    codes = [integers(-128, 128, *shape, dtype=torch.int8) for shape in ((33, 4096), (4096, 24))]
    bundle.add("int_mm", torch._int_mm, *codes)
    assert packed_encodings(bundle.check(check)) == ["int8"] * 7


class Siblings(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = Int8Linear(BF16, 64, 128), Int8Linear(BF16, 128, 128)
        self.plain = torch.nn.Linear(128, 64, dtype=BF16)

    def forward(self, x):
        return self.first(x), self.plain(x), self.last(x)


def test_only_weights_of_one_kind_are_merged(check):
    compiled = check(Siblings(), torch.randn(3, 128).to(BF16))
    assert packed_encodings(compiled) == ["int8"]
    assert [kernel["kind"] for kernel in compiled.inspect()["kernels"]] == ["gemm"] * 2


def test_a_large_weight_is_packed_while_compiling_even_without_fusion(check):
    """Its steps grow by more than other constants may."""
    archive = check.export(Int8Linear(BF16, 3072, 2048), torch.randn(1, 2048).to(BF16))
    facts = check.compile(archive, "--no-fuse").inspect()
    assert facts["workspace_bytes"] < 100_000
    assert facts["weight_bytes"] < 1.01 * 3072 * 2048


class IntegerLinear(torch.nn.Module):
    def __init__(self, n, k):
        super().__init__()
        self.weight = Buffer(torch.randint(-128, 128, (n, k), dtype=torch.int8))
        self.weight[0], self.weight[1] = -128, 127

    def forward(self, x):
        return torch._int_mm(x, self.weight.T)


def test_integer_products_with_a_weight_are_exact(check):
    def largest_sums(m, k):
        x = torch.randint(-128, 128, (m, k), dtype=torch.int8)
        x[0], x[1, 1:] = -128, 127
        return x

    bundle = Bundle()
    for m, n, k in (3, 24, 64), (40, 72, 1024), (130, 136, 4096), (17, 16, 2200), (17, 16, 1031):
        bundle.add(f"m{m}_n{n}_k{k}", IntegerLinear(n, k), partial(largest_sums, m, k))
    # The last length is a prime, which has no equal parts.
    assert packed_encodings(bundle.check(check, exact=True)) == ["int8"] * 4


def test_float8_conversions_are_exact(check):
    def convert(x, codes):
        values = codes.view(F8)
        moved = torch.cat([values[100:], values[:100]]).view(16, 16).T.contiguous()
        stored = torch.zeros(x.shape, dtype=F8).copy_(x)
        return x.to(F8).view(torch.uint8), values.float(), moved.to(F16), stored.to(BF16)

    codes = torch.arange(256, dtype=torch.uint8)
    values = codes.view(F8).float()
    ties = (values[:-1] + values[1:]) / 2
    edges = torch.tensor([464, 465, 479, 480, 1e9, torch.inf, 1e-30])
    x = torch.cat([values, ties, ties.nextafter(values[1:]), ties.nextafter(values[:-1]), edges])
    check(convert, torch.cat([x, -x]).nan_to_num(448, torch.inf, -torch.inf), codes, exact=True)


class Float8Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cache = Buffer(torch.randn(6, 8).to(F8))

    def forward(self, x, ids):
        self.cache[2:4] = x
        return self.cache[ids].float(), F.embedding(ids, self.cache).to(BF16)


def test_float8_state(check):
    module, x, ids = Float8Cache(), torch.randn(2, 8), torch.tensor([3, 0, 2])
    model = check.load(check.compile(check.export(module, x, ids)))
    actual = model(x.to(check.device) * 2, ids.to(check.device))
    torch.testing.assert_close(actual, module(x * 2, ids), rtol=0, atol=0, check_device=False)
    assert torch.equal(model.state()["cache"].cpu(), module.cache.view(torch.uint8))


class Float8Linear(torch.nn.Module):
    """Scales each row of its input and of its weight into float8's range."""

    def __init__(self, n, k):
        super().__init__()
        weight = torch.randn(n, k) * torch.rand(n, 1)
        self.scales = Buffer(weight.abs().amax(1)[None] / 448)
        self.codes = Buffer((weight / self.scales.T).to(F8).view(torch.uint8))
        self.bias = Buffer(torch.randn(n).to(BF16))

    def forward(self, x):
        scales = x.abs().amax(1, keepdim=True).float() / 448
        left, right = (x.float() / scales).to(F8), self.codes.view(F8).T
        if torch.compiler.is_exporting():
            return torch._scaled_mm(left, right, scales, self.scales, self.bias, out_dtype=BF16)
        # On a CPU, eager has no row-wise scales.
        return (left.float() @ right.float() * scales * self.scales + self.bias).to(x.dtype)


def test_scaled_products_by_rows(check):
    bundle = Bundle()
    for m in 1, 48:
        bundle.add(f"m{m}", Float8Linear(80, 208), normal(BF16, m, 208))
    assert packed_encodings(bundle.check(check)) == ["fp8"] * 2


class Float8Weight(torch.nn.Module):
    def __init__(self):
        super().__init__()
        weight = torch.randn(32, 64)
        weight[3, 5] = torch.nan
        self.weight = Buffer(weight.to(F8))

    def forward(self, x, scale):
        return torch._scaled_mm(x.to(F8), self.weight.T, scale, scale * 2, out_dtype=F32)


def test_an_archive_may_hold_float8_weights(check):
    module, x, scale = Float8Weight(), torch.randn(16, 64), torch.tensor(0.25)
    model = check.load(check.compile(check.export(module, x, scale)))
    actual = model(x.to(check.device), scale.to(check.device)).cpu()
    torch.testing.assert_close(actual, module(x, scale), equal_nan=True)
    assert actual[:, 3].isnan().all()


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda x: x.to(F8), "float8_e4m3fn inputs and outputs are not supported"),
        (lambda x: x.to(F8).abs().float(), "aten.abs is not supported with these float8_e4m3fn"),
        (lambda x: (torch.ones(3, dtype=F8)).float(), "aten.ones is not supported with these"),
        (lambda x: x.to(torch.float8_e5m2).float(), "float8_e5m2 tensors are not supported"),
    ],
)
def test_other_uses_of_float8_are_refused(check, program, message):
    archive = check.export(program, torch.randn(3))
    done = run_ingot("compile", archive, "--emit", "prim", "--target", check.target, status=3)
    assert message in done.stderr
