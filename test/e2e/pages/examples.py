# These download models, so their tests are marked as `pretrained`.
ELSEWHERE = {
    "minilm": "test/e2e/test_examples.py",
    "embeddings/prepare.py": "test/e2e/test_examples.py",
    "smollm": "test/e2e/test_generation.py",
    "examples/generate": "test/e2e/test_generation.py",
    "demo/generate": "test/e2e/test_generation.py",
}
