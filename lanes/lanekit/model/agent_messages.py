"""What the agent on a box says to `versus run`.

The agent gets one `Plan`, a `Round` for each `Waiting`, and blank lines as a heartbeat.
"""

from dataclasses import dataclass

from lanekit.model.rows import Digests, Pairing, Row
from lanekit.model.wire import Message
from lanekit.model.worker_messages import Unresolved

MARK = b"@versus "  # tells messages from a login banner
BEAT_S = 1.0


@dataclass(frozen=True)
class Greeting(Message):
    host: str
    python: str


@dataclass(frozen=True)
class Heartbeat(Message):
    pass


@dataclass(frozen=True)
class Note(Message):
    """A line for the user."""

    text: str


@dataclass(frozen=True)
class BadUsage(Message):
    """A `UsageError`, which ends the run."""

    text: str


@dataclass(frozen=True)
class CannotRun(Message):
    slot: int
    cause: str


@dataclass(frozen=True)
class Unknown(Message):
    """The workloads that a contender has no definition of."""

    slot: int
    workloads: list[Unresolved]


@dataclass(frozen=True)
class Waiting(Message):
    """For the next round of a plan that has a goal."""

    slots: list[int]  # that can run
    spent_s: float  # since the machine was free
    start_s: float  # that the processes last took to start
    workload_s: float  # that the last round then took, for each of its workloads


@dataclass(frozen=True)
class Began(Message):
    round: int
    workload: str


@dataclass(frozen=True)
class Rows(Message):
    """Rows that are stored together or not at all."""

    by_slot: list[tuple[int, list[Row]]]
    ends_workload: bool = False


@dataclass(frozen=True, kw_only=True)
class ForeignOutput(Message):
    """What a producer printed. Only the user's machine can validate it."""

    workload: str
    pair: str
    pairing: Pairing
    host: str
    text: str
    loaded_code: Digests
    exit_status: int | None  # None if it ran out of time
    ending: str  # the same in words


@dataclass(frozen=True, kw_only=True)
class FileChunk(Message):
    slot: int
    name: str
    offset: int
    base64: str
    is_last: bool


@dataclass(frozen=True)
class Done(Message):
    pass
