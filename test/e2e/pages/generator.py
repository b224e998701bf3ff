# The long runs take many minutes. Their test runs the first batches.
ELSEWHERE = {"-m generator": "test/e2e/test_generated.py"}
