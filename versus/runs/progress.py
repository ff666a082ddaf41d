"""Progress on stderr: a live bar on a terminal, plain lines otherwise."""

import sys
import time

from lanekit.host.console import say
from lanekit.model.text import plain

_REDRAW_S = 1.0  # drawing takes CPU time from the workers


class Progress:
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
            say(f"[{self._done + 1}/{self._total}] {doing}{self._remaining()}")

    def advance(self, count: int = 1) -> None:
        self._done += count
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
        text = Text(f"{self._done}/{self._total}{self._remaining()}  {self._doing}", no_wrap=True)
        line.add_row(ProgressBar(max(self._total, 1), self._done, width=16), text)
        self._live.update(line, refresh=True)
        self._drawn = time.monotonic()
