"""An operation of your own. Try: versus check examples/own_kind.py -w silu_mul_f32_128x4864"""

import numpy as np
from numpy.typing import NDArray

from lanekit import Lane, kind

Floats = NDArray[np.float32]


@kind(size="TxD", inputs={"gate": "T,D", "up": "T,D"}, flops="5*T*D")
def silu_mul(gate: Floats, up: Floats) -> Floats:
    """The reference, which is run in float64."""
    silu: Floats = gate / (1 + np.exp(-gate))
    return silu * up


lane = Lane("mine")


@lane.kernel("silu_mul", out=True)
def by_tanh(gate: Floats, up: Floats, out: Floats) -> None:
    np.tanh(gate / 2, out=out)
    out += 1
    out *= gate / 2
    out *= up


if __name__ == "__main__":
    lane.main()
