"""A turn: a few samples of one metric, taken by a worker on request."""

from dataclasses import field

from lanekit.model.wire import Message, Request

METRICS = ("kernel_ns", "latency_ns", "dispatch_ns", "pipeline_ns")
KERNEL, LATENCY, DISPATCH, PIPELINE = METRICS
FORWARD = "forward_ns"  # sampled like a metric, beside a backward pass; it has no row of its own
PIPELINE_DEPTH = 16
_DISTURBED = 0.1  # a turn is disturbed if a thread was denied a core for this share of it


class Turn(Message):
    samples_ns: list[int]  # empty if the device could not time the kernel
    counters: dict[str, int] = field(default_factory=dict)  # their growth during the turn
    throttling: list[str] = field(default_factory=list)
    calls: int = 0
    driver_ns: int = 0  # the whole turn, on the driver's own clock
    aside_ns: int = 0  # the part of that spent checking outputs or restoring inputs
    clock_mhz: int | None = None  # the device's, as the turn ended
    lead_in_ns: list[int] = field(default_factory=list)  # of the calls before its samples
    stalled_ns: int = 0  # how long the machine ran something else during all these calls

    @property
    def is_disturbed(self) -> bool:
        """Whether another program interfered. Times are ignored, or retakes would favour speed."""
        return self.counters.get("denied_ns", 0) > _DISTURBED * self.counters.get("wall_ns", 0)


class TurnRequest(Request[Turn]):
    metric: str
    count: int
    lead_in: int = 0  # unsampled calls that warm the caches after another contender's turn
    depth: int = 1  # calls in one pipeline sample
    prime: bool = False  # an untimed call before every pipeline sample
    warming: bool = False
    checking: bool = False  # its times are only a guide, so each call's output may be checked

    @property
    def calls(self) -> int:
        each = self.depth + 1 if self.prime else self.depth
        return self.lead_in + self.count * each
