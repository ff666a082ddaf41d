"""What a lane's set-up function is given, and what it returns."""

import contextlib
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from lanekit.authoring.phases import Phases
from lanekit.devices.base import Device
from lanekit.devices.packing import holder_of
from lanekit.model.dtypes import encode
from lanekit.model.lazy import Array

Constants = WeakValueDictionary[int, Any]  # the constants that the kernel still holds, by id


@dataclass(frozen=True)
class Job:
    """One workload to set up. It has the sizes, and never the input values."""

    name: str
    kind: str
    dtype: str
    dims: tuple[int, ...]  # the size's numbers: (m, k, n) for matmul, also when square
    options: Namespace  # the parsed command line
    device: Device
    _phases: Phases = field(repr=False)
    _constants: Constants = field(repr=False)

    def phase(self, name: str) -> AbstractContextManager[None]:
        """Name a part of the kernel for `--event-log` and `--trace`. A no-op in timed calls."""
        return self._phases.range(name)

    def constant(self, values: Array, dtype: str | None = None) -> Any:
        """Put an array built from the sizes on the device, by default in the workload's dtype."""
        dtype = dtype or self.dtype
        host = encode(values, dtype)
        buffer = holder_of(self.device, dtype, host.shape).upload(host, dtype)
        with contextlib.suppress(TypeError):  # not every buffer takes a weak reference
            self._constants[id(buffer)] = buffer
        return buffer


@dataclass(frozen=True)
class Kernel:
    """The function to time, and how to call it.

    `layout` maps an input's name, or "out", to a function that rearranges an array from the
    kind's layout to the kernel's. With `out`, the kit passes a buffer to fill as the last
    argument. `math` is the tier that the kernel declares, by default the lane's.
    """

    function: Callable[..., Any]
    _: KW_ONLY
    name: str | None = None
    note: str | None = None
    math: str | None = None
    layout: Mapping[str, Callable[[Array], Array]] = field(default_factory=dict)
    out: bool = False


@dataclass(frozen=True, kw_only=True)
class Training(Kernel):
    """A step that takes a batch, updates `parameters` in place and returns the loss.

    The kit writes the parameters' values. `reset` must make the optimizers forget all steps.
    """

    parameters: Sequence[Any]
    reset: Callable[[], object]
