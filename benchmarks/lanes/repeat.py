"""A kernel whose work can be set: the same small matmul, --repeat times over."""

import numpy as np

from lanekit import Job, Kernel, Lane

lane = Lane("repeat")
lane.option("--repeat", type=int, default=50)


def repeated(count: int, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    for _ in range(count):
        np.matmul(a, b, out=out)


@lane.setup("matmul")
def matmul(job: Job) -> Kernel:
    return Kernel(lambda a, b, out: repeated(job.options.repeat, a, b, out), out=True)


if __name__ == "__main__":
    lane.main()
