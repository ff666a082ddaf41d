"""The defaults and limits of a run's options, for `versus.run` and the command alike."""

from __future__ import annotations

import math
from collections.abc import Mapping

from lanekit.model.errors import UsageError

DEFAULT_ROUNDS = 6
DEFAULT_ROUND_BUDGET_S = 0.5
DEFAULT_STALL_S = 20.0
MOST_ROUNDS = 10_000
LIMITS = {  # the least and the most, in seconds
    "budget": (0.001, 1e6),
    "timeout": (0.001, 1e9),
    "cooldown": (0, 1e6),
    "stall": (3, 1e6),
}
_COUNTS = {"rounds": MOST_ROUNDS, "threads": math.inf}


def check_limits(given: Mapping[str, object]) -> None:
    for name, value in given.items():
        if name in _COUNTS and not (type(value) is int and 1 <= value <= _COUNTS[name]):
            most = f" up to {MOST_ROUNDS}" if name == "rounds" else ""
            raise UsageError(f"{name} is a whole number from 1{most}, not {value!r}")
        if name in LIMITS:
            least, most_s = LIMITS[name]
            if not (isinstance(value, int | float) and least <= value <= most_s):
                raise UsageError(f"{name} is from {least:g} to {most_s:g} seconds, not {value!r}")
