# It builds all of ingot again, so that test runs only when INGOT_CONDA is set.
ELSEWHERE = {"micromamba": "test/e2e/test_builds.py"}
