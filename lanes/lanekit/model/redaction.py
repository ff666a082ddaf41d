"""Which values may be stored, and which are secrets. Settings that differ stay different."""

import hashlib
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any
from urllib.parse import unquote

from lanekit.model.scrubbing import REDACTED as REDACTED
from lanekit.model.scrubbing import Secrets

HIDDEN_VARIABLE = "VERSUS_HIDDEN"  # tells a worker more variables to hide, comma-separated

# Patterns of names. A variable that matches the first two is a secret even as a number or a path.
_PASSWORD = re.compile(
    r"(?<![a-z])(pat|psk|jwt|dsn|otp|webhook)(?![a-z])|(^|_)pw$|pwd|secret|passw|passphrase|passcode"
    r"|credential"
)
_SECRET_VARIABLE = re.compile(
    r"(KEY|TOKEN|AUTH|COOKIE|(?<![A-Z])(PASS|PIN|LOGIN|CREDS?|LICEN[CS]E))_?\d*$"
)
_DOUBTFUL_VARIABLE = re.compile(r"KEY|TOKEN|PASS|AUTH|COOKIE")  # such as MAX_TOKENS
_SECRET_WORD = re.compile(r"(^|_)(KEY|TOKEN|AUTH|COOKIE|CREDS?)_")
_PATH_VARIABLE = re.compile(r"(.*_)?(\w*PATH|DIRS?|HOME|ROOT|FILE|SOCK)|(OLD)?PWD")
_FRAMEWORK_VARIABLE = re.compile(
    r"(OMP|GOMP|KMP|MKL|OPENBLAS|BLIS|VECLIB|DNNL|ONEDNN|ATEN|NPY|NUMPY|NUMBA|MALLOC|POCL|CUDA"
    r"|CUBLAS\w*|CUDNN|NVIDIA|NCCL|HIP|HSA|ROCR|MIOPEN|TORCH|PYTORCH|TORCHINDUCTOR|TORCHDYNAMO"
    r"|TRITON|XLA|JAX|TT_(METAL|VISIBLE|LOGGER|MESH)|TTNN|LC)_\w+|LIBTPU_INIT_ARGS|GLIBC_TUNABLES|LD_PRELOAD|PYTHONMALLOC|LANG"
    r"|CC|CXX|(C|CXX|CPP|LD)FLAGS|ARCH_NAME|DEV|EMULATE|CACHEDB|DEFAULT_FLOAT|\w+_DTYPE|\w+_IFACE"
)
_SECRET_OPTION = re.compile(
    r"cookie|auth(?!ors?$)|(api|access|private|licen[cs]e).?key|(token|[-_]pass|^bearer)$"
)
_DOUBTFUL_OPTION = re.compile(r"(keys?|token|(?<![a-z])pass)(?![a-z])")  # such as --sort-key

# Patterns of values.
_SWITCH = re.compile(r"[01]?|true|false|none|yes|no|on|off", re.IGNORECASE)
_COUNT = re.compile(rf"\d{{1,6}}|{_SWITCH.pattern}", re.IGNORECASE)  # such as PASSES=3
_NUMBER = r"[-+]?(\d{1,12}(\.\d{1,17})?|\.\d{1,17})(e[-+]?\d{1,3})?([kmgt]i?b?|[mun]?s|%)?"
_HARMLESS = re.compile(
    rf"{_NUMBER}(([,;:x ]|, ){_NUMBER})*|{_SWITCH.pattern}"
    r"|auto|default|cpu|gpu|cuda(:\d+)?|(b?float|[bt]?f|fp|u?int)(4|8|16|32|64)",
    re.IGNORECASE,
)
_PATH = re.compile(r"((~|\.\.?)?/[\w .+@~/-]*|\.\.?|~|[\w./-]+\.(py|[chsS]|cu|cpp|so|json|toml))")
_WORD = r"(\d{1,10}|[A-Z]?[a-z]{1,12}|[a-z]{1,4}\d{1,2})"
_PLAIN_WORDS = re.compile(rf"{_WORD}([-_,]{_WORD}){{0,3}}")
_PROSE = re.compile(r"[A-Za-z]{1,12}|.{1,5}")
_TOKEN = re.compile(r"(gh[pousr]_|github_pat_|glpat-|hf_|sk-|xox[a-z]-|AKIA)(?=.*[A-Z])[\w-]{16,}")
_LONG_RUN = re.compile(r"[A-Za-z0-9+/]{20,}")
_URL_WITH_LOGIN = re.compile(r"://([^/\s]*)@")
_ASSIGNMENT = re.compile(r"(?<![\w.-])([\w.-]+)=")
_VARIABLE = re.compile(r"(--env=|-e(?=[A-Z]))?([A-Za-z_]\w*)=(.*)", re.DOTALL)
_BEFORE_A_VARIABLE = ("", "env", "/usr/bin/env", "-e", "--env", "export")


