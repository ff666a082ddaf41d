"""`versus.check` with a fixed seed."""

import itertools

import pytest

from lanekit.host.clock import Clock
from versus import WrongResult, check


def refusal(*arguments, **keywords):
    with pytest.raises(WrongResult) as raised:
        check(*arguments, **{"seed": 0, **keywords})
    return str(raised.value)


def passes(*arguments, **keywords):
    return check(*arguments, **{"seed": 0, **keywords}).probes > 0


def slice_small_operands(monkeypatch, elements=1):
    monkeypatch.setattr("lanekit.judge.automatic.slices.SLICE_ELEMENTS", elements)


def spare_repeats(monkeypatch):
    """They take most of a check's time. To this clock every call is slow, so only a few repeat."""
    clock = Clock(itertools.count(0, 250_000_000).__next__, lambda seconds: None)
    monkeypatch.setattr("versus.functions.check._CLOCK", clock)
