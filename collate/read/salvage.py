"""Salvaging objects from among banners, colour codes, launcher prefixes and pretty-printing.

A tidy file never comes here. A damaged row must never be skipped as noise, so whatever is
not a whole object, and looks like any part of a row, is reported as lost.
"""

import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field

from collate.read.lines import LONGEST_LINE
from collate.read.log import FileLog
from collate.read.parsing import Found, parse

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
_BETWEEN_ROWS = b" \t\r,[]"
_MOST_TRIES = 50  # damaged objects in one line, or rows open at once, before giving up on them


@dataclass
class _Pending:
    """An object that spans lines."""

    first_line: int
    text: bytearray = field(default_factory=bytearray)
    depth: int = 0


class Salvager:
    def __init__(self, log: FileLog) -> None:
        self._log = log
        self.unfinished: dict[str, _Pending] = {}  # by prefix; any later line may belong to one

    def finish(self) -> None:
        for prefix in list(self.unfinished):
            self._abandon(prefix)

    def objects_from(self, number: int, line: bytes) -> Iterator[Found]:
        line = line.removesuffix(b"\n")
        text = _ESCAPES.sub(b"", line) if b"\x1b" in line else line
        noisy, prefix = text is not line, ""
        text = _INVISIBLE.sub(b"", text)
        if match := _PREFIX.match(text):
            noisy, prefix, text = True, match[1].decode(), text[match.end() :]
        if prefix in self.unfinished and _ROW_START.search(text):
            self._abandon(prefix)
        if pending := self.unfinished.get(prefix):
            yield from self._continue(prefix, pending, text)
        else:
            noisy |= yield from self._objects_in(number, prefix, text)
        if noisy:
            self._log.add_noise(number)

    def _objects_in(self, number: int, prefix: str, text: bytes) -> Generator[Found, None, bool]:
        """Yield the objects that begin on this line, and return whether it holds other text."""
        at, noisy, damaged = 0, False, 0
        while damaged < _MOST_TRIES:
            opening = _OPENING.search(text, at)
            start = opening.start() if opening else len(text)
            if before := text[at:start].strip(_BETWEEN_ROWS):
                if _PART_OF_ROW.search(before) or _BROKEN_OBJECT.fullmatch(before):
                    self._lose(number, before)
                    break
                noisy = True
            if opening is None:
                break
            end, depth = _end_of_value(text, start, 0)
            if end is None and _may_continue(text, start) and len(self.unfinished) < _MOST_TRIES:
                self.unfinished[prefix] = _Pending(number, bytearray(text[start:]), depth)
                break
            try:
                yield number, prefix, parse(text[start:end]), text[start:end]
                at = end or len(text)
            except ValueError:
                following = _ROW_START.search(text, start + 1)  # a cut row, then a whole one
                at = following.start() if following else len(text)
                damaged += 1
                self._lose(number, text[start:at])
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
            del self.unfinished[prefix]
            yield pending.first_line, prefix, value, whole
        if end is not None:
            last_line = pending.first_line + pending.text.count(b"\n")
            yield from self._objects_in(last_line, prefix, text[end:])

    def _abandon(self, prefix: str) -> None:
        pending = self.unfinished.pop(prefix)
        self._lose(pending.first_line, bytes(pending.text))

    def _lose(self, number: int, text: bytes) -> None:
        self._log.lose(number, _damage(text), surely_a_row=bool(_PART_OF_ROW.search(text)))


def _end_of_value(text: bytes, start: int, depth: int) -> tuple[int | None, int]:
    """Where the brackets close, or None and the depth that is left open."""
    for token in _TOKENS.finditer(text, start):
        first = text[token.start()]
        if first in b"[{":
            depth += 1
        elif first in b"]}":
            depth -= 1
        if depth == 0:
            return token.end(), 0
        if depth > 1000:  # the parser refuses it anyway
            return len(text), 0
    return None, depth


def _may_continue(text: bytes, start: int) -> bool:
    """Pretty-printers break the line straight after an object's opening brace."""
    return text[start + 1 :].strip() == b""


def _damage(text: bytes) -> str:
    """Why `text` is no row. jiter raises only ValueError, so the cause is in its message."""
    if not text.startswith(b"{"):
        return "only part of a row is here; other output may have cut into it"
    try:
        parse(text)
    except ValueError as error:
        message = _COLUMN.sub(r" (column \2)" if b"\n" not in text else "", str(error))
    else:
        return "the row is damaged"
    if re.search(rb"[:,\[]\s*-?(NaN|Infinity|nan|inf)\b", text) and "EOF" not in message:
        return "NaN and Infinity are not JSON; leave the field out or write null"
    for sign, cause in (
        ("EOF", "the row is cut short; the run or the copy was interrupted"),
        ("duplicate key", f"{message.removeprefix('Detected ')}; write each field once"),
        ("recursion", "the nesting is too deep for a row"),
        ("unicode", "the text is not UTF-8; save the file as UTF-8"),
    ):
        if sign in message:
            return cause
    return f"not valid JSON: {message}"