def is_secret(name: str, value: object) -> bool:
    """Whether an option's name or value marks it as a secret. Any other may be stored."""
    text = str(value)
    return _names_a_secret(name, text) or _redacted(text, "") != text


def is_harmless(name: str, value: str) -> bool:
    """Whether this value of a contender's environment variable is safe to store."""
    name = name.upper()
    if is_secret(name, value) or _looks_random(value):
        return False
    if _HARMLESS.fullmatch(value) or all(map(_PATH.fullmatch, filter(None, value.split(":")))):
        return True
    is_path = _PATH_VARIABLE.fullmatch(name) and "://" not in value
    return bool(is_path or _FRAMEWORK_VARIABLE.fullmatch(name))


def _names_a_secret(name: str, value: str) -> bool:
    if _PASSWORD.search(name.lower()):
        return not _SWITCH.fullmatch(value)
    if _COUNT.fullmatch(value):
        digits = len(value) if value.isdecimal() else 0
        is_named = digits > 3 and _SECRET_VARIABLE.search(name)
        return bool(is_named or (digits > 5 and _SECRET_WORD.search(name)))
    if _SECRET_VARIABLE.search(name) or _SECRET_OPTION.search(name.lower()):
        return True
    if name.isupper() and _DOUBTFUL_VARIABLE.search(name):
        return True
    return bool(_DOUBTFUL_OPTION.search(name.lower())) and not _PLAIN_WORDS.fullmatch(value)


