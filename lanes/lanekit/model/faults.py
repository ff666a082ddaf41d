"""An exception in a kernel's own process, as plain data and as lines for the kernel's author."""

import re
import sys
import traceback
from pathlib import Path

from lanekit.model.errors import (
    BuildError,
    RaisedElsewhere,
    Status,
    Unsupported,
    WrongResult,
    not_measured,
)
from lanekit.model.rows import Row

_LIBRARIES = (str(Path(__file__).parents[1]), f"{sys.prefix}/lib", f"{sys.base_prefix}/lib", "<")
_MOST_FRAMES, _MOST_LINES, _MOST_READ = 4, 16, 1 << 18
# As gcc, clang, nvcc and the linker begin one. The lines that quote the source are indented.
_DIAGNOSTIC = re.compile(r"[0-9)]: (fatal )?error\b|undefined reference to")


def as_fault(error: BaseException) -> Row:
    lost = not_measured(error)
    is_said = isinstance(error, WrongResult | Unsupported | BuildError)
    lines = [] if is_said else [*_frames(error), *_message(error)]
    lines += [lost.note] if lost.fields.get("at_fault") == "environment" else []
    return {"status": lost.status.value, "line": lost.note, "lines": lines}


def from_fault(fault: Row) -> Exception:
    line = str(fault["line"])
    if fault["status"] == Status.FAILED:
        return WrongResult(line)
    if fault["status"] == Status.UNSUPPORTED:
        return Unsupported(line)
    return RaisedElsewhere(line, list(map(str, fault["lines"])))


def compiler_errors(lines: list[str]) -> list[str]:
    """The first errors in a build's log, each with the source that it quotes."""
    kept, is_quoting = [], False
    for line in lines:
        is_quoting = bool(_DIAGNOSTIC.search(line)) or (is_quoting and line.startswith(" "))
        kept += [re.sub(r"^/\S*/", "", line)] if is_quoting else []
    return kept[:_MOST_LINES]


def _frames(error: BaseException) -> list[str]:
    frames = traceback.extract_tb(error.__traceback__)
    authors = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    return [
        f"{Path(frame.filename).name}, line {frame.lineno}, in {frame.name}: {frame.line}"
        for frame in authors[-_MOST_FRAMES:]
    ]


def _message(error: BaseException) -> list[str]:
    lines = "".join(traceback.format_exception_only(error))[:_MOST_READ].splitlines()
    if errors := compiler_errors(lines):
        return [lines[0].partition(": [")[0], *errors]  # the commands follow, as in "[1/2] c++"
    return lines if len(lines) <= _MOST_LINES else [lines[0], "...", *lines[2 - _MOST_LINES :]]
