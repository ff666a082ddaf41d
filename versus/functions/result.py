"""What `versus.compare` returns."""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from collate.analysis.compare import DEFAULT_MARGIN
from collate.analysis.results import Results
from collate.read.sources import read_rows
from collate.render import notebook
from collate.render.formats import BY_SUFFIX, PICTURES, as_bytes
from collate.render.view import View
from lanekit.host.files import write_atomically
from lanekit.model.errors import Status, UsageError, WrongResult
from lanekit.model.rows import to_line
from versus.functions.contest import Contest

# It looks after every round, so each look must be far stricter than one 95% interval.
_ALPHA_OF_A_LOOK = 0.002
_FEWEST_ROUNDS_TO_DECIDE = 5


class Undecided(AssertionError):
    """The time ran out with the limit still inside the interval."""


@dataclass(frozen=True)
class Entry:
    """One contender. `ratio` is its time over the baseline's, between `low` and `high`."""

    status: str  # ok, failed for a wrong result, or error
    note: str
    median_ns: int | None
    ratio: float | None
    low: float | None
    high: float | None
    verdict: str | None  # faster, slower, same or unclear
    flags: tuple[str, ...] = ()  # their names, as in the table


class Compared(Mapping[str, Entry]):
    """The entries by name. It prints as a table."""

    def __init__(self, contest: Contest, deciding_s: float) -> None:
        self._contest, self._deciding_s = contest, deciding_s
        self._collate()

    def __getitem__(self, name: str) -> Entry:
        if name not in self._entries:
            raise KeyError(f"there is no contender {name!r}; choose from {', '.join(self)}")
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        from collate.render import table

        return table.render(self._view).rstrip("\n")

    def _repr_html_(self) -> str:
        return notebook.render(self._view)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a chart to a .png or .svg file. Any other gets the rows, for `versus collate`."""
        form = BY_SUFFIX.get(Path(path).suffix.lower())
        data = as_bytes(self._view, form) if form and form in PICTURES else self._text
        try:
            write_atomically(Path(path).expanduser(), data)
        except OSError as error:  # which would name the temporary file
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None

    def assert_not_slower(self, name: str, percent: float, time_limit: float | None = None) -> None:
        """Raise AssertionError if `name` is more than `percent` slower than the baseline.

        It samples until it can tell, and raises Undecided if it cannot within `time_limit` seconds.
        """
        __tracebackhide__ = True  # pytest then shows the caller's line
        check_number("percent", percent, above=-100)
        limit_s = self._deciding_s if time_limit is None else time_limit
        check_number("time_limit", limit_s)
        limit, baseline = 1 + percent / 100, self._contest.names[0]
        self._require_a_time(name)
        self._require_a_time(baseline)
        if name == baseline:
            raise UsageError(f"{name} is the baseline; name another contender")

        def is_decided() -> bool:
            low, high = self._interval(name)
            return bool(self._contest.lost.keys() & {name, baseline}) or not low <= limit < high

        if not is_decided():
            self._contest.measure(is_decided, limit_s)
            self._collate()
            self._require_a_time(name)
            self._require_a_time(baseline)
        low, high = self._interval(name)
        took = f"{name} takes {self[name].ratio:.3f}× the time of {baseline}"
        if low > limit:
            raise AssertionError(f"{took}, and at least {low:.3f}×; the limit is {limit:g}×")
        if high > limit:
            raise Undecided(
                f"{took}, but after {self._contest.rounds} rounds it may still be on either side "
                f"of {limit:g}×. Raise time_limit or percent, or quiet the machine"
            )

    def _interval(self, name: str) -> tuple[float, float]:
        estimate = self._contest.estimate(name)
        if estimate is None or self._contest.rounds < _FEWEST_ROUNDS_TO_DECIDE:
            return 0.0, math.inf
        return estimate.interval(_ALPHA_OF_A_LOOK) or (0.0, math.inf)

    def _require_a_time(self, name: str) -> None:
        __tracebackhide__ = True
        entry = self[name]
        if entry.status != Status.OK:
            fault = WrongResult if entry.status == Status.FAILED else AssertionError
            raise fault(f"{name} has no time: {entry.note}")

    def _collate(self) -> None:
        self._text = b"".join(map(to_line, self._contest.rows()))
        self._view = View(Results(read_rows(self._text)), None, None, DEFAULT_MARGIN)
        (line,) = self._view.reports()[0].lines
        self._entries = {
            name: Entry(
                status=cell.status,
                note=cell.note,
                median_ns=cell.median_ns,
                ratio=against.ratio,
                low=against.low,
                high=against.high,
                verdict=against.verdict,
                flags=tuple(flag["name"] for flag in cell.flags),
            )
            for name, cell, against in zip(self._contest.names, line.cells, line.comparisons)
        }


def check_number(name: str, value: object, above: float = 0) -> None:
    if isinstance(value, bool) or not (isinstance(value, int | float) and above < value < math.inf):
        raise UsageError(f"{name} is a number above {above:g}, not {value!r}")
