"""A stream is the rows of one process. This is all that the analysis knows of how they are kept."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from lanekit.model.goal import OpenEnded
from lanekit.model.rows import Row
from lanekit.model.wire import with_type


class Traits(NamedTuple):
    """The parts of a row that many rows share."""

    status: str
    timer: str
    math: str | None
    flops: int
    moved_bytes: int
    flags: tuple[str, ...]


class Record(NamedTuple):
    """What joining needs of one row."""

    traits: Traits
    median_ns: int
    p10_ns: int
    p90_ns: int
    samples: int
    mean_ns: int  # 0 where the row has none,
    forward_ns: int  # and likewise
    stream: Stream
    place: int  # by which its stream finds the row

    def row(self) -> Row:
        """The whole row, unknown fields included."""
        return self.stream.row_at(self.place)


@dataclass(eq=False)
class Stream(ABC):
    system: str
    file: str
    line: int
    prefix: str = ""
    meta: Row | None = None
    has_id: bool = False
    loaded_later: dict[str, str] = field(default_factory=dict)  # its rows' `loaded_code`

    def detail(self, name: str, expected: type[Any], default: Any = None) -> Any:
        """An optional meta field. Without `stream_id` the schema does not vouch for its type."""
        value = (self.meta or {}).get(name)
        if expected is int and type(value) is float and value.is_integer():
            return int(value)
        return value if isinstance(value, expected) else default

    @cached_property
    def pairing(self) -> Row:
        """Read it only once the stream is whole."""
        found: Row = self.detail("pairing", dict, {}) if self.has_id else {}
        return found

    @cached_property
    def open_ended(self) -> OpenEnded | None:
        found: OpenEnded | None = with_type(OpenEnded, self.pairing.get("open_ended"))
        return found

    @property
    @abstractmethod
    def metrics(self) -> list[str]:
        """Those that it has times for, as they came."""

    @property
    @abstractmethod
    def has_rows(self) -> bool:
        """Beside its meta row."""

    @abstractmethod
    def times(self, metric: str) -> list[tuple[str, Record]]:
        """Its rows that have a time for `metric`, each with its workload."""

    @abstractmethod
    def untimed(self) -> list[tuple[str, Record]]:
        """Its rows that say why there is no time. Each stands for every metric."""

    @abstractmethod
    def count(self, metric: str) -> int:
        """The length of `times(metric)`."""

    @abstractmethod
    def workloads(self, metric: str | None = None) -> set[str]:
        """Those with a time for `metric`, or by default with any row."""

    @abstractmethod
    def drop_times(self, workloads: set[str]) -> None: ...

    @abstractmethod
    def row_at(self, place: int) -> Row: ...
