"""A worker's crash, as the note of the kernel that it counts against."""

import signal
from collections.abc import Container

from lanekit.model.errors import NotMeasured, Status

_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGTRAP)
_CALLED, _RETURNED = "the first call", "download"  # phases of verify/binding.py
_LIKELY_CAUSE = (
    "The likely cause is an access outside a buffer. If the kernel allocates its own output, "
    "such a write corrupts the heap; use out=True, and guard regions will show it"
)


def is_crash(exit_status: int | None) -> bool:
    """As opposed to an exit, or to being killed from outside."""
    return exit_status is not None and -exit_status in _FAULTS


class Crashed(NotMeasured):
    """A crash after the kernel has returned a result is `failed`, which outranks any time.

    A corrupt heap does not crash every time, so the kernel's other runs must not stand.
    """

    def __init__(
        self,
        event: str,
        fields: dict[str, object],
        phases: Container[str],
        on_closing: bool = False,
    ) -> None:
        """`phases` are those that the workload had entered."""
        note = f"{event}. {_LIKELY_CAUSE}" if on_closing or _CALLED in phases else event
        has_returned = on_closing or _RETURNED in phases
        super().__init__(Status.FAILED if has_returned else Status.ERROR, note, fields)
        self.event, self.on_closing = event, on_closing

    def traced_back(self, during: str) -> NotMeasured:
        """For an earlier workload, which already has its rows."""
        note = (
            f"its result is withdrawn: in the later workload {during}, {self.event}, and fresh "
            f"workers crash only after this kernel has run. {_LIKELY_CAUSE}"
        )
        return NotMeasured(Status.FAILED, note)
