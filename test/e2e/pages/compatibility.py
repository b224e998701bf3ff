# It would write into the checkout.
ELSEWHERE = {"make_samples.py": "test/compat/test_stored_files.py"}
