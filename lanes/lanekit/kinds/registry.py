"""The kinds that one lane knows, and the one place that parses a workload's name."""

import importlib
import re
from collections.abc import Iterable, Iterator

from lanekit.kinds.catalogue import KINDS
from lanekit.kinds.kind import Kind
from lanekit.kinds.specs import WorkloadName, spec_of, tensors_of
from lanekit.model.dtypes import WORKLOAD_DTYPES
from lanekit.model.errors import UnknownKind
from lanekit.model.specs import Shape, WorkloadSpec

_NUMBER = re.compile(r"([1-9][0-9]{0,17})([km]?)")
_SUFFIX = {"": 1, "k": 2**10, "m": 2**20}

# The kinds that `kind` has defined in this process. A lane keeps the version that it first used.
DEFINED: dict[str, Kind] = {}
# The LLM and quantised kinds. A user's kind of the same name replaces one of these.
SHIPPED_MODULES = ("lanekit.llm", "lanekit.quantised")
SHIPPED: dict[str, Kind] = {}


def shipped_kinds() -> dict[str, Kind]:
    for module in SHIPPED_MODULES:
        importlib.import_module(module)
    return SHIPPED


def all_built_in() -> "Registry":
    return Registry([*KINDS, *shipped_kinds().values()])


class Registry:
    def __init__(self, kinds: Iterable[Kind]) -> None:
        self._kinds: dict[str, Kind] = {}
        for kind in kinds:
            self.add(kind)

    def add(self, kind: Kind) -> None:
        if kind.name in self._kinds:
            raise ValueError(f"there is already a kind {kind.name!r}; choose another name")
        self._kinds[kind.name] = kind

    def add_defined(self, names: Iterable[str]) -> None:
        defined = shipped_kinds() | DEFINED
        self._kinds |= {n: defined[n] for n in names if n in defined and n not in self._kinds}

    def user_patterns(self) -> list[str]:
        """How the workloads of users' kinds are written."""
        users_kinds = (kind for kind in self._kinds.values() if kind.name in DEFINED)
        return [f"{kind.name}_{kind.dtypes[0]}_{kind.size_grammar}" for kind in users_kinds]

    def __iter__(self) -> Iterator[Kind]:
        return iter(self._kinds.values())

    def __getitem__(self, name: str) -> Kind:
        if name not in self._kinds:
            known = ", ".join(self._kinds | shipped_kinds())
            raise ValueError(f"there is no kind {name!r}; the kinds are {known}")
        return self._kinds[name]

    def find(self, name: str) -> WorkloadSpec | None:
        """None for a name that another producer made up."""
        try:
            return self.resolve(name)
        except ValueError:
            return None

    def resolve(self, name: str) -> WorkloadSpec:
        named = self.parse(name)
        return spec_of(self._kinds[named.kind], named)

    def parse(self, name: str) -> WorkloadName:
        """Raise ValueError, saying which part is wrong, unless `name` is a workload of these."""
        parts = name.rsplit("_", 2)
        is_known = len(parts) == 3 and (parts[0] in self._kinds or parts[1] in WORKLOAD_DTYPES)
        if len(parts) != 3 or ("_" in parts[0] and not is_known):
            raise ValueError("a name is KIND_DTYPE_SIZE")
        kind_name, dtype, size = parts
        if kind_name not in self._kinds:
            raise UnknownKind(f"there is no kind {kind_name!r}")
        if dtype not in WORKLOAD_DTYPES:
            raise ValueError(f"the dtype is one of {', '.join(WORKLOAD_DTYPES)}")
        kind = self._kinds[kind_name]
        if dtype not in kind.dtypes:
            raise ValueError(f"{kind_name} is defined in {' and '.join(kind.dtypes)} only")
        named = WorkloadName(name, kind_name, dtype, _dims(kind, size))
        for role in ("input", "output"):
            tensors_of(kind, named, role)
        return named


def numbers_in(size: str) -> Shape:
    """Empty unless it is numbers with x between them."""
    numbers = [_NUMBER.fullmatch(part) for part in size.split("x")]
    dims = tuple(int(number[1]) * _SUFFIX[number[2]] for number in numbers if number)
    return dims if len(dims) == len(numbers) else ()


def _dims(kind: Kind, size: str) -> Shape:
    dims = numbers_in(size)
    if kind.square and len(dims) == 1:
        dims *= len(kind.dims)
    if len(dims) != len(kind.dims):
        raise ValueError(
            f"the size of {kind.name} is {kind.size_grammar}, with numbers such as 100, 4k or 16m"
        )
    return dims
