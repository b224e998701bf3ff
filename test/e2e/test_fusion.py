"""Programs at the edges of simplifying, partitioning, scheduling and assigning buffers.

Each test returns many results from one module, by name, since an export costs more than a result.
Most use small whole numbers, on which every order of evaluation gives the same bits.
"""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import ingot

FLOATS = [torch.float32, torch.bfloat16]


def whole(*shape, dtype=torch.float32):
    return torch.randint(-3, 4, shape).to(dtype)


class Stateful(nn.Module):
    """Calls `program(self, ...)`, with the keywords as buffers."""

    def __init__(self, program, **buffers):
        super().__init__()
        self.program = program
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    def forward(self, *args):
        return self.program(self, *args)


# ---- Epilogues ----


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_slices_of_a_product(check, dtype):
    def program(x, w):
        first, second, third, fourth, fifth = (x @ part for part in w)
        q, k, v = first.split([128, 64, 64], -1)
        gate, up = second.chunk(2, -1)
        pairs = third.unflatten(-1, (4, 2, 32))
        low, high = fourth.unflatten(-1, (4, 64)).chunk(2, -1)
        return {
            "blocks": (q + 1, k * 2, v.relu()),
            "gate": gate.relu() * up.sign(),
            "interleaved gate": pairs[..., 0, :].relu() * pairs[..., 1, :].sign(),
            "rotary": torch.cat([-high, low], -1).flatten(-2) + fourth,
            "overlapping": (fifth[:, :128] + 1, fifth[:, 64:192] + 2, fifth[:, 3:67] + 3),
            "rows": (fifth[1:] + 4, fifth[0] + 5, fifth.flip(0) + fifth, fifth.t() + 6),
            "strided": fifth[:, ::2] + fifth[:, 1::2],
        }

    check(program, whole(5, 8, dtype=dtype), whole(5, 8, 256, dtype=dtype), exact=True)


def test_a_slice_of_a_concatenation_may_miss_the_product(check):
    def program(x, w, y):
        return {
            "after": torch.cat([x @ w[0], y], 1)[:, 64:] + 1,
            "before": torch.cat([y, x @ w[1]], 1)[:, :128] + 2,
            "computed": (torch.cat([x @ w[4], y], 1) * 2)[:, 64:] + 1,
            "within": torch.cat([y, x @ w[2]], 1)[:, 128:] + 3,
            "across": torch.cat([y, x @ w[3]], 1)[:, 96:160] + 4,
        }

    check(program, whole(4, 8), whole(5, 8, 64), whole(4, 128), exact=True)


def test_a_product_chooses_what_to_gather(check):
    def program(x, w, table):
        return table[(x @ w[0]).long().abs()], table[(x @ w[1] > 0).long()]

    check(program, whole(4, 8), whole(2, 8, 16), torch.randn(80), exact=True)


def test_an_epilogue_pads_and_concatenates(check):
    def program(x, w, y):
        return {
            "pad": x @ w[0] + functional.pad(y, (2, 1)),
            "concat": x @ w[1] + torch.cat([y, y[:, :3]], 1),
            "own part": torch.cat([y, x @ w[2]], 1)[:, 13:] + 1,
            "padded": functional.pad(x @ w[3], (1, 1))[:, 1:-1] + 1,
        }

    check(program, whole(4, 8), whole(4, 8, 16), whole(4, 13), exact=True)


def test_operands_of_any_strides(check):
    def program(x, w):
        return {
            "flipped": x.flip(1) @ w.flip(0),
            "broadcast": x[:1].expand(7, -1) @ w[:, :1].expand(-1, 5),
            "misaligned": x[1:, 1:] @ w[1:, 3:],
            "stepped": x[::2, ::2] @ w[::2, ::3],
            "windows": x[0].unfold(0, 4, 1) @ w[:4],
            "itself": x @ x.t(),
            "constant": torch.ones_like(x) @ w,
            "dot": x[0] @ w[:, 0],
            "outer": x[:, :1] @ w[:1],
            "five batch axes": x.expand(2, 2, 2, 2, 2, -1, -1) @ w.expand(2, 1, 2, 1, 2, -1, -1),
        }

    check(program, whole(9, 16), whole(16, 24), exact=True)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_sibling_projections(check, dtype):
    def program(self, x):
        def project(x, index, bias=True):
            return functional.linear(x, self.weight[index], self.bias[index] if bias else None)

        self.state.neg_()
        first = project(x, 0).sign()[:, :8]
        return {
            "biased": (project(x + 1, 0), project(x + 1, 1).relu()),
            "one biased": (project(x + 2, 0), project(x + 2, 1, bias=False)),
            "one weight": (
                project(x + 3, 0),
                functional.linear(x + 3, self.weight[0], self.bias[1]),
            ),
            "summed": project(x - 1, 0, bias=False) + project(x - 1, 1, bias=False),
            "by row": [(x - 2) @ self.weight[i].t() + self.bias[i, :5, None] for i in range(2)],
            "state": (project(x - 3, 0), functional.linear(x - 3, self.state, self.bias[1])),
            "gate": project(x, 1).sign() * project(x, 2),
            "chained": (project(first, 1), project(first, 2)),
        }

    buffers = {"weight": whole(3, 128, 8), "bias": whole(3, 128), "state": whole(64 * 2, 8)}
    x = whole(5, 8, dtype=dtype)
    check(Stateful(program, **buffers).to(dtype), x, also=[(-x,)], exact=True)


