"""What `versus check` prints: each verdict as it arrives, and then their count."""

from collections import Counter
from collections.abc import Container
from typing import TextIO

from lanekit.host.status_line import StatusLine
from lanekit.model.errors import EXIT_FAILED, EXIT_UNAVAILABLE, Status
from lanekit.model.plan import Box, Contender
from lanekit.model.rows import LEAST_CALLS, Row
from lanekit.model.specs import WorkloadSpec
from lanekit.model.text import plain, wrapped
from lanekit.model.wire import with_type
from versus.runs.progress import Progress

_WORDS = {
    Status.RIGHT: "right",
    Status.FAILED: "WRONG",
    Status.ERROR: "ERROR",
    Status.TIMEOUT: "TIMEOUT",
    Status.UNSUPPORTED: "skipped",
}
_FEW_CALLS = "It is slow, so only {} calls were checked. To look for a race, add --repeat."


class Verdicts(Progress):
    """`gaps` are the (slot, workload) of samples that do not exist, and need no verdict."""

    def __init__(self, out: TextIO, gaps: Container[tuple[int, str]] = ()) -> None:
        self._out, self._gaps, self._has_absent = out, gaps, False
        self._rows: dict[tuple[int, str], Row] = {}  # a later crash can withdraw a result
        self._sizes: dict[tuple[int, str], str] = {}
        self._line, self._workload = StatusLine(), ""

    def begin(self, doing: str) -> None:
        self._workload = doing
        self._line.update(doing, "starting", 0)

    def checking(self, contender: Contender, phase: str, probes: int) -> None:
        self._line.update(self._workload or contender.written, phase, probes)
        self._line.draw()

    def idle(self) -> None:
        self._line.draw()

    def say(self, message: str) -> None:
        self._line.erase()
        super().say(message)

    def close(self) -> None:
        self._line.erase()

    def rows_stored(self, contender: Contender, rows: list[Row]) -> None:
        for row in rows:
            for spec in row.get("workload_specs", ()):
                typed = with_type(WorkloadSpec, spec)
                self._sizes[contender.slot, typed.name] = typed.chosen_sizes
            if not (row.get("meta") or (contender.slot, row["workload"]) in self._gaps):
                key = contender.slot, row["workload"]
                self._rows[key], sizes = row, self._sizes.get(key, "")
                heading = f"{_WORDS[Status(row['status'])]:8}{contender.written}  {row['workload']}"
                self._print(heading, sizes and f"At {sizes}.", _notes_on(row))

    def cannot_run(self, contender: Contender, where: str, cause: str) -> None:
        self._absent(contender.written, cause)

    def box_lost(self, box: Box, cause: str) -> None:
        self._absent(str(box), cause)

    def conclude(self, summary: list[str]) -> int:
        """Print the count and the `summary`, and return the exit status."""
        rows = self._rows.values()
        counts = Counter(Status(row["status"]) for row in rows)
        tally = [f"{counts[s]} {word.lower()}" for s, word in _WORDS.items() if counts[s]]
        lacking = sum(row.get("at_fault") in ("environment", "memory") for row in rows)
        faults = counts.total() - counts[Status.RIGHT] - counts[Status.UNSUPPORTED] - lacking
        checked = faults + counts[Status.RIGHT]
        count = ", ".join(tally) if checked else "Nothing could be checked"
        print(f"\n{count}.", file=self._out)
        for sentence in summary:
            print(*wrapped(sentence), sep="\n", file=self._out)
        if faults:
            return EXIT_FAILED
        return EXIT_UNAVAILABLE if self._has_absent or lacking or not checked else 0

    def _absent(self, name: str, cause: str) -> None:
        self._has_absent = True
        self._print(f"{'ERROR':8}{name} cannot run", cause)

    def _print(self, heading: str, *notes: str) -> None:
        indent = " " * 10
        lines = [line for note in notes for line in wrapped(note, first=indent, rest=indent)]
        self._line.erase()
        self.begin("")
        print(plain(heading), *lines, sep="\n", file=self._out, flush=True)


def _notes_on(row: Row) -> str:
    if row["status"] != Status.RIGHT:
        return str(row["note"])
    notes = [f"{flag['name']}: {flag['cause']} {flag['remedy']}" for flag in row["flags"]]
    if row["calls_checked"] < LEAST_CALLS:
        notes.append(_FEW_CALLS.format(row["calls_checked"]))
    return " ".join(notes)
