"""Rows in compact form, so that a million of them fit in little memory.

What joining needs is packed into integers. The rows themselves go to a spool, which moves to disk
when it grows, and are parsed again only on request.
"""

import struct
import tempfile
import weakref
from array import array
from itertools import accumulate
from math import inf
from operator import itemgetter
from typing import Any, NamedTuple

from collate.read.parsing import parse
from collate.read.validate import undo_pandas
from lanekit.model.rows import Row

UNTIMED = ""  # in place of a metric: a row without a time stands for all of them
# The 64-bit integers of one packed row. `traits` indexes Store.traits, and `place` the spool.
FIELDS = ("traits", "median_ns", "p10_ns", "p90_ns", "samples", "mean_ns", "forward_ns", "place")
RECORD = struct.Struct(f"{len(FIELDS)}q")
_BATCH_BYTES = 1 << 17


class Traits(NamedTuple):
    """The parts of a row that many rows share."""

    workload: str
    status: str
    timer: str
    math: str | None
    flops: int
    moved_bytes: int
    flags: tuple[str, ...]
    loss: float | None  # inf if it is unknown. In a foreign stream, it means something else


class Store:
    """What the streams of one reading share: the spool, and the table of traits."""

    def __init__(self) -> None:
        self.traits: list[Traits] = []
        self._traits_index: dict[tuple[Any, ...], int] = {}
        self._spool = tempfile.SpooledTemporaryFile(32 << 20, buffering=1 << 20)  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self._unwritten: list[bytes] = []
        self._count, self._room = 0, _BATCH_BYTES
        self._offsets = array("q", [0])  # where each written row starts, and the last one ends

    @property
    def workloads(self) -> list[str]:
        """In the order of their first rows."""
        return list(dict.fromkeys(traits.workload for traits in self.traits))

    def add(self, packed: dict[str, bytearray], row: Row, text: bytes) -> None:
        """Spool the row and append it to `packed`, by metric. This runs for every row."""
        status, math, timer = row["status"], row.get("math"), "wall"
        has_id = "stream_id" in row  # without one, the schema does not check the optional fields
        flags = tuple(map(itemgetter("name"), row["flags"])) if has_id and row.get("flags") else ()
        if math is not None and type(math) is not str:
            math = None
        mean = forward = 0
        loss = None
        if status == "ok":
            metric, timer = row["metric"], row.get("timer", timer)
            flops, moved_bytes, samples = row["flops"], row["moved_bytes"], row["samples"]
            median, p10, p90 = row["median_ns"], row["p10_ns"], row["p90_ns"]
            if has_id:
                mean, forward = row.get("mean_ns", 0), row.get("forward_ns", 0)
                loss = _as_a_loss(row["loss"]) if "loss" in row else None
        else:
            metric = UNTIMED
            flops = moved_bytes = median = p10 = p90 = samples = 0
        key = (row["workload"], status, timer, math, flops, moved_bytes, flags, loss)
        if (traits := self._traits_index.get(key)) is None:
            traits = self._traits_index[key] = len(self.traits)
            self.traits.append(
                Traits(*key)._replace(flops=int(flops), moved_bytes=int(moved_bytes))
            )
        place = self._count
        try:
            record = RECORD.pack(traits, median, p10, p90, samples, mean, forward, place)
        except struct.error:  # 20.0 is an integer to JSON Schema
            numbers = (median, p10, p90, samples, mean, forward)
            record = RECORD.pack(traits, *(min(int(n), 2**63 - 1) for n in numbers), place)
        if metric in packed:
            packed[metric] += record
        else:
            packed[metric] = bytearray(record)
        self._unwritten.append(text)
        self._count = place + 1
        self._room -= len(text)
        if self._room < 0:
            self._flush()

    def row_at(self, place: int) -> Row:
        self._flush()
        start, end = self._offsets[place : place + 2]
        self._spool.seek(start)
        return undo_pandas(parse(self._spool.read(end - start)))

    def _flush(self) -> None:
        if self._unwritten:
            self._spool.seek(0, 2)
            self._spool.write(b"".join(self._unwritten))
            self._offsets.extend(accumulate(map(len, self._unwritten), initial=self._offsets.pop()))
            self._unwritten.clear()
            self._room = _BATCH_BYTES


def _as_a_loss(value: Any) -> float | None:
    """The schema allows any value, because other producers use this name too."""
    if value is None:
        return inf
    return abs(float(value)) if type(value) in (int, float) and value >= 0 else None


def field_of(packed: bytes | bytearray, name: str) -> "array[int]":
    """One of the `FIELDS`, for every packed row."""
    return array("q", packed)[FIELDS.index(name) :: len(FIELDS)]


def without_places(packed: bytearray) -> bytes:
    """Equal for two copies of the same rows."""
    numbers = array("q", packed)
    del numbers[FIELDS.index("place") :: len(FIELDS)]
    return numbers.tobytes()
