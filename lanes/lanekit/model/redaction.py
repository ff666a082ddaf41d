"""Keeping secrets out of rows and run.json, while settings that differ stay different."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

REDACTED = "<redacted>"

_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|COOKIE")
_SECRET_OPTION = re.compile(
    r"secret|passw|passphrase|credential|cookie|auth(?!ors?$)|(api|access|private|licen[cs]e).?key"
    r"|(token|[-_]pass|^bearer)$"
)
_DOUBTFUL_OPTION = re.compile(r"(keys?|token|(?<![a-z])pass)(?![a-z])")  # such as --sort-key
_SWITCH = re.compile(r"\d{0,6}|true|false|none|yes|no", re.IGNORECASE)  # such as PASSES=3
_WORD = r"(\d{1,10}|[A-Z]?[a-z]{1,12}|[a-z]{1,4}\d{1,2})"
_PLAIN_WORDS = re.compile(rf"{_WORD}([-_,]{_WORD}){{0,3}}")
_URL_WITH_LOGIN = re.compile(r"://[^/\s]*@")
_ASSIGNMENT = re.compile(r"(?<![\w.-])([\w.-]+)=")


def is_secret(name: str, value: object) -> bool:
    text = str(value)
    return _names_a_secret(name, text) or text_without_secrets(text) != text


def _names_a_secret(name: str, value: str) -> bool:
    if _SWITCH.fullmatch(value):
        return False
    if name.isupper() and _SECRET_VARIABLE.search(name):
        return True
    if _SECRET_OPTION.search(name.lower()):
        return True
    return bool(_DOUBTFUL_OPTION.search(name.lower())) and not _PLAIN_WORDS.fullmatch(value)


def without_secrets(settings: Mapping[str, object]) -> dict[str, object]:
    return {name: REDACTED if is_secret(name, value) else value for name, value in settings.items()}


def with_settings(meta: Mapping[str, Any], settings: Mapping[str, object]) -> dict[str, Any]:
    """`meta` with `settings` in its config, and a fingerprint in place of each secret."""
    prints = {
        n: _fingerprint(n, str(value)) for n, value in settings.items() if is_secret(n, value)
    }
    merged = dict(meta)
    for field, new in (("config", without_secrets(settings)), ("fingerprints", prints)):
        if new:
            old = meta.get(field)
            merged[field] = {**old, **new} if isinstance(old, dict) else new
    return merged


@cache
def _fingerprint(name: str, value: str) -> str:
    """Slow to compute and short, so that it tells two values apart and does little else."""
    secret, salt = (text.encode(errors="surrogateescape") for text in (value, f"versus {name}"))
    return hashlib.pbkdf2_hmac("sha256", secret, salt, 100_000, dklen=4).hex()


def words_without_secrets(words: Sequence[str]) -> list[str]:
    """A command line, less the secrets in `--name VALUE`, `NAME=VALUE`, headers and URLs."""
    return [_redacted(word, before) for before, word in zip(["", *words], words)]


def text_without_secrets(text: str) -> str:
    return _redacted(text, "")


def _redacted(word: str, before: str) -> str:
    introduces = before.startswith("-") or before.endswith(":") or before.lower() == "bearer"
    is_its_value = introduces and "=" not in before and not word.startswith("--")
    if is_its_value and _names_a_secret(before.rstrip(":"), word):
        return REDACTED
    for assignment in _ASSIGNMENT.finditer(word):  # also within --env=A=b, or a URL's query
        if _names_a_secret(assignment[1], word[assignment.end() :].partition(" ")[0]):
            return word[: assignment.end()] + REDACTED
    if " " in word:  # a header, or a command within a command
        return " ".join(words_without_secrets(word.split(" ")))
    if login := _URL_WITH_LOGIN.search(word):
        return word[: word.rfind("=", 0, login.start()) + 1] + REDACTED
    return word
