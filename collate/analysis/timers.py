"""Stored device times that are not what `timer: "device"` means."""

import re

from collate.read.streams import Record, Stream

_WITH_LAUNCHES = "device+launch"
_TINYGRAD_GPU = re.compile(r"(TinyJit on|on tinygrad's) (CUDA|NV|AMD|QCOM)\b")


def as_timed(stream: Stream, times: list[tuple[str, Record]]) -> list[tuple[str, Record]]:
    """Lanes from before `timer_floor_ns` counted the host's launches on tinygrad's GPUs."""
    is_old = stream.has_id and "timer_floor_ns" not in (stream.meta or {})
    if not (is_old and _TINYGRAD_GPU.search(stream.detail("detail", str, ""))):
        return times
    return [(name, _relabelled(record)) for name, record in times]


def _relabelled(record: Record) -> Record:
    if record.traits.timer != "device":
        return record
    return record._replace(traits=record.traits._replace(timer=_WITH_LAUNCHES))
