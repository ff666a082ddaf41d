"""The progress of a check in this process. A thread draws it, since one call can take minutes."""

import contextlib
import threading
from collections.abc import Iterator

from lanekit.authoring.phases import Phases
from lanekit.host.status_line import StatusLine

_REDRAW_S = 0.5


class CheckProgress:
    """The thread exists only between `show` and `hide`, so it cannot disturb any timing."""

    def __init__(self, line: StatusLine, is_wanted: bool = True) -> None:
        self._is_wanted = is_wanted and line.is_visible
        self._line, self._stop = line, threading.Event()
        self._thread: threading.Thread | None = None

    def phases(self, subject: str = "") -> Phases:
        return Phases(lambda phase: self._line.update(subject, phase.name, phase.probes))

    def show(self) -> None:
        self._line.update("", "running the reference", 0)  # which comes before the first phase
        if self._is_wanted and not self._thread:
            self._stop = threading.Event()
            self._thread = threading.Thread(target=self._draw, args=[self._stop], daemon=True)
            self._thread.start()

    def hide(self) -> None:
        """It may be called again, as after an interruption."""
        self._stop.set()
        if self._thread and self._thread.is_alive():
            self._thread.join()
        self._thread = None
        self._line.erase()

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        self.show()
        try:
            yield
        finally:
            self.hide()

    def _draw(self, stop: threading.Event) -> None:
        while not stop.wait(_REDRAW_S):
            self._line.draw()
