"""What a worker needs of the checks around timing."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from lanekit.kinds.checks import Case
from lanekit.model.flags import flag
from lanekit.model.rows import Row
from lanekit.model.turn import TurnRequest
from lanekit.model.worker_messages import Golden
from lanekit.workloads.base import Workload


class Checks(ABC):
    """The checks raise WrongResult. `Verifier` does them for every workload but a training step,
    which has state.
    """

    def __init__(self, workload: Workload, seed: int) -> None:
        self.fields: Row = {"math": workload.tier, "seed": seed, **workload.fields}  # for the rows
        self.calls_checked = 0
        self.failed_on: Case | None = None  # after a failure, unless it was on the timed inputs
        self.golden: Golden | None = None  # known outputs, kept while the kernel's match them
        self.left_golden = False  # the kernel's outputs did not match the golden ones

    def raise_flag(self, name: str, cause: str) -> None:
        """Add a flag to all of the workload's rows. If it is raised twice, keep the first cause."""
        flags = self.fields.get("flags", [])
        if all(raised["name"] != name for raised in flags):
            self.fields["flags"] = [*flags, flag(name, cause)]

    @abstractmethod
    def before_timing(self) -> None:
        """Leaves the timed inputs in the buffers."""

    @abstractmethod
    def parts(self, turn: TurnRequest) -> Iterator[TurnRequest]:
        """Split a turn so that a kernel's inputs or state can be restored between the parts."""

    @abstractmethod
    def after_timing(self, median_ns: float) -> None: ...

    @abstractmethod
    def repeat(self, calls: int) -> list[int]:
        """Check at least so many more calls, cheaply, and return how long each took."""

    @abstractmethod
    def fill(self, is_timed: bool) -> None:
        """Upload the timed inputs, or others like them, and run no forward pass on them."""

    def after_repeats(self) -> None:
        """The last check where nothing is timed."""

    def as_golden(self, median_ns: int) -> Golden | None:
        """After the checks, the outputs that the next process of this build must reproduce."""
        return None

    def snapshots(self) -> dict[int, str]:
        """State that contenders should agree on, by step count, as float32 in base64."""
        return {}
