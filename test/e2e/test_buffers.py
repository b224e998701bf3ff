"""Programs at the edges of sharing memory between inputs, state, outputs and constants."""

import torch

from small_programs import Stateful, whole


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
