"""The one copy of the arguments on which all contenders are timed.

With a copy each, the pages that a copy gets can make equal functions differ by tens of percent.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from lanekit.model.dtypes import encode
from lanekit.verify.binding import same_bits
from lanekit.workloads.function.example import Example


class SharedArguments:
    def __init__(self, task: Example) -> None:
        self._task = task
        self._buffers: list[Any] = []
        self.spoiled: str | None = None  # an argument that a call wrote to, outside the checks
        self.restore()

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """For one contender's checks, which fill the arguments with probes."""
        self.inspect()
        try:
            yield
        finally:
            self.restore()

    def inspect(self) -> str | None:
        """Name an argument that was written to since it was last restored, and restore it."""
        if name := self._changed():
            self.spoiled = name
            self.restore()
        return name

    def restore(self) -> None:
        self._buffers = [
            own.place.upload(encode(values, own.tensor.dtype), own.tensor.dtype)
            for own, values in zip(self._task.operands, self._task.values)
        ]

    def _changed(self) -> str | None:
        for own, values, buffer in zip(self._task.operands, self._task.values, self._buffers):
            is_right = own.tensor.name in self._task.inplace or same_bits(
                own.place.download(buffer), encode(values, own.tensor.dtype)
            )
            if not is_right or own.place.stray_write(buffer):
                return own.tensor.name
        return None
