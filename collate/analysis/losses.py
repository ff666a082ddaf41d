"""The accuracy that a contender gives up, in words. Whatever ranks contenders names them by these.

A loss is a share, math.inf if it is unknown, or None if the result has none.
The HTML page runs this module too, so it keeps to the Python that render/javascript.py takes.
"""

import math

LEAST_SHOWN, _MOST_SHOWN = 1e-5, 100


def largest_loss(losses: list[float | None]) -> float | None:
    found = sorted([loss for loss in losses if loss is not None], key=lambda loss: -loss)
    return found[0] if found else None


def loss_text(loss: float | None) -> str:
    """To two figures, by arithmetic that gives the same digits in JavaScript."""
    if loss is None:
        return ""
    if loss == math.inf:
        return "unknown"
    if loss == 0:
        return "0%"
    if not LEAST_SHOWN <= loss <= _MOST_SHOWN:
        return "<0.001%" if loss < 1 else ">10000%"
    scale = math.pow(10, max(0, -1 - math.floor(math.log10(loss))))
    percent = math.floor(100 * loss * scale + 0.5) / scale
    return f"{math.floor(percent) if percent == math.floor(percent) else percent}%"


def loss_phrase(losses: list[float | None]) -> str:
    """For a contender's results on one workload or several. Empty if none has a loss."""
    worst = largest_loss(losses)
    if worst is None:
        return ""
    varies = worst < math.inf and any(loss_text(loss) != loss_text(worst) for loss in losses)
    return f"{'up to ' if varies else ''}{loss_text(worst)} loss"


def with_loss(name: str, losses: list[float | None]) -> str:
    phrase = loss_phrase(losses)
    return f"{name} at {phrase}" if phrase else name
