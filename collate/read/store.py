"""Streams in compact form, so that a million rows fit in little memory.

What joining needs is packed into bytes. The rows themselves go to a spool, which moves to disk
when it grows, and are parsed again only for whoever asks.
"""

from __future__ import annotations

import contextlib
import gc
import struct
import tempfile
import weakref
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

from collate.read.parsing import parse
from collate.read.validate import undo_pandas
from lanekit.model.rows import Row

UNMEASURED = ""  # in place of a metric: such a row stands for all of them
_PACKED = struct.Struct("6q")  # workload, traits, median, p10, p90, samples
_pack = _PACKED.pack
_MEASURED = itemgetter("metric", "flops", "moved_bytes", "median_ns", "p10_ns", "p90_ns", "samples")
_NAME = itemgetter("name")
_BATCH_BYTES = 1 << 17


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """Reading and joining make no cycles, and the collector would rescan all that they keep."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


class Traits(NamedTuple):
    """The parts of a row that many rows share."""

    status: str
    timer: str
    math: str | None
    flops: int
    moved_bytes: int
    flags: tuple[str, ...]


class Record(NamedTuple):
    traits: Traits
    median_ns: int
    p10_ns: int
    p90_ns: int
    samples: int
    stream: Stream
    place: int  # of the row in the spool


@dataclass(eq=False)
class Stream:
    """The rows of one process."""

    system: str
    file: str
    line: int
    prefix: str = ""
    meta: Row | None = None
    has_id: bool = False
    packed: dict[str, tuple[bytearray, array[int]]] = field(default_factory=dict)  # by metric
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


class Store:
    def __init__(self) -> None:
        self.streams: list[Stream] = []
        self.workloads: dict[str, int] = {}
        self._traits: dict[tuple[Any, ...], int] = {}
        self._spool = tempfile.SpooledTemporaryFile(32 << 20, buffering=1 << 20)  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self._waiting: list[bytes] = []
        self._count, self._room = 0, _BATCH_BYTES
        self._ends = array("q", [0])
        self._tables: tuple[list[str], list[Traits]] = ([], [])

    @cached_property
    def has_pairing(self) -> bool:
        """Read it only once all files are in."""
        return any(stream.pairing for stream in self.streams)

    def add(self, stream: Stream, row: Row, text: bytes) -> None:
        """This runs for every row, so it is written for speed."""
        math, flags, status = row.get("math"), row.get("flags"), row["status"]
        names = tuple(map(_NAME, flags)) if flags and "stream_id" in row else ()
        if math is not None and type(math) is not str:
            math = None
        if "loaded_code" in row and stream.has_id:
            stream.loaded_later |= row["loaded_code"]
        if status == "ok":
            metric, flops, moved_bytes, median, p10, p90, samples = _MEASURED(row)
            traits = (status, row.get("timer", "wall"), math, flops, moved_bytes, names)
        else:
            metric, traits = UNMEASURED, (status, "wall", math, 0, 0, names)
            median = p10 = p90 = samples = 0
        workloads, known = self.workloads, self._traits
        if (workload := workloads.get(name := row["workload"])) is None:
            workload = workloads[name] = len(workloads)
        if (shared := known.get(traits)) is None:
            shared = known[traits] = len(known)
        try:
            record = _pack(workload, shared, median, p10, p90, samples)
        except struct.error:  # 20.0 is an integer to JSON Schema
            times = (min(int(time), 2**63 - 1) for time in (median, p10, p90, samples))
            record = _pack(workload, shared, *times)
        if (columns := stream.packed.get(metric)) is None:
            columns = stream.packed[metric] = (bytearray(), array("q"))
        columns[0].extend(record)
        columns[1].append(self._count)
        self._count += 1
        self._waiting.append(text)
        self._room -= len(text)
        if self._room < 0:
            self._flush()

    def records(self, stream: Stream, metric: str) -> list[tuple[str, Record]]:
        if metric not in stream.packed:
            return []
        if len(self._tables[0]) + len(self._tables[1]) != len(self.workloads) + len(self._traits):
            traits = [Traits(s, t, m, int(f), int(b), n) for s, t, m, f, b, n in self._traits]
            self._tables = (list(self.workloads), traits)
        names, traits = self._tables
        packed, places = stream.packed[metric]
        new = tuple.__new__  # several times as fast as Record(...)
        return [
            (names[name], new(Record, (traits[shared], median, p10, p90, samples, stream, place)))
            for (name, shared, median, p10, p90, samples), place in zip(
                _PACKED.iter_unpack(packed), places
            )
        ]

    def workloads_of(self, stream: Stream, metric: str | None = None) -> set[int]:
        """Their numbers in `workloads`; by default for any metric."""
        step = _PACKED.size // 8
        chosen = (packed for own, (packed, _) in stream.packed.items() if metric in (None, own))
        return {n for packed in chosen for n in memoryview(packed).cast("q")[::step]}

    def drop_times(self, stream: Stream, workloads: set[int]) -> None:
        for metric in stream.packed.keys() - {UNMEASURED}:
            packed, places = stream.packed[metric]
            kept = bytearray(), array("q")
            for record, place in zip(_PACKED.iter_unpack(packed), places):
                if record[0] not in workloads:
                    kept[0].extend(_pack(*record))
                    kept[1].append(place)
            stream.packed[metric] = kept

    def row(self, record: Record) -> Row:
        """The whole row, unknown fields included."""
        self._flush()
        start, end = self._ends[record.place : record.place + 2]
        self._spool.seek(start)
        return undo_pandas(parse(self._spool.read(end - start)))

    def _flush(self) -> None:
        if self._waiting:
            self._spool.seek(0, 2)
            self._spool.write(b"".join(self._waiting))
            self._ends.extend(accumulate(map(len, self._waiting), initial=self._ends.pop()))
            self._waiting.clear()
            self._room = _BATCH_BYTES
