"""What a verifier needs of a judge, and what a judge may do with the kernel."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from lanekit.kinds.checks import Case
from lanekit.model.lazy import Array
from lanekit.model.rows import Row

UNSEEN_TRIALS = 64


def unseen_scale(trial: int) -> float:
    """From 1 down to a half, in steps that bfloat16 tells apart."""
    return 1 - trial / (2 * UNSEEN_TRIALS)


@dataclass(frozen=True, kw_only=True)
class Advice:
    """The remedies in messages, which depend on how the user has written the workload."""

    to_repeat: str = "Repeat with --seed {seed}, a lane's option."
    to_update: str = "write to another buffer"
    to_declare: str = "`math`"  # how to declare a tier
    to_fix: str = ""  # how to fix an input's values so that probes leave them alone
    to_vary: str = "Give the kind `probes`, or the input `values`."  # if no probe could vary it


class BoundKernel(Protocol):
    """A kernel on the kit's buffers. Values are as `decode` gives them."""

    is_lossy: bool

    def enter(self, phase: str, detail: str | None = None) -> None: ...
    def outputs_on(self, case: Case) -> list[Array]: ...
    def as_stored(self, inputs: Sequence[Array]) -> tuple[Array, ...]: ...
    def check_inputs(self, inputs: Sequence[Array]) -> None: ...
    def check_guards(self) -> None: ...


@dataclass(frozen=True)
class Judgement:
    fault: str | None = None  # on which inputs, where and by how much; None is a pass
    fields: Row = field(default_factory=dict)  # the rows' error figures


class Judge(ABC):
    """Makes the inputs, and says whether outputs are right. A verifier decides when to ask."""

    expects_a_copy = False  # the output is the input's bits, and must be in other memory

    def __init__(
        self, kernel: BoundKernel, timed: Case, tier: str, seed: int, advice: Advice
    ) -> None:
        self._kernel, self.timed, self.tier, self.seed = kernel, timed, tier, seed
        self._advice, self._how_to_repeat = advice, advice.to_repeat.format(seed=seed)
        self.fields: Row = {}  # for the rows

    @abstractmethod
    def probes(self, draw: int) -> Iterator[Case]:
        """The probes of one random draw, most sensitive first."""

    @abstractmethod
    def judge(self, case: Case, got: list[Array], measure: bool) -> Judgement:
        """Judge the outputs. Error figures are included with `measure`, or if there is a fault."""

    @abstractmethod
    def unseen(self, trial: int) -> Sequence[Array]:
        """Inputs like the timed ones, new for each trial. Trial 0 gives the ones to repeat."""

    @abstractmethod
    def systematic_error(self, draw: int) -> str | None:
        """Describe any gain or offset in the results, which the coarsest tiers' bounds miss."""

    def excuses_raising(self, case: Case) -> bool:
        """Whether the case turns out to be beyond what any kernel must take."""
        return False

    def shrunk(self, case: Case) -> tuple[Case, str] | None:
        """A simpler case on which the kernel still fails, and its fault there."""
        return None

    def prepare(self) -> None:
        """Raise BadReference for a faulty reference, before any time goes into the kernel."""

    def require_proof(self) -> None:
        """After the first probes, raise NothingToVerify if a wrong kernel could have passed."""

    def counts(self) -> Row:
        """The rows' numbers of probes so far."""
        return {}

    def keep_probes(self) -> None:
        """Store the first draw for `kept_probes`, if making it again would be costly."""

    def kept_probes(self) -> Iterator[Case]:
        """The first draw, for a later process that only has to repeat its outputs."""
        return self.probes(0)
