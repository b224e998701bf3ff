"""Whatever takes positions from a tensor faults on one that is out of range, as eager raises."""

import torch
import torch.nn.functional as F

import ingot

# Each takes a 4 x 4 matrix and four indices.
USES = {
    "index": lambda x, i: x[i],
    "two indices": lambda x, i: x[torch.arange(4), i],
    "by a number": lambda x, i: x[i[3].item()],
    "narrow": lambda x, i: x.narrow(0, i[3].item(), 1),
    "index_select": lambda x, i: x.index_select(1, i),
    "into a product": lambda x, i: x[i] @ x,
    "into a sum": lambda x, i: x[i].sum(),
    "int32": lambda x, i: x[i.clamp(-99, 99).int()],
    "gather": lambda x, i: x.gather(0, i[None]),
    "take": lambda x, i: x[0].take(i),
    "embedding": lambda x, i: F.embedding(i, x),
    "embedding_bag": lambda x, i: F.embedding_bag(i[None], x),
    "index_put": lambda x, i: x.index_put((i,), x),
    "accumulate": lambda x, i: x.index_put((i,), x, accumulate=True),
    "after a product": lambda x, i: torch.zeros(4, 4).index_copy(0, i, x @ x),
    "index_add": lambda x, i: x.index_add(0, i, x),
    "index_fill": lambda x, i: x.index_fill(0, i, 1),
    "scatter": lambda x, i: x.scatter(0, i[None], x),
    "scatter_reduce": lambda x, i: x.scatter_reduce(0, i[None], x, "mean", include_self=False),
    "put": lambda x, i: x[0].put(i, x[1]),
    "one_hot": lambda x, i: F.one_hot(i, 4),
    "cross_entropy": lambda x, i: F.cross_entropy(x, i),
    "multi_margin_loss": lambda x, i: F.multi_margin_loss(x, i),
    "max_unpool": lambda x, i: F.max_unpool1d(x[:1], i[None], 1),
}


def raises(error, function, *args) -> bool:
    try:
        function(*args)
    except error:
        return True
    return False


def test_faults_where_eager_raises(check):
    def program(x, indices):
        return [use(x, row) for use, row in zip(USES.values(), indices, strict=True)]

    x, good = torch.randn(4, 4), torch.arange(4).repeat(len(USES), 1)
    model = check.load(check(program, x, good))

    def run(indices):
        model(x.to(check.device), indices.to(check.device))
        model.synchronize()

    differences = []
    for row, (name, use) in enumerate(USES.items()):
        for bad in 4, -1, -5, 2**32 + 1, -(2**63):
            indices = good.clone()
            indices[row, 3] = bad
            expected = raises((IndexError, RuntimeError), use, x, indices[row])
            if raises(ingot.FaultError, run, indices) != expected:
                differences.append(f"{name} at {bad}: eager {'raises' if expected else 'does not'}")
    assert differences == []
