"""The math tier that a reference itself has, under the process's settings."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from lanekit.devices.arrays import Arrays
from lanekit.judge.automatic.noise import size_of, with_noise
from lanekit.judge.automatic.operation import Operation
from lanekit.judge.automatic.roles import Role
from lanekit.model.dtypes import is_float, round_to
from lanekit.model.errors import BadReference
from lanekit.model.lazy import Array, np
from lanekit.model.specs import TensorSpec


def implied_tier(frameworks: Iterable[Arrays], operation: Operation) -> str | None:
    """None unless a float32 product in the reference is seen to round its operands."""
    watchers = [watcher for framework in frameworks if (watcher := framework.product_watcher())]
    if not watchers:
        return None
    reference, values, outputs = operation.reference, operation.timed, operation.spec.outputs

    def watched(arrays: list[Any]) -> Any:
        with contextlib.ExitStack() as stack:
            for watcher in watchers:
                stack.enter_context(watcher.watching())
            return reference.function(arrays)

    def tier_on(inputs: Sequence[Array]) -> str | None:
        with contextlib.suppress(BadReference):
            if inputs is not values:  # as for a probe, float64 shows whether they are in its domain
                replace(reference, memo=None).exact(inputs, outputs)
            replace(reference, function=watched).native(inputs, outputs)
        return next((watcher.tier for watcher in watchers if watcher.tier), None)

    tier = tier_on(values)
    # The given values may fit TF32 exactly, or have one sign, so that errors average out.
    for signed in (True, False):
        if not tier and any(watcher.has_seen for watcher in watchers):
            tier = tier_on(_with_noise(values, reference.inputs, operation.roles, signed))
    return tier


def _with_noise(
    values: Sequence[Array], tensors: Sequence[TensorSpec], roles: Sequence[Role], signed: bool
) -> list[Array]:
    """Free inputs get a size of about 1, so that no bias hides the products."""
    rng, changed = np.random.default_rng(0), list(values)
    for index, (x, tensor, role) in enumerate(zip(values, tensors, roles)):
        if is_float(tensor.dtype) and role in (Role.FREE, Role.WEIGHT):
            gain = 1 / (size_of(x) or 1) if signed and role is Role.FREE else 1
            changed[index] = round_to(with_noise(rng, x, signed, gain), tensor.dtype)
    return changed
