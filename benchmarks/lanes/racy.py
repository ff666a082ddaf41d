"""A matmul that loses a tile on --share of its calls, and takes at least --spin-us."""

import random
from collections.abc import Callable
from time import perf_counter_ns

import numpy as np

from lanekit import Job, Lane

lane = Lane("racy")
lane.option("--share", type=float, default=0.0)
lane.option("--spin-us", type=int, default=0)


@lane.setup("matmul")
def matmul(job: Job) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    share, spin_ns = job.options.share, job.options.spin_us * 1000

    def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        end = perf_counter_ns() + spin_ns
        c: np.ndarray = a @ b
        if random.random() < share:
            c[:8, :8] = 0
        while perf_counter_ns() < end:
            pass
        return c

    return kernel


if __name__ == "__main__":
    lane.main()
