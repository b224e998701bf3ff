"""The tiny workloads again, collected here so that they get this folder's target."""

from test_workloads import test_tiny_workload

__all__ = ["test_tiny_workload"]
