"""Rounds of fresh processes on one box."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from lanekit.host.janitor import Janitor
from lanekit.host.lock import MachineLock
from lanekit.model.agent_messages import Began, Note, Rows, Waiting
from lanekit.model.errors import FINAL_STATUSES
from lanekit.model.flags import Flag, flag
from lanekit.model.goal import OpenEnded
from lanekit.model.plan import Plan, Round
from lanekit.model.rows import Pairing
from lanekit.runner.connection import Connection
from lanekit.runner.contender import RunningContender
from lanekit.runner.files import Outbox
from lanekit.runner.lineup import Lineup
from lanekit.runner.matches import Matches, Results
from lanekit.runner.order import rotated
from lanekit.runner.process import CannotStart


class Rounds:
    def __init__(self, plan: Plan, connection: Connection, folder: Path, janitor: Janitor) -> None:
        self._plan, self._connection, self._lock = plan, connection, MachineLock()
        self._send = connection.send
        self._lineup = Lineup(plan, connection, folder, janitor)
        self._matches = Matches(plan, self._lineup, folder, self._send)
        self._flags: list[Flag] = []
        self._outbox = Outbox(connection)
        self._lost: set[tuple[int, str]] = set()  # (slot, workload), for the rest of the round
        self._start_s = self._match_s = 0.0  # in the last round

    def run(self) -> None:
        if not self._plan.workloads:
            self._lineup.examine()
            return
        self._claim_machine()
        began = time.monotonic()
        self._lineup.open()
        self._start_s = time.monotonic() - began
        rounds = self._as_asked(began) if self._plan.goal else self._as_planned()
        for count, round_ in enumerate(rounds):
            deadline = time.monotonic() + round_.left_s if round_.left_s else None
            if count:
                self._connection.sleep(self._plan.cooldown_s)
            self._round(round_, deadline, is_open=not count)

    def close(self, grace_s: float = 5.0) -> None:
        self._lineup.close(grace_s)

    def _claim_machine(self) -> None:
        me, waiting = f"versus run {self._plan.run}", False
        while not self._lock.acquire(me):
            owner = self._lock.owner()
            if owner == me or not self._plan.wait:
                other = "another box of this run" if owner == me else owner
                self._flags = [flag("busy", f"this machine was also measuring for {other}")]
                self._send(Note(f"sharing the machine with {other}; the rows are flagged"))
                return
            if not waiting:
                self._send(Note(f"waiting for {owner} to end (--no-wait measures anyway)"))
            waiting = True
            self._connection.sleep(0.25)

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
            round_ = self._connection.ask(Waiting(slots, spent_s, self._start_s, self._match_s))
            if not round_.work:
                return
            # Short passes need processes that stay, and turns that all sides take.
            if self._lineup.no_turns or any(running.has_own_quota for running in able):
                round_ = replace(round_, passes=1, budget_s=None)
            yield round_

    def _round(self, round_: Round, deadline: float | None, is_open: bool) -> None:
        began = time.monotonic()
        self._lost.clear()
        self._begin_streams(round_)
        if not is_open:
            self._start_s = time.monotonic() - began
        self._passes(round_, deadline)
        self.close()
        self._send_files()  # those that workers wrote as they closed

    def _passes(self, round_: Round, deadline: float | None) -> None:
        """Going over the workloads several times spreads each one's samples over the round."""
        visits = [(pass_, name) for pass_ in range(round_.passes) for name, _ in round_.work]
        held: dict[str, Results] = {}
        began = time.monotonic()
        for count, (pass_, workload) in enumerate(visits, 1):
            if not pass_:
                self._send(Began(round_.number, workload))
            pair, later = os.urandom(6).hex(), (name for _, name in visits[count:])
            results = self._visit(round_, pass_, workload, pair, set(later))
            self._match_s = (time.monotonic() - began) / count
            lost = {running: own for running, own in results.items() if own.lost}
            if self._renew_streams(workload, results) and round_.passes > 1:
                self._send_rows(workload, lost, pair)
                return  # the earlier passes were of another build
            if earlier := held.pop(workload, None):
                results = {own: earlier[own].continued_by(now) for own, now in results.items()}
            if pass_ == round_.passes - 1:
                self._send_rows(workload, results, pair)
            else:
                if lost:
                    self._send_rows(workload, lost, pair)
                held[workload] = {own: now for own, now in results.items() if own not in lost}
            if deadline and time.monotonic() > deadline:
                break
        for workload, results in held.items():
            standing = {r: own for r, own in results.items() if self._plays(r, workload, round_)}
            self._send_rows(workload, standing, os.urandom(6).hex())

    def _visit(
        self, round_: Round, pass_: int, workload: str, pair: str, later: set[str]
    ) -> Results:
        playing = [own for own in self._lineup.able if self._plays(own, workload, round_)]
        if self._lineup.no_turns:
            pairing = partial(self._pairing, round_)
            return self._matches.one_by_one(playing, workload, round_, pair, pairing)
        ending = [own for own in playing if not any(self._plays(own, w, round_) for w in later)]
        return self._matches.in_turns(playing, workload, round_, pass_, ending)

    def _plays(self, running: RunningContender, workload: str, round_: Round) -> bool:
        entry = running.slot, workload
        is_out = entry in self._matches.settled or entry in self._lost
        return running.slot in round_.slots[workload] and not is_out

    def _renew_streams(self, workload: str, results: Results) -> bool:
        """Return whether any contender's build has changed."""
        metas = [(own.slot, own.supervisor.renew_stream([workload])) for own in results]
        if renewed := [(slot, rows) for slot, rows in metas if rows]:
            self._send(Rows(renewed))
        return bool(renewed)

    def _send_rows(self, workload: str, results: Results, pair: str) -> None:
        rows = []
        for running, outcome in results.items():
            outcome.flags += self._flags
            rows.append((running.slot, running.supervisor.rows(workload, outcome, pair)))
            if outcome.lost:
                is_final = outcome.lost.status in FINAL_STATUSES
                (self._matches.settled if is_final else self._lost).add((running.slot, workload))
        self._send(Rows(rows, ends_workload=True))  # first, as the files may take minutes
        self._send_files()

    def _begin_streams(self, round_: Round) -> None:
        asked = {slot for _, slots in round_.work for slot in slots}
        lanes = [own for own in self._lineup.able if own.contender.script and own.slot in asked]
        if self._lineup.no_turns:
            self.close()
        else:
            for running in lanes:  # frameworks import side by side
                with contextlib.suppress(CannotStart):
                    running.supervisor.start()
        for running in lanes:
            try:
                if not self._lineup.no_turns:
                    running.open()
            except CannotStart as error:
                self._lineup.give_up(running, error)
                continue
            planned = [
                workload
                for workload in self._plan.workloads
                if workload in round_.slots and self._plays(running, workload, round_)
            ]
            meta = running.supervisor.begin_stream(planned, self._pairing(round_, running))
            self._send(Rows([(running.slot, [meta])]))

    def _pairing(self, round_: Round, running: RunningContender) -> Pairing:
        goal = self._plan.goal
        place = OpenEnded(goal, round_.spent_s, round_.passes, round_.budget_s) if goal else None
        return Pairing(
            run=self._plan.run,
            round=round_.number,
            rounds=self._plan.rounds,
            slot=running.slot,
            box=running.contender.box.name,
            contender=running.contender.written,
            mode="processes" if self._lineup.no_turns else "turns",
            reason=self._lineup.no_turns,
            open_ended=place,
        )

    def _send_files(self) -> None:
        for running in self._lineup.all:
            self._outbox.send_changes(running.slot, running.files)
