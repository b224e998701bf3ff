"""Holds the compiler to a subset of docs/opinfo.md. An unexpected pass fails too."""

import zlib

import pytest
import torch

import opinfo
from harness import Checker
from opinfo import Verdict

TABLE = opinfo.read_table()
# By a hash of the name, so that a new entry does not change which others run.
SUBSET = [name for name in TABLE if zlib.crc32(name.encode()) % 24 == 0]


def test_nothing_is_recorded_as_wrong() -> None:
    failing = {Verdict.WRONG, Verdict.CRASH}
    assert [name for name, verdicts in TABLE.items() if failing & set(verdicts)] == []


@pytest.mark.parametrize("dtype", opinfo.DTYPES)
@pytest.mark.parametrize("name", SUBSET)
def test_entry(check: Checker, name: str, dtype: str) -> None:
    if f"torch {torch.__version__.partition('+')[0]} " not in opinfo.TABLE.read_text():
        pytest.skip("docs/opinfo.md records another version of torch")
    check.require_device()
    result = opinfo.judge(check, name, dtype)
    assert result.verdict == TABLE[name][opinfo.DTYPES.index(dtype)], result.detail
