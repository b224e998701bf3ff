"""Programs at the edges of merging products, and of fusing what follows them."""

import pytest
import torch
from torch.export import Dim
from torch.nn import functional

from small_programs import FLOATS, Stateful, whole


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
