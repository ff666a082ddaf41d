"""Waiting for a kernel's work: on the device's queues, and on each result if the device can."""

from collections.abc import Callable
from typing import Any

from lanekit.devices.base import Device


class Waiter:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._pending: list[Any] = []
        has_hook = type(device).wait_for_result is not Device.wait_for_result
        self.holds_results = device.asynchronous and has_hook

    @property
    def wait(self) -> Callable[[], None]:
        """The device's own method if possible, so that a sample includes no extra call."""
        return self._wait_for_all if self.holds_results else self._device.synchronize

    def watching(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, with its results kept for `wait`."""
        if not self.holds_results:
            return function
        keep = self._pending.append

        def watched(*arguments: Any) -> Any:
            result = function(*arguments)
            keep(arguments if result is None else result)
            return result

        return watched

    def _wait_for_all(self) -> None:
        # Wait for every result, since calls that share no data may finish in any order.
        for result in self._pending:
            self._device.wait_for_result(result)
        self._pending.clear()
        self._device.synchronize()
