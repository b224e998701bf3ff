ELSEWHERE = {"tools/bench/perplexity.py": "test/e2e/test_quantization.py"}
