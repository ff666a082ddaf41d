"""Inputs that take as much work as the timed ones, and that no cache of answers holds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from lanekit.judge.automatic.findings import Findings
from lanekit.judge.automatic.operation import Inputs, Operation
from lanekit.judge.automatic.roles import Role
from lanekit.judge.base import UNSEEN_TRIALS, unseen_scale
from lanekit.model.dtypes import is_coded_float
from lanekit.model.lazy import Array, np
from lanekit.model.resident import as_array

_SCALED = (Role.FREE, Role.WEIGHT, Role.SCALAR, Role.UPSTREAM, Role.ORDERED)
_UNORDERED = (Role.FREE, Role.SHARES, Role.CODES, Role.MASK)
# The reference may share the kernel's cache, so it is shown only the first trial and the last.
_TRIALS_FOR_REFERENCE = (1, UNSEEN_TRIALS - 1)

_Change = Callable[[Array, int], Array]  # of the timed values, for a trial


class Unseen:
    """A kernel may rely on the reference's asserts, so only changes that pass them are made."""

    def __init__(self, operation: Operation, findings: Callable[[], Findings], seed: int) -> None:
        self._operation, self._findings, self._seed = operation, findings, seed
        self._changes = next(filter(self._is_allowed, self._candidates()), {})

    def inputs(self, trial: int) -> Inputs:
        """They have the timed values if no others are allowed."""
        operation = self._operation
        # A roll may spoil a pattern that saves work, so the mask that is repeated is rolled too.
        if not trial and not any(operation.roles[i] is Role.MASK for i in self._changes):
            return operation.timed
        inputs = self._changed(self._changes, trial or 1)
        rng = np.random.default_rng([self._seed, trial])
        for index, draw in operation.draws.items():
            inputs[index] = draw(rng, tuple(inputs))
        is_refused = operation.draws and not self._reference_accepts(inputs)
        return operation.timed if is_refused else tuple(inputs)

    def _changed(self, changes: Mapping[int, _Change], trial: int) -> list[Array]:
        given = enumerate(self._operation.timed)
        return [changes[index](x, trial) if index in changes else x for index, x in given]

    def _is_allowed(self, changes: Mapping[int, _Change]) -> bool:
        samples = (self._changed(changes, trial) for trial in _TRIALS_FOR_REFERENCE)
        return bool(changes) and all(map(self._reference_accepts, samples))

    def _reference_accepts(self, inputs: Sequence[Array]) -> bool:
        operation = self._operation
        with np.errstate(all="ignore"):
            return bool(operation.if_defined(inputs)) and not operation.would_assert(inputs)

    def _candidates(self) -> Iterator[dict[int, _Change]]:
        """All inputs together, and then one at a time. A mask is the last resort."""
        roles, drawn = self._operation.roles, self._operation.draws
        indices = [index for index in range(len(roles)) if index not in drawn]
        usual = {index: change for index in indices if (change := self._usual(index))}
        yield usual
        masks = {index: _rolled for index in indices if roles[index] is Role.MASK and not drawn}
        rolls = _rolled, partial(_rolled, within_rows=False)
        for index, change in (usual | masks).items():
            others = rolls if roles[index] in _UNORDERED else ()
            yield from ({index: x} for x in dict.fromkeys((change, *others)))

    def _usual(self, index: int) -> _Change | None:
        operation, role = self._operation, self._operation.roles[index]
        if role is not Role.FIXED and is_coded_float(operation.spec.inputs[index].dtype):
            return _rolled  # a small factor would be rounded away
        if role in _SCALED:
            return lambda x, trial: as_array(x * unseen_scale(trial), x.dtype)
        if role is Role.INTEGERS and not operation.free:  # they may change the work
            structure = self._findings().structure(index)
            return lambda x, trial: structure.moved(x, partial(_rolled, trial=trial))
        return _rolled if role in (Role.SHARES, Role.CODES) else None


def _rolled(x: Array, trial: int, within_rows: bool = True) -> Array:
    """Whole rows, and once that repeats, the start of each row.

    Most of the order stays, since a CPU learns the branches that a repeated input takes.
    """
    if x.size < 2:
        return x
    rows = x.reshape(-1, x.shape[-1])
    columns_by, rows_by = divmod(trial, len(rows))
    rows = np.roll(rows, rows_by, 0)
    if within_rows:  # just enough columns for each trial to differ
        rows[:, :UNSEEN_TRIALS] = np.roll(rows[:, :UNSEEN_TRIALS], columns_by, 1)
    return rows.reshape(x.shape)
