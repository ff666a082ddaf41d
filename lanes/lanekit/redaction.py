"""Keeping secrets out of rows and run.json, while settings that differ stay different."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

REDACTED = "<redacted>"

_MAYBE_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|COOKIE", re.IGNORECASE)
_SURELY_SECRET = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|AUTH(?!OR$)|(API|ACCESS|PRIVATE|LICEN[CS]E).?KEY"
    r"|(TOKEN|[-_]PASS)$",
    re.IGNORECASE,
)
_SWITCH = re.compile(r"\d{0,6}|true|false|none|yes|no", re.IGNORECASE)  # such as PASSES=3
_PLAIN_WORDS = re.compile(r"\d{1,10}|[a-z]{1,12}([-_,][a-z]{1,12}){0,3}")
_URL_WITH_LOGIN = re.compile(r"://[^/\s]*@")
_ASSIGNMENT = re.compile(r"(-{0,2}[A-Za-z_][\w.-]*)=(.*)", re.DOTALL)


def is_secret(name: str, value: object) -> bool:
    text = str(value)
    if _URL_WITH_LOGIN.search(text):
        return True
    if not _MAYBE_SECRET.search(name) or _SWITCH.fullmatch(text):
        return False
    # Options such as `--sort-key rows` are common. Environment variables get no such benefit.
    return name.isupper() or bool(_SURELY_SECRET.search(name)) or not _PLAIN_WORDS.fullmatch(text)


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
    """A command line, less the secrets in `--name VALUE`, `--name=VALUE`, `NAME=VALUE` and URLs."""
    return [_redacted(word, before) for before, word in zip(["", *words], words)]


def _redacted(word: str, before: str) -> str:
    follows_option = before.startswith("-") and "=" not in before and not word.startswith("--")
    if follows_option and _MAYBE_SECRET.search(before) and is_secret(before, word):
        return REDACTED
    if assignment := _ASSIGNMENT.fullmatch(word):
        name, value = assignment.groups()
        # The value may be an assignment itself, as in --env=TOKEN=x.
        return f"{name}={REDACTED if is_secret(name, value) else _redacted(value, '')}"
    return REDACTED if _URL_WITH_LOGIN.search(word) else word
