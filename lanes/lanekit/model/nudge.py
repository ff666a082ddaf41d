"""Moves the values that a reference is about to quantise, as a kernel's own rounding may have.

Each framework's float64 mode passes them through `nudged`, before a `round` or a narrow cast.
"""

import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

ROUNDINGS = 3  # of a scale, of its inverse and of the product
_BEYOND_RANGE = 2.0**16  # of any format, so that a larger value only saturates


@dataclass(frozen=True)
class Nudge:
    step: float  # the relative error of one rounding, with its direction
    pattern: int = 0  # unless 0, it picks half of the values to go the other way


NUDGE: ContextVar[Nudge | None] = ContextVar("nudge", default=None)


@contextlib.contextmanager
def nudging(nudge: Nudge | None) -> Iterator[None]:
    token = NUDGE.set(nudge)
    try:
        yield
    finally:
        NUDGE.reset(token)


def nudged(x: Any) -> Any:
    """By a share of each value and of its row's usual size, as in a float's bound. Zeros stay."""
    if not (nudge := NUDGE.get()) or 0 in x.shape or math.isnan(x.max()):
        return x
    sizes = abs(x).clip(0, _BEYOND_RANGE)
    # About the RMS of normal values, but one outlier hardly raises it.
    spread = 1.5 * (sizes**0.5).mean(axis=-1, keepdims=True) ** 2 if x.shape else 0.0
    ways = 1 - 2 * (sizes * (nudge.pattern * math.pi * 1e6) % 2 >= 1)
    moved = x + nudge.step * ways * (ROUNDINGS * sizes + spread) * (x != 0)
    return moved.clip(x.min(), x.max())  # or a cast that never had to saturate would wrap
