"""What `versus run` asks of one box."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath

from lanekit.model.goal import Goal
from lanekit.model.problems import Problem
from lanekit.model.rows import Sample, Shard, Sweep
from lanekit.model.turn import LATENCY
from lanekit.model.wire import Message

_BUILD_TIMEOUT_S = 300.0  # a solution may compile an extension


@dataclass(frozen=True)
class Box:
    """A way to start a program somewhere. With neither `host` nor `via`, it is this machine."""

    name: str | None = None
    host: str | None = None
    ssh_options: tuple[str, ...] = ()
    via: tuple[str, ...] = ()
    python: str | None = None

    @property
    def is_here(self) -> bool:
        return not (self.host or self.via)

    def __str__(self) -> str:
        return self.name or (self.via[0] if self.via else "this machine")


@dataclass(frozen=True)
class Contender:
    slot: int
    written: str  # as the user wrote it, less any secrets
    script: str | None = None  # a lane script: absolute, or relative to the folder of lanekit
    command: list[str] | None = None  # or a foreign producer, with {workload} in it
    arguments: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    checkout: str | None = None
    label: str | None = None
    box: Box = Box()
    files: list[str] = field(default_factory=list)  # to ship beside its script
    optional: bool = False  # left out quietly if it cannot run
    solution: str | None = None  # a solution, or a folder of them, that `script` runs
    solutions: dict[str, str] = field(default_factory=dict)  # by workload; paths as `script` is
    sweep: Sweep | None = None
    sample: Sample | None = None

    @property
    def system(self) -> str | None:
        """Its name in rows, where that is not its lane's."""
        return PurePath(self.solution).stem if self.solution else None

    @property
    def usual_timeout_s(self) -> float | None:
        """In place of its lane's own."""
        return _BUILD_TIMEOUT_S if self.solution else None


@dataclass(frozen=True, kw_only=True)
class Untimed:
    """What a run without timing does in its place."""

    seed: int
    repeat: int = 0  # further calls to check
    edges: list[str] = field(default_factory=list)  # the workloads that the user did not name


class Plan(Message):
    run: str
    contenders: list[Contender]
    workloads: list[str]
    rounds: int = 1  # 0 if it has a goal
    budget_s: float = 1.0  # for each contender, workload and round
    threads: int | None = None
    cooldown_s: float = 0.0
    timeout_s: float | None = None
    alternate: bool = False  # whole processes, even where turns are possible
    wait: bool = True  # for another run on the machine to end
    stall_s: float | None = None  # give up when the user's machine is silent for this long
    done: list[tuple[int, str]] = field(default_factory=list)  # (round, workload)
    settled: list[tuple[int, str]] = field(default_factory=list)  # (slot, workload) not to retry
    goal: Goal | None = None
    keeps_budget: bool = True  # or else rounds are short, and `budget_s` only sizes the first
    problems: list[Problem] = field(default_factory=list)  # the workloads that are files
    shard: Shard | None = None
    untimed: Untimed | None = None

    def only(self, workloads: list[str]) -> "Plan":
        """With no other workloads, nor their files."""
        contenders = [
            replace(c, solutions={n: path for n, path in c.solutions.items() if n in workloads})
            for c in self.contenders
        ]
        problems = [problem for problem in self.problems if problem.name in workloads]
        return replace(self, workloads=workloads, contenders=contenders, problems=problems)


class Round(Message):
    """One set of fresh processes. A round without work ends the run."""

    number: int
    work: list[tuple[str, list[int]]]  # each workload, and the slots that play it
    duration_s: float = 0.0  # for which it repeats its pass over the workloads
    budget_s: float | None = None  # of a pass at least, in place of the plan's
    metric: str = LATENCY  # later passes sample only this and the latency
    spent_s: float = 0.0
    left_s: float | None = None  # after which it begins no further workload

    @cached_property
    def slots(self) -> dict[str, list[int]]:
        return dict(self.work)
