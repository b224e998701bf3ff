# This rewrites a page from the whole database. The test runs the same code on a sample.
ELSEWHERE = {"test/e2e/opinfo.py": "test/e2e/test_operators_opinfo.py"}
