"""The workloads that a user names. Only a lane can tell whether one of its own kinds exists."""

import contextlib
import glob
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

from lanekit.kinds.catalogue import KINDS
from lanekit.kinds.ranges import expanded, words_in
from lanekit.kinds.registry import all_built_in, numbers_in
from lanekit.kinds.suites import matching, select
from lanekit.model.dtypes import WORKLOAD_DTYPES
from lanekit.model.errors import UsageError
from lanekit.model.plan import Contender
from lanekit.model.problems import Problem
from lanekit.model.rows import Shard
from lanekit.workloads.kernelbench.selection import named_by
from lanekit.workloads.kernelbench.solutions import prints_rows, with_solutions
from versus.runs.lanes import SYSTEMS

_SMALL_PRIMES = (5, 7, 3, 11, 13)


@dataclass(frozen=True)
class Selection:
    names: list[str]  # in order, and once each
    problems: list[Problem]
    contenders: list[Contender]  # each with its solutions
    shard: Shard | None = None


def select_workloads(
    patterns: Sequence[str],
    contenders: Sequence[Contender],
    sizes: Sequence[str] = (),
    fit: str | None = None,
    shard: str | None = None,
) -> Selection:
    words = [word for pattern in patterns for word in _words_in(pattern)]
    if not words:
        raise UsageError("the list of workloads (-w) is empty; `versus list` shows them")
    problems: dict[str, Problem] = {}
    if sizes or fit or not any(map(prints_rows, contenders)):
        words, problems = named_by(words, sizes, fit)
    elif not all(map(prints_rows, contenders)):
        with contextlib.suppress(UsageError):  # a producer's own workloads may look like paths
            words, problems = named_by(words, sizes, fit)
    names = _names(words, problems, contenders)
    solving = [with_solutions(own, list(problems.values())) for own in contenders]
    whole = Selection(names, list(problems.values()), solving)
    return whole if shard is None else _shard_of(whole, shard)


def _shard_of(whole: Selection, text: str) -> Selection:
    """Every Nth workload, for neighbours tend to cost alike."""
    found = re.fullmatch("([0-9]{1,5})/([0-9]{1,5})", text.strip())
    index, count = map(int, found.groups()) if found else (0, 0)
    if not 1 <= index <= count:
        raise UsageError(
            f"--shard is I/N with I from 1 to N, such as 2/8, not {text!r}. "
            "For Slurm, use --array=1-N"
        )
    if count > len(whole.names):
        raise UsageError(f"there are too few workloads ({len(whole.names)}) for {count} shards")
    names = whole.names[index - 1 :: count]
    batch = hashlib.sha256(repr((whole.names, count)).encode()).hexdigest()[:12]
    problems = [own for own in whole.problems if own.name in names]
    contenders = [
        replace(own, solutions={n: path for n, path in own.solutions.items() if n in names})
        for own in whole.contenders
    ]
    return Selection(names, problems, contenders, Shard(index, count, batch))


def _words_in(pattern: str) -> list[str]:
    """A path may have spaces, commas and braces of its own."""
    is_path = os.path.exists(pattern) or ("/" in pattern and glob.glob(pattern))
    return [pattern] if is_path else [own for word in words_in(pattern) for own in expanded(word)]


def _names(
    words: list[str], problems: Container[str], contenders: Sequence[Contender]
) -> list[str]:
    names = [name for word in words for name in ([word] if word in problems else matching(word))]
    if any(contender.command for contender in contenders):  # it may have workloads of its own
        return list(dict.fromkeys(names))
    has_own_lane = any((own.script or "").removesuffix(".py") not in SYSTEMS for own in contenders)
    chosen: dict[object, str] = {}
    for name in names:
        own = name if name in problems else has_own_lane and _of_own_kind(name)
        chosen.setdefault(own or select([name], all_built_in())[0].identity, name)
    return list(chosen.values())


def _of_own_kind(name: str) -> tuple[str, str, tuple[int, ...]] | None:
    """Its parts, if it is written as a workload of a kind that is not built in."""
    kind, dtype, size = name.rsplit("_", 2) if name.count("_") >= 2 else ("", "", "")
    is_own = kind and dtype in WORKLOAD_DTYPES and all(kind != own.name for own in KINDS)
    return (kind, dtype, dims) if is_own and (dims := numbers_in(size)) else None


def edges_of(name: str) -> list[str]:
    """Small and ragged sizes around a workload's own."""
    kind, dtype, dims = _of_own_kind(name) or all_built_in().parse(name).identity
    primes = tuple(_SMALL_PRIMES[axis % len(_SMALL_PRIMES)] for axis in range(len(dims)))
    sizes = [primes, (1,) * len(dims)]
    for axis, length in enumerate(dims):  # one at a time, for another may have to stay even
        others = (1, length - 1, length + 1)
        sizes += [(*dims[:axis], other, *dims[axis + 1 :]) for other in others if other]
    return [
        f"{kind}_{dtype}_{'x'.join(map(str, own))}" for own in dict.fromkeys(sizes) if own != dims
    ]


class UnknownWorkloads:
    """Finds a name that none of the contenders knows, which is a mistake and no gap."""

    def __init__(self, contenders: Sequence[Contender]) -> None:
        self._count = len(contenders)
        self._causes: dict[str, dict[int, str]] = defaultdict(dict)

    def add(self, slot: int, causes: Mapping[str, str]) -> None:
        for name, cause in causes.items():
            self._causes[name][slot] = cause
            if len(self._causes[name]) == self._count:
                # A lane that has the kind says what is wrong with the size.
                cause = min(self._causes[name].values(), key=lambda own: "no kind" in own)
                raise UsageError(f"unknown workload {name!r}: {cause}")
