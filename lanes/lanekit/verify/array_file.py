"""Values on their way between a judge and an isolated kernel: JSON, with the arrays in a file."""

import itertools
import math
import operator
import os
from collections.abc import Sequence
from typing import Any

from lanekit.kinds.checks import Case
from lanekit.model.holding import Holding
from lanekit.model.lazy import Array, np
from lanekit.model.resident import Resident, on_host
from lanekit.model.sliced import Sliced, spans_of


class ArrayFile:
    """One end. Nothing is unpickled or mapped, so the other end can spoil only the values."""

    def __init__(self, path: str) -> None:
        self._file = open(path, "r+b", buffering=0)  # noqa: SIM115
        self.most_bytes, self._read_bytes = math.inf, 0  # of one message that is read
        self._inputs: Sequence[Array] = ()  # the last that went through, which often go again

    def close(self) -> None:
        self._file.close()

    def packed(self, value: Any) -> Any:
        """It overwrites the last message's arrays. A tuple of arrays is a set of inputs."""
        self._file.seek(0)
        return self._packed(value)

    def unpacked(self, value: Any) -> Any:
        self._file.seek(0)
        self._read_bytes = 0
        return self._unpacked(value)

    def _packed(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | Resident | Sliced):
            return self._written(value)
        if isinstance(value, Case):
            holdings = [[index, holding.name] for index, holding in value.holdings.items()]
            return {"case": [value.name, self._packed(value.inputs), value.flag, holdings]}
        if isinstance(value, tuple):
            pairs, self._inputs = itertools.zip_longest(value, self._inputs), value
            return {"inputs": [None if x is y else self._written(x) for x, y in pairs]}
        return list(map(self._packed, value)) if isinstance(value, list) else value

    def _unpacked(self, value: Any) -> Any:
        match value:
            case {"array": [dtype, shape]}:
                return self._read(np.dtype(str(dtype)), tuple(map(operator.index, shape)))
            case {"case": [name, inputs, flag, holdings]}:
                held = {index: Holding[holding] for index, holding in holdings}
                return Case(name, self._unpacked(inputs), flag=flag, holdings=held)
            case {"inputs": arrays}:
                self._inputs = tuple(
                    self._unpacked(x) if x else self._inputs[index]
                    for index, x in enumerate(arrays)
                )
                return self._inputs
        return list(map(self._unpacked, value)) if isinstance(value, list) else value

    def _written(self, array: Any) -> dict[str, Any]:
        for span in spans_of(array):
            data = _bytes_of(np.ascontiguousarray(on_host(array[span])))
            while data:
                data = data[self._file.write(data) :]
        return {"array": [array.dtype.str, array.shape]}

    def _read(self, dtype: Any, shape: tuple[int, ...]) -> Array:
        self._read_bytes += abs(math.prod(shape)) * dtype.itemsize
        if dtype.kind not in "fiub" or self._read_bytes > self.most_bytes:
            raise ValueError(f"an array of {dtype} and shape {shape} is no result of the problem")
        data = _bytes_of(array := np.empty(shape, dtype))
        while data:
            if not (count := self._file.readinto(data)):
                raise ValueError(f"{os.path.basename(self._file.name)} was cut short")
            data = data[count:]
        return array


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
