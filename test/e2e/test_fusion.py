"""Programs at the edges of simplifying, partitioning and scheduling."""

import pytest
import torch
from torch.export import Dim
from torch.nn import functional

import ingot
from small_programs import FLOATS, Stateful, whole

# ---- Groups ----


def test_scalars_ride_on_other_kernels(check):
    def program(self, x):
        y = x * self.step + 1
        self.step.add_(1)
        self.first.copy_(y[0, 0])
        z = x + self.step
        self.total.add_(self.step * 2)
        return y, y.sum(1), z, z.sum(), z[3, 3] + 1, self.total + 1

    module = Stateful(program, step=whole(), first=whole(), total=whole())
    check(module, whole(20, 24), also=[(whole(20, 24),)] * 2, exact=True)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_transposes_in_registers(check, dtype):
    def program(x, y):
        turned = x.transpose(1, 2)
        return {
            "two outputs": (turned.contiguous(), turned + y, y - turned),
            "misaligned": x[:, 1:65, 3:51].transpose(1, 2).contiguous(),
            "outer axis": x.permute(2, 0, 1).contiguous(),
            "broadcast": x[0].t().expand(2, -1, -1) * 2,
            "square": x[:, :56] + x[:, :56].transpose(1, 2),
        }

    check(program, whole(3, 72, 56, dtype=dtype), whole(3, 56, 72, dtype=dtype), exact=True)


def test_fusing_makes_no_cycle(check):
    def program(x, w):
        a = x @ w
        b = a.relu() @ w
        c = x.abs() + 1
        d = x * 2 - 1
        return {
            "around a product": a + b,
            "around a reduction": c - c.sum(0),
            "around a scan": d + d.cumsum(1),
            "crossed": (c + d.t(), d + c.t()),
            "later operand": a + (x + 2) @ w,
        }

    check(program, whole(16, 16), whole(16, 16), exact=True)


def test_rows_and_columns_of_a_square(check):
    def program(x):
        top = x.amax(1)
        return {
            "by column": x - top,
            "by row": x - top[:, None],
            "both": x.sum(0) + x.sum(1),
            "of a reduction": (x - top).sum(1),
            "regrouped": x.view(16, 64).sum(1)[:, None] + (x + 1).view(16, 64),
            "diagonal": x.diagonal() + top,
            "shifted": top[1:, None] + x[:-1],
        }

    check(program, whole(32, 32), exact=True)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_recomputed_value_equals_its_maximum(check, dtype):
    """Argmax looks for the element that equals the maximum, which another kernel computed."""

    def program(a, b):
        product = a[:, None] * b
        scores = product + 0.3
        return scores.argmax(0), scores.amax(0) + product[0] > 1e9

    check(program, torch.randn(12).to(dtype), torch.randn(64).to(dtype), exact=True)


def test_long_chains_and_wide_concatenations(check):
    def program(x):
        window = x
        for step in range(24):
            window = torch.cat([window[:, 1:], window[:, :1] + step], 1)
        return window, torch.stack([x[i % 3] + i for i in range(300)], 1)

    check(program, whole(3, 5), exact=True)


def test_a_kernel_does_not_grow_with_the_model(check):
    def program(x):
        for _ in range(300):
            x = (x + x.sign()).clamp(-9, 9) - 1
        return x

    kernels = check(program, whole(4, 8), exact=True).inspect()["kernels"]
    assert 1 < len(kernels) < 10


# ---- Sizes ----


