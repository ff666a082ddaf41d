"""JAX as the caller has set it up, for functions that run in the caller's process."""

from collections.abc import Sequence
from typing import Any

from lanekit.devices.jax.arrays import jax
from lanekit.devices.jax.choice import describe
from lanekit.devices.numpy.device import HostMemory


class CallersJaxDevice(HostMemory):
    """It changes no setting, and holds no arrays, since the caller's have their own devices."""

    requires = ("jax",)
    asynchronous = is_callers = True

    def __init__(self, locations: Sequence[Any]) -> None:
        super().__init__()
        self.info = describe(locations[0], threads=None)

    def wait_for_result(self, result: Any) -> None:
        jax.block_until_ready(result)
