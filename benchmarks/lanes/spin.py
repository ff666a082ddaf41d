"""A kernel that takes a known time: --spin-us, or as near to none as a right kernel can."""

from collections.abc import Callable
from time import perf_counter_ns

import numpy as np

from lanekit import Job, Lane

lane = Lane("spin")
lane.option("--spin-us", type=int, default=0)


def empty(x: np.ndarray) -> np.ndarray:
    return x  # the sum of one element


@lane.setup("reduce")
def reduce(job: Job) -> Callable[[np.ndarray], np.ndarray]:
    spin_ns = job.options.spin_us * 1000

    def spin(x: np.ndarray) -> np.ndarray:
        end = perf_counter_ns() + spin_ns
        while perf_counter_ns() < end:
            pass
        return x

    return spin if spin_ns else empty


if __name__ == "__main__":
    lane.main()
