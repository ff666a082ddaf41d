"""A lane of your own. Try: versus run torch examples/my_lane.py -w softmax_f32_512x512"""

import numpy as np
from numpy.typing import NDArray

from lanekit import Job, Kernel, Lane, Unsupported

Floats = NDArray[np.float32]

lane = Lane("mine")
lane.option("--block", type=int, default=64, help="rows of the product made at a time")


@lane.kernel("softmax")
def softmax(x: Floats) -> Floats:
    e: Floats = np.exp(x - x.max(1, keepdims=True))
    e /= e.sum(1, keepdims=True)
    return e


@lane.setup("matmul")
def matmul(job: Job) -> Kernel:
    """Set-up is not timed. It sees the sizes and options, and never the inputs."""
    m, block = job.dims[0], job.options.block
    if m % block:
        raise Unsupported(f"the rows must be a multiple of {block}")
    spans = [slice(top, top + block) for top in range(0, m, block)]

    def blocked(a: Floats, bt: Floats, out: Floats) -> None:
        for rows in spans:
            np.matmul(a[rows], bt.T, out=out[rows])

    return Kernel(blocked, layout={"b": np.transpose}, out=True)


if __name__ == "__main__":
    lane.main()
