"""The one loop that tries the moves. The reference decides which of them count."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace

from lanekit.judge.automatic.allowance import Style
from lanekit.judge.automatic.findings import Findings
from lanekit.judge.automatic.moves import fallbacks, floats
from lanekit.judge.automatic.moves.move import Argument, Experiment, Move, Step
from lanekit.judge.automatic.moves.table import START, TABLE, Row
from lanekit.judge.automatic.operation import Group, Inputs
from lanekit.judge.automatic.probe import Probe, after, holdings_of
from lanekit.judge.automatic.proof import Proof
from lanekit.judge.automatic.roles import Role
from lanekit.judge.systematic import PROBE_NAME
from lanekit.model.errors import ValuesTooLarge
from lanekit.model.fatal import naming_the_probe
from lanekit.model.lazy import Array, np

_MOST_TURNS = 8  # of small arguments
_MOST_SPLITS = 12  # of one probe's steps, to find those that the reference refuses
_MOST_REPEATS = 3
_PROVING = (Style.GIVEN, Style.REINDEXED)  # other rows' bounds may grow until they hide a move

# Steps that are taken or left together. The first says what the probe is called.
Unit = list[Step]


class Search:
    """`admit` runs the reference on a probe, and says whether that is in its domain."""

    def __init__(
        self,
        findings: Findings,
        admit: Callable[[Probe], bool],
        proof: Proof,
        seed: Sequence[int],
    ) -> None:
        self._findings, self._admit, self._proof, self._seed = findings, admit, proof, tuple(seed)
        operation = self._operation = findings.operation
        self._arguments = [
            Argument(findings, index, role)
            for index, role in enumerate(operation.roles)
            if role is not Role.FIXED and index not in operation.only_drawn
        ]
        self._origin = operation.timed
        self._start: list[Step] = []  # every later probe begins with these steps,
        self._started = operation.timed  # which give these inputs
        self._numbers = itertools.count()

    def probes(self) -> Iterator[Probe | None]:
        """None stands for a probe that the reference refused."""
        yield from self.first()
        rng = np.random.default_rng(self._seed)
        for case in self._operation.user_probes(rng):
            stated = Probe(case.name, case.inputs, False, style=Style.GIVEN, is_made_up=False)
            self._admit(stated)
            self._proof.credit(stated, range(len(case.inputs)))
            yield stated
            del stated
        for _ in range(_MOST_REPEATS if self._operation.draws else 0):
            yield self._redrawn()
        for topic, row in ((topic, row) for topic, rows in TABLE.items() for row in rows):
            with np.errstate(all="ignore"):
                turns = self._turns(row) if row.when(self._findings) else []
            for arguments in turns:
                yield from self._repeated(topic, row, arguments)
        yield from self._fall_back()

    def first(self) -> Iterator[Probe | None]:
        """Random values, which also find the signs and sizes that each argument may have."""
        self._origin = self._started = self._drawn(self._operation.timed)
        self._start = []
        units = [[step] for x in self._arguments for step in self._steps(START, x)[:1]]
        units += [[step] for x in self._arguments for step in self._steps([floats.ROW_SCALES], x)]
        if not units:
            if self._operation.draws:
                yield self._redrawn()
            return
        if probe := self._admitted(
            Row([], Style.RANDOM, needs_native=True), units, "random values"
        ):
            self._start = [step for step in probe.steps if step.move is not floats.ROW_SCALES]
            self._started = after(self._start, self._origin)
            self._proof.note("values", [step.argument.index for step in self._start])
            self._proof.credit(probe, range(len(probe.inputs)))
        moves = {step.argument.index: step.move for step in self._start}
        self._arguments = [
            replace(
                argument,
                is_signed=moves.get(argument.index) is floats.NEW_SIGNS,
                grows=moves.get(argument.index, floats.SMALLER) is not floats.SMALLER,
            )
            for argument in self._arguments
        ]
        yield probe

    def coarse_probes(self) -> Iterator[Probe]:
        """Random values that the block tiers hold exactly, for as long as the reference agrees."""
        while any(self.first()):
            steps = [step for x in self._arguments for step in self._steps([floats.COARSE], x)]
            probe = Probe(PROBE_NAME, after(steps, self._started))
            if not self._admit(probe):
                return
            yield probe
            del probe

    def _drawn(self, inputs: Inputs) -> Inputs:
        rng, drawn = np.random.default_rng([*self._seed, next(self._numbers)]), list(inputs)
        for index, draw in self._operation.draws.items():
            drawn[index] = draw(rng, tuple(drawn))
        return tuple(drawn)

    def _redrawn(self) -> Probe | None:
        name = f"the probe with {self._operation.name_of(self._operation.draws)} drawn again"
        probe = Probe(name, self._drawn(self._started), style=Style.GIVEN)
        return probe if self._admit(probe) else None

    def _steps(self, moves: Iterable[Move | None], argument: Argument) -> list[Step]:
        seed = (*self._seed, next(self._numbers))
        return [Step(move, argument, seed) for move in moves if move and move.fits(argument)]

    def _turns(self, row: Row) -> list[list[Argument]]:
        """The arguments that take the row's moves, for each of its probes."""
        fitting = [x for x in self._arguments if any(move.fits(x) for move in row.moves)]
        if not row.turns:
            return [fitting] if fitting else []
        fitting.sort(key=lambda x: (not x.is_first, x.role is Role.WEIGHT, -x.given.size))
        return [[x] for x in fitting[: _MOST_TURNS if self._findings.is_small else row.turns]]

    def _repeated(self, topic: str, row: Row, arguments: list[Argument]) -> Iterator[Probe | None]:
        for _ in range(1 + _MOST_REPEATS * row.repeats):
            if not (units := self._units(row, arguments)):
                return
            probe = self._admitted(row, units)
            is_news = probe and self._note(topic, row, probe, arguments)
            yield probe
            del probe
            if not is_news:
                return

    def _note(self, topic: str, row: Row, probe: Probe, arguments: list[Argument]) -> bool:
        """Add the probe to the proof. Return whether it moved the result in a new place."""
        steps = probe.steps if row.from_given else probe.steps[len(self._start) :]
        moved = {
            step.argument.index
            for step in steps
            if step.argument in arguments and (step.move.change or row.limit)
        }
        self._proof.note(topic, moved, bool(row.limit))
        return row.style in _PROVING and self._proof.credit(probe, moved)

    def _units(self, row: Row, arguments: list[Argument]) -> list[Unit]:
        others = [x for x in self._arguments if x not in arguments]
        first = [step for x in self._arguments for step in self._steps([row.after], x)]
        beside = [step for x in others for step in self._steps([row.beside], x)]
        inputs = after(first, self._operation.timed if row.from_given else self._started)
        by_move = ((move, x) for move in row.moves for x in arguments)
        steps = (
            self._aimed(step, inputs) for move, x in by_move for step in self._steps([move], x)
        )
        units = [[step, *first, *beside] for step in steps if step and _changes(step, inputs)]
        return [[step for unit in units for step in unit]] if row.from_given and units else units

    def _aimed(self, step: Step, inputs: Inputs) -> Step | None:
        if not step.move.aim:
            return step
        index = step.argument.index

        def run(changed: Sequence[Array]) -> list[Array]:
            outputs = self._operation.unless_refused(changed)
            return outputs if self._proof.is_as_finite(outputs) else []

        name = f"a trial of other values in {self._operation.name_of([index])}"
        try:
            with np.errstate(all="ignore"), naming_the_probe(name):
                move = step.move.aim(inputs[index], step.argument, Experiment(run, inputs, index))
        except ValuesTooLarge:  # a search for the largest that it takes would fill the memory
            return None
        return replace(step, move=move) if move else None

    def _admitted(self, row: Row, units: list[Unit], name: str = "") -> Probe | None:
        """A probe with as many of the units as the reference takes, or their weaker forms."""
        probe, waiting, splits = None, [units], 0
        kept: list[Unit] = []
        while waiting:
            some = waiting.pop()
            candidate = self._probe(row, kept + some, name)
            if self._admit(candidate) and (not row.needs_native or candidate.trial[0].is_sound()):
                probe, kept = candidate, kept + some
            elif len(some) > 1 and splits < _MOST_SPLITS:
                waiting += [some[len(some) // 2 :], some[: len(some) // 2]]
                splits += 1
            elif weaker := self._weaker(some):
                waiting.append(weaker)
            del candidate
        return probe

    def _weaker(self, units: list[Unit]) -> list[Unit]:
        steps = (replace(step, move=step.move.weaker) for step, *_ in units if step.move.weaker)
        aimed = (self._aimed(step, self._started) for step in steps)
        return [[step] for step in aimed if step]

    def _probe(self, row: Row, units: list[Unit], name: str) -> Probe:
        steps = list({id(step): step for unit in units for step in unit}.values())
        if row.from_given:
            origin, start, inputs = self._operation.timed, [], self._operation.timed
        else:
            origin, start, inputs = self._origin, self._start, self._started
        words = steps[0].move.words
        moved = (step.argument.index for step in steps if step.move.words == words)
        return Probe(
            f"the probe with {name or words.format(self._operation.name_of(moved))}",
            after(steps, inputs),
            flag=row.limit,
            holdings=holdings_of(steps),
            style=steps[0].move.style or row.style,
            steps=[*start, *steps],
            origin=origin,
            is_control=row.is_control,
            named_after=None if name else steps[0].move,
        )

    def _fall_back(self) -> Iterator[Probe]:
        """Try each argument that has not yet moved the result, until it does or cannot."""
        stuck = []
        for group in list(self._proof.waiting):
            is_free = yield from self._until_shown(fallbacks.REDRAWS, group, Style.GIVEN, most=1)
            moves = fallbacks.STRONGER if is_free else fallbacks.NARROWER
            yield from self._until_shown(moves, group, Style.UNEVEN if is_free else Style.GIVEN)
            if not is_free and group in self._proof.waiting:
                stuck.append(group)
        if len(stuck) > 1:  # inputs that must agree with each other can only move together
            together = {index: role for group in stuck for index, role in group.items()}
            self._proof.join(stuck, together)
            yield from self._until_shown(fallbacks.NARROWER, together, Style.GIVEN)
        self._proof.settle(stuck)

    def _until_shown(
        self, moves: Sequence[Move], group: Group, style: Style, most: int | None = None
    ) -> Generator[Probe, None, bool]:
        """Return whether the reference took any of the moves."""
        arguments = [Argument(self._findings, index, role) for index, role in group.items()]
        was_taken = False
        for move in [move for move in moves if any(map(move.fits, arguments))][:most]:
            if group not in self._proof.waiting:
                break
            # Inputs that move together share one shuffle, but each is redrawn independently.
            seed = (*self._seed, zlib.crc32(move.words.encode()))
            steps = [
                Step(move, x, (*seed, x.index * bool(most))) for x in arguments if move.fits(x)
            ]
            if not any(_changes(step, self._started, always=True) for step in steps):
                # A weight that holds only zeros and infinities is a module's own mask.
                was_taken |= set(group.values()) == {Role.WEIGHT}
                continue
            if probe := self._admitted(Row([], style, needs_native=True), [steps]):
                was_taken = True
                self._proof.credit(probe, group)
                if group not in self._proof.waiting:
                    self._proof.note("values", group)
                    yield probe
        return was_taken


def _changes(step: Step, inputs: Inputs, always: bool = False) -> bool:
    """Integers and masks may be as a move would make them already."""
    if not (always or step.argument.role in (Role.INTEGERS, Role.MASK)) or step.move.holding:
        return True
    index = step.argument.index
    return not np.array_equal(after([step], inputs)[index], inputs[index], equal_nan=True)
