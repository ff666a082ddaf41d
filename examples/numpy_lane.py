"""NumPy's own BLAS as a contender."""

import numpy as np
from numpy.typing import NDArray

from lanekit import Lane

Floats = NDArray[np.float32]

lane = Lane("numpy")


@lane.kernel("matmul", out=True)
def matmul(a: Floats, b: Floats, out: Floats) -> None:
    np.matmul(a, b, out=out)


@lane.kernel("dense", out=True)
def dense(a: Floats, b: Floats, bias: Floats, out: Floats) -> None:
    np.matmul(a, b, out=out)
    out += bias
    np.tanh(out, out=out)


if __name__ == "__main__":
    lane.main()
