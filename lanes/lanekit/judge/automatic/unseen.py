"""Inputs that take as much work as the timed ones, and that no cache of answers holds."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from lanekit.judge.automatic.findings import Findings
from lanekit.judge.automatic.operation import Inputs, Operation
from lanekit.judge.automatic.roles import Role
from lanekit.model.dtypes import is_coded_float
from lanekit.model.lazy import Array, np
from lanekit.model.resident import as_array

_SCALED = (Role.FREE, Role.WEIGHT, Role.SCALAR, Role.UPSTREAM, Role.ORDERED)
_UNORDERED = (Role.FREE, Role.SHARES, Role.CODES, Role.MASK)
# The reference may share the kernel's cache, so it sees only this trial, which changes the most.
_ASKED = -1
_TRIALS = 64

_Change = Callable[[Array, int], Array]  # of the timed values, for a trial


class Unseen:
    """It makes the first change that the reference takes, since a kernel may rely on its asserts.

    If there is none, it gives the timed inputs.
    """

    def __init__(self, operation: Operation, findings: Callable[[], Findings], seed: int) -> None:
        self._operation, self._findings, self._seed = operation, findings, seed
        self._changes = next(filter(self._is_taken, self._candidates()), {})

    def inputs(self, trial: int) -> Inputs:
        return self._changed(self._changes, trial)

    def _changed(self, changes: Mapping[int, _Change], trial: int) -> Inputs:
        inputs = list(self._operation.timed)
        for index, change in changes.items():
            inputs[index] = change(inputs[index], trial)
        rng = np.random.default_rng([self._seed, trial % _TRIALS])
        for index, draw in self._operation.draws.items():
            inputs[index] = draw(rng, tuple(inputs))
        return tuple(inputs)

    def _is_taken(self, changes: Mapping[int, _Change]) -> bool:
        operation, inputs = self._operation, self._changed(changes, _ASKED)
        with np.errstate(all="ignore"):
            return bool(operation.if_defined(inputs)) and not operation.would_assert(inputs)

    def _candidates(self) -> Iterator[dict[int, _Change]]:
        """All inputs together, and then one at a time."""
        roles = self._operation.roles
        usual = {index: change for index in range(len(roles)) if (change := self._usual(index))}
        yield usual
        for index, change in usual.items():
            others = (_rolled, partial(_rolled, axes=1)) if roles[index] in _UNORDERED else ()
            yield from ({index: x} for x in dict.fromkeys((change, *others)))

    def _usual(self, index: int) -> _Change | None:
        operation, role = self._operation, self._operation.roles[index]
        if role is not Role.FIXED and is_coded_float(operation.spec.inputs[index].dtype):
            return _rolled  # a small factor would be rounded away
        if role in _SCALED:
            return _scaled
        if role in (Role.MASK, Role.INTEGERS) and operation.free:
            return None  # they may change the work
        if role is Role.INTEGERS:
            structure = self._findings().structure(index)
            return lambda x, trial: structure.moved(x, partial(np.roll, shift=trial))
        return _rolled if role in _UNORDERED else None


def _scaled(x: Array, trial: int) -> Array:
    return as_array(x * (1 - trial % _TRIALS / 256), x.dtype)


def _rolled(x: Array, trial: int, axes: int | None = None) -> Array:
    """Along all axes or so many leading ones, since rolls along one short axis soon repeat."""
    if x.size < 2:
        return x
    shape = x.shape[:axes]
    shifts = np.unravel_index(trial % np.prod(shape), shape)
    return np.roll(x, tuple(map(int, shifts)), tuple(range(len(shape))))
