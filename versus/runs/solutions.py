"""KernelBench solutions as contenders, and which problem each one solves."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lanekit.host.console import say
from lanekit.model.errors import UsageError
from lanekit.model.plan import Contender
from lanekit.model.problems import Problem
from lanekit.problems.selection import SOLUTION, in_natural_order

_GENERATED = re.compile(r"level_([0-9]+)_problem_([0-9]+)_sample_[0-9]+_kernel\.py")
_PRINTS_ROWS = re.compile(rb"accy\.versus|\bargv\b|argparse")


def is_solution(path: Path) -> bool:
    """A folder of them counts too. KernelBench-Hard calls the class Model."""
    if path.is_dir() or path.suffix != ".py":
        return path.is_dir()
    text = path.read_bytes().replace(b"\0", b"")  # so that UTF-16 gets a solution's message
    if b"accy.versus" in text:
        return False
    return bool(
        SOLUTION.search(text) or (b"class Model(" in text and not _PRINTS_ROWS.search(text))
    )


def may_print_rows(contender: Contender) -> bool:
    """A Python script that takes no workload is more likely a solution with a misnamed class."""
    scripts = [Path(word) for word in (contender.command or ())[1:2] if word.endswith(".py")]
    texts = [script.read_bytes() for script in scripts if script.is_file()]
    return bool(contender.command) and all(map(_PRINTS_ROWS.search, texts))


def with_solutions(contender: Contender, problems: Sequence[Problem]) -> Contender:
    if contender.command and problems and not may_print_rows(contender):
        raise UsageError(f"{contender.written} is no solution, for it defines no class ModelNew")
    if not contender.solution:
        return contender
    if not problems:
        raise UsageError(
            f"{contender.written} holds KernelBench solutions; name their problems with -w"
            if Path(contender.solution).is_dir()
            else f"{contender.written} is a KernelBench solution; name its problem with -w FILE.py"
        )
    path = Path(contender.solution)
    files = [*path.glob("*.py"), *path.glob("*/*.py")] if path.is_dir() else [path]
    files.sort(key=in_natural_order)
    found = {own.name: _for(Path(own.path), files, path) for own in problems}
    if not any(found.values()):
        if path.is_dir():
            raise UsageError(
                f"no file in {path} matches a problem. Give each its problem's file name, or one "
                "such as level_1_problem_23_sample_0_kernel.py"
            )
        found = {name: [path] for name in found}
    if several := [own for own in found.values() if len(own) > 1]:
        say(
            f"{contender.written}: {len(several)} of the problems have several solutions, and the "
            f"first of each is taken, such as {several[0][0].name}"
        )
    return replace(contender, solutions={name: str(own[0]) for name, own in found.items() if own})


def _for(problem: Path, files: Sequence[Path], top: Path) -> list[Path]:
    """Those of its name, or else those that KernelBench has named for it."""
    near = [
        own for own in files if top in (own, own.parent) or own.parent.name == problem.parent.name
    ]
    if named := [own for own in near if own.name == problem.name]:
        return named
    number = re.match("[0-9]+(?=_)", problem.name)
    level = re.fullmatch("level_?([0-9]+)", problem.parent.name)
    generated = [
        (own, int(found[1]))
        for own in near
        if (found := _GENERATED.fullmatch(own.name)) and number and int(found[2]) == int(number[0])
    ]
    if not level and len({own for _, own in generated}) > 1:
        raise UsageError(
            f"{top} has solutions for problem {problem.name} of several levels; "
            "keep the problems in a folder such as level1"
        )
    return [own for own, own_level in generated if not level or own_level == int(level[1])]
