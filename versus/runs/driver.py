"""Running a plan on all its boxes at once, and keeping what comes back."""

from __future__ import annotations

import base64
import contextlib
from collections import Counter
from pathlib import PurePath

from lanekit.host.console import say
from lanekit.host.pipes import Message
from lanekit.host.suspension import Suspended, Suspension
from lanekit.model.errors import EXIT_FAILED, EXIT_UNAVAILABLE, UsageError
from lanekit.model.rows import Row, Stream
from versus.runs.contenders import Box, Entry
from versus.runs.folder import RunFolder
from versus.runs.foreign import adopt
from versus.runs.lanes import SYSTEMS
from versus.runs.link import Link, messages
from versus.runs.progress import Progress


class Driver:
    def __init__(self, folder: RunFolder, stall_s: float) -> None:
        self._folder, self._stall_s = folder, stall_s
        self._left: Counter[Box] = Counter()
        self._foreign_metas: dict[int, Row] = {}
        self.status = 0

    def run(self) -> None:
        """Ctrl-Z is an interruption and a resumption, so that no sample spans the pause."""
        with Suspension() as suspension:
            while True:
                try:
                    return self._measure_what_is_left(suspension)
                except Suspended:
                    say("Suspended. The machine is free, and `fg` goes on from here.")
                    suspension.stop()
                    self.status = 0

    def _measure_what_is_left(self, suspension: Suspension) -> None:
        boxes: dict[Box, list[Entry]] = {}
        for entry in self._folder.entries:
            boxes.setdefault(entry.box, []).append(entry)
        links = []
        for box, entries in boxes.items():
            plan = self._folder.remaining(entries)
            self._left[box] = plan.rounds * len(plan.workloads) - len(plan.done)
            if self._left[box]:
                links.append(Link(box, entries, plan, self._stall_s))
        self._progress = Progress(self._left.total())
        with contextlib.ExitStack() as stack:
            stack.callback(self._folder.discard_partial_files)
            stack.callback(self._progress.close)
            for link, message in stack.enter_context(contextlib.closing(messages(links))):
                if link:
                    self._handle(link, message)
                else:
                    self._progress.idle()
                suspension.check()

    def _handle(self, link: Link, message: Message) -> None:
        where = "" if link.box.is_here else f"{link.box}: "
        if "usage" in message:
            raise UsageError(where + message["usage"])
        if text := message.get("note") or message.get("stderr"):
            self._progress.say(where + text)
        if at := message.get("at"):
            self._progress.begin(f"{where}round {at['round'] + 1}, {at['workload']}")
        if "results" in message:
            self._record([(result["slot"], result["rows"]) for result in message["results"]])
        if "foreign" in message:
            slot = message["foreign"]["pairing"]["slot"]
            contender = self._folder.entries[slot].contender
            last_meta = self._foreign_metas.get(slot)
            rows = adopt(message["foreign"], contender, last_meta, self._folder.plan.workloads)
            self._foreign_metas[slot] = rows[0]
            self._record([(slot, rows)])
        if "file" in message:
            data = base64.b64decode(message["data"])
            self._folder.keep(
                message["slot"], message["file"], message["offset"], data, message["last"]
            )
        if "finished" in message:
            self._left[link.box] -= 1
            self._progress.advance()
        if "unavailable" in message:
            self._unavailable(self._folder.entries[message["slot"]], where, message["unavailable"])
        if "ended" in message:
            self._progress.drop(self._left[link.box])
            if fault := message["ended"]:
                self._progress.say(f"{link.box}: {fault}")
                self._fail(EXIT_FAILED if message["greeted"] else EXIT_UNAVAILABLE)
                what = "was lost" if message["greeted"] else "did not start"
                for entry in filter(self._folder.takes_part, link.entries):
                    self._hold_place(entry, f"{what}: {fault}")

    def _record(self, results: list[tuple[int, list[Row]]]) -> None:
        self._folder.append(results)
        for slot, rows in results:
            for row in rows:
                if row.get("status", "ok") not in ("ok", "unsupported"):
                    name = self._folder.entries[slot].contender.written
                    self._progress.say(
                        f"{name}, {row['workload']}: {row['status']}: {row.get('note', '')}"
                    )

    def _unavailable(self, entry: Entry, where: str, cause: str) -> None:
        if not self._folder.takes_part(entry):
            self._progress.say(f"{where}leaving out {entry.contender.written}: {cause}")
            return
        self._progress.say(f"{where}{entry.contender.written} cannot run: {cause}")
        self._fail(EXIT_UNAVAILABLE)
        self._hold_place(entry, f"did not start: {cause}")

    def _fail(self, status: int) -> None:
        self.status = max(self.status, status)

    def _hold_place(self, entry: Entry, detail: str) -> None:
        """Store why a contender has no more rows. If it has none, this gives it a column."""
        contender, plan = entry.contender, self._folder.plan
        stem = PurePath(contender.script or "").stem
        meta = {"system": SYSTEMS.get(stem, stem) or contender.written, "label": contender.written}
        stream = Stream({**meta, "device": "unknown", "detail": detail})
        pairing = {"run": plan.run, "round": 0, "slot": contender.slot, "mode": "processes"}
        pairing |= {"box": contender.box, "contender": contender.written, "absent": True}
        self._folder.append([(contender.slot, [stream.meta_row(plan.workloads, pairing=pairing)])])
