"""Many workloads in one word: a list in braces, and a range that doubles."""

import re

from lanekit.kinds.registry import numbers_in
from lanekit.model.errors import UsageError

MOST_NAMES = 1000
_LIST = re.compile(r"\{([^{}]*)\}")
_RANGE = re.compile(r"(?<=[_x])([0-9]+[km]?)\.\.([0-9]+[km]?)(?=x|$)")
_WORD = re.compile(r"(?:\{[^{}]*\}|[^,\s])+")


def words_in(text: str) -> list[str]:
    """Split at commas and spaces, except within braces."""
    return _WORD.findall(text)


def expanded(word: str) -> list[str]:
    """`a_{1,3}x4..8` is a_1x4, a_1x8, a_3x4 and a_3x8."""
    names: list[str] = []
    waiting = [word]
    while waiting:
        name = waiting.pop()
        if match := _LIST.search(name):
            parts = [part.strip() for part in match[1].split(",")]
        elif match := _RANGE.search(name):
            parts = doubling(match[1], match[2])
        else:
            names.append(name)
            continue
        waiting += [name[: match.start()] + part + name[match.end() :] for part in reversed(parts)]
        if len(names) + len(waiting) > MOST_NAMES:
            raise UsageError(f"{word[:80]} makes over {MOST_NAMES} workloads; name fewer")
    return names


def doubling(first: str, last: str) -> list[str]:
    """The sizes that double from `first` to `last`, with k or m if either end has one."""
    ends = numbers_in(first) + numbers_in(last)
    if len(ends) != 2 or ends[0] > ends[1]:
        raise UsageError(
            f"a range doubles from a positive number up to a larger one, as in 256..4k; "
            f"not {first[:30]}..{last[:30]}"
        )
    values = [ends[0] << power for power in range((ends[1] // ends[0]).bit_length())]
    if values[-1] != ends[1]:
        raise UsageError(
            f"a range doubles, so {first[:30]}..{last[:30]} never reaches its end; end it at "
            f"{values[-1]} or {2 * values[-1]}, or list the values with commas"
        )
    return [str(n) if (first + last).isdigit() else with_suffix(n) for n in values]


def with_suffix(value: int) -> str:
    for suffix, unit in (("m", 2**20), ("k", 2**10)):
        if value % unit == 0:
            return f"{value // unit}{suffix}"
    return str(value)
