"""Choosing workloads by name, glob or suite."""

import difflib
import fnmatch
from collections.abc import Iterable

from lanekit.kinds.catalogue import LISTED, SEARCHED, SUITES
from lanekit.kinds.ranges import expanded
from lanekit.kinds.registry import Registry
from lanekit.kinds.specs import WorkloadName
from lanekit.model.errors import UsageError


def matching(pattern: str) -> list[str]:
    """The names that a suite or glob stands for; any other text stands for itself.

    A glob takes its matches in the battery, and looks further only if there are none there.
    """
    if pattern in SUITES:
        return list(SUITES[pattern])
    if not any(character in pattern for character in "*?["):
        return [pattern]
    for names in SEARCHED:
        if matches := [name for name in names if fnmatch.fnmatchcase(name, pattern)]:
            return matches
    raise UsageError(f"no listed workload matches {pattern!r}. {_nearest(pattern)}")


def select(patterns: Iterable[str], kinds: Registry) -> list[WorkloadName]:
    """The workloads named, in order and once each."""
    chosen: dict[object, WorkloadName] = {}
    words = (word for pattern in patterns for word in expanded(pattern))
    for name in (name for word in words for name in matching(word)):
        try:
            named = kinds.parse(name)
        except ValueError as error:
            raise UsageError(
                f"unknown workload {name!r}: {why_unknown(name, error, kinds)}"
            ) from None
        chosen.setdefault(named.identity, named)
    return list(chosen.values())


def why_unknown(name: str, error: ValueError, kinds: Registry) -> str:
    """The cause, and what may have been meant."""
    if patterns := ", ".join(kinds.user_patterns()):
        return f"{error}. The lane's own kinds are {patterns}"
    return f"{error}. {_nearest(name)}"


def _nearest(text: str) -> str:
    known = [*LISTED, *SUITES]
    close = difflib.get_close_matches(text.lower(), known, n=3, cutoff=0.5)
    close = close or [name for name in known if name.startswith(text.lower()[:4])][:3]
    return f"Nearest: {', '.join(close)}" if close else f"Suites: {', '.join(SUITES)}"
