"""Functions that are given to `compare` without names."""

from functools import partial

import numpy as np
import pytest

from support.comparing import X
from versus import compare

BRIEF = {"seed": 0, "time_limit": 0.01}


@pytest.fixture
def functions(time):
    old, new = time.costing(8), time.costing(4)
    old.__name__, new.__name__ = "old", "new"
    return old, new


@pytest.mark.parametrize(
    "call",
    [
        lambda f, g: compare([f, g], (X,), **BRIEF),
        lambda f, g: compare(f, g, (X,), **BRIEF),
        lambda f, g: compare(f, g, args=(X,), **BRIEF),
        lambda f, g: compare(contenders={"old": f, "new": g}, args=(X,), **BRIEF),
    ],
)
def test_they_are_named_after_themselves_and_the_first_is_the_baseline(call, functions):
    result = call(*functions)
    assert list(result) == ["old", "new"]
    assert result["new"].ratio == pytest.approx(0.5, rel=0.01)


def test_equal_names_are_numbered(functions):
    old = functions[0]
    result = compare([old, partial(old), lambda x: old(x), lambda x: old(x) + 1], (X,), **BRIEF)
    assert list(result) == ["old", "old 2", "lambda", "lambda 2"]
    assert [entry.status for entry in result.values()] == ["ok", "ok", "ok", "failed"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ((np.add, np.subtract, X, X), "into one tuple"),
        ((np.sin, np.cos, X), "args is a tuple"),
        (([np.sin, X], (X,)), "are functions"),
        (([], (X,)), "a list of functions"),
        ((), "a list of functions"),
    ],
)
def test_a_mistake_says_how_to_write_the_call(given, cause):
    with pytest.raises(ValueError, match=cause):
        compare(*given)
