"""A long check says what it is doing on one line, and leaves no trace."""

import io
import sys
import threading
from functools import partial

import numpy as np
import pytest

import versus
from lanekit.host.status_line import StatusLine
from lanekit.worker.measurement import Measurement
from versus.commands.verdicts import Verdicts

X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(4, 6)


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.was_written = threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        count = super().write(text)
        self.was_written.set()
        return count

    @property
    def line(self):
        """What is on the screen."""
        shown = ""
        for text in self.getvalue().split("\r"):
            shown = text + shown[len(text) :]
        return shown.rstrip()

    def next_line(self):
        self.was_written.clear()
        assert self.was_written.wait(60)
        return self.line


def on(stream, monkeypatch):
    """Make `stream` stderr, with a clock on which a second passes at each look."""
    monkeypatch.setattr(sys, "stderr", stream)
    line = partial(StatusLine, partial(next, iter(range(10**9))))
    monkeypatch.setattr("versus.functions.session.StatusLine", line)
    monkeypatch.setattr("versus.commands.verdicts.StatusLine", line)
    monkeypatch.setattr("versus.functions.progress._REDRAW_S", 0.002)
    monkeypatch.setattr("versus.functions.check._REPEATS_S", 0)
    return stream


def double(x):
    return x * 2


def test_the_line_waits_two_seconds_fits_and_shows_text_as_text(monkeypatch):
    terminal, now_s = on(Terminal(), monkeypatch), [0.0]
    line = StatusLine(lambda: now_s[0])
    line.update("[bold]a\nb\x1b[2J", "a call on " + "宽" * 90, 12)
    now_s[0] = 1.9
    line.draw()
    assert terminal.getvalue() == ""
    now_s[0] = 61
    line.draw()
    assert terminal.line.startswith("1:01  12 probes  [bold]a b  a call on 宽")
    assert len(terminal.line) + terminal.line.count("宽") < 80
    line.update("", "upload", 13)
    line.draw()
    assert terminal.line == "1:01  13 probes  copying inputs"


@pytest.mark.parametrize("ending", [None, KeyboardInterrupt, versus.WrongResult])
def test_a_check_names_its_probe_and_erases_the_line(monkeypatch, ending):
    terminal, lines, threads = on(Terminal(), monkeypatch), [], threading.active_count()

    def kernel(x):
        if not (lines or np.array_equal(x, X)):
            terminal.next_line()  # which may have been begun before this call
            lines.append(terminal.next_line())
            if ending:
                raise ending("stop")
        return x * 2

    if ending:
        with pytest.raises(ending):
            versus.check(kernel, double, (X,))
    else:
        versus.check(kernel, double, (X,))
    assert "  1 probe  a call on " in lines[0]
    assert (terminal.line, threading.active_count()) == ("", threads)


def test_a_pipe_gets_nothing_and_no_thread_is_started(monkeypatch):
    pipe, counts = on(io.StringIO(), monkeypatch), {threading.active_count()}
    versus.check(lambda x: counts.add(threading.active_count()) or x * 2, double, (X,))
    assert (pipe.getvalue(), len(counts)) == ("", 1)


def test_a_notebook_is_shown_the_line(monkeypatch):
    on(type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})(), monkeypatch)
    assert StatusLine().is_visible


def test_compare_shows_its_checks_and_nothing_while_it_times(monkeypatch):
    terminal, lines, threads = on(Terminal(), monkeypatch), [], threading.active_count()
    in_turns, turn = set(), Measurement.turn

    def watched_turn(self, request):
        in_turns.add((terminal.line, threading.active_count()))
        return turn(self, request)

    def mine(x):
        if not lines:
            terminal.next_line()
            lines.append(terminal.next_line())
        return x * 2

    monkeypatch.setattr(Measurement, "turn", watched_turn)
    versus.compare([double, mine], (X,), time_limit=0.01)
    assert lines[0].endswith("0 probes  mine  the first call")
    assert (in_turns, terminal.line) == ({("", threads)}, "")


def test_the_command_shows_its_workload_and_erases_it(monkeypatch):
    terminal = on(Terminal(), monkeypatch)
    verdicts = Verdicts(io.StringIO())
    verdicts.begin("matmul_f32_4096")
    verdicts.idle()
    verdicts.checking(None, "a call on spikes", 3)
    assert terminal.line == "0:02  3 probes  matmul_f32_4096  a call on spikes"
    verdicts.close()
    assert terminal.line == ""
