"""How a workload ended."""

from __future__ import annotations

from enum import Enum


class Status(str, Enum):
    OK = "ok"
    FAILED = "failed"  # the result was wrong
    UNSUPPORTED = "unsupported"
    TIMEOUT = "timeout"
    ERROR = "error"

    def __str__(self) -> str:
        return self.value


# Another round would only repeat these.
FINAL_STATUSES = (Status.FAILED, Status.UNSUPPORTED, Status.TIMEOUT)
