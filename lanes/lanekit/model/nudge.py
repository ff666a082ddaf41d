"""Moves the values that a reference is about to quantise, as a kernel's own rounding may have.

Each framework's float64 mode passes them through `nudged`, before a `round` or a narrow cast.
"""

import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

ROUNDINGS = 3  # of a scale, of its inverse and of the product
_BEYOND_RANGE = 2.0**16  # of any format, so that a larger value only saturates
STEP = ContextVar("step", default=0.0)  # the relative error of one rounding, with its direction


@contextlib.contextmanager
def nudging(step: float) -> Iterator[None]:
    token = STEP.set(step)
    try:
        yield
    finally:
        STEP.reset(token)


def nudged(x: Any) -> Any:
    """By a share of each value and of its row's usual size, as in a float's bound. Zeros stay."""
    if not (step := STEP.get()) or 0 in x.shape or math.isnan(x.max()):
        return x
    sizes = abs(x).clip(0, _BEYOND_RANGE)
    # About the RMS of normal values, but one outlier hardly raises it.
    spread = 1.5 * (sizes**0.5).mean(axis=-1, keepdims=True) ** 2 if x.shape else 0.0
    moved = x + step * (ROUNDINGS * sizes + spread) * (x != 0)
    return moved.clip(x.min(), x.max())  # or a cast that never had to saturate would wrap