def every_kind_of_kernel(x, w):
    """`x` is [rows, columns] and `w` is [columns, 8]."""
    scattered = x.clone()
    scattered.index_add_(0, (x.sum(1) * 0).long(), x)
    return {
        "pointwise": x.t() + 1,
        "flat": x.t().flatten() * 2,
        "sums": (x.sum(0), x.sum(1), x.sum(), x.t().flatten().sum()),
        "any": (x > 2).any(1),
        "centered": x - x.sum(1, keepdim=True),
        "scan": (x.cumsum(0), x.cumsum(1)),
        "products": (x @ w + 1, x.t() @ x, x @ x.t()),
        "concat": (torch.cat([x, x + 1]), torch.cat([x, x.sum(1, keepdim=True), x], 1)),
        "pad": functional.pad(x, (1, 2, 3, 0), value=5),
        "flip": x.flip(0, 1),
        "repeat": x.repeat(2, 3),
        "scatter": scattered,
        "sort": x.sort(stable=True)[:],
        "mask": x.tril(),
    }


def test_static_sizes_of_zero_and_one(check):
    sizes = [(0, 5), (5, 0), (1, 1), (1, 17), (17, 1)]
    pairs = [(whole(rows, columns), whole(columns, 8)) for rows, columns in sizes]
    check(lambda pairs: [every_kind_of_kernel(*pair) for pair in pairs], pairs, exact=True)


def test_dynamic_sizes_from_zero(check):
    rows, columns = Dim("rows", min=0), Dim("columns", min=0)
    sizes = [(1, 1), (1, 9), (9, 1), (2, 8), (33, 17), (0, 5), (5, 0), (0, 0), (3, 70)]
    check(
        every_kind_of_kernel,
        whole(6, 7),
        whole(7, 8),
        dynamic_shapes=({0: rows, 1: columns}, {0: columns}),
        also=[(whole(m, n), whole(n, 8)) for m, n in sizes],
        exact=True,
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.uint8, torch.float64], ids=str)
def test_vectors_at_every_offset(check, dtype):
    def program(x):
        results = {}
        for start in (1, 2, 4, 8):
            part = x[:, start : start + 32]
            written = x.clone()
            written[:, start : start + 32] += x[:, :32]
            results[f"from {start}"] = (
                part + x[:, :32],
                part.amax(1),
                functional.pad(part, (start, 16 - start)),
                torch.cat([x[:, :start], part, x[:, start:8]], 1),
                written,
            )
        return results

    check(program, whole(3, 48).abs().to(dtype), exact=True)


def test_long_reductions(check):
    def program(x):
        return x.sum(), x.amax(1), x.argmin(1), (x > 2).sum(1), (x > 3).any(), x.t().sum(1)

    check(program, whole(2, 70001), exact=True)


def test_reductions_split_at_dynamic_sizes(check):
    def program(x):
        return x.sum(0), x.sum(), (x > 2).any(0), (x > -9).all(), x.sign().prod(0), (x > 9).any()

    shapes, also = ({0: Dim("rows", min=0)},), [(whole(n, 40),) for n in (0, 1, 127, 129, 5000)]
    check(program, whole(9, 40), dynamic_shapes=shapes, also=also, exact=True)


# ---- Faults ----


def test_guarded_loads_stay_guarded(check):
    """The gather is valid only where the concatenation takes it, and the empty part never is."""

    def program(table, at, tail):
        rows = torch.cat([table[at], tail])
        return functional.pad(rows, (0, 0, 40, 40)).sum(0), rows.cumsum(0)

    count = Dim("count", min=0)
    check(
        program,
        whole(5, 8),
        torch.tensor([4, 0, 2]),
        whole(2, 8),
        dynamic_shapes=(None, {0: count}, None),
        also=[(whole(5, 8), torch.zeros(0, dtype=torch.int64), whole(2, 8))],
        exact=True,
    )


def test_a_fused_index_is_still_checked(check):
    def program(x, a, b, c):
        return x @ x + x[a], x[b].sum(1), x.index_add(0, c, x)

    good = torch.arange(16)
    model = check.load(check(program, whole(16, 16), good, good.clone(), good.clone(), exact=True))
    for place in range(3):
        for bad in (16, -17, 2**32, -(2**63)):
            indices = [good.clone() for _ in range(3)]
            indices[place][5] = bad
            with pytest.raises(ingot.FaultError, match="index out of range"):
                model(*(x.to(check.device) for x in (whole(16, 16), *indices)))
                model.synchronize()


