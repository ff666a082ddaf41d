"""What a driver and its worker say to each other.

The worker first says `Hello` or `CannotOpen`. Then it answers each request once, with the
request's own answer or with `NoTime`, and may send notices before that. `TurnRequest` and its
answer are in turn.py.
"""

from dataclasses import dataclass, field

from lanekit.model.errors import Status
from lanekit.model.problems import Problem
from lanekit.model.rows import Digests, Row
from lanekit.model.settings import Settings
from lanekit.model.specs import Unresolved, WorkloadSpec
from lanekit.model.wire import Message, Request

OPENING = "the opening of its device"  # a worker's first phase


@dataclass(frozen=True, kw_only=True)
class DeviceTraits:
    """What a driver must know of a worker's device."""

    asynchronous: bool = False
    exclusive: bool = False  # it takes one process at a time
    needs_orderly_exit: bool = False
    has_timer: bool = False
    has_profiler: bool = False
    profiling_lingers: bool = False
    evict_ns: int = 0  # spent before each sample, under --cache cold
    free_bytes: int | None = None


@dataclass(frozen=True)
class Preload:
    """A module, and how the process differed from its start as that was imported."""

    module: str
    environment: dict[str, str | None] = field(default_factory=dict)  # None for one that is unset
    path: list[str] = field(default_factory=list)


class Warm(Message):
    """The first line to a warm parent. It answers `Warmed`, and then each `Fork` and `Reap`."""

    preloads: list[Preload]
    ends_strays: bool = False  # the processes that a worker leaves, in whatever group


class Warmed(Message):
    forks: bool  # or else it becomes the one worker itself


class Fork(Message):
    """It comes with the worker's pipes, and is answered by `Forked`."""

    cores: list[int] | None
    started_ns: int
    variables: dict[str, str]


class Forked(Message):
    pid: int


class Reap(Message):
    """It is answered by `Exited`."""

    pid: int


class Exited(Message):
    status: int | None  # negative for a signal, and None while it still runs


class Hello(Message):
    meta: Row
    settings: Settings
    device: DeviceTraits


class CannotOpen(Message):
    cause: str
    imported: bool = False  # the framework is there, and the device would not open
    try_python: str | None = None  # another interpreter that may have the framework


class Phase(Message):
    """A notice of what the worker is doing, so that a crash or a hang can be placed."""

    name: str
    limited: bool  # whether --timeout applies
    probes: int = 0  # that the workload's kernel has been called on so far


class Loaded(Message):
    """A notice of the code that the worker has loaded so far."""

    code: Digests


class NoTime(Message):
    """`NotMeasured`, on its way to the driver."""

    status: Status
    note: str
    fields: Row = field(default_factory=dict)


class Fields(Message):
    """An answer that has at most some fields for the rows."""

    fields: Row = field(default_factory=dict)


class Assign(Request[Fields]):
    """The first request, with what a worker cannot find from a workload's name."""

    problems: list[Problem] = field(default_factory=list)
    solutions: dict[str, str] | None = None  # paths by workload; None runs each problem itself
    memo_folder: str | None = None  # where the workers of a run share what they compute


class Resolved(Message):
    specs: list[WorkloadSpec]  # for the names that the lane knows
    unknown: list[Unresolved] = field(default_factory=list)
    failed: list[tuple[str, NoTime]] = field(default_factory=list)  # known, but without a spec
    preloads: list[Preload] = field(default_factory=list)  # all from before any kernel's set-up


class Resolve(Request[Resolved]):
    names: list[str]


@dataclass(frozen=True)
class Golden:
    """Outputs of a process of the same build, which passed every check and repeated its bits."""

    on_timed_inputs: str  # the digest of its outputs
    on_probes: list[tuple[str, str]]  # each probe's name, and the digest of the outputs on it
    fields: Row  # the row fields that the full checks gave
    median_ns: int  # the least of any round
    compiled: str = ""  # as its device's compiler cache exported it


class Prepared(Message):
    call_ns: int  # roughly
    calls: int = 1  # that were checked


class Prepare(Request[Prepared]):
    """Set up and verify a workload."""

    spec: WorkloadSpec
    seed: int
    golden: Golden | None = None
    is_first: bool = True  # no earlier process of this build has been timed on it


class Finished(Message):
    fields: Row  # for the rows
    snapshots: list[tuple[int, str]] = field(default_factory=list)  # by step, for runner/parity.py
    golden: Golden | None = None


class Finish(Request[Finished]):
    """Verify again, after the last turn."""

    median_ns: int
    with_snapshots: bool = False
    with_golden: bool = False


class Check(Request[Fields]):
    """Set up and verify a workload, and `repeat` more calls of it."""

    spec: WorkloadSpec
    seed: int
    repeat: int


class Profile(Request[Fields]):
    pass


class Released(Message):
    retire: bool = False  # the workload has left the process changed


class Release(Request[Released]):
    """Free all that the workload holds, which is where a corrupt heap tends to show."""


class MeasureCeilings(Request[Fields]):
    pass


class ClockRead(Message):
    now_ns: int  # on the clock that times the samples


class ReadClock(Request[ClockRead]):
    pass
