"""Progress on stderr: a live bar on a terminal, plain lines otherwise."""

import math
import sys
import time

from lanekit.host.console import say
from lanekit.model.plan import Box, Contender
from lanekit.model.rows import Row
from lanekit.model.text import plain

_REDRAW_S = 1.0  # drawing takes CPU time from the workers
_PRINT_S = 5.0  # between plain lines, where rounds may be hundreds


class Progress:
    """What a run tells its user as it goes. This one tells only of faults, on stderr."""

    def say(self, message: str) -> None:
        say(message)

    def rows_stored(self, contender: Contender, rows: list[Row]) -> None:
        for row in rows:
            if row.get("status", "ok") not in ("ok", "unsupported"):
                where = f"{contender.written}, {row['workload']}"
                self.say(f"{where}: {row['status']}: {row.get('note', '')}")

    def cannot_run(self, contender: Contender, where: str, cause: str) -> None:
        self.say(f"{where}{contender.written} cannot run: {cause}")

    def box_lost(self, box: Box, cause: str) -> None:
        self.say(f"{box}: {cause}")

    def begin(self, doing: str) -> None: ...
    def checking(self, contender: Contender, phase: str, probes: int) -> None: ...
    def advance(self) -> None: ...
    def drop(self, count: int) -> None: ...
    def idle(self) -> None: ...
    def close(self) -> None: ...


class CountedProgress(Progress):
    def __init__(self, total: int) -> None:
        self._total, self._done, self._doing = total, 0, "starting"
        self._drawn = time.monotonic()
        self._first_done_at: float | None = None
        self._live = None
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live

            self._live = Live(
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
            self._draw()

    def begin(self, doing: str) -> None:
        self._doing = plain(doing)
        if self._live:
            self._draw()
        else:
            self._print(doing)

    def advance(self) -> None:
        self._done += 1
        self._first_done_at = self._first_done_at or time.monotonic()

    def drop(self, count: int) -> None:
        self._total -= count

    def idle(self) -> None:
        if self._live and time.monotonic() - self._drawn > _REDRAW_S:
            self._draw()

    def say(self, message: str) -> None:
        if self._live:
            self._live.console.print(plain(message), markup=False, highlight=False, emoji=False)
        else:
            say(message)

    def close(self) -> None:
        if self._live:
            self._live.stop()

    def _print(self, doing: str) -> None:
        say(f"[{self._done + 1}/{self._total}] {doing}{self._remaining()}")

    def _state(self) -> tuple[float, float, str]:
        """How much is done, of how much, and that in words."""
        return self._done, self._total, f"{self._done}/{self._total}{self._remaining()}"

    def _remaining(self) -> str:
        if self._done < 2 or self._first_done_at is None:
            return ""
        pace_s = (time.monotonic() - self._first_done_at) / (self._done - 1)  # start-up left out
        minutes, seconds = divmod(round(pace_s * (self._total - self._done)), 60)
        return f", {minutes}:{seconds:02} left"

    def _draw(self) -> None:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        assert self._live
        line = Table.grid(padding=(0, 1))
        done, total, words = self._state()
        text = Text(f"{words}  {self._doing}", no_wrap=True)
        line.add_row(ProgressBar(max(total, 1), done, width=16), text)
        self._live.update(line, refresh=True)
        self._drawn = time.monotonic()


class TimedProgress(CountedProgress):
    """Progress of an open-ended run, measured against its time limit."""

    def __init__(self) -> None:
        self._began, self._limit_s, self._printed = time.monotonic(), 0.0, -math.inf
        super().__init__(0)

    def set_clock(self, spent_s: float, limit_s: float) -> None:
        self._began, self._limit_s = time.monotonic() - spent_s, limit_s

    def _print(self, doing: str) -> None:
        if time.monotonic() - self._printed > _PRINT_S:
            self._printed = time.monotonic()
            say(f"[{self._state()[2]}] {doing}")

    def _state(self) -> tuple[float, float, str]:
        spent_s = time.monotonic() - self._began
        if spent_s > self._limit_s:  # before the box starts, or in a required round past the limit
            return self._limit_s, self._limit_s, f"{spent_s:.0f} s"
        return spent_s, self._limit_s, f"{spent_s:.0f} s of at most {self._limit_s:.0f}"
