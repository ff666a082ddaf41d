"""--sweep: a contender for each value of an option."""

import itertools
import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lanekit.kinds.ranges import doubling
from lanekit.model.errors import UsageError
from lanekit.model.plan import Contender
from lanekit.model.redaction import is_secret
from lanekit.model.rows import Sweep
from lanekit.model.text import listed
from versus.runs.bundle import script_files
from versus.runs.lanes import BUILT_IN, built_in_lane

MOST_CONTENDERS = 64  # each is a live process
_SWEEP = re.compile(r"-{0,2}([A-Za-z_][\w-]*)=(.*)", re.ASCII | re.DOTALL)
_RANGE = re.compile(r"([0-9]+[km]?)\.\.([0-9]+[km]?)")
_OPTION = re.compile(r"(?<![\w-])--?[A-Za-z][\w-]*")
_IN_QUOTES = re.compile(rb"""(?<=["'])(?:--?[A-Za-z][\w-]*|[A-Z][A-Z0-9_]*)(?=["'])""")

Values = dict[str, list[str]]  # by option


def values_in(texts: Sequence[str]) -> Values:
    values: Values = {}
    for text in texts:
        match = _SWEEP.fullmatch(text.strip())
        words = [word.strip() for word in match[2].strip("{}").split(",")] if match else []
        if not (match and all(words)):
            raise UsageError(f"--sweep is NAME=A,B,C, such as block=16,32,64; not {text[:80]!r}")
        name = match[1]
        if name in values:
            raise UsageError(f"--sweep names {name} twice; give all its values in one")
        values[name] = list(dict.fromkeys(value for word in words for value in _values_of(word)))
        _require_few(math.prod(map(len, values.values())))
        if any(is_secret(name, value) for value in values[name]):
            raise UsageError(f"{name} looks like a secret, which --sweep would store; set it once")
    return values


def _values_of(word: str) -> list[str]:
    ends = _RANGE.fullmatch(word)
    return doubling(ends[1], ends[2]) if ends else [word]


def _require_few(count: int) -> None:
    if count > MOST_CONTENDERS:
        raise UsageError(
            f"--sweep makes {count} contenders, and the most is {MOST_CONTENDERS}; name fewer"
        )


def swept(contenders: list[Contender], values: Values) -> list[Contender]:
    """Replace each contender that has a swept option with one for each of its values."""
    flags = {name: _flags_for(name, contenders) for name in values}
    expanded = []
    for contender in contenders:
        slot = contender.slot
        its_flags = {name: flag[slot] for name, flag in flags.items() if slot in flag}
        for chosen in itertools.product(*(values[name] for name in its_flags)):
            options = dict(zip(its_flags, chosen))
            expanded.append(_with(contender, options, its_flags) if options else contender)
    if values:
        _require_few(len(expanded))
    return [replace(contender, slot=slot) for slot, contender in enumerate(expanded)]


def _flags_for(name: str, contenders: list[Contender]) -> dict[int, str]:
    """Each slot's spelling of the option, if it has it. Without a dash it is a variable."""
    spellings = [f"--{name}", f"--{name.replace('_', '-')}", f"-{name}"]
    options = {contender.slot: _options_of(contender) for contender in contenders}
    flags = {
        slot: flag
        for slot, known in options.items()
        if (flag := next((spelling for spelling in spellings if spelling in known), None))
    }
    if not flags and name.isupper() and name.isidentifier():
        readers = [slot for slot, known in options.items() if name in known]
        flags = dict.fromkeys(readers or options, name)
    if not flags:  # a user's script may build its options at run time; if not, it will complain
        flags = {c.slot: spellings[0] for c in contenders if not _built_in_name(c)}
    if not flags:
        raise UsageError(
            f"--sweep: there is no option --{name} in {listed([c.written for c in contenders])}. "
            "A lane's --help lists its options; write an environment variable in capitals"
        )
    free = {slot: flag for slot, flag in flags.items() if not _sets(contenders[slot], flag)}
    if not free:
        raise UsageError(f"--sweep: the contenders already set {name}; leave it out of one")
    return free


def _sets(contender: Contender, flag: str) -> bool:
    return any(word.partition("=")[0] == flag for word in shlex.split(contender.written))


def _built_in_name(contender: Contender) -> str | None:
    return next((name for name, stem in BUILT_IN.items() if contender.script == f"{stem}.py"), None)


def _options_of(contender: Contender) -> set[str]:
    """The contender's options, and the environment variables that a user's script names.

    The script is searched and not run, since its framework may be on another box.
    """
    from lanekit.authoring.lane import definition_of
    from lanekit.authoring.options import shared_parser

    if name := _built_in_name(contender):
        return set(_OPTION.findall(definition_of(built_in_lane(name)).parser().format_usage()))
    if not contender.script:
        return set()
    files = script_files(Path(contender.script), (), under="").values()
    quoted = {word.decode() for file in files for word in _IN_QUOTES.findall(file.read_bytes())}
    return quoted | set(_OPTION.findall(shared_parser("").format_usage()))


def _with(contender: Contender, options: dict[str, str], flags: dict[str, str]) -> Contender:
    variables = {name: value for name, value in options.items() if flags[name] == name}
    words = [f"{flags[name]}={value}" for name, value in options.items() if name not in variables]
    before = [f"{name}={value}" for name, value in variables.items()]
    return replace(
        contender,
        written=" ".join([*map(shlex.quote, before), contender.written, *map(shlex.quote, words)]),
        env={**contender.env, **variables},
        arguments=[*contender.arguments, *words],
        command=contender.command and [*contender.command, *words],
        sweep=Sweep(contender.written, options),
    )


def values_of_run(contenders: list[Contender]) -> Values:
    values: Values = {}
    for options in (contender.sweep.options for contender in contenders if contender.sweep):
        for name, value in options.items():
            values[name] = list(dict.fromkeys([*values.get(name, ()), value]))
    return values
