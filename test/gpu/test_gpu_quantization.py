"""Quantized products on a GPU. Most tests are those of test/e2e, with this folder's target."""

from test_quantization import (
    test_every_use_of_a_weight_sees_exactly_the_formulas_values,
    test_grouped_experts,
    test_products_of_any_size,
    test_rows_may_be_dynamic,
)
from test_quantized_operators import (
    test_an_archive_may_hold_float8_weights,
    test_float8_conversions_are_exact,
    test_int8_weights_stay_int8,
    test_scaled_products_by_rows,
)

__all__ = [
    "test_an_archive_may_hold_float8_weights",
    "test_every_use_of_a_weight_sees_exactly_the_formulas_values",
    "test_float8_conversions_are_exact",
    "test_grouped_experts",
    "test_int8_weights_stay_int8",
    "test_products_of_any_size",
    "test_rows_may_be_dynamic",
    "test_scaled_products_by_rows",
]
