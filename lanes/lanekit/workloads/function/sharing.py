"""The one copy of the arguments on which all contenders are timed.

With a copy each, the pages that a copy gets can make equal functions differ by tens of percent.
"""

from typing import Any

from lanekit.model.dtypes import encode, same_bits
from lanekit.workloads.function.example import Example


class SharedArguments:
    def __init__(self, example: Example) -> None:
        self._example = example
        self._buffers: list[Any] = []
        self.overwritten: str | None = None  # an argument that a call wrote to, outside the checks
        # A contender's backward pass needs a forward pass for each call, so all are timed that way.
        self.is_saved_overwritten = False
        self.used_up: set[str] = set()  # so too if it overwrites these saved arguments
        self.restore()

    def inspect(self) -> str | None:
        """Name an argument that was written to since it was last restored, and restore it."""
        example = self._example
        refilled = {*example.inplace, *self.used_up}  # before each call
        for operand, values, buffer in zip(example.operands, example.values, self._buffers):
            is_right = operand.tensor.name in refilled or same_bits(
                operand.copy.download(buffer), encode(values, operand.tensor.dtype)
            )
            if not is_right or operand.copy.stray_write(buffer):
                self.overwritten = operand.tensor.name
                self.restore()
                return self.overwritten
        if self.used_up:  # or a rival that does not save them would get the blame
            self.restore()
        return None

    def restore(self) -> None:
        self._buffers = [
            operand.copy.upload(encode(values, operand.tensor.dtype), operand.tensor.dtype)
            for operand, values in zip(self._example.operands, self._example.values)
        ]
