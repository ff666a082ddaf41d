"""KernelBench problems as plain data."""

from dataclasses import dataclass, field

from lanekit.model.wire import Message

# Notes of rows without a time, which a batch's summary tells apart.
NO_SOLUTION = "there is no solution for it"
RIGHT_BUT_INTERPRETED = "the result is right, but Triton's interpreter is never timed"


@dataclass(frozen=True)
class Problem:
    """A problem's file, as the user asks for it."""

    name: str  # the workload's
    path: str  # absolute, or relative to the folder of lanekit
    settings: dict[str, str] = field(default_factory=dict)  # Python literals, by name
    fit_bytes: int | None = None
    fitted: dict[str, object] | None = None  # on resuming, the settings of its earlier rounds


@dataclass(frozen=True)
class Assignment(Message):
    """The problems that one worker may be given."""

    problems: list[Problem] = field(default_factory=list)
    solutions: dict[str, str] | None = None  # paths by workload; None runs each problem's Model