def _looks_random(value: str) -> bool:
    """Whether letters and digits alternate more than in a name, in what is not a commit hash."""
    return any(
        all(re.search(kind, run) for kind in ("[a-z]", "[g-zA-Z]", "[0-9]"))
        and (re.search("[A-Z]", run) or "/" not in run[1:])
        and len(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+", run)) > len(run) / 3
        for run in _LONG_RUN.findall(value)
    )


def hidden_variables(env: Mapping[str, str], swept: Collection[str] = ()) -> list[str]:
    """The variables not to store. Swept ones are stored, as `--sweep` has refused any secret."""
    known = Secrets([*known_secrets().values, *secrets_in(env)])
    return [
        name
        for name, value in env.items()
        if not (name in swept or (is_harmless(name, value) and known.from_setting(value) == value))
    ]


def with_settings(
    meta: Mapping[str, Any], settings: Mapping[str, object], hidden: Collection[str] = ()
) -> dict[str, Any]:
    """`meta` with `settings` in its config, and a fingerprint for each secret or `hidden` one."""
    known = known_secrets()
    fingerprints = {
        name: _fingerprint(name, text)
        for name, text in zip(settings, map(str, settings.values()))
        if name in hidden or is_secret(name, text) or known.from_setting(text) != text
    }
    config = {name: REDACTED if name in fingerprints else value for name, value in settings.items()}
    merged = dict(meta)
    for field, new in (("config", config), ("fingerprints", fingerprints)):
        if new:
            old = meta.get(field)
            merged[field] = {**old, **new} if isinstance(old, dict) else new
    return merged


@cache
def _fingerprint(name: str, value: str) -> str:
    """A short, slow hash, which tells two values apart but makes them hard to guess."""
    secret, salt = (text.encode(errors="surrogateescape") for text in (value, f"versus {name}"))
    return hashlib.pbkdf2_hmac("sha256", secret, salt, 100_000, dklen=4).hex()


def words_without_secrets(words: Sequence[str], env: Mapping[str, str] | None = None) -> list[str]:
    """A command line, less its secrets, those of its `env`, and what `hidden_variables` hides."""
    known = Secrets([*known_secrets().values, *secrets_among(words), *secrets_in(env or {})])
    hidden = {index: hidden for index, hidden, _ in _hidden_assignments(words)}
    return [known.from_setting(hidden.get(i, word)) for i, word in enumerate(_all_redacted(words))]


def text_without_secrets(text: str) -> str:
    """The same as `words_without_secrets`, for a command line in one string."""
    return " ".join(words_without_secrets(text.split(" ")))


def _hidden_assignments(words: Sequence[str]) -> Iterator[tuple[int, str, str]]:
    """The index, redacted form and value of each assignment that may not be stored."""
    match = None
    for index, (before, word) in enumerate(zip(["", *words], words)):
        may_assign = bool(match) or before in _BEFORE_A_VARIABLE
        match = _VARIABLE.fullmatch(word)
        if match and not (may_assign or match[1]):
            match = None
        if match and not is_harmless(match[2], match[3]):
            yield index, word[: match.start(3)] + REDACTED, match[3]


def _all_redacted(words: Sequence[str]) -> list[str]:
    """The words, with secrets redacted in `--name VALUE`, `NAME=VALUE`, headers and URLs."""
    return [_redacted(word, before) for before, word in zip(["", *words], words)]


def _redacted(word: str, before: str) -> str:
    introduces = before.startswith("-") or before.endswith(":") or before.lower() == "bearer"
    is_its_value = introduces and "=" not in before and not word.startswith("--")
    if is_its_value and _names_a_secret(before.rstrip(":"), word):
        return REDACTED
    for assignment in _ASSIGNMENT.finditer(word):  # also within --env=A=b, or a URL's query
        if _names_a_secret(assignment[1], word[assignment.end() :].partition(" ")[0]):
            return word[: assignment.end()] + REDACTED
    if " " in word:  # a header, or a command within a command
        return " ".join(_all_redacted(word.split(" ")))
    if login := _URL_WITH_LOGIN.search(word):
        return word[: word.rfind("=", 0, login.start()) + 1] + REDACTED
    start = word.rfind("=") + 1
    return word[:start] + REDACTED if _TOKEN.fullmatch(word, start) else word


def known_secrets() -> Secrets:
    """The secrets in this process's environment and command line."""
    return secrets_of_process(os.environ, sys.argv[1:])


def secrets_of_process(env: Mapping[str, str], command: Sequence[str]) -> Secrets:
    return _secrets_of_process(tuple(env.items()), tuple(map(str, command)))


@lru_cache(maxsize=16)
def _secrets_of_process(pairs: tuple[tuple[str, str], ...], command: tuple[str, ...]) -> Secrets:
    env = dict(pairs)
    hidden = [env[name] for name in env.get(HIDDEN_VARIABLE, "").split(",") if name in env]
    return Secrets([*secrets_in(env), *secrets_among(command), *doubtful(hidden)])


def secrets_in(env: Mapping[str, str]) -> Iterator[str]:
    """The values whose name or form marks them as secrets. Most of an environment is not."""
    for name, value in env.items():
        name, is_path = name.upper(), bool(_PATH.fullmatch(value))
        within = secrets_among([value])
        is_prose = " " in value
        yield from (word for word in within if not (is_prose and _PROSE.fullmatch(word)))
        if _PATH_VARIABLE.fullmatch(name) or _SWITCH.fullmatch(value):
            continue
        is_plain = is_path or _HARMLESS.fullmatch(value) or _PLAIN_WORDS.fullmatch(value)
        is_named = _PASSWORD.search(name.lower()) or _SECRET_VARIABLE.search(name)
        if is_named or (_SECRET_WORD.search(name) and not is_plain):
            yield from (value, value.removeprefix("Bearer ").removeprefix("Basic "))
        elif _looks_random(value) and not is_path and " " not in value:
            yield value


def secrets_among(words: Sequence[str]) -> Iterator[str]:
    """What was redacted, and the parts of it that a program would take out."""
    for word, hidden in zip(words, _all_redacted(words)):
        if " " in word:
            yield from secrets_among(word.split(" "))
        pattern = "(.*)".join(map(re.escape, hidden.split(REDACTED)))
        if hidden != word and (match := re.fullmatch(pattern, word, re.DOTALL)):
            for value in match.groups():
                # In `TOKEN=abc ./mine.py`, what follows the space is no part of it.
                whole = value if hidden == REDACTED else value.partition(" ")[0]
                yield from {whole, re.split("[&;]", whole)[0]} - {"Bearer", "Basic"}
        for login in _URL_WITH_LOGIN.findall(word):
            password = login.partition(":")[2] or login
            if ":" in login or not _PLAIN_WORDS.fullmatch(login):  # unlike git@
                yield from (password, unquote(password))


def doubtful(values: Iterable[str]) -> list[str]:
    """Of values that only may be secrets, those that are long enough to be a password."""
    return [value for value in values if len(value) > 5]


def hidden_among(words: Sequence[str]) -> list[str]:
    """The values of the variables that a command line sets, and that are not stored."""
    return [value for _, _, value in _hidden_assignments(words)]
