"""Repeats a call many times and compares each output with one that passed, to find races."""

import math
from collections.abc import Sequence

from lanekit.model.dtypes import same_bits
from lanekit.model.lazy import Array, np
from lanekit.model.rows import LEAST_CALLS, QUICK_NS
from lanekit.model.sliced import spans_of
from lanekit.verify.binding import Binding
from lanekit.verify.checks import Checks

WANTED_CALLS = 400  # a kernel that is wrong on 2% of its calls passes them once in 3,000 runs
LEAST_ALLOWANCE_S = 0.03  # which is little beside starting a process
_SLOW_ALLOWANCE_NS = 2_000_000_000  # for a kernel that is too slow to be given LEAST_CALLS
_BATCH_NS = 10_000_000


class PassedOutput:
    """An output that passed. Others near it need no oracle, as when atomic sums vary slightly."""

    def __init__(self, values: list[Array]) -> None:
        self.values = values
        self._furthest = 0.0  # the greatest distance of any other output that passed

    def is_same(self, got: Sequence[Array]) -> bool:
        return all(map(same_bits, got, self.values))

    def vouches_for(self, got: Sequence[Array]) -> bool:
        return self.is_same(got) or self._distance(got) <= self._furthest

    def admit(self, got: Sequence[Array]) -> None:
        """Record that the oracle has passed `got` too."""
        if math.isfinite(distance := self._distance(got)):
            self._furthest = max(self._furthest, distance)

    def _distance(self, got: Sequence[Array]) -> float:
        pairs = zip(got, self.values)
        return max(_relative_distance(y[at], z[at]) for y, z in pairs for at in spans_of(y))


def _relative_distance(got: Array, passed: Array) -> float:
    if same_bits(got, passed):
        return 0.0
    if got.dtype.kind != "f":
        return math.inf
    differs = (got != passed) & ~(np.isnan(got) & np.isnan(passed))
    with np.errstate(all="ignore"):
        # Add a typical size, or the noise in an element whose terms cancel would excuse too much.
        typical = np.median(np.abs(passed[np.isfinite(passed)])) if np.isfinite(passed).any() else 0
        change = np.abs(got[differs] - passed[differs]) / (np.abs(passed[differs]) + typical)
    largest = float(change.max(initial=0))
    return largest if largest > 0 else math.inf  # NaN, or the sign of a zero


class Repeats:
    """Checks calls until there are enough, or they have cost `allowance_ns`.

    The allowance does not limit the first LEAST_CALLS, unless an earlier round has made those.
    """

    def __init__(
        self, checks: Checks, binding: Binding, allowance_ns: float, is_first: bool
    ) -> None:
        self._checks, self._clock, self._allowance_ns = checks, binding.clock, allowance_ns
        self._is_first, self._spent_ns = is_first, 0
        self._call_ns = binding.last_call_ns  # the least so far
        self._check_ns: float = binding.spec.moved_bytes  # a first guess, of a nanosecond a byte

    def in_place_of(self, calls: int) -> list[int]:
        """Check up to `calls` calls that were due anyway, charging only the checks' time."""
        times_ns = self._check(min(calls, self._affordable(self._check_ns)))
        self._spent_ns -= sum(times_ns)
        return times_ns

    def complete(self) -> None:
        """Check the remaining calls in batches that double, as each has a fixed cost."""
        count = 0
        while True:
            each_ns = max(self._call_ns + self._check_ns, 1)
            count = min(max(math.ceil(_BATCH_NS / each_ns), 2 * count), self._affordable(each_ns))
            if not self._check(count):
                return

    def _affordable(self, each_ns: float) -> int:
        def within(allowance_ns: float) -> int:
            return int((allowance_ns - self._spent_ns) / max(each_ns, 1))

        checked = self._checks.calls_checked
        count = min(within(self._allowance_ns), WANTED_CALLS - checked)
        # If the bits differ from an earlier round's, this is a new variant and needs the minimum.
        if not (self._is_first or self._checks.left_golden):
            return count
        if self._call_ns < QUICK_NS:
            return max(count, LEAST_CALLS - checked)
        return max(count, min(within(_SLOW_ALLOWANCE_NS), LEAST_CALLS - checked))

    def _check(self, count: int) -> list[int]:
        if count < 1:
            return []
        began_ns = self._clock.now_ns()
        times_ns = self._checks.repeat(count)
        took_ns = self._clock.now_ns() - began_ns
        self._spent_ns += took_ns
        self._call_ns = min(self._call_ns, *times_ns)
        self._check_ns = (took_ns - sum(times_ns)) / len(times_ns)
        return times_ns
