"""Quantized products on a GPU. Most tests are those of test/e2e, with this folder's target."""

from test_quantization import (
    test_every_use_of_a_weight_sees_exactly_the_formulas_values,
    test_grouped_experts,
    test_products_of_any_size,
    test_rows_may_be_dynamic,
)

__all__ = [
    "test_every_use_of_a_weight_sees_exactly_the_formulas_values",
    "test_grouped_experts",
    "test_products_of_any_size",
    "test_rows_may_be_dynamic",
]
