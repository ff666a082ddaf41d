"""The spec behind each workload's name."""

from lanekit.kinds.catalogue import KINDS
from lanekit.kinds.registry import Registry
from lanekit.model.rows import Row
from lanekit.model.specs import WorkloadSpec
from lanekit.model.wire import with_type

_BUILT_IN = Registry(KINDS)


class Specs:
    """The specs that meta rows state. A name that comes without one may be a built-in kind's."""

    def __init__(self) -> None:
        self._stated: dict[str, Row] = {}
        self.digests: dict[str, set[str]] = {}  # by name, of each definition that it came with
        self._known: dict[str, WorkloadSpec | None] = {}
        self._compared: set[str] = set()  # the names that `versus.compare` made

    def add_meta(self, meta: Row) -> None:
        stated = meta.get("workload_specs", []) if "stream_id" in meta else []
        for index, fields in enumerate(stated):
            first = self._stated.setdefault(fields["name"], fields)
            self.digests.setdefault(fields["name"], set()).add(fields["digest"])
            if meta.get("one_process"):
                self._compared.add(fields["name"])
            if fields == first:
                stated[index] = first  # thousands of streams then share one copy

    def of(self, name: str) -> WorkloadSpec | None:
        """Ask only once every meta row is in."""
        if name not in self._known:
            stated = self._stated.get(name)
            self._known[name] = with_type(WorkloadSpec, stated) if stated else _BUILT_IN.find(name)
        return self._known[name]

    def has_a_cost(self, name: str) -> bool:
        """False for a user's operation that states no flops: its real work is unknown."""
        spec = self.of(name)
        return not spec or spec.flops > 0 or _BUILT_IN.find(name) is not None

    def identity(self, name: str) -> object:
        """The same for every spelling of one workload, such as 1k and 1024."""
        spec = self.of(name)
        if spec and name in self._compared:  # whose `dims` are those of the first argument only
            return spec.identity, spec.digest
        return spec.identity if spec else name
