"""A few of the OpInfo entries whose gradients opinfo_gradients.py compares with eager's."""

import warnings

import pytest

from gradients import Trial
from opinfo_gradients import batch_of, samples_of

# One or two of each kind of rule.
SOME_ENTRIES = [
    "linalg.cholesky",
    "native_layer_norm",
    "atan2",
    "remainder",
    "lgamma",
    "polygamma.polygamma_n_1",
    "cumsum",
    "sort",
    "topk",
    "gather",
    "index_put",
    "scatter_reduce.amax",
    "scatter_reduce.prod",
    "index_reduce.mean",
    "masked_fill",
    "linalg.det",
    "einsum",
    "nn.functional.embedding",
    "nn.functional.cross_entropy",
    "nn.functional.layer_norm",
    "nn.functional.interpolate.bilinear",
    "nn.functional.scaled_dot_product_attention",
]


@pytest.mark.parametrize("names", [SOME_ENTRIES[::2], SOME_ENTRIES[1::2]])
def test_some_opinfo_entries(check, names):
    with warnings.catch_warnings(action="ignore"):
        samples = {
            (name, index): call
            for name in names
            for index, call in list(samples_of(name).items())[:2]
        }
        assert {name for name, _ in samples} == set(names)
        batch = batch_of(samples)
        Trial(check, batch.program(), *batch.inputs).run()
