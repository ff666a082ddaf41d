"""The contenders on one box: which of them can run, and whether they can be alive together."""

from pathlib import Path

from lanekit.host import memory
from lanekit.host.cpu import allowed_cores
from lanekit.host.gpus import MACHINE
from lanekit.host.janitor import Janitor
from lanekit.model.agent_messages import CannotRun, Note, Unknown
from lanekit.model.errors import UsageError
from lanekit.model.goal import OpenEnded
from lanekit.model.plan import Plan, Round
from lanekit.model.rows import Pairing
from lanekit.model.worker_messages import DeviceTraits, Hello
from lanekit.runner.connection import Connection
from lanekit.runner.contender import RunningContender
from lanekit.runner.launchers import Launchers
from lanekit.runner.spawning import CannotStart

# An idle worker holds its framework, and on a GPU a context, whatever the problem's size.
_MOST_LIVE_SAMPLES, _WORKER_BYTES = 8, 1 << 30


class Lineup:
    def __init__(self, plan: Plan, connection: Connection, folder: Path, janitor: Janitor) -> None:
        self._plan, self._send = plan, connection.send
        self.launchers = launchers = Launchers(janitor)
        self.all = [
            RunningContender(c, plan, folder, launchers, connection.tick) for c in plan.contenders
        ]
        self.able = list(self.all)  # less those that could not start
        self.no_turns: str | None = None  # why whole processes alternate

    def pin(self) -> bool:
        """Give all later workers the same first cores. Return whether that is a change."""
        cores, most = allowed_cores(), max(running.threads for running in self.all)
        if not cores or most >= len(cores) or self.all[0].cores:
            return False
        for running in self.all:
            running.cores = cores[:most]
        return True

    def open(self) -> None:
        """Start the workers one by one, and find whether they can be alive together."""
        reason = "--alternate asks for it" if self._plan.alternate else self._too_many_samples()
        devices = []
        for running in list(self.able):
            written = running.contender.written
            if running.contender.command:
                reason = reason or f"{written} only prints rows"
                continue
            if reason:
                self.close()
            try:
                hello, needed_room = self._open_making_room(running)
            except CannotStart as error:
                if error.maybe_busy and not running.expected_hardware():
                    running.on_open(MACHINE)  # any other measurement may have its card
                self.give_up(running, error)
                continue
            devices.append(hello.device)
            if needed_room:
                reason = f"{written} cannot open its device beside the others"
            if hello.device.exclusive:
                reason = reason or f"{hello.meta['device']} takes one process at a time"
            if hello.settings.protocol == "fixed":
                reason = reason or "--protocol fixed takes its samples in one go"
            if hello.settings.workloads:
                raise UsageError(f"name workloads with -w, not in {written!r}")
        for running in self.able:
            self.introduce(running)
        self.no_turns = reason or self._too_little_memory(devices)
        if self.no_turns and len(self.able) > 1:
            self._send(Note(f"whole processes alternate, because {self.no_turns}"))

    def opens(self, running: RunningContender) -> bool:
        """Open its worker, or else give it up."""
        try:
            running.open_paused()
        except CannotStart as error:
            self.give_up(running, error)
        return running in self.able

    def playing(self, workload: str, round_: Round) -> list[RunningContender]:
        asked = (running for running in self.able if running.slot in round_.slots[workload])
        return [running for running in asked if not running.is_out_of(workload)]

    def pairing(self, running: RunningContender, round_: Round) -> Pairing:
        plan, contender = self._plan, running.contender
        return Pairing(
            run=plan.run,
            round=round_.number,
            rounds=plan.rounds,
            slot=contender.slot,
            box=contender.box.name,
            contender=contender.written,
            mode="processes" if self.no_turns else "turns",
            reason=self.no_turns,
            open_ended=OpenEnded(plan.goal, round_.spent_s) if plan.goal else None,
            shard=plan.shard,
            sweep=contender.sweep,
            parent=self.launchers.since_round,
            sample=contender.sample,
        )

    def close(self, grace_s: float = 5.0) -> None:
        for running in self.all:
            running.close(grace_s)

    def introduce(self, running: RunningContender) -> None:
        for text in running.meta.get("warnings", ()):
            self._send(Note(f"warning: {running.contender.written}: {text}"))
        if unknown := list(running.unknown.values()):
            self._send(Unknown(running.slot, unknown))

    def _open_making_room(self, running: RunningContender) -> tuple[Hello, bool]:
        """Also return whether the others had to be closed first."""
        try:
            return running.open_paused(), False
        except CannotStart as error:
            if not (error.maybe_busy and any(other.is_alive for other in self.all)):
                raise
        self.close()  # perhaps another contender holds its device
        return running.open_paused(), True

    def _too_many_samples(self) -> str | None:
        count = sum(bool(running.contender.sample) for running in self.able)
        if count > min(_MOST_LIVE_SAMPLES, memory.available_bytes() // _WORKER_BYTES):
            return f"{count} samples are too many to keep in memory together"
        return None

    def _too_little_memory(self, devices: list[DeviceTraits]) -> str | None:
        count, free = len(self.able), memory.available_bytes()
        on_devices = [device.free_bytes for device in devices if device.free_bytes]
        for spec in (spec for running in self.able for spec in running.specs.values()):
            needs = [(spec.host_bytes, free)]
            needs += [(spec.device_bytes or 2 * spec.moved_bytes, size) for size in on_devices]
            if any(each <= size < count * each for each, size in needs):
                return f"{count} copies of {spec.name} do not fit in memory"
        return None

    def give_up(self, running: RunningContender, error: CannotStart) -> None:
        self.able.remove(running)
        self._send(CannotRun(running.slot, str(error)))
