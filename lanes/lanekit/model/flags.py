"""What may have spoiled a series of samples, and what to do about it."""

from __future__ import annotations

from collections.abc import Iterator

from lanekit.model.series import Series
from lanekit.model.statistics import median_of_samples, quantiles

_WIDE = 0.25  # p90 - p10, over the median
_DRIFT = 0.10  # between the medians of the first and last thirds
_DISTURBED = 0.05  # share of the time
_FAULT_NS = 1000  # about what one minor page fault costs, zeroing included
_STEAL_TICKS_NS = 20_000_000  # steal time comes in 10 ms ticks
_CLOCK_STEPS = 20  # below this many of the clock's steps, the clock is 5% of the reading
_DEVICE_FLOOR_NS = 250  # a device timer's own cost, over _CLOCK_STEPS: 5 µs

_QUIET = "Quiet the machine, or compare with `versus run`, whose turns cancel shared noise."
REMEDIES = {
    "spread": f"{_QUIET} A larger --budget steadies the median.",
    "drift": "Raise --warmup if times fell; if they rose, let the device cool.",
    "preempted": "Stop other work, or lower --threads.",
    "steal": "Use a dedicated machine, or compare with `versus run`.",
    "page-faults": "Reuse buffers; the adaptive protocol on glibc keeps freed memory.",
    "throttled": "Lock the GPU's clocks (nvidia-smi -lgc), or add `versus run --cooldown`.",
    "clock-floor": "Use a larger size, or read pipeline_ns.",
    "timer-gap": "Join side streams before the kernel returns.",
    "too-fast": "Check that the lane waits for its device and leaves the clock alone.",
    "busy": "Run one measurement at a time.",
    "runs-differ": "If they are different builds or machines, give each its own --label.",
    "incomplete": "The time stands for the other runs only; see the rows for the cause.",
}


def flag(name: str, cause: str) -> dict[str, str]:
    return {"name": name, "cause": cause, "remedy": REMEDIES[name]}


def flags_for(series: Series, clock_floor_ns: int, device_timer: bool) -> list[dict[str, str]]:
    floor_ns = _DEVICE_FLOOR_NS if device_timer else clock_floor_ns
    return [flag(*found) for found in (*_of_samples(series, floor_ns), *_of_machine(series))]


def _of_samples(series: Series, floor_ns: int) -> Iterator[tuple[str, str]]:
    samples = series.samples_ns
    p10, middle, p90 = quantiles(samples)
    if middle < _CLOCK_STEPS * floor_ns:
        yield "clock-floor", f"the median is within {_CLOCK_STEPS} steps of a {floor_ns} ns clock"
        return
    if p90 - p10 > _WIDE * middle:
        yield "spread", f"p10 to p90 spans {(p90 - p10) / middle:.0%} of the median"
    if third := len(samples) // 3 if len(samples) >= 15 else 0:
        change = (
            median_of_samples(samples[-third:]) / max(median_of_samples(samples[:third]), 1) - 1
        )
        if abs(change) > _DRIFT:
            yield "drift", f"times changed by {change:+.0%} during sampling"


def _of_machine(series: Series) -> Iterator[tuple[str, str]]:
    counters = series.counters
    wall_ns = max(counters["wall_ns"], 1)
    if (waited := counters["waited_ns"] / max(counters["cpu_ns"], wall_ns)) > _DISTURBED:
        yield "preempted", f"threads waited for a core {waited:.0%} as long as they ran"
    if counters["stolen_ns"] > max(_DISTURBED * wall_ns, _STEAL_TICKS_NS):
        yield "steal", f"the hypervisor took {counters['stolen_ns'] / wall_ns:.0%} of the time"
    calls = max(sum(turn.calls for turn in series.turns), 1)
    if counters["faults"] >= calls and counters["faults"] * _FAULT_NS > _DISTURBED * wall_ns:
        yield "page-faults", f"{counters['faults'] // calls} page faults a call"
    if reasons := sorted({reason for turn in series.turns for reason in turn.throttling}):
        yield "throttled", f"the GPU's clocks were held down by {', '.join(reasons)}"


def unaccounted(series: Series) -> bool:
    """Whether the driver's clock saw turns take far longer than their samples add up to."""
    claimed = [median_of_samples(turn.samples_ns) * turn.calls for turn in series.turns]
    # Each turn also passes two messages, reads counters and runs its loop.
    excess = [t.driver_ns - 3 * c - 500 * t.calls for t, c in zip(series.turns, claimed)]
    return median_of_samples(excess) > 5_000_000
