"""The arrays among a caller's arguments, which probes can change."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lanekit.devices.arrays import ArgumentCopy, dtype_of, framework_of, is_array, is_operand
from lanekit.devices.introspection import used_by
from lanekit.devices.torch.modules import is_module
from lanekit.model.errors import NothingToVerify
from lanekit.model.holding import Holding
from lanekit.model.lazy import Array
from lanekit.model.specs import TensorSpec
from lanekit.model.trees import leaves


@dataclass(frozen=True)
class Operand:
    tensor: TensorSpec
    given: Any  # the caller's own array, which is only read
    position: int | None = None  # in `args`; None for a weight, or for an output's gradient

    @classmethod
    def of(cls, name: str, array: Any, position: int | None = None) -> "Operand":
        tensor = TensorSpec(name, tuple(array.shape), dtype_of(array) or "", "input")
        return cls(tensor, array, position)

    @cached_property
    def copy(self) -> ArgumentCopy:
        if not self.tensor.count:
            return _EmptyCopy(self.given)
        return framework_of(self.given).argument_copy(self.given)


class _EmptyCopy(ArgumentCopy):
    """An array with no elements has no layout to keep, and no memory to guard."""

    def upload(self, host: Array, dtype: str) -> Any:
        return self._placed(super().upload(host, dtype))

    def refill(self, buffer: Any, host: Array) -> Any:
        return buffer

    def for_reference(self, host: Array, dtype: str) -> Any:
        return self._placed(super().for_reference(host, dtype))

    def can_hold(self, holding: Holding) -> bool:
        return False

    def _placed(self, array: Any) -> Any:
        return self._framework.moved(array, self._framework.location(self._given))


def operands_in(args: Sequence[Any]) -> list[Operand]:
    """An array that is passed twice is one operand. An empty one counts, for its gradient."""
    found: dict[int, Operand] = {}
    for position, name, leaf in _leaves_of(args):
        if is_array(leaf) and dtype_of(leaf) and framework_of(leaf).is_plain(leaf):
            found.setdefault(id(leaf), Operand.of(name, leaf, position))
    return list(found.values())


def parameter_names(function: Any) -> list[str]:
    try:
        signature = inspect.signature(function.forward if is_module(function) else function)
    except (ValueError, TypeError):  # a built-in function has none
        return []
    parameters = signature.parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def labels_of(function: Any, operands: Sequence[Operand]) -> dict[int, str]:
    """By position among the operands, what the function calls each of its arguments."""
    names = parameter_names(function)
    return {
        index: x.tensor.name.replace(f"args[{x.position}]", names[x.position], 1)
        for index, x in enumerate(operands)
        if x.position is not None and x.position < len(names)
    }


def require_changeable(args: Sequence[Any], fixed: Sequence[int | str]) -> None:
    """Floats that are no operand are passed as they are, which only the user can allow."""
    allowed = {position % len(args) for position in fixed if isinstance(position, int)}
    for position, name, leaf in _leaves_of(args):
        if position not in allowed and not is_operand(leaf) and (dtype := _floats_in(leaf)):
            raise NothingToVerify(
                f"nothing was verified: probes cannot change the {dtype} values in {name}, a "
                f"{type(leaf).__name__}, so a kernel that ignores them would pass. Pass them as "
                f"plain arrays of real numbers, or list {position} in `fixed`"
            )


def _leaves_of(args: Sequence[Any]) -> Iterator[tuple[int, str, Any]]:
    for position, argument in enumerate(args):
        for name, leaf in leaves(argument, f"args[{position}]").items():
            yield position, name, leaf


def _floats_in(leaf: Any) -> str | None:
    """Their dtype, if it is an array of floats or an object that holds one."""
    inside = leaf.parameters() if is_module(leaf) else () if callable(leaf) else used_by(leaf)
    dtypes = (str(array.dtype) for array in inside if is_array(array) and 0 not in array.shape)
    return next((dtype for dtype in dtypes if "float" in dtype or "complex" in dtype), None)
