"""Rounds of fresh processes on one box."""

from __future__ import annotations

import contextlib
import os
import platform
from pathlib import Path

from lanekit.host import memory
from lanekit.host.cpu import allowed_cores
from lanekit.host.janitor import Janitor
from lanekit.host.lock import MachineLock
from lanekit.kinds.catalogue import built_in_spec
from lanekit.model.errors import UsageError
from lanekit.model.flags import flag
from lanekit.model.plan import Plan
from lanekit.model.rows import FINAL_STATUSES, Row
from lanekit.runner.connection import Desk
from lanekit.runner.contender import Entrant
from lanekit.runner.files import Outbox
from lanekit.runner.match import Match, Outcome, balanced_order
from lanekit.runner.parity import compare_parameters
from lanekit.runner.process import CannotStart, NotMeasured, fresh_seed


def rotated(workloads: list[str], round_: int, rounds: int) -> list[str]:
    """Each round starts further along, so that no workload always meets a cold or hot machine."""
    start = round_ * max(1, len(workloads) // rounds) % len(workloads)
    return workloads[start:] + workloads[:start]


class Rounds:
    def __init__(self, plan: Plan, desk: Desk, folder: Path, janitor: Janitor) -> None:
        self._plan, self._desk, self._lock = plan, desk, MachineLock()
        self._all = [
            Entrant(contender, plan, folder, janitor, desk.tick) for contender in plan.contenders
        ]
        self._entrants = list(self._all)
        cores, most = allowed_cores(), max(entrant.threads for entrant in self._all)
        for entrant in self._all:
            entrant.cores = cores[:most] if cores and most < len(cores) else None
        self._settled = set(plan.settled)
        self._no_turns: str | None = None  # why whole processes alternate
        self._flags: list[Row] = []
        self._outbox = Outbox(desk)

    def run(self) -> None:
        plan = self._plan
        self._claim_machine()
        self._no_turns = self._open_for_the_first_time()
        if self._no_turns and len(self._entrants) > 1:
            self._desk.send(note=f"whole processes alternate, because {self._no_turns}")
        began = False
        for round_ in range(plan.rounds):
            order = rotated(plan.workloads, round_, plan.rounds)
            if self._entrants and (todo := [w for w in order if (round_, w) not in plan.done]):
                self._desk.sleep(plan.cooldown_s * began)
                self._round(round_, todo)
                began = True

    def examine(self) -> None:
        """Say what each contender would run on, or why it cannot."""
        for entrant in self._all:
            try:
                self._desk.send(slot=entrant.contender.slot, meta=entrant.open().hello["meta"])
            except CannotStart as error:
                self._desk.send(slot=entrant.contender.slot, unavailable=str(error))
            entrant.close()

    def close(self, grace_s: float = 5.0) -> None:
        for entrant in self._all:
            entrant.close(grace_s)

    def _claim_machine(self) -> None:
        me, waiting = f"versus run {self._plan.run}", False
        while not self._lock.acquire(me):
            owner = self._lock.owner()
            if owner == me or not self._plan.wait:
                other = "another box of this run" if owner == me else owner
                self._flags = [flag("busy", f"this machine was also measuring for {other}")]
                self._desk.send(note=f"sharing the machine with {other}; the rows are flagged")
                return
            if not waiting:
                self._desk.send(note=f"waiting for {owner} to end (--no-wait measures anyway)")
            waiting = True
            self._desk.sleep(0.25)

    def _open_for_the_first_time(self) -> str | None:
        """Start the workers one by one. Return why they cannot be alive together, if so."""
        reason = "--alternate asks for it" if self._plan.alternate else None
        for entrant in list(self._entrants):
            if entrant.contender.command:
                reason = reason or f"{entrant.contender.written} only prints rows"
                continue
            if reason:
                self.close()
            try:
                try:
                    hello = entrant.open().hello
                except CannotStart as error:
                    if not (
                        error.maybe_busy and any(e.worker and e.worker.alive for e in self._all)
                    ):
                        raise
                    self.close()  # perhaps another contender holds its device
                    hello = entrant.open().hello
                    reason = f"{entrant.contender.written} cannot open its device beside the others"
            except CannotStart as error:
                self._give_up(entrant, error)
                continue
            if hello["exclusive"]:
                reason = reason or f"{hello['meta']['device']} takes one process at a time"
            if hello["meta"]["config"]["protocol"] == "fixed":
                reason = reason or "--protocol fixed takes its samples in one go"
            if hello["workloads"]:
                raise UsageError(f"name workloads with -w, not in {entrant.contender.written!r}")
        return reason or self._too_little_memory()

    def _too_little_memory(self) -> str | None:
        count, free = len(self._entrants), memory.available_bytes()
        on_devices = [e.worker.hello["free_bytes"] for e in self._entrants if e.worker]
        for workload in filter(None, map(built_in_spec, self._plan.workloads)):
            needs = [(workload.host_bytes, free)]
            needs += [(2 * workload.moved_bytes, size) for size in on_devices if size]
            if any(each <= size < count * each for each, size in needs):
                return f"{count} copies of {workload.name} do not fit in memory"
        return None

    def _give_up(self, entrant: Entrant, error: CannotStart) -> None:
        self._entrants.remove(entrant)
        self._desk.send(slot=entrant.contender.slot, unavailable=str(error))

    def _round(self, round_: int, workloads: list[str]) -> None:
        self._begin_streams(round_, workloads)
        for workload in workloads:
            self._desk.send(at={"round": round_, "workload": workload})
            playing = [
                e for e in self._entrants if (e.contender.slot, workload) not in self._settled
            ]
            pair = os.urandom(6).hex()
            play = self._alternate if self._no_turns else self._in_turns
            outcomes = play(playing, workload, round_, pair)
            compare_parameters([outcome.fields for outcome in _by_slot(outcomes)])
            rows = []
            for entrant, outcome in outcomes.items():
                outcome.fields["flags"] = self._flags
                made = entrant.rows(workload, outcome, pair, in_turns=not self._no_turns)
                rows.append({"slot": entrant.contender.slot, "rows": made})
                if outcome.lost and outcome.lost.status in FINAL_STATUSES:
                    self._settled.add((entrant.contender.slot, workload))
            self._desk.send(results=rows, finished=True)  # first, as the files may take minutes
            self._send_files()
        self.close()
        self._send_files()  # those that workers wrote as they closed

    def _begin_streams(self, round_: int, workloads: list[str]) -> None:
        lanes = [entrant for entrant in self._entrants if entrant.contender.script]
        if self._no_turns:
            self.close()
        else:
            for entrant in lanes:  # frameworks import side by side
                with contextlib.suppress(CannotStart):
                    entrant.start()
        for entrant in lanes:
            try:
                if not self._no_turns:
                    entrant.open()
            except CannotStart as error:
                self._give_up(entrant, error)
                continue
            slot = entrant.contender.slot
            planned = [
                w for w in self._plan.workloads if w in workloads and (slot, w) not in self._settled
            ]
            meta = entrant.begin_stream(planned, self._pairing(entrant, round_))
            self._desk.send(results=[{"slot": slot, "rows": [meta]}])

    def _pairing(self, entrant: Entrant, round_: int) -> Row:
        contender = entrant.contender
        return {
            "run": self._plan.run,
            "round": round_,
            "rounds": self._plan.rounds,
            "slot": contender.slot,
            "box": contender.box,
            "contender": contender.written,
            "mode": "processes" if self._no_turns else "turns",
            "reason": self._no_turns,
        }

    def _in_turns(
        self, playing: list[Entrant], workload: str, round_: int, pair: str
    ) -> dict[Entrant, Outcome]:
        outcomes, workers = {}, {}
        for entrant in playing:
            try:
                workers[entrant] = entrant.open()
            except CannotStart as error:
                outcomes[entrant] = _did_not_start(error)
        match = Match(list(workers.values()), paired=True, first_cycle=round_)
        return outcomes | dict(
            zip(workers, match.play(workload, fresh_seed(), explain=round_ == 0))
        )

    def _alternate(
        self, playing: list[Entrant], workload: str, round_: int, pair: str
    ) -> dict[Entrant, Outcome]:
        outcomes, seed = {}, fresh_seed()
        for entrant in (playing[place] for place in balanced_order(len(playing), round_)):
            if entrant.contender.command:
                self._run_foreign(entrant, workload, round_, pair)
                continue
            try:
                match = Match([entrant.open()], paired=False)
                (outcomes[entrant],) = match.play(workload, seed, explain=round_ == 0)
            except CannotStart as error:
                outcomes[entrant] = _did_not_start(error)
            entrant.close()
        return outcomes

    def _run_foreign(self, entrant: Entrant, workload: str, round_: int, pair: str) -> None:
        try:
            printed = entrant.run_foreign(workload)
        except CannotStart as error:
            self._give_up(entrant, error)
            return
        if printed["status"] == "timeout":
            self._settled.add((entrant.contender.slot, workload))
        about = {"workload": workload, "pair": pair, "host": platform.node()}
        self._desk.send(foreign={**printed, **about, "pairing": self._pairing(entrant, round_)})

    def _send_files(self) -> None:
        for entrant in self._all:
            self._outbox.send_changes(entrant.contender.slot, entrant.files)


def _by_slot(outcomes: dict[Entrant, Outcome]) -> list[Outcome]:
    return [outcomes[e] for e in sorted(outcomes, key=lambda entrant: entrant.contender.slot)]


def _did_not_start(error: CannotStart) -> Outcome:
    return Outcome(lost=NotMeasured("error", f"the worker did not start again: {error}"))
