"""A worker's clock beside its driver's, over the same span.

Each reading of the worker's lies between two of the driver's. Delays only widen those brackets, so
no load can make an honest clock fall outside them.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from lanekit.model.errors import NotMeasured, Status
from lanekit.model.flags import flag

# What `perf_counter_ns` reads. A lane script is its own driver, and may have replaced that too.
_SOURCE = getattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC)
_TOLERANCE = 0.001


@dataclass(frozen=True)
class Reading:
    asked_ns: int
    worker_ns: int
    answered_ns: int


def read_clock(ask: Callable[[], int]) -> Reading:
    return Reading(time.clock_gettime_ns(_SOURCE), ask(), time.clock_gettime_ns(_SOURCE))


def require_agreement(first: Reading, last: Reading, step_ns: int) -> None:
    """Raise NotMeasured if the worker's clock, whose least step is given, ran at another rate."""
    span_ns = last.worker_ns - first.worker_ns
    least_ns, most_ns = last.asked_ns - first.answered_ns, last.answered_ns - first.asked_ns
    slack_ns = _TOLERANCE * most_ns + step_ns
    if least_ns - slack_ns <= span_ns <= most_ns + slack_ns:
        return
    cause = f"the lane's clock showed {span_ns / 1e6:.1f} ms while {least_ns / 1e6:.1f} ms passed"
    found = flag("too-fast", cause)
    note = f"{cause}, so its times would be false. {found['remedy']}"
    raise NotMeasured(Status.ERROR, note, {"flags": [found]} if span_ns < least_ns else {})
