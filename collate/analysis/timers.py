"""Stored device times that are not what `timer: "device"` means."""

import re

from collate.read.streams import Record, Stream

_WITH_LAUNCHES = "device+launch"
_TINYGRAD_GPU = re.compile(r"(TinyJit on|on tinygrad's) (CUDA|NV|AMD|QCOM)\b")


def counts_launches(stream: Stream) -> bool | None:
    """Whether its device times include the launch. None unless it is of a tinygrad GPU.

    Lanes from before `timer_floor_ns` included it, and only their `detail` names the back end.
    """
    if not _TINYGRAD_GPU.search(stream.checked("detail", str)):
        return None
    return "timer_floor_ns" not in (stream.meta or {})


def with_true_timer(record: Record) -> Record:
    """Rename the timer of a device time that includes launches, so that it gets no ratio."""
    if record.traits.timer != "device" or not counts_launches(record.stream):
        return record
    return record._replace(traits=record.traits._replace(timer=_WITH_LAUNCHES))
