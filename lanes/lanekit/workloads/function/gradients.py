"""What a backward check adds to an example: the gradients to check, and upstream ones."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from lanekit.devices.arrays import Arrays, framework_of
from lanekit.judge.automatic.roles import Role
from lanekit.model.dtypes import encode, is_float, round_to
from lanekit.model.errors import UsageError
from lanekit.model.lazy import Array, np
from lanekit.model.specs import TensorSpec
from lanekit.workloads.function.operands import Operand


def wanting_gradients(
    operands: Sequence[Operand], roles: Sequence[Role], fixed: Collection[int]
) -> list[int]:
    """A table or a mask has a gradient only if it asks for one, as a parameter does."""
    wanted = []
    for index, operand in enumerate(operands):
        is_input = operand.position is not None and index not in fixed
        is_input &= roles[index] is not Role.MASK
        is_input |= not operand.tensor.count
        framework = framework_of(operand.given)
        can_have_one = framework.has_gradients and is_float(operand.tensor.dtype)
        if can_have_one and (is_input or framework.wants_gradient(operand.given)):
            wanted.append(index)
    if not wanted:
        raise UsageError(
            "backward=True needs floating-point torch tensors or JAX arrays, or a torch module"
        )
    return wanted


def upstream_gradient(
    output: TensorSpec, framework: Arrays, location: Any, seed: int
) -> tuple[Operand, Array]:
    """A random one for `output`, and its values on the host."""
    rng = np.random.default_rng(seed)
    values = round_to(np.asarray(rng.standard_normal(output.shape, np.float32)), output.dtype)
    given = framework.from_host(encode(values, output.dtype), output.dtype)
    tensor = replace(output, name=f"the upstream gradient of {output.name}", role="input")
    return Operand(tensor, framework.moved(given, location)), values
