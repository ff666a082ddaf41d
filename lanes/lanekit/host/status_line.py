"""One line on stderr that says what a long check is doing, and is erased afterwards."""

import contextlib
import os
import sys
import time
import unicodedata
from collections.abc import Callable

from lanekit.model.text import counted, plain

_QUIET_S = 2.0  # a shorter check shows nothing
_COLUMNS = 80
_WORDS = {"upload": "copying inputs", "download": "reading results", "verify": "checking results"}


class StatusLine:
    """It draws nothing unless stderr is a terminal or a notebook."""

    def __init__(self, now_s: Callable[[], float] = time.monotonic) -> None:
        self._stream, self._now_s, self._began_s = sys.stderr, now_s, now_s()
        self._shown, self._is_terminal = "", False
        with contextlib.suppress(AttributeError, OSError, ValueError):  # it is missing or closed
            self._is_terminal = self._stream.isatty()
        is_notebook = any(c.__module__.startswith("ipykernel.") for c in type(self._stream).__mro__)
        self.is_visible = self._is_terminal or is_notebook
        self.update("", "starting", 0)

    def update(self, subject: str, phase: str, probes: int) -> None:
        """Only `draw` writes, so this is cheap."""
        self._state = subject, phase, probes

    def draw(self) -> None:
        elapsed_s = self._now_s() - self._began_s
        if not self.is_visible or elapsed_s < _QUIET_S:
            return
        (subject, phase, probes), room = self._state, self._room()
        minutes, seconds = divmod(int(elapsed_s), 60)
        parts = [f"{minutes}:{seconds:02}", counted(probes, "probe")]
        parts += [_cut(plain(subject), room * 2 // 5), plain(_WORDS.get(phase, phase))]
        text = _cut("  ".join(filter(None, parts)), room)
        if text != self._shown:
            width, self._shown = min(_width(self._shown), room), text
            self._write(f"\r{text}{' ' * (width - _width(text))}")

    def erase(self) -> None:
        if self._shown:  # across the whole width, since a terminal echoes Ctrl-C after the text
            self._write(f"\r{' ' * (self._room() + 2)}\r")
            self._shown = ""

    def _room(self) -> int:
        """A line that wraps cannot be drawn over. Two columns are left for "^C", and one spare."""
        columns = _COLUMNS
        if self._is_terminal:
            with contextlib.suppress(AttributeError, OSError, ValueError):
                columns = os.get_terminal_size(self._stream.fileno()).columns or _COLUMNS
        return min(columns, _COLUMNS) - 3

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError, ValueError):  # a lost terminal must not fail a check
            self._stream.write(text)
            self._stream.flush()


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _cut(text: str, columns: int) -> str:
    if _width(text) <= columns:
        return text
    text = text[:columns]
    while text and _width(text) > columns - 3:
        text = text[:-1]
    return f"{text}..."
