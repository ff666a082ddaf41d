"""The kinds that one lane knows, and the one place that parses a workload's name."""

import re
from collections.abc import Iterable

from lanekit.kinds.kind import Kind
from lanekit.kinds.workload import spec_of
from lanekit.model.dtypes import WORKLOAD_DTYPES
from lanekit.model.specs import Shape, WorkloadSpec

_NUMBER = re.compile(r"([1-9][0-9]{0,17})([km]?)")
_SUFFIX = {"": 1, "k": 2**10, "m": 2**20}


class Registry:
    def __init__(self, kinds: Iterable[Kind]) -> None:
        self._kinds: dict[str, Kind] = {}
        for kind in kinds:
            self.add(kind)

    def add(self, kind: Kind) -> None:
        if kind.name in self._kinds:
            raise ValueError(f"there is already a kind {kind.name!r}; choose another name")
        self._kinds[kind.name] = kind

    def __getitem__(self, name: str) -> Kind:
        if name not in self._kinds:
            raise ValueError(f"there is no kind {name!r}; the kinds are {', '.join(self._kinds)}")
        return self._kinds[name]

    def find(self, name: str) -> WorkloadSpec | None:
        """None for a name that another producer made up."""
        try:
            return self.resolve(name)
        except ValueError:
            return None

    def resolve(self, name: str) -> WorkloadSpec:
        """Raise ValueError, saying which part is wrong, unless `name` is a workload of these."""
        parts = name.rsplit("_", 2)
        if len(parts) != 3 or ("_" in parts[0] and parts[0] not in self._kinds):
            raise ValueError("a name is KIND_DTYPE_SIZE")
        kind_name, dtype, size = parts
        if kind_name not in self._kinds:
            raise ValueError(f"there is no kind {kind_name!r}")
        if dtype not in WORKLOAD_DTYPES:
            raise ValueError(f"the dtype is one of {', '.join(WORKLOAD_DTYPES)}")
        kind = self._kinds[kind_name]
        if dtype not in kind.dtypes:
            raise ValueError(f"{kind_name} is defined in {' and '.join(kind.dtypes)} only")
        return spec_of(name, kind, dtype, _dims(kind, size))


def _dims(kind: Kind, size: str) -> Shape:
    numbers = [_NUMBER.fullmatch(part) for part in size.split("x")]
    if kind.square and len(numbers) == 1:
        numbers *= len(kind.dims)
    dims = tuple(int(number[1]) * _SUFFIX[number[2]] for number in numbers if number)
    if not len(dims) == len(numbers) == len(kind.dims):
        raise ValueError(f"the size of {kind.name} is {kind.size_grammar}, such as 100, 4k or 16m")
    return dims