def test_siblings_whose_weights_reuse_their_own_steps(check):
    def program(self, x):
        weight = self.weight
        for _ in range(20):
            weight = weight * weight
        return x @ weight.t(), x @ self.weight.t()

    check(Stateful(program, weight=whole(64, 8).sign()), whole(5, 8), exact=True)


def test_scales_of_a_products_columns(check):
    def program(self, x, image):
        def project(k):
            return functional.linear(x + k, self.weight, self.bias)

        self.state.neg_()
        shared = project(0)
        features = functional.conv2d(image, self.filter, self.bias, groups=2)
        return {
            "twice": (project(1) * self.scale + self.bias) * self.scale,
            "shared": (shared * self.scale, shared + 1),
            "by row": project(2) * self.scale[:, None],
            "transposed": project(3).t() * self.scale,
            "regrouped": project(4).view(16, 4) * self.scale[:4],
            "state": project(5) * self.state,
            "truncated": (project(6) / 2).int().float() * self.scale,
            "channels": features * self.scale[:, None, None],
        }

    vectors = {name: whole(8) for name in ("bias", "scale", "state")}
    module = Stateful(program, weight=whole(8, 8), filter=whole(8, 2, 3, 3), **vectors)
    inputs = whole(8, 8), whole(2, 4, 10, 10)
    check(module, *inputs, also=[inputs], exact=True)


def test_a_scale_does_not_cross_a_rounding_that_the_model_asks_for(check):
    def program(self, x):
        return (x @ self.weight).bfloat16().float() * self.scale

    check(Stateful(program, weight=whole(8, 8), scale=whole(8)), whole(4, 8) * 257, exact=True)


def test_a_scale_of_a_product_that_cancels(check):
    """As when a filter finds edges in a bright picture. Rounding its weights would unbalance it."""

    def program(self, x):
        return x @ self.weight * self.scale

    weight = whole(8, 16)
    weight[0] -= weight.sum(0)
    module = Stateful(program, weight=weight, scale=torch.rand(16) + 0.5).bfloat16()
    check(module, (whole(32, 8) + 100).bfloat16())


def test_epilogues_that_scatter(check):
    def program(self, x, w, at):
        self.cache.index_copy_(0, at, x @ w[0])
        self.operand[4:] = (self.operand[:4] @ w[1]).sign()
        y = x @ w[2]
        self.twice[:4] = y
        self.twice[2:6] = y + 1
        before = self.read.clone()
        self.read[4:] = x @ w[3]
        z = x @ w[4]
        z[:, :8] = z[:, 8:16] * 2
        joined = [(x @ w[5]).relu(), x, x @ w[6]]
        self.joined.copy_(torch.cat([(self.joined[4:] @ w[7]).sign(), x]))
        return before.cumsum(0), z, torch.cat(joined, 1), torch.cat([joined[0]] * 2)

    names = ["cache", "operand", "twice", "read", "joined"]
    module = Stateful(program, **{name: whole(8, 64) for name in names})
    calls = [(whole(4, 64), whole(8, 64, 64), torch.randperm(8)[:4].clone()) for _ in range(2)]
    check(module, *calls[0], also=calls[1:], exact=True)


