"""The tests of test/e2e/test_decoding.py again, with this folder's target."""

from test_decoding import (
    half,
    single,
    test_a_position_past_the_cache_overwrites_nothing,
    test_a_thousand_steps_equal_one_without_graphs_and_overlap,
    test_greedy_generation_of_64_tokens_equals_transformers,
    test_two_entry_points_hold_each_weight_once,
)

__all__ = [
    "half",
    "single",
    "test_a_position_past_the_cache_overwrites_nothing",
    "test_a_thousand_steps_equal_one_without_graphs_and_overlap",
    "test_greedy_generation_of_64_tokens_equals_transformers",
    "test_two_entry_points_hold_each_weight_once",
]
