"""A workload is a kind at one dtype and size, named KIND_DTYPE_SIZE."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from lanekit.kinds import KINDS
from lanekit.kinds.checks import Case
from lanekit.kinds.inputs import stream
from lanekit.kinds.kind import Kind
from lanekit.model.dtypes import ITEM_BYTES, round_to
from lanekit.model.lazy import np
from lanekit.model.specs import Shape

_NUMBER = re.compile(r"([1-9][0-9]{0,17})([km]?)")
_SUFFIX = {"": 1, "k": 2**10, "m": 2**20}


@dataclass(frozen=True)
class Workload:
    name: str
    kind: Kind
    dtype: str
    dims: Shape

    @property
    def identity(self) -> tuple[str, str, Shape]:
        """The same for every spelling of the name, such as 1k and 1024."""
        return self.kind.name, self.dtype, self.dims

    @property
    def input_shapes(self) -> dict[str, Shape]:
        return {name: self._shape(letters) for name, letters in self.kind.inputs.items()}

    @property
    def output_shape(self) -> Shape:
        return self._shape(self.kind.output)

    @property
    def flops(self) -> int:
        return self.kind.flops(*self.dims)

    @property
    def moved_bytes(self) -> int:
        shapes = [*self.input_shapes.values(), self.output_shape]
        operands = sum(map(math.prod, shapes[:1] if self.kind.crosses_link else shapes))
        return ITEM_BYTES[self.dtype] * (
            self.kind.moved(*self.dims) if self.kind.moved else operands
        )

    @property
    def host_bytes(self) -> int:
        """What a worker needs: several copies of each operand, and the reference's rows."""
        inputs = sum(map(math.prod, self.input_shapes.values()))
        row = max(self.dims[1:], default=0)
        return (
            4 * (5 * inputs + 4 * math.prod(self.output_shape))
            + 64 * row
            + self.kind.workspace(*self.dims)
        )

    def stream_case(self) -> Case:
        """The inputs that are timed: consecutive runs of the stream, rounded to the dtype."""
        inputs, start = [], 0
        for shape in self.input_shapes.values():
            count = math.prod(shape)
            inputs.append(round_to(stream(start, count), self.dtype).reshape(shape))
            start += count
        return Case("the timed inputs", tuple(inputs), independent=False)

    def probe_cases(self, rng: np.random.Generator) -> Iterator[Case]:
        for case in self.kind.checks.probes(self.dims, self.dtype, rng):
            yield replace(case, inputs=tuple(round_to(x, self.dtype) for x in case.inputs))

    def _shape(self, letters: str) -> Shape:
        sizes = dict(zip(self.kind.dims, self.dims))
        return tuple(sizes.get(letter) or int(letter) for letter in letters)


def size_grammar(kind: Kind) -> str:
    general = "x".join(kind.dims.upper())
    return f"N or {general}" if kind.square else general


@lru_cache(maxsize=4096)
def known_workload(name: str) -> Workload | None:
    """None for a name that another producer made up."""
    try:
        return parse_workload(name)
    except ValueError:
        return None


def identity_of(name: str) -> object:
    return known.identity if (known := known_workload(name)) else name


def parse_workload(name: str) -> Workload:
    """Raise ValueError, saying which part is wrong, unless `name` is a workload of ours."""
    parts = name.split("_")
    if len(parts) != 3:
        raise ValueError("a name is KIND_DTYPE_SIZE")
    kind_name, dtype, size = parts
    if kind_name not in KINDS:
        raise ValueError(f"there is no kind {kind_name!r}")
    if dtype not in ITEM_BYTES:
        raise ValueError(f"the dtype is one of {', '.join(ITEM_BYTES)}")
    kind = KINDS[kind_name]
    if kind.stateful and dtype != "f32":
        raise ValueError(f"{kind_name} is defined in f32 only")
    numbers = [_NUMBER.fullmatch(part) for part in size.split("x")]
    if kind.square and len(numbers) == 1:
        numbers *= len(kind.dims)
    dims = tuple(int(number[1]) * _SUFFIX[number[2]] for number in numbers if number)
    if not len(dims) == len(numbers) == len(kind.dims):
        raise ValueError(f"the size of {kind_name} is {size_grammar(kind)}, such as 100, 4k or 16m")
    return Workload(name, kind, dtype, dims)