def test_only_some_rows_are_wanted(check):
    def program(x, w):
        def layer(k):
            y = (x + k) @ w
            return (y - y.amax(-1, keepdim=True)).relu() + y

        both = layer(0)
        return {
            "two selections": (both[:, 0], both[:, -1]),
            "last": layer(1)[:, -1],
            "stepped": layer(2)[:, ::3],
            "reversed": layer(3).flip(1)[:, :2],
            "repeated": layer(4)[:1, 1:2].expand(2, 2, -1),
            "mixed rows": (layer(5) + layer(5).sum(1, keepdim=True))[:, -1],
            "regrouped": (layer(6).flatten(1).amax(1)[:, None, None] + x)[:, 1],
            "both operands": ((x[0] + 7) @ (x[0] + 7).t())[:1],
        }

    length = Dim.DYNAMIC
    shapes, w = ({1: length}, None), whole(16, 16)
    check(
        program, whole(2, 9, 16), w, dynamic_shapes=shapes, also=[(whole(2, 20, 16), w)], exact=True
    )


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


# ---- Buffers ----


def test_outputs_that_are_one_tensor(check):
    def program(self, x):
        y = x + self.weight
        return y, y, y.flatten(), y.t(), x, x.view(-1), self.weight, self.weight * 2, y[0]

    check(Stateful(program, weight=whole(4, 4)), whole(4, 4), exact=True)


def test_old_and_new_values_of_state(check):
    def program(self, x, y):
        old = self.a.clone()
        self.a.copy_(self.b)
        self.b.copy_(self.c)
        self.c.copy_(old)
        before = self.count.clone()
        self.count.add_(x)
        self.twin.copy_(self.count)
        self.turned.copy_(self.turned.t().clone())
        self.squared.copy_((self.squared @ self.squared).sign())
        late = self.replaced.sum(0).cumsum(0)
        self.replaced.copy_(x * 2)
        given = y.clone()
        y.copy_(self.traded)
        self.traded.copy_(given)
        return before, self.count, late, given

    names = ["a", "b", "c", "count", "twin", "turned", "squared", "replaced", "traded"]
    calls = [(whole(8, 8), whole(8, 8)) for _ in range(3)]
    module = Stateful(program, **{name: whole(8, 8) for name in names})
    check(module, *calls[0], also=calls[1:], exact=True)


def test_scatters_in_place(check):
    def program(self, x, at):
        self.shifted[1:] = self.shifted[:-1].clone()
        self.permuted[at] = self.permuted.clone()
        before = self.read.clone()
        self.read[2] = x[0]
        self.twice[0] = x[1]
        between = self.twice.clone()
        self.twice[:, 1] = x[2]
        self.own[self.own.clone()] = at
        self.summed.index_add_(0, at // 3, self.summed.clone())
        self.copied.copy_(self.read.index_fill(0, at[:2], 9))
        shared = x + 1
        branches = shared.index_fill(0, at[:1], 5), shared.index_fill(1, at[:1], 6)
        kept = x.index_fill(0, at[:1], 7), self.weight.index_fill(0, at[:1], 8)
        return before + self.read, between, branches, kept

    names = ["shifted", "permuted", "read", "twice", "summed", "copied", "weight"]
    module = Stateful(program, own=torch.randperm(8), **{name: whole(8, 8) for name in names})
    calls = [(whole(8, 8), torch.randperm(8)) for _ in range(3)]
    check(module, *calls[0], also=calls[1:], exact=True)


def test_colliding_updates(check):
    def program(x, at):
        wide = at[:, None].expand_as(x)
        return {
            "rows": x.index_add(0, at, x),
            "columns": x.index_add(1, at, x),
            "elements": x.scatter_add(1, (wide + wide.t()) % 16, x),
            "maximum": x.scatter_reduce(0, wide, x.flip(0), "amax"),
            "pairs": x.index_put((at, at.flip(0)), x[0], accumulate=True),
        }

    check(program, whole(16, 16), torch.randint(3, (16,)), exact=True)


def test_folded_constants(check):
    def program(self, x):
        doubled = self.weight * 2
        changed = doubled.clone()
        changed[0] = x[0]
        self.reset.copy_(doubled.t())
        self.count.add_(self.weight.sum(0))
        return {
            "product": x @ (doubled @ self.weight),
            "returned": (doubled, doubled.cumsum(1), torch.arange(8.0) * 3, torch.zeros(0)),
            "changed": changed,
            "state": self.count * 2,
            "sorted": self.weight.sort(stable=True)[:],
        }

    module = Stateful(program, weight=whole(8, 8), reset=whole(8, 8), count=whole(8))
    check(module, whole(8, 8), also=[(whole(8, 8),)], exact=True)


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
