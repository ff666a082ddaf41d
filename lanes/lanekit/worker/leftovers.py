"""Process-wide settings that a workload has changed, and that must not reach the next.

They are not put back, because the code that set them may run only once, as an import does. A new
worker has exactly what the lane sets at its top level.
"""

import contextlib
from collections.abc import Iterator, Mapping

from lanekit.devices import dynamo
from lanekit.devices.base import Device


class Leftovers:
    def __init__(self, device: Device) -> None:
        self._device, self._reconfigured = device, False
        self._first: Mapping[str, object] | None = None

    @contextlib.contextmanager
    def watching_set_up(self) -> Iterator[None]:
        if self._first is None:
            self._first = self._device.process_settings()
        before = dynamo.configuration()  # only here, for the compiler itself writes to it
        try:
            yield
        finally:
            self._reconfigured |= dynamo.configuration() != before

    def any(self) -> bool:
        now = self._device.process_settings()
        changed = (now.get(name) != value for name, value in (self._first or {}).items())
        return self._reconfigured or any(changed)
