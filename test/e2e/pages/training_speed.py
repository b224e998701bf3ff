# The benchmarks take minutes and a GPU. Their test runs each mode on a small case.
ELSEWHERE = {"python tools/bench": "test/e2e/test_bench.py"}
