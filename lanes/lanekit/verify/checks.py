"""What a worker needs of the checks around timing."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from lanekit.model.flags import flag
from lanekit.model.golden import Golden
from lanekit.model.rows import Row
from lanekit.model.turn import TurnRequest
from lanekit.workloads.base import Workload


class Checks(ABC):
    """They raise WrongResult. Only a training step, which has state, needs other checks than the
    Verifier's.
    """

    def __init__(self, workload: Workload, seed: int) -> None:
        self.fields: Row = {"math": workload.tier, "seed": seed, **workload.fields}  # for the rows
        self.calls_checked = 0
        self.golden: Golden | None = None  # for as long as the kernel's outputs match them
        self.left_golden = False  # it had such outputs, and did not match them

    def raise_flag(self, name: str, cause: str) -> None:
        """For all of the workload's rows. The first cause stands."""
        flags = self.fields.get("flags", [])
        if all(raised["name"] != name for raised in flags):
            self.fields["flags"] = [*flags, flag(name, cause)]

    @abstractmethod
    def before_timing(self) -> None:
        """Leaves the timed inputs in the buffers."""

    @abstractmethod
    def parts(self, turn: TurnRequest) -> Iterator[TurnRequest]:
        """A kernel that changes its inputs or its state needs work between the parts of a turn."""

    @abstractmethod
    def after_timing(self, median_ns: float) -> None: ...

    @abstractmethod
    def repeat(self, calls: int) -> list[int]:
        """Check at least so many more calls, cheaply, and return how long each took."""

    def after_repeats(self) -> None:
        """The last check where nothing is timed."""

    def as_golden(self, median_ns: int) -> Golden | None:
        """After the checks: what the next process of this build can be held to."""
        return None

    def snapshots(self) -> dict[int, str]:
        """State that contenders should agree on, by step count, as float32 in base64."""
        return {}
