"""Do the timers tell the truth? Known spins, and an empty kernel beside two other timers."""

from __future__ import annotations

import time
from statistics import median

import numpy as np

from harness import latency_row
from lanes.spin import empty

SPIN = "benchmarks/lanes/spin.py"


def bare_loop_ns(count: int = 200_000) -> float:
    x, samples = np.ones(1, np.float32), []
    for _ in range(count):
        began = time.perf_counter_ns()
        empty(x)
        samples.append(time.perf_counter_ns() - began)
    return median(samples)


def torch_timer_ns() -> float:
    from torch.utils.benchmark import Timer

    timer = Timer("empty(x)", globals={"empty": empty, "x": np.ones(1, np.float32)})
    return float(timer.blocked_autorange(min_run_time=0.3).median * 1e9)


def main() -> None:
    for spin_us in (100, 300, 1000, 3000, 10_000):
        read_us = latency_row(SPIN, "reduce_f32_1", "--spin-us", str(spin_us))["median_ns"] / 1000
        print(f"spin {spin_us} µs reads {read_us:.2f} µs ({read_us / spin_us - 1:+.3%})")
    trials = [
        (
            latency_row(SPIN, "reduce_f32_1", "--budget", "0.3")["median_ns"],
            bare_loop_ns(),
            torch_timer_ns(),
        )
        for _ in range(9)
    ]
    ours, bare, theirs = map(median, zip(*trials))
    print(
        f"empty kernel: {ours:.0f} ns; bare loop {bare:.0f} ns; "
        f"torch.utils.benchmark {theirs:.0f} ns"
    )


if __name__ == "__main__":
    main()
