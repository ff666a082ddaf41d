"""The step's inputs and cost."""

import math

from lanekit.kinds.kind import Kind, operands
from lanekit.kinds.ppo.reference import PARAMETERS

_WEIGHTS = sum(math.prod(shape) for name, shape in PARAMETERS.items() if name.endswith("weight"))

_COUNT = sum(map(math.prod, PARAMETERS.values()))

PPO = Kind(
    name="ppo",
    summary="one PPO training step on a batch (f32 only)",
    dims="b",
    inputs=operands(states="b8", actions="b2", old_logprobs="b", advantages="b", returns="b"),
    outputs=operands(out=""),
    flops=lambda b: 6 * b * _WEIGHTS,
    is_training=True,
    compute_bound=True,
    dtypes=("f32",),
    moved=lambda b: 13 * b + 6 * _COUNT,
    workspace=lambda b: 24_000 * b,  # activations, in the reference and in the lane
)
