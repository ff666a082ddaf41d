"""Removing known secrets from text, however it was quoted or cut on its way."""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

REDACTED = "<redacted>"
Value = TypeVar("Value")

_SHORTEST = 4  # a shorter value cannot be told from ordinary text
_SHORTEST_PART = 8  # the shortest piece of a truncated secret that is removed
_WORD = re.compile(r"[A-Za-z]{1,12}|\d{1,10}|.{1,5}")  # may occur by chance
_HAS_COMMON_ENDS = re.compile(r"^[/~.][\w./~-]*$|://|\n")  # a path, a URL or a PEM file
_JSON_STRING = re.compile(r'("(\w+)"\s*:\s*)?("(?:[^"\\\n]|\\.)*")(?!\s*:)|"(?:[^"\\\n]|\\.)*"')
_QUOTINGS: tuple[Callable[[str], str], ...] = (
    lambda text: repr(text)[1:-1],
    lambda text: repr(f'{text}"')[1:-2],  # within text that has both kinds of quote
    lambda text: ascii(text)[1:-1],
    lambda text: repr(os.fsencode(text))[2:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: shlex.quote(f" {text}")[2:-1],
    lambda text: quote(os.fsencode(text)),
    lambda text: quote(os.fsencode(text), safe=""),
    lambda text: quote_plus(os.fsencode(text)),
    lambda text: " ".join(text.split()),
)
# Rows are joined and judged by these fields, which hold no message or setting.
_IDENTIFIERS = frozenset({
    "schema", "system", "workload", "metric", "status", "oracle", "timer", "math", "at_fault",
    "error_bound", "stream_id", "pair", "run", "planned", "workload_specs", "problem", "host",
    "started", "device_type", "versions", "packages", "commits", "source", "loaded_code",
    "fingerprints", "base64",
})  # fmt: skip
# These fields tell columns apart, so a plain word that happens to equal a secret stays in them.
_SETTINGS = frozenset({"config", "label", "pairing", "device", "machine", "name"})


class Secrets:
    def __init__(self, values: Iterable[str]) -> None:
        pieces = {piece.strip() for value in values for piece in (value, *value.splitlines())}
        self.values = frozenset(p for p in pieces if len(p) >= _SHORTEST and p not in REDACTED)
        words = set(filter(_WORD.fullmatch, self.values))
        self._words = [re.compile(rf"(?<![\w.]){re.escape(w)}(?!\w)") for w in _spellings(words)]
        self._whole = _spellings(self.values - words)
        self._opaque = _spellings(v for v in self.values - words if not _HAS_COMMON_ENDS.search(v))

    def from_setting(self, text: str) -> str:
        """Only what is surely a secret is removed."""
        return _without(text, self._wholes_in(text))

    def from_text(self, text: str) -> str:
        """Also remove secrets that are plain words, and the beginnings or ends of secrets."""
        spans = list(self._wholes_in(text))
        spans += (match.span() for word in self._words for match in word.finditer(text))
        for secret in self._opaque:
            spans += _beginnings(secret, text)
            ends = _beginnings(secret[::-1], text[::-1])
            spans += ((len(text) - stop, len(text) - start) for start, stop in ends)
        return _without(text, spans)

    def from_fields(self, value: Value) -> Value:
        """A row or a message, with its identifiers, keys and numbers as they are."""
        cleaned: Value = self._walk("", value, self.from_text) if self.values else value
        return cleaned

    def from_json(self, text: str) -> str:
        """The same for rows that are not parsed yet, and may be untidy."""

        def cleaned(match: re.Match[str]) -> str:
            try:
                before = json.loads(match[3] or '""')
            except ValueError:
                return self.from_text(match[0])
            after = self._walk(match[2] or "", before, self.from_text)
            return match[0] if after == before else (match[1] or "") + json.dumps(after)

        return _JSON_STRING.sub(cleaned, text) if self.values else text

    def _walk(self, name: str, value: Any, clean: Callable[[str], str]) -> Any:
        if name in _IDENTIFIERS:
            return value
        if name in _SETTINGS:
            clean = self.from_setting
        if type(value) is str:
            return clean(value)
        if isinstance(value, dict):
            return {key: self._walk(key, item, clean) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self._walk("", item, clean) for item in value)
        if is_dataclass(value) and not isinstance(value, type):
            parts = {field.name: getattr(value, field.name) for field in fields(value)}
            return replace(value, **self._walk("", parts, clean))
        return value

    def _wholes_in(self, text: str) -> Iterator[tuple[int, int]]:
        for secret in self._whole:
            yield from ((start, start + len(secret)) for start in _places(secret, text))


def _spellings(values: Iterable[str]) -> set[str]:
    """Quoted up to twice, as in the repr of a command that holds JSON."""
    spellings = set(values)
    for _ in range(2):
        spellings |= {quoting(text) for text in spellings for quoting in _QUOTINGS}
    return spellings


def _places(part: str, text: str) -> Iterator[int]:
    start = -1
    while (start := text.find(part, start + 1)) >= 0:
        yield start


def _beginnings(secret: str, text: str) -> Iterator[tuple[int, int]]:
    """Where prefixes of `secret` occur, if they are long and go beyond its first word."""
    word = _WORD.match(secret)
    least = max(_SHORTEST_PART, word.end() + 2 if word else 0)
    for start in _places(secret[:least], text):
        shared = os.path.commonprefix([secret, text[start : start + len(secret)]])  # noqa: RUF071
        yield start, start + len(shared)


def _without(text: str, spans: Iterable[tuple[int, int]]) -> str:
    parts, end = [], 0
    for start, stop in sorted(spans):
        if start >= end:
            parts += [text[end:start], REDACTED]
        end = max(end, stop)
    return "".join(parts) + text[end:]
