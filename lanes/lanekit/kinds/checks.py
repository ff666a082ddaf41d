"""How a kind says what is right: with an oracle, or with a verifier of its own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, cast

from lanekit.kinds.reach import Reach
from lanekit.model.flags import Flag, flag
from lanekit.model.golden import Golden
from lanekit.model.lazy import Array, np
from lanekit.model.specs import Shape, WorkloadSpec
from lanekit.model.turn import TurnRequest

Value = TypeVar("Value")


@dataclass(frozen=True)
class Case:
    """One set of inputs, as the values that `decode` gives."""

    name: str
    inputs: tuple[Array, ...]
    independent: bool = True  # False for the timed inputs, whose terms may line up in a sum
    # If not 0, all values are multiples of this, and float32 sums them exactly in any order.
    exact_unit: float = 0.0
    # If set, a kernel need not take these inputs. One that cannot keeps its time, with this flag.
    flag: str = ""


@dataclass(frozen=True)
class Block:
    """The next run of an output in row-major order, in float64. No tier has a part in it."""

    expected: Array
    terms: tuple[Any, ...] = ()  # what the reference found on its way, for the bound
    output: int = 0  # which of the kind's outputs


@dataclass(frozen=True)
class Oracle:
    """Judges each element. One pass of the reference can serve every contender and tier.

    `bound(case, precision, block.expected, *block.terms)` is the error that each element may have
    beyond its own last rounding. It must leave its arguments as they are.
    """

    reference: Callable[[Case], Iterator[Block]]
    bound: Callable[..., Array | float]
    probes: Callable[[Shape, Reach, np.random.Generator], Iterator[Case]]  # sharpest first
    bitwise: bool = False  # the output is the input, bit for bit


class BoundKernel(Protocol):
    """A kernel on the kit's buffers, as a verifier sees it. Values are float32."""

    spec: WorkloadSpec
    last_call_ns: int
    first_call: dict[str, object]  # row fields, once it has started

    def enter(self, phase: str, detail: str | None = None) -> None: ...
    def start(self, inputs: Sequence[Array]) -> list[Any]: ...
    def fill(self, inputs: Sequence[Array]) -> None: ...
    def call(self, detail: str) -> list[Any]: ...
    def read(self, outputs: Sequence[Any]) -> list[Array]: ...
    def check_inputs(self, inputs: Sequence[Array]) -> None: ...
    def recall(self, key: Iterable[Any], compute: Callable[[], Value]) -> Value: ...
    def parameters(self) -> list[Array]: ...
    def restart(self, parameters: Sequence[Array]) -> None: ...


class Verifier(ABC):
    """The checks around timing, which raise WrongResult. `fields` belong in the rows."""

    how_to_repeat = "Repeat with --seed {seed}, a lane's option."

    def __init__(self, tier: str, seed: int) -> None:
        self.tier, self.seed = tier, seed
        self.fields: dict[str, object] = {"math": tier, "seed": seed}
        self.calls_checked = 0
        self.golden: Golden | None = None  # for as long as the kernel's outputs match it
        self.left_golden = False  # it had one, and they did not

    def raise_flag(self, name: str, cause: str) -> None:
        """For all of the workload's rows. The first cause stands."""
        flags = cast(list[Flag], self.fields.get("flags", []))
        if all(own["name"] != name for own in flags):
            self.fields["flags"] = [*flags, flag(name, cause)]

    @abstractmethod
    def before_timing(self) -> None:
        """Leaves the timed inputs in the buffers."""

    @abstractmethod
    def after_timing(self, median_ns: float) -> None: ...

    @abstractmethod
    def repeat(self, calls: int) -> list[int]:
        """Check at least so many more calls, cheaply, and return how long each took."""

    def after_repeats(self) -> None:
        """The last check where nothing is timed. A kernel with state has no probes to meet."""

    def parts(self, turn: TurnRequest) -> Iterator[TurnRequest]:
        """A kernel with state may need work between the parts of a turn."""
        yield turn

    def as_golden(self, median_ns: int) -> Golden | None:
        """After the checks: what the next process of this build can be held to."""
        return None

    def snapshots(self) -> dict[int, str]:
        """State that contenders should agree on, by step count, as float32 in base64."""
        return {}
