"""Turns the files, folders and options that a user names into problems."""

import ast
import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from lanekit.host.console import say
from lanekit.kinds.catalogue import SUITES
from lanekit.model.digests import short_digest
from lanekit.model.errors import UsageError
from lanekit.model.problems import DTYPE_NAMES, Problem
from lanekit.model.text import in_natural_order
from lanekit.workloads.kernelbench.folders import files_under, is_python, names_of, unused
from lanekit.workloads.kernelbench.script import Script

SOLUTION = re.compile(rb"^\s*class ModelNew\b|^ModelNew\s*=|import .*\bModelNew\b", re.MULTILINE)
_PARTS = ("Model", "get_inputs", "get_init_inputs")
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_LONGEST_SUFFIX = 60  # a name is also a folder's, under --dump-kernels


def named_by(
    patterns: Sequence[str], assignments: Sequence[str], fit: str | None, dtype: str | None = None
) -> tuple[list[str], list[Problem]]:
    """`patterns` with the names of problems in place of their files, and those problems."""
    files = {pattern: _files_of(pattern) for pattern in patterns}
    if (assignments or fit) and not any(files.values()):
        raise UsageError(
            f"--set and --fit are for KernelBench problems, and {patterns[0]!r} is no file or "
            "folder of them; name one with -w"
        )
    if dtype and (others := [pattern for pattern in files if not files[pattern]]):
        raise UsageError(
            f"--dtype and --kernelbench are for KernelBench problems, and {others[0]!r} is no file "
            "or folder of them; name only those with -w"
        )
    check_terms(assignments, fit, dtype)
    paths = list(chain.from_iterable(files.values()))
    problems = _problems(paths, assignments, fit, dtype and DTYPE_NAMES[dtype])
    for pattern in (pattern for pattern in files if files[pattern]):
        if left := _left_out(pattern, list(problems)):
            say(
                f"warning: left out of {pattern}: {left}. A problem is a .py file in the folder "
                "itself, with get_inputs and without ModelNew"
            )
    names = [[problems[file].name for file in files[pattern]] or [pattern] for pattern in patterns]
    unique = {problem.name: problem for problem in problems.values()}
    return list(chain.from_iterable(names)), list(unique.values())


def check_terms(assignments: Sequence[str], fit: str | None, dtype: str | None) -> None:
    """Raise UsageError for what could hold for no problem."""
    if dtype is not None and dtype not in DTYPE_NAMES:
        raise UsageError(f"--dtype is f32, f16 or bf16, not {dtype!r}")
    for assignment in assignments:
        _setting(assignment)
    if fit:
        bytes_in(fit)


def _files_of(pattern: str) -> list[Path]:
    """The problem files that a file, folder or glob names. Any other workload names none."""
    path = Path(os.path.expanduser(pattern))
    if pattern in SUITES or not pattern:
        return []
    if is_python(path) and os.path.isfile(path):
        _require_problem(path)
        return [path]
    if os.path.isdir(path):
        files = list(filter(is_python, path.iterdir()))
    elif is_python(path) or "/" in pattern:
        files = [Path(name) for name in glob.glob(str(path)) if is_python(Path(name))]
    else:
        return []
    problems = sorted(filter(_looks_like_a_problem, files), key=in_natural_order)
    if not problems and (is_python(path) or "/" in pattern):
        raise UsageError(
            f"{pattern} holds no KernelBench problem; name a folder of them, such as level1"
            if files or os.path.isdir(path)
            else f"{pattern} does not exist"
        )
    return problems


def _left_out(pattern: str, used: list[Path]) -> str:
    path = Path(os.path.expanduser(pattern))
    if path.is_dir():
        return names_of(unused(files_under(path), used), path)
    # On a case-sensitive file system, *.py would miss 5_UP.PY.
    matched = map(Path, sorted(glob.glob(re.sub(r"\.py$", ".[pP][yY]", str(path)))))
    return names_of(unused(matched, used), Path())


