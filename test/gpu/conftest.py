"""These tests always compile for a GPU. Without one, they report their execution as skipped."""

import pytest


@pytest.fixture(scope="session")
def target(request: pytest.FixtureRequest) -> str:
    return request.config.getoption("--target") or "sm_90a"
