"""What a pass proves: which inputs were changed by enough to show a kernel that ignores them."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence

from lanekit.judge.automatic.bounds import Bounds
from lanekit.judge.automatic.noise import sample
from lanekit.judge.automatic.operation import Group, Operation
from lanekit.judge.automatic.probe import Probe
from lanekit.model.lazy import Array, np


class Proof:
    """`expected` are the outputs on the timed inputs, and `given` are their bounds."""

    def __init__(
        self, operation: Operation, expected: Sequence[Array], given: Sequence[Bounds]
    ) -> None:
        self._operation = operation
        self.waiting = list(operation.to_change)  # no change of these has shown in the result
        self.stuck: list[Group] = []  # those of them for which the reference refuses other values
        self.topics: dict[int, dict[str, None]] = defaultdict(dict)  # of each input's moves
        self.limits: list[str] = []  # the topics of the limits that were tried
        self._usual = [sample(bounds.expected) for bounds in given]
        self._reached = [np.zeros_like(y, bool) for y in self._usual]
        self._not_finite = list(map(_not_finite, expected))

    def afresh(self, groups: Sequence[Group]) -> Proof:
        """A proof with nothing noted yet, of these groups."""
        proof = copy.copy(self)
        proof.waiting, proof.stuck = list(groups), []
        proof.topics, proof.limits = defaultdict(dict), []
        proof._reached = list(map(np.zeros_like, self._reached))
        return proof

    def is_as_finite(self, outputs: Sequence[Array]) -> bool:
        return all(_not_finite(y) <= most for y, most in zip(outputs, self._not_finite))

    def note(self, topic: str, moved: Iterable[int], is_limit: bool = False) -> None:
        for index in () if is_limit else moved:
            self.topics[index][topic] = None
        self.limits += [topic] if is_limit and topic not in self.limits else []

    def credit(self, probe: Probe, moved: Iterable[int]) -> bool:
        """Note what a probe shows. Return whether it moved the result in a new place."""
        if probe.flag:
            return False
        trial, moved = probe.trial[0], set(moved)
        touched = [group for group in self.waiting if moved & group.keys()]
        if touched and trial.is_sound():
            shown = [group for group in touched if self._shows(probe, group)]
            self.waiting = [group for group in self.waiting if group not in shown]
        is_news = False
        for bounds, usual, reached in zip(trial.bounds, self._usual, self._reached):
            differs = sample(bounds.expected) != usual
            is_news |= bool(np.any(differs & ~reached))
            reached |= differs
        return is_news

    def join(self, groups: Sequence[Group], together: Group) -> None:
        self.waiting = [*(group for group in self.waiting if group not in groups), together]

    def settle(self, stuck: Sequence[Group]) -> None:
        unshown = {index for group in self.waiting for index in group}
        self.stuck = [group for group in stuck if unshown & group.keys()]

    def _shows(self, probe: Probe, group: Group) -> bool:
        given = self._operation.timed
        if all(probe.inputs[i] is given[i] for i in group):
            return False
        undone = [given[i] if i in group else x for i, x in enumerate(probe.inputs)]
        outputs = self._operation.if_defined(undone)
        return bool(outputs) and probe.trial[0].tells_from(outputs)


def _not_finite(y: Array) -> int:
    return y.size - int(np.count_nonzero(np.isfinite(y)))
