"""What may have spoiled a time: when each flag is raised, how much it counts, and its remedy."""

import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lanekit.model.series import Series
from lanekit.model.statistics import quantiles
from lanekit.model.turn import DISPATCH, KERNEL, LATENCY

_WIDE = 0.25  # p90 - p10, over the median
_DRIFT = 0.10  # between the medians of the first and last thirds
_FEWEST_FOR_DRIFT = 15
_DISTURBED = 0.05  # share of the time
_FAULT_NS = 1000  # about what one minor page fault costs, zeroing included
_STEAL_TICKS_NS = 20_000_000  # steal time comes in 10 ms ticks
_LAUNCH_NS = 100_000  # ample for a launch to start and a synchronize to notice the end
_CLOCK_STEPS = 20  # below this many of the clock's steps, the clock is 5% of the reading
_TIMER_FLOORS = 10  # and below this many of a device timer's floors, the timer is a tenth of it
_USUAL_TIMER_FLOOR_NS = 500  # where a device does not measure its own

Flag = dict[str, str]  # as in a row: name, cause and remedy


@dataclass(frozen=True)
class Policy:
    remedy: str  # for a lane that runs alone, and wherever the next two are None
    in_a_run: str | None = None  # under `versus run`
    in_process: str | None = None  # under `versus.compare`, which has no command line
    is_noise: bool = False  # it blurs the time, and casts no doubt on what was measured
    always_counts: bool = False  # one flagged run marks the cell; other flags need half the runs
    is_limit: bool = False  # the kernel is wrong on inputs that its reference takes


def _limit(remedy: str) -> Policy:
    return Policy(remedy, always_counts=True, is_limit=True)


_LOCK_CLOCKS = "Lock the GPU's clocks (nvidia-smi -lgc)."
POLICIES = {
    "spread": Policy(
        "Quiet the machine, raise the lane's --budget, or compare with `versus run`, whose turns "
        "cancel shared noise.",
        in_a_run="Quiet the machine, or let the run take more rounds.",
        in_process="Quiet the machine, or raise time_limit.",
        is_noise=True,
    ),
    "drift": Policy(
        "If times fell, raise the lane's --warmup. If they rose, let the device cool.",
        in_a_run="If times fell, write the contender as 'LANE --warmup 100'. If they rose, add "
        "--cooldown.",
        in_process="If times fell, compare again. If they rose, let the device cool.",
        is_noise=True,
    ),
    "preempted": Policy(
        "Stop other work, or leave more cores free for it.",
        in_process="Stop other work, or use fewer threads.",
        is_noise=True,
    ),
    "steal": Policy(
        "Use a dedicated machine, or compare with `versus run`.",
        in_a_run="Use a dedicated machine.",
        in_process="Use a dedicated machine.",
        is_noise=True,
    ),
    "page-faults": Policy(
        "Reuse buffers; the adaptive protocol on glibc keeps freed memory.",
        in_process="Reuse buffers, or use a lane, which keeps freed memory.",
        is_noise=True,
    ),
    "clock-floor": Policy(
        "Use a larger size, or report with --metric pipeline_ns.",
        in_process="Use larger arguments.",
        is_noise=True,
    ),
    "throttled": Policy(
        _LOCK_CLOCKS,
        in_a_run="Lock the GPU's clocks (nvidia-smi -lgc), or add --cooldown.",
        always_counts=True,
    ),
    "clock-moved": Policy(_LOCK_CLOCKS, is_noise=True),
    "timer-gap": Policy("Join side streams before the kernel returns.", always_counts=True),
    "too-fast": Policy("Leave the clocks of Python's time module as they are.", always_counts=True),
    "no-masks": _limit(
        "If you mask with -inf, keep the running maximum finite while it has seen only masks."
    ),
    "finite-only": _limit(
        "If inputs can be NaN or infinite, look at each maximum, clamp and product with zero."
    ),
    "no-subnormals": _limit("If such small values matter, do not flush them to zero."),
    "no-strides": _limit("Pass it arguments in the example's layout, or make it follow strides."),
    "no-aliasing": _limit("Pass it a separate array for each argument."),
    "weights-fixed": Policy(
        "If it folds or skips a weight that starts as ones or zeros, test that yourself.",
        always_counts=True,
    ),
    "no-kernel": Policy("Compute the result with a kernel of your own.", always_counts=True),
    "recompiled": Policy(
        "Keep what the compiled code depends on the same in every call. "
        "TORCH_LOGS=recompiles shows what changed.",
        always_counts=True,
    ),
    "crashed": Policy(
        "A kernel of this lane may write outside a buffer. With out=True, outputs are guarded.",
        always_counts=True,
    ),
    "busy": Policy("Run one measurement at a time.", always_counts=True),
    # The collator raises these.
    "runs-differ": Policy(
        "If they are different builds or machines, give each lane its own --label.",
        in_a_run="Quiet the machine.",
        in_process="Quiet the machine.",
    ),
    "incomplete": Policy("The time stands for the other runs only; see the rows for the cause."),
    "impossible": Policy("Check the timer and the work."),
}


