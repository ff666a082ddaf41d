"""Making sure that each input is changed by enough to show a kernel that ignores it."""

import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from enum import Enum, auto

from lanekit.judge.automatic.allowance import Style
from lanekit.judge.automatic.moves import NARROW, REDRAW, STRONGER, Move, is_diagonal
from lanekit.judge.automatic.operation import Group, Operation, Role
from lanekit.judge.automatic.probes import Inputs, Probe
from lanekit.model.dtypes import round_to
from lanekit.model.lazy import Array, np


class Effect(Enum):
    """What a move did to the expected result."""

    NO_CHANGE = auto()  # it left the inputs as they were
    REFUSED = auto()  # the reference is not defined there
    UNSEEN = auto()  # within the bounds
    SEEN = auto()


class Coverage:
    """`make` builds a probe, or returns None if its inputs are outside the reference's domain."""

    def __init__(
        self,
        operation: Operation,
        make: Callable[[str, Inputs, Style], Probe | None],
        seed: Sequence[int],
    ) -> None:
        self._operation, self._make, self._seed = operation, make, seed
        self._inputs = operation.timed  # the next move starts from these
        self._expected: list[Array] | None = None  # the reference's outputs on `_inputs`
        self._waiting = list(operation.to_change)
        self.stuck: list[Group] = []  # groups for which no move was possible that showed an effect

    def credit(self, probe: Probe) -> None:
        """Mark as covered each group that a kernel could not ignore and still pass this probe."""
        if self._waiting and probe.trial[0].is_sound():
            self._waiting = [group for group in self._waiting if not self._shows(probe, group)]

    def start_from(self, probe: Probe) -> None:
        """Start later moves from this probe, as zeros in one given input may hide another input."""
        self.credit(probe)
        if self._waiting and probe.trial[0].is_sound():
            self._inputs = probe.inputs

    def probes(self) -> Iterator[Probe]:
        """Yield a probe for each uncovered group, unless the result does not depend on it."""
        for group in self._waiting:
            if not (yield from self._search(group)):
                self.stuck.append(group)
        # Inputs that must agree with each other can only move together.
        together = {index: role for group in self.stuck for index, role in group.items()}
        if len(self.stuck) > 1 and Effect.SEEN in (yield from self._try(NARROW, together)):
            self.stuck = []

    def _shows(self, probe: Probe, group: Group) -> bool:
        given = self._operation.timed
        if all(probe.inputs[i] is given[i] or is_diagonal(probe.inputs[i]) for i in group):
            return False
        undone = [given[i] if i in group else x for i, x in enumerate(probe.inputs)]
        outputs = self._operation.if_defined(undone)
        return bool(outputs) and probe.trial[0].tells_from(outputs)

    def _search(self, group: Group) -> Generator[Probe, None, bool]:
        """Return whether the search settled if the result depends on the group."""
        effects = yield from self._try([REDRAW], group)
        if effects == {Effect.UNSEEN}:
            yield from self._try(STRONGER, group, Style.UNEVEN)
            return True
        if Effect.SEEN not in effects:
            effects |= yield from self._try(NARROW, group)
        if Effect.REFUSED in effects:
            return Effect.SEEN in effects
        # A weight that holds only zeros and infinities is a module's own mask.
        return effects != {Effect.NO_CHANGE} or set(group.values()) == {Role.WEIGHT}

    def _try(
        self, moves: Sequence[Move], group: Group, style: Style = Style.GIVEN
    ) -> Generator[Probe, None, set[Effect]]:
        """Try the moves in order, and yield a probe for the first that changes the result."""
        effects = set()
        for move in moves:
            inputs = self._moved(move, group)
            if all(np.array_equal(inputs[i], self._inputs[i], equal_nan=True) for i in group):
                effects.add(Effect.NO_CHANGE)
                continue
            probe = self._make(move.name.format(self._operation.name_of(group)), inputs, style)
            if probe is None or not probe.trial[0].is_sound():
                effects.add(Effect.REFUSED)
                continue
            self._expected = self._expected or self._operation.exact(self._inputs)
            if not probe.trial[0].tells_from(self._expected):
                effects.add(Effect.UNSEEN)
                continue
            if style is Style.GIVEN:  # so that later probes have several inputs changed at once
                self._inputs, self._expected = inputs, None
            yield probe
            return effects | {Effect.SEEN}
        return effects

    def _moved(self, move: Move, group: Group) -> Inputs:
        operation, inputs = self._operation, list(self._inputs)
        for index in (index for index, role in group.items() if role in move.roles):
            # Inputs that move together share one shuffle, but each is redrawn independently.
            per_input = [index] if move is REDRAW else []
            rng = np.random.default_rng([*self._seed, zlib.crc32(move.name.encode()), *per_input])
            with np.errstate(all="ignore"):
                values = np.asarray(move.change(inputs[index], group[index], rng))
                values = round_to(values, operation.spec.inputs[index].dtype)
            overflows = move in STRONGER and np.any(np.isinf(values) > np.isinf(inputs[index]))
            if not overflows:
                inputs[index] = operation.as_held(index, np.array(values, order="C"))
        return tuple(inputs)
