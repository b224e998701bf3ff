"""Tests of test/e2e again, collected here so that they get this folder's target."""

from test_products import (
    test_a_convolution_of_any_picture,
    test_a_nan_reaches_only_the_windows_that_hold_it,
    test_a_norm_before_a_product_of_few_rows,
    test_convolutions,
    test_groups_of_any_size,
    test_transposed_convolutions,
    test_transposes_and_reductions_of_few_rows,
)
from test_sorting import test_ties_keep_their_order_across_merges
from test_workloads import test_tiny_workload

__all__ = [
    "test_a_convolution_of_any_picture",
    "test_a_nan_reaches_only_the_windows_that_hold_it",
    "test_a_norm_before_a_product_of_few_rows",
    "test_convolutions",
    "test_groups_of_any_size",
    "test_ties_keep_their_order_across_merges",
    "test_tiny_workload",
    "test_transposed_convolutions",
    "test_transposes_and_reductions_of_few_rows",
]
