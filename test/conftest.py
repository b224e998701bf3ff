"""The options and fixtures that test/e2e and test/gpu share."""

import os
from pathlib import Path

import pytest
import torch

from bench.toolchain import compiler_path
from harness import Checker


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--target",
        help="what to compile for and run on (default: cpu in test/e2e, sm_90a in test/gpu)",
    )


def pytest_configure() -> None:
    try:
        # `ingot.compile` and child processes must use the same compiler as the harness.
        os.environ["INGOT_COMPILER"] = str(compiler_path())
    except FileNotFoundError as error:
        raise pytest.UsageError(str(error)) from error
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    torch.set_num_threads(max(1, torch.get_num_threads() // workers))


@pytest.fixture(autouse=True)
def _seed() -> None:
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def target(request: pytest.FixtureRequest) -> str:
    return request.config.getoption("--target") or "cpu"


@pytest.fixture
def check(target: str, tmp_path: Path) -> Checker:
    return Checker(target, tmp_path)
