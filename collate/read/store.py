"""Streams in compact form, so that a million rows fit in little memory.

What joining needs is packed into bytes. The rows themselves go to a spool, which moves to disk
when it grows, and are parsed again only for whoever asks.
"""

from __future__ import annotations

import struct
import tempfile
import weakref
from array import array
from dataclasses import dataclass, field
from itertools import accumulate
from operator import itemgetter
from typing import Any

from collate.read.parsing import parse
from collate.read.streams import Record, Stream, Traits
from collate.read.validate import undo_pandas
from lanekit.model.rows import Row

_UNTIMED = ""  # in place of a metric: such a row stands for all of them
_NUMBERS_A_RECORD = 8  # workload, traits, median, p10, p90, samples, mean, forward
_PACKED = struct.Struct(f"{_NUMBERS_A_RECORD}q")
_pack = _PACKED.pack
_MEASURED = itemgetter("metric", "flops", "moved_bytes", "median_ns", "p10_ns", "p90_ns", "samples")
_NAME = itemgetter("name")
_BATCH_BYTES = 1 << 17


class Store:
    """What the streams of one reading share: the spool, and the tables that their records index."""

    def __init__(self) -> None:
        self.workloads: list[str] = []
        self.traits: list[Traits] = []
        self._workload_numbers: dict[str, int] = {}
        self._traits_numbers: dict[tuple[Any, ...], int] = {}
        self._spool = tempfile.SpooledTemporaryFile(32 << 20, buffering=1 << 20)  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self._waiting: list[bytes] = []
        self._count, self._room = 0, _BATCH_BYTES
        self._ends = array("q", [0])

    def add(self, stream: PackedStream, row: Row, text: bytes) -> None:
        """This runs for every row, so it is written for speed."""
        math, flags, status = row.get("math"), row.get("flags"), row["status"]
        is_ours = "stream_id" in row  # or else the schema does not vouch for its further fields
        names = tuple(map(_NAME, flags)) if flags and is_ours else ()
        mean = forward = 0
        if math is not None and type(math) is not str:
            math = None
        if "loaded_code" in row and stream.has_id:
            stream.loaded_later |= row["loaded_code"]
        if status == "ok":
            metric, flops, moved_bytes, median, p10, p90, samples = _MEASURED(row)
            timer = row.get("timer", "wall")
            if is_ours:
                mean, forward = row.get("mean_ns", 0), row.get("forward_ns", 0)
        else:
            metric, timer = _UNTIMED, "wall"
            flops = moved_bytes = median = p10 = p90 = samples = 0
        traits = (status, timer, math, flops, moved_bytes, names)
        if (workload := self._workload_numbers.get(row["workload"])) is None:
            workload = self._workload_numbers[row["workload"]] = len(self.workloads)
            self.workloads.append(row["workload"])
        if (shared := self._traits_numbers.get(traits)) is None:
            shared = self._traits_numbers[traits] = len(self.traits)
            self.traits.append(Traits(status, timer, math, int(flops), int(moved_bytes), names))
        try:
            record = _pack(workload, shared, median, p10, p90, samples, mean, forward)
        except struct.error:  # 20.0 is an integer to JSON Schema
            times = (median, p10, p90, samples, mean, forward)
            record = _pack(workload, shared, *(min(int(time), 2**63 - 1) for time in times))
        if (columns := stream.packed.get(metric)) is None:
            columns = stream.packed[metric] = (bytearray(), array("q"))
        columns[0].extend(record)
        columns[1].append(self._count)
        self._count += 1
        self._waiting.append(text)
        self._room -= len(text)
        if self._room < 0:
            self._flush()

    def row_at(self, place: int) -> Row:
        self._flush()
        start, end = self._ends[place : place + 2]
        self._spool.seek(start)
        return undo_pandas(parse(self._spool.read(end - start)))

    def _flush(self) -> None:
        if self._waiting:
            self._spool.seek(0, 2)
            self._spool.write(b"".join(self._waiting))
            self._ends.extend(accumulate(map(len, self._waiting), initial=self._ends.pop()))
            self._waiting.clear()
            self._room = _BATCH_BYTES


@dataclass(eq=False, kw_only=True)
class PackedStream(Stream):
    store: Store
    # By metric: the packed records, and their rows' places in the spool.
    packed: dict[str, tuple[bytearray, array[int]]] = field(default_factory=dict)

    @property
    def metrics(self) -> list[str]:
        return [metric for metric in self.packed if metric != _UNTIMED]

    @property
    def has_rows(self) -> bool:
        return bool(self.packed)

    def times(self, metric: str) -> list[tuple[str, Record]]:
        if metric not in self.packed:
            return []
        names, traits = self.store.workloads, self.store.traits
        packed, places = self.packed[metric]
        new = tuple.__new__  # several times as fast as Record(...)
        return [
            (names[name], new(Record, (traits[shared], mid, p10, p90, n, mean, fore, self, place)))
            for (name, shared, mid, p10, p90, n, mean, fore), place in zip(
                _PACKED.iter_unpack(packed), places
            )
        ]

    def untimed(self) -> list[tuple[str, Record]]:
        return self.times(_UNTIMED)

    def count(self, metric: str) -> int:
        return len(self.packed[metric][1]) if metric in self.packed else 0

    def workloads(self, metric: str | None = None) -> set[str]:
        numbers: set[int] = set()
        for own, (packed, _) in self.packed.items():
            if metric in (None, own):
                numbers.update(memoryview(packed).cast("q")[::_NUMBERS_A_RECORD])
        return {self.store.workloads[number] for number in numbers}

    def drop_times(self, workloads: set[str]) -> None:
        for metric in self.metrics:
            packed, places = self.packed[metric]
            kept = bytearray(), array("q")
            for record, place in zip(_PACKED.iter_unpack(packed), places):
                if self.store.workloads[record[0]] not in workloads:
                    kept[0].extend(_pack(*record))
                    kept[1].append(place)
            self.packed[metric] = kept

    def row_at(self, place: int) -> Row:
        return self.store.row_at(place)

    def content(self) -> object:
        """Equal for two streams with the same records."""
        return frozenset((metric, bytes(packed)) for metric, (packed, _) in self.packed.items())

    def merge_copy(self, copy: PackedStream) -> bool:
        """If one of the two begins with all of the other, keep the longer."""
        longer = {}
        for metric in {**self.packed, **copy.packed}:
            both = (stream.packed.get(metric, (bytearray(), array("q"))) for stream in (copy, self))
            short, longer[metric] = sorted(both, key=lambda columns: len(columns[0]))
            if not longer[metric][0].startswith(short[0]):
                return False
        self.packed = longer
        self.loaded_later |= copy.loaded_later
        return True
