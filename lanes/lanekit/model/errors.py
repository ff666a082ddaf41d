"""Expected ways for a lane not to measure. Each message names a cause and a remedy."""

from enum import Enum


class Unsupported(Exception):
    """Raised by a kernel or its set-up to decline a workload. The row says `unsupported`."""


class Unavailable(Exception):
    """The framework, device or toolchain is missing. The lane exits with status 3."""


class UsageError(ValueError):
    """The command was written wrongly. Exit status 2."""


class BadReference(ValueError):
    """The reference cannot judge a kernel: it fails, is random, or verifies nothing."""


class WrongResult(AssertionError):
    """The kernel failed the oracle. `fields` go into the `failed` row."""

    def __init__(self, message: str, fields: dict[str, object] | None = None) -> None:
        super().__init__(message)
        self.fields = fields or {}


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


class NotMeasured(Exception):
    """A workload ended without a time. This becomes its one row."""

    def __init__(self, status: Status, note: str, fields: dict[str, object] | None = None) -> None:
        super().__init__(note)
        self.status, self.note, self.fields = status, note, fields or {}


EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_UNAVAILABLE = 3
