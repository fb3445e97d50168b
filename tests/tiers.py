"""Marks for the cases that `make test` leaves to `make test-all`.

Nearly all of a test's time is compilation, so these are mostly further cases of a test that stays.
"""

import pytest


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def cases(names, *, slow_ones):
    assert {*slow_ones} <= {*names}
    return [slow(name) if name in slow_ones else name for name in names]
