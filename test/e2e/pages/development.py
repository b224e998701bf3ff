# The benchmarks and the long runs take many minutes. Their tests run small cases.
ELSEWHERE = {
    "python tools/bench": "test/e2e/test_bench.py",
    "-m generator": "test/e2e/test_generated.py",
}