def searchable(path: Path) -> bytes:
    """The file's bytes without NULs, so a UTF-16 file is recognised and its encoding reported."""
    is_script = is_python(path) and path.is_file() and os.access(path, os.R_OK)
    return path.read_bytes().replace(b"\0", b"") if is_script else b""


def _looks_like_a_problem(path: Path) -> bool:
    text = searchable(path)
    return b"get_inputs" in text and not SOLUTION.search(text)


def _require_problem(path: Path) -> None:
    try:
        text = Script(path).text
    except ValueError as error:
        raise UsageError(str(error)) from None
    if missing := [part for part in _PARTS if not re.search(rf"\b{part}\b", text)]:
        raise UsageError(
            f"{path} is no KernelBench problem, for it defines no {' and no '.join(missing)}. "
            "A solution or a lane goes before -w, as a contender"
        )


def _problems(
    files: Sequence[Path], assignments: Sequence[str], fit: str | None, dtype: str | None
) -> dict[Path, Problem]:
    """Each setting goes to the files that have its name."""
    settings, fit_bytes = dict(map(_setting, assignments)), bytes_in(fit) if fit else None
    paths = {file: Path(os.path.abspath(file)) for file in files}
    names = {path: _names_in(path) if settings else [] for path in paths.values()}
    known = list(dict.fromkeys(chain.from_iterable(names.values())))
    if unknown := [name for name in settings if name not in known]:
        who = f"{files[0].name} does not set" if len(names) == 1 else "no problem sets"
        raise UsageError(
            f"--set: {who} {unknown[0]!r} at its top level. "
            f"The names are: {', '.join(known) or 'none'}"
        )
    stems, problems = Counter(path.stem for path in names), {}
    for file, path in paths.items():
        applied = {name: value for name, value in sorted(settings.items()) if name in names[path]}
        stem = path.stem if stems[path.stem] == 1 else f"{path.parent.name}.{path.stem}"
        name = stem + _suffix(applied, fit_bytes, dtype)
        problems[file] = Problem(name, str(path), applied, fit_bytes, dtype=dtype)
    if len({problem.name for problem in problems.values()}) < len(names):
        raise UsageError("two problems have the same file and folder name; rename one")
    return problems


def _names_in(path: Path) -> list[str]:
    try:
        return Script(path).names()
    except ValueError:  # a broken file in a folder fails only its own row
        return []


def _setting(assignment: str) -> tuple[str, str]:
    name, _, text = assignment.partition("=")
    try:
        value = repr(ast.literal_eval(text.strip()))
        ast.literal_eval(value)  # 1e999 becomes inf, which is not a literal
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        raise UsageError(
            f"--set takes a name and a Python value, as in batch_size=64 or 'shape=(8,8)', "
            f"not {assignment[:80]!r}"
        ) from None
    return name.strip(), value


def bytes_in(size: str, option: str = "--fit") -> int:
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?([kmg]i?)?b?", size.strip().lower())
    count = round(float(match[1]) * _UNITS[match[2] or ""]) if match else 0
    if count < 1000:
        raise UsageError(f"{option} takes a size of 1kB or more, such as 64MB or 2GB, not {size!r}")
    return count


def _suffix(settings: dict[str, str], fit_bytes: int | None, dtype: str | None) -> str:
    """The suffix that makes each size and dtype of a problem a separate workload."""
    parts = [f"{name}={value.replace(' ', '')}" for name, value in settings.items()]
    text = ",".join(parts)
    if len(text) > _LONGEST_SUFFIX or not re.fullmatch(r"[\w=,.()+-]*", text, re.ASCII):
        parts = [f"set={short_digest(repr(settings), 8)}"]
    if fit_bytes:
        units = ("g", "gi", "m", "mi", "k", "")
        unit = next(name for name in units if fit_bytes % _UNITS[name] == 0)
        parts.append(f"fit={fit_bytes // _UNITS[unit]}{unit.capitalize().replace('K', 'k')}B")
    if dtype and dtype != "f32":  # which nearly every problem has anyway
        parts.append(dtype)
    return f"[{','.join(parts)}]" if parts else ""
