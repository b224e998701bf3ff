"""Random programs that are compared with eager. test_generated.py runs them."""
