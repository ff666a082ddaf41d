"""Rounds of fresh processes on one box."""

import contextlib
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from lanekit.host import memo
from lanekit.host.janitor import Janitor
from lanekit.host.lock import MachineLock
from lanekit.model.agent_messages import Began, Note, Rows
from lanekit.model.errors import FINAL_STATUSES, NotMeasured
from lanekit.model.flags import Flag, flag
from lanekit.model.outcome import Outcome
from lanekit.model.plan import Plan
from lanekit.model.rows import Pairing
from lanekit.runner.attempts import Outcomes, play_to_the_end
from lanekit.runner.connection import Connection
from lanekit.runner.contender import MEMO_FOLDER, RunningContender
from lanekit.runner.files import Outbox
from lanekit.runner.lineup import Lineup
from lanekit.runner.match import Match
from lanekit.runner.neighbours import Neighbours
from lanekit.runner.order import balanced_order, rotated
from lanekit.runner.parity import compare_parameters
from lanekit.runner.process import CannotStart, fresh_seed
from lanekit.runner.supervisor import Supervisor

_Outcomes = dict[RunningContender, Outcome]


class Rounds:
    def __init__(self, plan: Plan, connection: Connection, folder: Path, janitor: Janitor) -> None:
        self._plan, self._connection, self._lock = plan, connection, MachineLock()
        self._send = connection.send
        self._lineup = Lineup(plan, connection, folder, janitor)
        self._settled = set(plan.settled)
        self._flags: list[Flag] = []
        self._outbox, self._memo = Outbox(connection), folder / MEMO_FOLDER
        self._forgotten: set[str] = set()  # workloads whose references were removed
        self._neighbours = Neighbours(lambda text: self._send(Note(text)))
        self._seed = fresh_seed()  # one for all rounds, so that they need the same references

    def run(self) -> None:
        plan = self._plan
        if not plan.workloads:
            self._lineup.examine()
            return
        self._claim_machine()
        self._lineup.open()
        began = False
        for round_ in range(plan.rounds):
            order = rotated(plan.workloads, round_, plan.rounds)
            todo = [workload for workload in order if (round_, workload) not in plan.done]
            if self._lineup.able and todo:
                if began:
                    self._connection.sleep(plan.cooldown_s)
                self._round(round_, todo)
                began = True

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

    def _round(self, round_: int, workloads: list[str]) -> None:
        self._begin_streams(round_, workloads)
        for index, workload in enumerate(workloads):
            self._send(Began(round_, workload))
            playing = [
                own for own in self._lineup.able if (own.slot, workload) not in self._settled
            ]
            pair = os.urandom(6).hex()
            if self._lineup.no_turns:
                outcomes = self._alternate(playing, workload, round_, pair)
            else:
                ending = [own for own in playing if self._has_settled(own, workloads[index + 1 :])]
                outcomes = self._play(playing, workload, round_, ending)
            compare_parameters([outcomes[running] for running in playing if running in outcomes])
            self._forget_references_if_spent(workload, outcomes)
            self._neighbours.notice(
                (own.contender.written, own.supervisor.meta.get("threads"), outcome)
                for own, outcome in outcomes.items()
            )
            rows = []
            for running, outcome in outcomes.items():
                outcome.flags += self._flags
                own = running.supervisor.renew_stream([workload])
                own += running.supervisor.rows(workload, outcome, pair)
                rows.append((running.slot, own))
                if outcome.lost and outcome.lost.status in FINAL_STATUSES:
                    self._settled.add((running.slot, workload))
            self._send(Rows(rows, ends_workload=True))  # first, as the files may take minutes
            self._send_files()
        self.close()
        self._send_files()  # those that workers wrote as they closed

    def _forget_references_if_spent(self, workload: str, outcomes: _Outcomes) -> None:
        """Once only: a kernel whose bits then change needs them in every round."""
        if workload in self._forgotten:
            return
        timed = (own.supervisor for own, outcome in outcomes.items() if not outcome.lost)
        if all(supervisor.experiences[workload].precedent for supervisor in timed):
            memo.forget(self._memo, workload)
            self._forgotten.add(workload)

    def _has_settled(self, running: RunningContender, workloads: list[str]) -> bool:
        return all((running.slot, workload) in self._settled for workload in workloads)

    def _begin_streams(self, round_: int, workloads: list[str]) -> None:
        lanes = [running for running in self._lineup.able if running.contender.script]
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
                if workload in workloads and (running.slot, workload) not in self._settled
            ]
            meta = running.supervisor.begin_stream(planned, self._pairing(running, round_))
            self._send(Rows([(running.slot, [meta])]))

    def _pairing(self, running: RunningContender, round_: int) -> Pairing:
        return Pairing(
            run=self._plan.run,
            round=round_,
            rounds=self._plan.rounds,
            slot=running.slot,
            box=running.contender.box.name,
            contender=running.contender.written,
            mode="processes" if self._lineup.no_turns else "turns",
            reason=self._lineup.no_turns,
        )

    def _play(
        self,
        playing: list[RunningContender],
        workload: str,
        round_: int,
        ending: list[RunningContender],
    ) -> _Outcomes:
        """The workers of `ending` are closed afterwards."""
        owners = {running.supervisor: running for running in playing}
        match = partial(self._match, workload, round_)
        played = play_to_the_end(workload, list(owners), match, [own.supervisor for own in ending])
        for supervisor, earlier, lost in played.withdrawn:
            slot = owners[supervisor].slot
            self._settled.add((slot, earlier))
            self._send(Rows([(slot, supervisor.rows(earlier, Outcome(lost=lost)))]))
        return {owners[supervisor]: outcome for supervisor, outcome in played.outcomes.items()}

    def _match(self, workload: str, round_: int, supervisors: Sequence[Supervisor]) -> Outcomes:
        """One match, among those whose workers open and know the workload."""
        outcomes, workers, specs = {}, {}, []
        for supervisor in supervisors:
            try:
                workers[supervisor], spec = supervisor.open_for(workload)
            except NotMeasured as lost:
                outcomes[supervisor] = Outcome(lost=lost)
            else:
                specs.append(spec)
                supervisor.forget_other_builds()
                if not self._lineup.no_turns:
                    workers[supervisor].pause()  # it may just have been started again
        experiences = [supervisor.experiences[workload] for supervisor in workers]
        had_precedents = any(own.precedent for own in experiences)
        paired, retakes = not self._lineup.no_turns, self._neighbours.retakes()
        match = Match(list(workers.values()), paired, round_, experiences, retakes)
        is_first = round_ == 0
        played = match.play(specs, self._seed, profile=is_first, with_snapshots=is_first)
        outcomes |= dict(zip(workers, played))
        # A module that a set-up imports shows only now whether it was edited.
        rebuilt = [supervisor for supervisor in workers if supervisor.forget_other_builds()]
        if rebuilt and had_precedents:
            living = [supervisor for supervisor in workers if not outcomes[supervisor].lost]
            for supervisor in (own for own in rebuilt if own in living):
                supervisor.close()  # it has been given what the other build compiled
            outcomes |= self._match(workload, round_, living)
        return outcomes

    def _alternate(
        self, playing: list[RunningContender], workload: str, round_: int, pair: str
    ) -> _Outcomes:
        outcomes: _Outcomes = {}
        for running in (playing[place] for place in balanced_order(len(playing), round_)):
            if running.contender.command:
                self._run_foreign(running, workload, round_, pair)
            else:
                outcomes |= self._play([running], workload, round_, ending=[running])
        return outcomes

    def _run_foreign(
        self, running: RunningContender, workload: str, round_: int, pair: str
    ) -> None:
        try:
            output = running.run_foreign(workload, pair, self._pairing(running, round_))
        except CannotStart as error:
            self._lineup.give_up(running, error)
            return
        if output.exit_status is None:
            self._settled.add((running.slot, workload))
        self._send(output)

    def _send_files(self) -> None:
        for running in self._lineup.all:
            self._outbox.send_changes(running.slot, running.files)
