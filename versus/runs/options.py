"""A run's defaults, and the checks on its options that come before any long work."""

import math
from collections.abc import Mapping
from numbers import Integral

from lanekit.model.errors import UsageError

DEFAULT_PRECISION = 0.5
DEFAULT_ROUND_BUDGET_S = 0.5
DEFAULT_STALL_S = 20.0
MOST_ROUNDS = 10_000
LIMITS = {  # the unit, the least and the most
    "budget": ("seconds", 0.001, 1e6),
    "timeout": ("seconds", 0.001, 1e9),
    "cooldown": ("seconds", 0, 1e6),
    "stall": ("seconds", 3, 1e6),
    "time_limit": ("seconds", 0.001, 1e9),
    "precision": ("percent", 0.001, 1000),
}
_COUNTS = {"rounds": MOST_ROUNDS, "threads": math.inf, "jobs": math.inf}


def check_limits(given: Mapping[str, object]) -> None:
    for name, value in given.items():
        if name in _COUNTS and not (
            isinstance(value, Integral) and 1 <= int(value) <= _COUNTS[name]
        ):
            up_to = f" up to {MOST_ROUNDS}" if name == "rounds" else ""
            raise UsageError(f"{name} is a whole number from 1{up_to}, not {value!r}")
        if name in LIMITS:
            unit, least, most = LIMITS[name]
            if not (isinstance(value, int | float) and least <= value <= most):
                raise UsageError(f"{name} is from {least:g} to {most:g} {unit}, not {value!r}")
    if "rounds" in given and given.keys() & {"precision", "time_limit"}:
        raise UsageError(
            "--rounds fixes the number of rounds, and --precision and --time-limit let the run "
            "choose it; use one or the other"
        )


def first_budget_s(time_limit_s: float | None, results: int) -> float:
    """Under a short limit, warming up and the first round must leave time for the others."""
    share_s = (time_limit_s or math.inf) / (20 * max(results, 1))
    return round(min(DEFAULT_ROUND_BUDGET_S, max(0.08, share_s)), 3)
