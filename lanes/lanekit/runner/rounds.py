"""Rounds of fresh processes on one box."""

import contextlib
import itertools
import math
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from lanekit.host.gpus import Hardware
from lanekit.host.janitor import Janitor
from lanekit.model.agent_messages import Began, Rows, Waiting
from lanekit.model.errors import FINAL_STATUSES
from lanekit.model.plan import Plan, Round
from lanekit.runner.connection import Connection
from lanekit.runner.contender import RunningContender
from lanekit.runner.lineup import Lineup
from lanekit.runner.matches import Matches, Results
from lanekit.runner.order import rotated
from lanekit.runner.reservation import Reservation
from lanekit.runner.spawning import CannotStart


class _OpenAgain(Exception):
    """A worker needs other hardware than was expected, and all must wait or start anew for it."""


class Rounds:
    def __init__(self, plan: Plan, connection: Connection, folder: Path, janitor: Janitor) -> None:
        self._plan, self._connection = plan, connection
        self._reservation, self._has_begun = Reservation(plan, connection), False
        self._send = connection.send
        self._lineup = Lineup(plan, connection, folder, janitor)
        self._matches = Matches(plan, self._lineup, folder, self._send)
        self._start_s = self._workload_s = 0.0  # in the last round
        self._rounds = 0

    def run(self) -> None:
        if self._plan.untimed:
            self._without_timing()
            return
        began = self._open_on_free_hardware()
        # They have just opened one by one, and will from now on open side by side.
        self._start_s = (time.monotonic() - began) / max(len(self._lineup.able), 1)
        rounds = self._as_asked(began) if self._plan.goal else self._as_planned()
        for count, round_ in enumerate(rounds):
            deadline = time.monotonic() + (round_.left_s or math.inf)
            if count:
                self._connection.sleep(self._plan.cooldown_s)
            self._round(round_, deadline, is_open=not count)

    def close(self) -> None:
        """Any worker that is still alive has been interrupted."""
        self._lineup.close(grace_s=0.5)
        self._lineup.launchers.close()

    def _without_timing(self) -> None:
        """Nothing is paired, so each contender has a round to itself, and the machine is shared."""
        self._lineup.pin()
        for running in self._lineup.all:
            self._connection.progress = running.checking
            if self._lineup.opens(running):
                self._lineup.introduce(running)
                round_ = Round(0, [(name, [running.slot]) for name in self._plan.workloads])
                self._begin_stream(running, round_)
                self._once(round_, deadline=math.inf)
                running.close()

    def _open_on_free_hardware(self) -> float:
        """Return when the waiting ended."""
        lineup, reservation = self._lineup, self._reservation
        for running in lineup.all:
            running.on_open = self._occupy
            reservation.hardware |= running.expected_hardware()
            self._connection.tick()
        while not self._has_begun:
            reservation.wait()
            began = time.monotonic()
            self._pin_if_alone()
            try:
                lineup.open()
                self._has_begun = True
            except _OpenAgain:
                lineup.close()
        if not reservation.is_whole:
            used = (running.hardware(running.specs.values()) for running in lineup.able)
            reservation.keep_only(frozenset().union(*used))
        return began

    def _occupy(self, hardware: Hardware) -> None:
        is_free = self._reservation.add(hardware)
        if not self._has_begun and (self._pin_if_alone() or not is_free):
            raise _OpenAgain
        if not is_free:  # a later worker chose another device, and its rivals are in mid-round
            self._reservation.share()

    def _pin_if_alone(self) -> bool:
        """Runs on other GPUs would all be pinned to the same cores."""
        return self._reservation.is_whole and self._lineup.pin()

    def _as_planned(self) -> Iterator[Round]:
        plan, slots = self._plan, [running.slot for running in self._lineup.all]
        for number in range(plan.rounds):
            order = rotated(plan.workloads, number, plan.rounds)
            work = [(name, slots) for name in order if (number, name) not in plan.done]
            if self._lineup.able and work:
                yield Round(number, work)

    def _as_asked(self, began: float) -> Iterator[Round]:
        """Only the user's machine can read every contender's rows, so it chooses each round."""
        while able := self._lineup.able:
            slots, spent_s = [running.slot for running in able], time.monotonic() - began
            round_ = self._connection.ask(Waiting(slots, spent_s, self._start_s, self._workload_s))
            if not round_.work:
                return
            # Short passes need processes that stay, and turns that all sides take.
            if self._lineup.no_turns or any(running.has_own_quota for running in able):
                round_ = replace(round_, duration_s=0.0, budget_s=None)
            yield round_

    def _round(self, round_: Round, deadline: float, is_open: bool) -> None:
        launchers, self._rounds = self._lineup.launchers, self._rounds + 1
        if not is_open:
            needed = [running.launcher for running in self._lanes_of(round_) if running.launcher]
            launchers.before_round(round_.number, needed, self._connection.tick)
        began = time.monotonic()
        for running in self._lineup.all:
            running.lost.clear()
        self._begin_streams(round_)
        opened = time.monotonic()
        if round_.duration_s:
            self._in_passes(round_, began + round_.duration_s, deadline)
        else:
            self._once(round_, deadline)
        self._workload_s = (time.monotonic() - opened) / len(round_.work)
        if not is_open:
            self._start_s = opened - began + launchers.spent_s / self._rounds
        self._lineup.close()
        self._send_files()  # those that workers wrote as they closed

    def _once(self, round_: Round, deadline: float) -> None:
        left = list(round_.slots)
        while left:
            workload, pair = left.pop(0), os.urandom(6).hex()
            self._send(Began(round_.number, workload))
            if self._lineup.no_turns:
                results = self._matches.one_by_one(workload, round_, pair)
            else:
                later = (self._lineup.playing(name, round_) for name in left)
                ending = set(self._lineup.able).difference(*later)
                results = self._matches.in_turns(workload, round_, 0, ending)
            self._renew_streams(workload, results)
            self._send_rows(workload, results, pair)
            if time.monotonic() > deadline:
                return

    def _in_passes(self, round_: Round, end: float, deadline: float) -> None:
        """Going over the workloads again and again spreads each one's samples over the round."""
        held: dict[str, Results] = {}
        for pass_, workload in _visits(list(round_.slots), end, deadline):
            if not pass_:
                self._send(Began(round_.number, workload))
            results = self._matches.in_turns(workload, round_, pass_, ending=[])
            is_another_build = self._renew_streams(workload, results)
            if lost := {running: outcome for running, outcome in results.items() if outcome.lost}:
                self._send_rows(workload, lost)
            if is_another_build:
                return  # no stream could hold the passes of both
            held[workload] = {
                running: held[workload][running].continued_by(outcome) if pass_ else outcome
                for running, outcome in results.items()
                if not outcome.lost
            }
            if not any(self._lineup.playing(name, round_) for name in round_.slots):
                return
        for workload, results in held.items():
            # A later crash may have withdrawn some.
            standing = self._lineup.playing(workload, round_)
            self._send_rows(workload, {running: results[running] for running in standing})

    def _renew_streams(self, workload: str, results: Results) -> bool:
        """Return whether any contender's build has changed."""
        metas = [(running.slot, running.renew_stream([workload])) for running in results]
        if renewed := [(slot, rows) for slot, rows in metas if rows]:
            self._send(Rows(renewed))
        return bool(renewed)

    def _send_rows(self, workload: str, results: Results, pair: str | None = None) -> None:
        rows, pair = [], pair or os.urandom(6).hex()
        for running, outcome in results.items():
            outcome.flags += self._reservation.flags
            rows.append((running.slot, running.rows(workload, outcome, pair)))
            if outcome.lost:
                is_final = outcome.lost.status in FINAL_STATUSES
                (running.settled if is_final else running.lost).add(workload)
        self._send(Rows(rows, ends_workload=True))  # first, as the files may take minutes
        self._send_files()

    def _lanes_of(self, round_: Round) -> list[RunningContender]:
        asked = {slot for _, slots in round_.work for slot in slots}
        able = (running for running in self._lineup.able if running.slot in asked)
        return [running for running in able if running.contender.script]

    def _begin_streams(self, round_: Round) -> None:
        lanes = self._lanes_of(round_)
        if self._lineup.no_turns:
            self._lineup.close()
        else:
            for running in lanes:  # devices open side by side
                with contextlib.suppress(CannotStart):
                    running.start()
        for running in lanes:
            if self._lineup.no_turns or self._lineup.opens(running):
                self._begin_stream(running, round_)

    def _begin_stream(self, running: RunningContender, round_: Round) -> None:
        slot = running.slot
        asked = (name for name in self._plan.workloads if slot in round_.slots.get(name, ()))
        planned = [name for name in asked if not running.is_out_of(name)]
        meta = running.begin_stream(planned, self._lineup.pairing(running, round_))
        self._send(Rows([(slot, [meta])]))

    def _send_files(self) -> None:
        for running in self._lineup.all:
            self._connection.send_files(running.slot, running.files)


def _visits(workloads: list[str], end: float, deadline: float) -> Iterator[tuple[int, str]]:
    """Whole passes until about `end`, and nothing after `deadline`."""
    for pass_ in itertools.count():
        began = time.monotonic()
        for workload in workloads:
            yield pass_, workload
            if time.monotonic() > deadline:
                return
        now = time.monotonic()
        if now + (now - began) / 2 > end:
            return