def test_an_index_into_an_empty_table(check):
    shapes, at = ({0: Dim("rows", min=0)}, None), torch.tensor([0, 1])
    model = check.load(check(lambda table, at: table[at], whole(3, 8), at, dynamic_shapes=shapes))
    with pytest.raises(ingot.FaultError, match="index out of range"):
        model(whole(0, 8).to(check.device), at.to(check.device))
        model.synchronize()


# ---- Numbers ----


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_roundings_that_fusion_keeps(check, dtype):
    def program(x, y, wide):
        return {
            "there and back": wide.to(dtype).float() - wide,
            "widened": (x + y).float(),
            "compared": x + y * 2**-12 == x,
            "floor": (x * 100 + y).floor() == (x * 100 + y).floor().float(),
            "integer": (x * 64 + y).long(),
            "bits": (x * y).view(torch.int16),
            "overflow": (x * 2.0**15).isinf(),
            "index": (torch.arange(64) + 2040).to(dtype).long(),
            "constant": torch.full_like(x, 0.1).float(),
            "ties": (x[:, None] * 2**-12 + y).argmax(0),
        }

    check(
        program, torch.randn(64).to(dtype), torch.randn(64).to(dtype), torch.randn(64), exact=True
    )


def test_identities_respect_special_values(check):
    def program(x):
        return {
            "sign of zero": (1 / (x + 0), 1 / (x * 1), 1 / (x - 0), 1 / (0 - x)),
            "times zero": x * 0,
            "itself": (x - x, x / x, x == x),
            "narrowed": x.half().float(),
            "outer": x[:, None] @ torch.zeros(1, 3),
            "extremes": (x.amax(), x[1:].amin(), x.flip(0).cummax(0)[:], x.sort(stable=True)[:]),
        }

    special = [torch.nan, -0.0, 0.0, torch.inf, -torch.inf, 1e-40, 3e38, 1.0]
    check(program, torch.tensor(special), exact=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_moving_data_keeps_its_bits(check, dtype):
    def program(bits, at):
        x = bits.view(dtype)
        moved = x.flip(0), x[at], torch.cat([x[3:], x[:3]]), functional.pad(x, (1, 0))
        return [part.view(torch.int16) for part in moved]

    bits = torch.arange(-(2**15), 2**15).to(torch.int16)
    check(program, bits[~bits.view(dtype).isnan()], torch.arange(0, 60000, 7), exact=True)


def test_integers_wrap(check):
    def program(x):
        count = torch.arange(8)
        narrow = x.to(torch.int8)
        return {
            "ranges": (count * 2**62, count * 2**30 * 2**30 * 2**30, count * 2**61 * 2 < 0),
            "cubes": ((count + 2**30) * (count + 2**30) * (count + 2**30) > 0),
            "clamped": ((count * 2**30).clamp(min=1) * 2**30).clamp(min=2**30 + 1) * 2**30 > 0,
            "narrow ranges": (count * 50).to(torch.int8) < 0,
            "negative ranges": ((count - 5) // 2, (count - 5) % 3, (5 - count).fmod(3)),
            "joined ranges": (torch.cat([count, count + 8]), torch.cat([count[:1] + 3, count])),
            "narrow": ((narrow + 100).long(), narrow.abs(), (narrow * narrow) >> 1),
            "unsigned": (x.to(torch.uint8) - 200).float(),
            "sums": (x.sum(), x.cumsum(0), narrow.sum(dtype=torch.int8), x.prod()),
            "extremes": (x.amax(), x.amin(), narrow.amax(), x.to(torch.uint8).amin()),
            "products": (x[None] @ x[:, None], narrow[None] @ narrow[:, None]),
        }

    check(program, torch.tensor([2**63 - 1, -(2**63), -1, 0, 127, 128, 2**31, 99]), exact=True)
