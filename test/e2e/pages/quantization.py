ELSEWHERE = {
    "tools/bench/perplexity.py": "test/e2e/test_quantization.py",
    "tools/bench suite": "test/e2e/test_bench.py",
}
