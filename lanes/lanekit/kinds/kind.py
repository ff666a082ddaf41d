"""What defines a kind of workload."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from lanekit.kinds.checks import Oracle
from lanekit.model.digests import short_digest
from lanekit.model.dtypes import WORKLOAD_DTYPES
from lanekit.model.resident import is_resident
from lanekit.model.specs import Shape, TensorSpec, WorkloadSpec

# Float64 temporaries of this many elements stay in the L2 cache.
BLOCK_ELEMENTS = 1 << 15
# On an accelerator, a step on this many takes longer than its launch.
RESIDENT_BLOCK_ELEMENTS = 1 << 23


@dataclass(frozen=True)
class Operand:
    shape: Sequence[str]  # expressions in the kind's `dims`; in a string, each letter is one axis
    dtype: str | None = None  # if not the workload's
    place: str = "device"


def operands(**shapes: str) -> dict[str, Operand]:
    return {name: Operand(shape) for name, shape in shapes.items()}


@dataclass(frozen=True, kw_only=True)
class Kind:
    name: str
    summary: str
    dims: Sequence[str]  # a name for each number in the size
    inputs: Mapping[str, Operand]
    outputs: Mapping[str, Operand]  # a kernel returns several as a tuple
    # Replaces `outputs`, and finds them from a spec that has only the inputs. It may be slow.
    find_outputs: Callable[[WorkloadSpec], Sequence[TensorSpec]] | None = None
    flops: Callable[..., int]  # takes the size's numbers
    checks: Oracle | None = None  # a user's kind has its definition instead
    is_training: bool = False  # a step that updates parameters, which has checks of its own
    dtypes: tuple[str, ...] = WORKLOAD_DTYPES
    inplace: tuple[str, ...] = ()  # the inputs that a kernel may write to
    square: bool = False  # one number may stand for all
    compute_bound: bool | None = False  # None: by its flops and bytes
    moved: Callable[..., int] | None = None  # elements moved, if not the operands' total
    workspace: Callable[..., int] = lambda *_: 0  # host bytes beyond the operands
    copies: tuple[int, int] = (5, 4)  # float32 copies of each input and output in a worker
    # More text for the digest. A built-in kind needs none, as its meaning never changes.
    source: Callable[[], str] = str

    @property
    def bitwise(self) -> bool:
        return self.checks is not None and self.checks.bitwise

    @property
    def size_grammar(self) -> str:
        general = "x".join(self.dims.upper() if isinstance(self.dims, str) else self.dims)
        return f"N or {general}" if self.square else general

    def sizes(self, dims: Shape) -> dict[str, int]:
        return dict(zip(self.dims, dims))

    @cached_property
    def digest(self) -> str:
        definition = [self.name, self.dims, self.inputs, self.outputs, self.source()]
        return short_digest(json.dumps(definition, default=vars))


def block_for(values: object) -> int:
    """How many of these values' elements to work on at a time."""
    return RESIDENT_BLOCK_ELEMENTS if is_resident(values) else BLOCK_ELEMENTS


def spans(count: int, width: int = 1, elements: int = BLOCK_ELEMENTS) -> Iterator[slice]:
    """Cut `count` rows of `width` elements into blocks of about `elements`."""
    rows = max(1, elements // width)
    return (slice(start, min(start + rows, count)) for start in range(0, count, rows))
