"""A stream is the rows of one process. A record is what the analysis needs of one row."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

from collate.grouping import Key, Value, grouped
from collate.read.store import FIELDS, RECORD, UNTIMED, Store, Traits, field_of, without_places
from lanekit.model.goal import OpenEnded
from lanekit.model.rows import Row, Sample
from lanekit.model.wire import with_type

_TINYGRAD_GPU = re.compile(r"(TinyJit on|on tinygrad's) (CUDA|NV|AMD|QCOM)\b")


class Record(NamedTuple):
    traits: Traits
    median_ns: int
    p10_ns: int
    p90_ns: int
    samples: int
    mean_ns: int  # 0 if the row has none
    forward_ns: int  # 0 if the row has none
    place: int  # in the store
    stream: Stream

    def row(self) -> Row:
        """The whole row, unknown fields included."""
        row = self.stream.store.row_at(self.place)
        # Any other null reads as an absent field, but an absent loss would mean that there is none.
        return {**row, "loss": None} if self.traits.loss == inf else row


@dataclass(eq=False)
class Records:
    """Records kept field by field. Making a `Record` for each of a million rows is slow."""

    _fields: Mapping[str, Sequence[Any]]  # by the names of Record's fields; may hold further rows
    _indices: Sequence[int]  # which of those rows these are

    @classmethod
    def of(cls, records: Sequence[Record]) -> Records:
        by_field = {name: [getattr(record, name) for record in records] for name in Record._fields}
        return cls(by_field, range(len(records)))

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[Record]:
        return iter(self._all)

    @cached_property
    def _all(self) -> list[Record]:
        return list(map(Record._make, zip(*map(self.values, Record._fields))))

    @cached_property
    def first(self) -> Record:
        return Record._make([self._fields[name][self._indices[0]] for name in Record._fields])

    def values(self, name: str) -> list[Any]:
        """One field of every record."""
        values = self._fields[name]
        return [values[index] for index in self._indices]

    def grouped(self, keys: Iterable[Key]) -> dict[Key, Records]:
        """`keys` has one for each record."""
        groups = grouped(zip(keys, self._indices))
        return {key: Records(self._fields, indices) for key, indices in groups.items()}


def timed_records(streams: Sequence[Stream], metric: str) -> Records:
    """The rows that have a time for `metric`. The streams must be from one reading."""
    packed, owners = bytearray(), []
    for stream in streams:
        if rows := stream.packed.get(metric):
            packed += rows
            owners += [stream] * (len(rows) // RECORD.size)
    fields: dict[str, Sequence[Any]] = {name: field_of(packed, name) for name in FIELDS}
    fields["traits"] = list(map(streams[0].store.traits.__getitem__, fields["traits"]))
    return Records({**fields, "stream": owners}, range(len(owners)))


def untimed_records(streams: Sequence[Stream]) -> Records:
    """The rows that say why there is no time. Each stands for every metric."""
    return timed_records(streams, UNTIMED)


@dataclass(eq=False)
class Stream:
    store: Store = field(repr=False)
    system: str
    file: str
    line: int
    prefix: str = ""
    meta: Row | None = None
    has_id: bool = False
    loaded_later: dict[str, str] = field(default_factory=dict)  # its rows' `loaded_code`
    packed: dict[str, bytearray] = field(default_factory=dict, repr=False)  # its rows, by metric

    def detail(self, name: str, expected: type[Any], default: Any = None) -> Any:
        """An optional meta field. Without `stream_id` the schema does not check its type."""
        value = (self.meta or {}).get(name)
        if expected is int and type(value) is float and value.is_integer():
            return int(value)
        return value if isinstance(value, expected) else default

    def checked(self, name: str, expected: type[Value]) -> Value:
        """An optional meta field that the schema has checked, or else `expected()`."""
        return self.detail(name, expected, expected()) if self.has_id else expected()

    @property
    def label(self) -> str:
        label: str = self.detail("label", str) or self.system
        suffix = self.sample.suffix if self.sample else ""
        return label.removesuffix(suffix) + suffix  # that of an absent contender has it already

    @property
    def config(self) -> Row:
        return self.detail("config", dict) or {}

    @cached_property
    def pairing(self) -> Row:
        """Its place in a `versus run`. It is cached, so ask only after the file is read."""
        return self.checked("pairing", dict)

    @cached_property
    def sample(self) -> Sample | None:
        found = self.pairing.get("sample")
        return Sample(found["of"], int(found["number"])) if found else None

    @cached_property
    def open_ended(self) -> OpenEnded | None:
        found: OpenEnded | None = with_type(OpenEnded, self.pairing.get("open_ended"))
        return found

    @property
    def counts_launches(self) -> bool | None:
        """Whether its device times include the launch. None unless it is of a tinygrad GPU.

        Lanes from before `timer_floor_ns` included it, and only their `detail` names the back end.
        """
        if not _TINYGRAD_GPU.search(self.checked("detail", str)):
            return None
        return "timer_floor_ns" not in (self.meta or {})

    @property
    def metrics(self) -> list[str]:
        """Those that it has times for, in the order of their first rows."""
        return [metric for metric in self.packed if metric != UNTIMED]

    @property
    def has_rows(self) -> bool:
        """Whether it has any besides its meta row."""
        return bool(self.packed)

    def count(self, metric: str) -> int:
        return len(self.packed.get(metric, b"")) // RECORD.size

    def workloads(self, metric: str | None = None) -> set[str]:
        """Those with a time for `metric`, or by default with any row."""
        parts = self.packed.values() if metric is None else [self.packed.get(metric, b"")]
        traits = self.store.traits
        return {traits[index].workload for index in set(field_of(b"".join(parts), "traits"))}

    def drop_times(self, workloads: set[str]) -> None:
        for metric in self.metrics:
            rows = RECORD.iter_unpack(self.packed[metric])
            kept = (row for row in rows if self.store.traits[row[0]].workload not in workloads)
            self.packed[metric] = bytearray().join(RECORD.pack(*row) for row in kept)

    def content(self) -> object:
        """Equal for two streams with the same records."""
        return frozenset((metric, without_places(rows)) for metric, rows in self.packed.items())

    def merge_copy(self, copy: Stream) -> bool:
        """If one of the two begins with all of the other, keep the longer and return True."""
        longer = {}
        for metric in self.packed | copy.packed:
            both = (stream.packed.get(metric, bytearray()) for stream in (copy, self))
            shorter, longer[metric] = sorted(both, key=len)
            if not without_places(longer[metric]).startswith(without_places(shorter)):
                return False
        self.packed = longer
        self.loaded_later |= copy.loaded_later
        return True
