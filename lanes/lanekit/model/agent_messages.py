"""What the agent on a box says to `versus run`.

The agent gets one `Plan`, a `Round` for each `Waiting`, and blank lines as a heartbeat.
"""

from lanekit.model.rows import Digests, Pairing, Row
from lanekit.model.specs import Unresolved
from lanekit.model.wire import Message

MARK = b"@versus "  # tells messages from a login banner
BEAT_S = 1.0


class Greeting(Message):
    host: str
    python: str


class Heartbeat(Message):
    pass


class Checking(Message):
    """The heartbeat of a run without timing, which says what a contender's worker is doing."""

    slot: int
    phase: str
    probes: int


class Note(Message):
    """A line for the user."""

    text: str


class BadUsage(Message):
    """A `UsageError`, which ends the run."""

    text: str


class CannotRun(Message):
    slot: int
    cause: str


class Unknown(Message):
    """The workloads that a contender has no definition of."""

    slot: int
    workloads: list[Unresolved]


class Waiting(Message):
    """For the next round of a plan that has a goal."""

    slots: list[int]  # that can run
    spent_s: float  # since the machine was free
    start_s: float  # that the processes last took to start
    workload_s: float  # that the last round then took, for each of its workloads


class Began(Message):
    round: int
    workload: str


class Rows(Message):
    """Rows that are stored together or not at all."""

    by_slot: list[tuple[int, list[Row]]]
    ends_workload: bool = False


class ForeignOutput(Message, kw_only=True):
    """What a producer printed. Only the user's machine can validate it."""

    workload: str
    pair: str
    pairing: Pairing
    host: str
    text: str
    loaded_code: Digests
    exit_status: int | None  # None if it ran out of time
    ending: str  # the same in words


class FileChunk(Message, kw_only=True):
    slot: int
    name: str
    offset: int
    base64: str
    is_last: bool


class Done(Message):
    pass
