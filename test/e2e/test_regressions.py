"""Runs each module of regressions.py against eager, with functionalization on and off."""

import pytest

from regressions import CASES
from routes import BothRoutes

# Its point is a rounding, which a wider reference would make at other values.
EXACT = {"explicit_narrowing_cast"}


@pytest.fixture
def check(target, tmp_path):
    return BothRoutes(target, tmp_path)


@pytest.mark.parametrize("name", CASES)
def test_regression(check, name):
    module, args, dynamic_shapes, more = CASES[name]()
    check(module, *args, dynamic_shapes=dynamic_shapes, also=more, exact=name in EXACT)