def flag(name: str, cause: str, paired: bool = False) -> Flag:
    return {"name": name, "cause": cause, "remedy": remedy_for(name, paired)}


def remedy_for(name: str, paired: bool, one_process: bool = False) -> str:
    policy = POLICIES[name]
    if one_process:
        return policy.in_process or policy.remedy
    return (policy.in_a_run if paired else None) or policy.remedy


def is_noise(name: str) -> bool:
    return name in POLICIES and POLICIES[name].is_noise


def is_limit(name: str) -> bool:
    return name in POLICIES and POLICIES[name].is_limit


def flags_that_count(runs: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """A cell's flags, from those of its runs. Noise in a minority does not move the median."""
    counts = Counter(name for names in runs for name in names)
    return tuple(
        name
        for name, count in counts.items()
        if 2 * count >= len(runs) or (name in POLICIES and POLICIES[name].always_counts)
    )


def flags_for(
    series: Series, floor_ns: int | None, device_timer: bool, paired: bool = False
) -> list[Flag]:
    """`floor_ns` is that of the clock that took the samples."""
    floor_ns, causes = floor_ns or _USUAL_TIMER_FLOOR_NS, list(_of_samples(series))
    if device_timer and series.median_ns < _TIMER_FLOORS * floor_ns:
        cause = f"the device's timer reads {floor_ns} ns for no work, a tenth or more of the median"
        causes.append(("clock-floor", cause))  # keep the others, as this timer still resolves noise
    elif not device_timer and series.median_ns < _CLOCK_STEPS * floor_ns:
        cause = f"the median is within {_CLOCK_STEPS} steps of a {floor_ns} ns clock"
        causes = [("clock-floor", cause)]
    return [flag(name, cause, paired) for name, cause in (*causes, *_of_machine(series))]


def _of_samples(series: Series) -> Iterator[tuple[str, str]]:
    samples = series.samples_ns
    p10, middle, p90 = quantiles(samples)
    if p90 - p10 > _WIDE * middle:
        yield "spread", f"the samples vary by {(p90 - p10) / max(middle, 1):.0%} of the median"
    if len(samples) >= _FEWEST_FOR_DRIFT:
        third = len(samples) // 3
        first, last = (
            statistics.median_high(samples[:third]),
            statistics.median_high(samples[-third:]),
        )
        change = last / max(first, 1) - 1
        if abs(change) > _DRIFT:
            yield "drift", f"times changed by {change:+.0%} during sampling"


def _of_machine(series: Series) -> Iterator[tuple[str, str]]:
    counters = series.counters
    wall_ns = max(counters["wall_ns"], 1)
    if counters["waited_ns"] > _DISTURBED * max(counters["cpu_ns"], wall_ns):
        waited = counters["waited_ns"] / max(counters["cpu_ns"], 1)
        yield "preempted", f"threads waited for a core {waited:.0%} as long as they ran"
    if counters["stolen_ns"] > max(_DISTURBED * wall_ns, _STEAL_TICKS_NS):
        yield "steal", f"the hypervisor took {counters['stolen_ns'] / wall_ns:.0%} of the time"
    calls = max(sum(turn.calls for turn in series.turns), 1)
    if counters["faults"] >= calls and counters["faults"] * _FAULT_NS > _DISTURBED * wall_ns:
        yield "page-faults", f"{counters['faults'] // calls} page faults a call"
    if reasons := sorted({reason for turn in series.turns for reason in turn.throttling}):
        yield "throttled", f"the GPU's clocks were held down by {', '.join(reasons)}"
    elif series.clocks_mhz:
        low, _, high = quantiles(series.clocks_mhz)
        if high > low * (1 + _DRIFT):
            yield "clock-moved", f"the GPU's clock ranged from {low} to {high} MHz"


def timer_missed_work(measured: Mapping[str, Series]) -> bool:
    """Work on a side stream is inside the latency, but no event on the main stream sees it."""
    if DISPATCH not in measured:
        return False
    # The metrics are sampled at different times, so allow for noise in each of them.
    explained_ns = sum(quantiles(measured[metric].samples_ns)[2] for metric in (KERNEL, DISPATCH))
    latency = measured[LATENCY]
    waited_ns = latency.counters["waited_ns"] / len(latency.samples_ns)
    return min(latency.samples_ns) - waited_ns > 1.5 * explained_ns + _LAUNCH_NS
