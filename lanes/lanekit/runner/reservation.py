"""The hardware that a run holds on one box, from before its first worker to its end."""

from lanekit.host.gpus import MACHINE, Hardware
from lanekit.host.lock import HardwareLock
from lanekit.model.agent_messages import Note
from lanekit.model.flags import Flag, flag
from lanekit.model.plan import Plan
from lanekit.runner.connection import Connection


class Reservation:
    def __init__(self, plan: Plan, connection: Connection) -> None:
        self._connection, self._lock = connection, HardwareLock()
        self._owner, self._may_wait = f"versus run {plan.run}", plan.wait
        self.hardware: Hardware = frozenset()  # in use, whether it is held or shared
        self.flags: list[Flag] = []  # for all rows from now on

    @property
    def is_whole(self) -> bool:
        return self.hardware >= MACHINE

    def add(self, hardware: Hardware) -> bool:
        """Return False if it is taken. Nothing is then held, so `wait` or `share`."""
        self.hardware |= hardware
        if self.flags or self._lock.covers(self.hardware):
            return True
        return self._lock.acquire(self._owner, self.hardware)

    def wait(self) -> None:
        """No worker may be alive, for it would sit on a device that this run does not hold."""
        is_said = False
        while not self.add(frozenset()):
            if not self._may_wait or self._owner in self._lock.rivals:
                self.share()
                return
            if not is_said:
                rival = self._lock.rivals[0]
                self._connection.send(
                    Note(f"waiting for {rival} to end (--no-wait measures anyway)")
                )
            is_said = True
            self._connection.sleep(0.25)

    def share(self) -> None:
        rivals = self._lock.rivals
        other = "another box of this run" if self._owner in rivals else rivals[0]
        self.flags = [flag("busy", f"this machine was also measuring for {other}")]
        self._connection.send(Note(f"sharing the machine with {other}; the rows are flagged"))

    def keep_only(self, hardware: Hardware) -> None:
        """Free the cards that were expected, and are not in use."""
        if hardware < self.hardware:
            self.hardware = hardware
            if not self.flags:
                self._lock.acquire(self._owner, hardware)
