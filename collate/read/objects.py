"""Finding JSON objects among banners, colour codes, launcher prefixes and pretty-printing.

The hazard is to pass over a damaged row as noise. So whatever is not a whole object, and looks
like any part of a row, is reported as lost.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from jiter import from_json

from collate.read.lines import LONGEST_LINE, Unreadable
from collate.read.log import Log

# (line number, launcher's prefix, object, its text)
Found = tuple[int, str, dict[str, Any], bytes]

_ESCAPES = re.compile(rb"\x1b(?:\[[0-9;?]*[ -/]*[@-~]|\][^\x07\x1b]{0,512}(?:\x07|\x1b\\)|\(B)")
_INVISIBLE = re.compile(rb"^(?:\xef\xbb\xbf)+|\x1a$")
_PREFIX = re.compile(rb" {0,8}([\w.@-]{1,255}): (?=\s*(?:[\[\]{}\"]|[-\d]))")  # pdsh, srun --label
_OPENING = re.compile(rb'\{\s*(?:"|$)')
_ROW_START = re.compile(rb'\{\s*"schema"\s*:')
_PART_OF_ROW = re.compile(
    rb'"schema"\s*:\s*(?:"(?:a|ac|acc|accy\S*)?)?$|"accy\.versus|"(?:workload|system|metric|stream_id|moved_bytes|\w+_ns)"\s*:'
)
_BROKEN_OBJECT = re.compile(rb"\{(?!')[^}]*\}?")  # not a Python dict, nor braces in a sentence
_TOKENS = re.compile(rb'"(?:[^"\\]|\\.)*"?|[\[{]|[\]}]', re.DOTALL)
_COLUMN = re.compile(r" at line (\d+) column (\d+)$")
_BAD_BYTE = re.compile(rb"\\x[0-9a-f]{2}")  # as lines.py writes one
_BETWEEN_ROWS = b" \t\r,[]"
_MOST_TRIES = 50  # damaged objects in one line, or rows open at once, before giving up on them


def parse(text: bytes) -> Any:
    return from_json(text, allow_inf_nan=False, catch_duplicate_keys=True)


@dataclass
class _Pending:
    """An object that spans lines."""

    first_line: int
    text: bytearray = field(default_factory=bytearray)
    depth: int = 0


class Scanner:
    def __init__(self, file: str, log: Log) -> None:
        self._file, self._log = file, log
        self._pending: dict[str, _Pending] = {}
        self.saw_row_text = False  # if never, the file is about something else

    def scan(self, lines: Iterable[bytes | None]) -> Iterator[Found]:
        number = 0
        try:
            for number, line in enumerate(lines, 1):
                if line is None:
                    self._lose(number, "the line is longer than 16 MB; write one row a line", True)
                    continue
                if not self._pending:
                    # Catching repeated keys is slow; one colon for each key rules them out.
                    flat = 91 not in line  # no "["
                    try:
                        value = from_json(line, allow_inf_nan=False, catch_duplicate_keys=not flat)
                        if flat and type(value) is dict and line.count(58) != len(value):  # ":"
                            value = parse(line)
                    except ValueError:
                        value = None
                    if type(value) is dict:
                        yield number, "", value, line
                        continue
                yield from self._untidy(number, line.removesuffix(b"\n"))
        except Unreadable as error:
            self._lose(number + 1, str(error), True)
        for prefix in list(self._pending):
            self._abandon(prefix)

    def noise(self, number: int) -> None:
        self._log.noisy_lines += 1
        self._log.first_noise = self._log.first_noise or f"{self._file}:{number}"

    def _untidy(self, number: int, line: bytes) -> Iterator[Found]:
        text = _ESCAPES.sub(b"", line) if b"\x1b" in line else line
        noisy, prefix = text is not line, ""
        text = _INVISIBLE.sub(b"", text)
        if match := _PREFIX.match(text):
            noisy, prefix, text = True, match[1].decode(), text[match.end() :]
        if prefix in self._pending and _ROW_START.search(text):
            self._abandon(prefix)
        if pending := self._pending.get(prefix):
            yield from self._continue(prefix, pending, text)
        else:
            noisy |= yield from self._objects_in(number, prefix, text)
        if noisy:
            self.noise(number)

    def _objects_in(self, number: int, prefix: str, text: bytes) -> Any:
        """Yield the objects that begin on this line, and return whether it holds other text."""
        at, noisy, damaged = 0, False, 0
        while damaged < _MOST_TRIES:
            opening = _OPENING.search(text, at)
            start = opening.start() if opening else len(text)
            if before := text[at:start].strip(_BETWEEN_ROWS):
                if _PART_OF_ROW.search(before) or _BROKEN_OBJECT.fullmatch(before):
                    self._lose(number, _damage(before), bool(_PART_OF_ROW.search(before)))
                    break
                noisy = True
            if opening is None:
                break
            end, depth = _end_of_value(text, start, 0)
            if end is None and _may_continue(text, start) and len(self._pending) < _MOST_TRIES:
                self._pending[prefix] = _Pending(number, bytearray(text[start:]), depth)
                break
            try:
                yield number, prefix, parse(text[start:end]), text[start:end]
                at = end or len(text)
            except ValueError:
                following = _ROW_START.search(text, start + 1)  # a cut row, then a whole one
                at = following.start() if following else len(text)
                piece, damaged = text[start:at], damaged + 1
                self._lose(number, _damage(piece), bool(_PART_OF_ROW.search(piece)))
        return noisy

    def _continue(self, prefix: str, pending: _Pending, text: bytes) -> Iterator[Found]:
        end, pending.depth = _end_of_value(text, 0, pending.depth)
        pending.text += b"\n" + text[:end]
        if end is None and len(pending.text) <= LONGEST_LINE:
            return
        try:
            whole = bytes(pending.text)
            value = parse(whole)
        except ValueError:
            self._abandon(prefix)
        else:
            del self._pending[prefix]
            yield pending.first_line, prefix, value, whole
        if end is not None:
            last_line = pending.first_line + pending.text.count(b"\n")
            yield from self._objects_in(last_line, prefix, text[end:])

    def _abandon(self, prefix: str) -> None:
        pending = self._pending.pop(prefix)
        text = bytes(pending.text)
        self._lose(pending.first_line, _damage(text), bool(_PART_OF_ROW.search(text)))

    def _lose(self, number: int, cause: str, surely_ours: bool) -> None:
        self.saw_row_text |= surely_ours
        self._log.lose(self._file, number, cause)


def _end_of_value(text: bytes, start: int, depth: int) -> tuple[int | None, int]:
    """Where the brackets close, or None and the depth that is left open."""
    for token in _TOKENS.finditer(text, start):
        first = text[token.start()]
        depth += (first in b"[{") - (first in b"]}")
        if depth == 0:
            return token.end(), 0
        if depth > 1000:  # the parser refuses it anyway
            return len(text), 0
    return None, depth


def _may_continue(text: bytes, start: int) -> bool:
    """Pretty-printers break the line straight after an object's opening brace."""
    return text[start + 1 :].strip() == b""


def _damage(text: bytes) -> str:
    if not text.startswith(b"{"):
        return "only part of a row is here; other output may have cut into it"
    try:
        parse(text)
    except ValueError as error:
        message = _COLUMN.sub(r" (column \2)" if b"\n" not in text else "", str(error))
    else:
        return "the row is damaged"
    if "escape" in message and _BAD_BYTE.search(text):
        return "the text is not UTF-8; save the file as UTF-8"
    if re.search(rb"[:,\[]\s*-?(NaN|Infinity|nan|inf)\b", text) and "EOF" not in message:
        return "NaN and Infinity are not JSON; leave the field out or write null"
    for sign, cause in (
        ("EOF", "the row is cut short; the run or the copy was interrupted"),
        ("duplicate key", f"{message.removeprefix('Detected ')}; write each field once"),
        ("recursion", "the nesting is too deep for a row"),
    ):
        if sign in message:
            return cause
    return f"not valid JSON: {message}"
