"""The one copy of the arguments on which all contenders are timed.

With a copy each, the pages that a copy gets can make equal functions differ by tens of percent.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from lanekit.model.dtypes import encode, same_bits
from lanekit.workloads.function.example import Example


class SharedArguments:
    def __init__(self, example: Example) -> None:
        self._example = example
        self._buffers: list[Any] = []
        self.overwritten: str | None = None  # an argument that a call wrote to, outside the checks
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
            self.overwritten = name
            self.restore()
        return name

    def restore(self) -> None:
        self._buffers = [
            operand.copy.upload(encode(values, operand.tensor.dtype), operand.tensor.dtype)
            for operand, values in zip(self._example.operands, self._example.values)
        ]

    def _changed(self) -> str | None:
        for operand, values, buffer in zip(
            self._example.operands, self._example.values, self._buffers
        ):
            is_right = operand.tensor.name in self._example.inplace or same_bits(
                operand.copy.download(buffer), encode(values, operand.tensor.dtype)
            )
            if not is_right or operand.copy.stray_write(buffer):
                return operand.tensor.name
        return None
