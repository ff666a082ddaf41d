"""Many more calls, each held to an output that passed. This is what shows a race."""

import math
from collections.abc import Sequence

from lanekit.host.clock import Clock
from lanekit.kinds.checks import Verifier
from lanekit.model.lazy import Array, np
from lanekit.verify.binding import same_bits

WANTED_CALLS = 400  # a kernel that is wrong on 2% of its calls passes them once in 3,000 runs
_BATCH_NS = 10_000_000


class PassedOutput:
    """Spares the oracle, even where a kernel's last bits vary, as those of atomic sums do."""

    def __init__(self, values: list[Array]) -> None:
        self.values = values
        self._furthest = 0.0  # of the other outputs that passed

    def is_same(self, got: Sequence[Array]) -> bool:
        return all(map(same_bits, got, self.values))

    def vouches_for(self, got: Sequence[Array]) -> bool:
        return self.is_same(got) or self._distance(got) <= self._furthest

    def admit(self, got: Sequence[Array]) -> None:
        """The oracle has passed `got` too."""
        if math.isfinite(distance := self._distance(got)):
            self._furthest = max(self._furthest, distance)

    def _distance(self, got: Sequence[Array]) -> float:
        return max(map(_relative_distance, got, self.values))


def _relative_distance(got: Array, passed: Array) -> float:
    if same_bits(got, passed):
        return 0.0
    if got.dtype.kind != "f":
        return math.inf
    differs = (got != passed) & ~(np.isnan(got) & np.isnan(passed))
    with np.errstate(all="ignore"):
        # Where terms cancel, honest noise is large beside the element, and would excuse too much.
        typical = np.median(np.abs(passed[np.isfinite(passed)])) if np.isfinite(passed).any() else 0
        change = np.abs(got[differs] - passed[differs]) / (np.abs(passed[differs]) + typical)
    largest = float(change.max(initial=0))
    return largest if largest > 0 else math.inf  # NaN, or the sign of a zero


class Repeats:
    """Checks calls until there are enough, or they have cost `allowance_ns`."""

    def __init__(
        self, verifier: Verifier, clock: Clock, allowance_ns: float, call_ns: int, moved_bytes: int
    ) -> None:
        self._verifier, self._clock, self._left_ns = verifier, clock, allowance_ns
        self._call_ns = call_ns
        self._check_ns: float = moved_bytes  # a first guess, of a nanosecond a byte

    def in_place_of(self, calls: int) -> list[int]:
        """The times of up to so many calls that were due anyway, so that only checking costs."""
        times_ns = self._check(calls, self._check_ns)
        self._left_ns += sum(times_ns)
        return times_ns

    def complete(self) -> None:
        while True:
            each_ns = max(self._call_ns + self._check_ns, 1)
            if not self._check(math.ceil(_BATCH_NS / each_ns), each_ns):
                return

    def _check(self, most: int, each_ns: float) -> list[int]:
        affordable = int(self._left_ns / max(each_ns, 1))
        count = min(most, affordable, WANTED_CALLS - self._verifier.calls_checked)
        if count < 1:
            return []
        began_ns = self._clock.now_ns()
        times_ns = self._verifier.repeat(count)
        took_ns = self._clock.now_ns() - began_ns
        self._left_ns -= took_ns
        self._call_ns = min(times_ns)
        self._check_ns = (took_ns - sum(times_ns)) / len(times_ns)
        return times_ns
