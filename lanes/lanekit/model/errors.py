"""Expected ways for a lane not to measure. Each message names a cause and a remedy."""

import re
import sys
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from types import MappingProxyType
from typing import Any

from lanekit.model.redaction import known_secrets


class Unsupported(Exception):
    """Raised by a kernel or its set-up to decline a workload. The row says `unsupported`."""


class Unavailable(Exception):
    """The framework, device or toolchain is missing. The lane exits with status 3."""


class UsageError(ValueError):
    """The command was written wrongly. Exit status 2."""


class UnknownKind(ValueError):
    """A workload's name is well formed, but no such kind is defined."""


class UnknownWorkload(Exception):
    """A worker has no definition of it. If it `has_kind`, the fault is in the rest of the name."""

    def __init__(self, cause: str, has_kind: bool = True) -> None:
        super().__init__(cause)
        self.has_kind = has_kind


class BuildError(Exception):
    """The assembler's or compiler's own words, with file and line."""


class RaisedElsewhere(Exception):
    """A kernel's exception in another process, on one line. `lines` say more, to its author."""

    def __init__(self, line: str, lines: list[str]) -> None:
        super().__init__(line)
        self.lines = lines


class BadReference(ValueError):
    """The reference cannot judge a kernel: it fails, is random, or verifies nothing."""


class NothingToVerify(BadReference):
    """The reference's output is constant, or lost in its own rounding."""


class ValuesTooLarge(BadReference):
    """The size of some made-up values makes the reference ask for memory that no machine has."""


class CannotVerify(Exception):
    """The check cannot go on. Unlike a BadReference, it never stands for values out of a domain."""

    at_fault = "reference"


class OutOfMemory(CannotVerify, MemoryError):
    """The reference or the judge did not fit."""

    at_fault = "memory"


class DeviceLost(CannotVerify, RuntimeError):
    """The device failed under the reference, and may refuse all further work in this process."""


class WrongResult(AssertionError):
    """The kernel failed the oracle. `fields` go into the `failed` row.

    From `versus.check`, it has the `arguments` on which the kernel failed, the module's `weights`
    by name, and with `backward=True` the `upstream` gradient of each output.
    """

    arguments: tuple[Any, ...] = ()
    weights: Mapping[str, Any] = MappingProxyType({})
    upstream: Mapping[str, Any] = MappingProxyType({})

    def __init__(self, message: str, fields: dict[str, object] | None = None) -> None:
        super().__init__(message)
        self.fields = fields or {}


class Status(str, Enum):
    OK = "ok"
    RIGHT = "right"  # verified, in a run without timing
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
        note = known_secrets().from_text(note)  # here, before any limit can cut one
        super().__init__(note)
        self.status, self.note, self.fields = status, note, fields or {}


EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_UNAVAILABLE = 3

_LONGEST = 600
_DEEPEST = 20  # causes can form a cycle
_FAULT = re.compile(r"[0-9)]: (fatal )?error\b")  # as gcc, clang and nvcc write one


def one_line(error: BaseException) -> str:
    """The exception on one line, with the last place outside any library that it passed."""
    import traceback

    whole = said = known_secrets().from_text(str(error))
    if len(said) > _LONGEST:  # such as a build's log, which begins with the compiler's flags
        said = "\n".join(line for line in said.splitlines() if _FAULT.search(line)) or said
    text = f"{type(error).__name__}: {' '.join(said.split())[:_LONGEST]}".removesuffix(": ")
    if isinstance(error, BuildError | RaisedElsewhere | BadReference | CannotVerify):
        return whole
    if isinstance(error, MemoryError):
        text = f"out of memory: {whole}".removesuffix(": ")
    libraries = (str(Path(__file__).parents[1]), sys.prefix + "/lib", sys.base_prefix + "/lib", "<")
    frames = traceback.extract_tb(error.__traceback__)
    users = [frame for frame in frames if not frame.filename.startswith(libraries)]
    return f"{text} ({Path(users[-1].filename).name}:{users[-1].lineno})" if users else text


def missing_package(error: BaseException | None) -> str | None:
    """The cause and remedy, if `error` came from a missing top-level package."""
    for _ in range(_DEEPEST):
        if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
            return (
                f"the package {error.name} is not installed. "
                f"Run: {sys.executable} -m pip install {error.name}"
            )
        error = error and (error.__cause__ or error.__context__)
    return None


def not_measured(error: BaseException) -> NotMeasured:
    if isinstance(error, NotMeasured):
        return error
    if isinstance(error, WrongResult):
        return NotMeasured(Status.FAILED, str(error), error.fields)
    if isinstance(error, Unsupported):
        return NotMeasured(Status.UNSUPPORTED, str(error) or "declined by the lane")
    if isinstance(error, CannotVerify):
        return NotMeasured(Status.ERROR, str(error), {"at_fault": error.at_fault})
    if missing := missing_package(error):
        return NotMeasured(Status.ERROR, missing, {"at_fault": "environment"})
    fields: dict[str, object] = {"at_fault": "reference"} if isinstance(error, BadReference) else {}
    return NotMeasured(Status.ERROR, one_line(error), fields)
