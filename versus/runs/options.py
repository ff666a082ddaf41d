"""A run's defaults, and the checks on its options that come before any long work."""

import math
import os
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path

from collate.read.gaps import MANIFEST
from lanekit.model.errors import UsageError

DEFAULT_PRECISION = 0.5
DEFAULT_ROUND_BUDGET_S = 0.5
DEFAULT_STALL_S = 20.0
MOST_ROUNDS = 10_000
LIMITS = {  # the least and the most
    "budget": (0.001, 1e6),
    "timeout": (0.001, 1e9),
    "cooldown": (0, 1e6),
    "stall": (3, 1e6),
    "time_limit": (0.001, 1e9),
    "precision": (0.001, 1000),
}
_COUNTS = {"rounds": MOST_ROUNDS, "threads": math.inf}


def check_limits(given: Mapping[str, object]) -> None:
    for name, value in given.items():
        if name in _COUNTS and not (
            isinstance(value, Integral) and 1 <= int(value) <= _COUNTS[name]
        ):
            up_to = f" up to {MOST_ROUNDS}" if name == "rounds" else ""
            raise UsageError(f"{name} is a whole number from 1{up_to}, not {value!r}")
        if name in LIMITS:
            least, most = LIMITS[name]
            if not (isinstance(value, int | float) and least <= value <= most):
                unit = "percent" if name == "precision" else "seconds"
                raise UsageError(f"{name} is from {least:g} to {most:g} {unit}, not {value!r}")
    if "rounds" in given and given.keys() & {"precision", "time_limit"}:
        raise UsageError(
            "--rounds fixes the number of rounds, and --precision and --time-limit let the run "
            "choose it; use one or the other"
        )


def first_budget_s(time_limit_s: float | None, results: int) -> float:
    """Under a short limit, warming up and the first round must leave time for the others."""
    share_s = (time_limit_s or math.inf) / (20 * max(results, 1))
    return round(min(DEFAULT_ROUND_BUDGET_S, max(0.08, share_s)), 3)


def check_output(output: Path | None, inputs: list[Path]) -> None:
    if output is None:
        return
    if output.is_dir() or not output.absolute().parent.is_dir():
        raise UsageError(f"cannot write {output}: name a file in a folder that exists")
    if output.name == MANIFEST and output.exists():
        raise UsageError(f"{output} belongs to a run; choose another name")
    for path in inputs if output.exists() else ():
        source = os.fstat(0) if str(path) == "-" else path.stat()
        if os.path.samestat(source, output.stat()):
            raise UsageError(f"{output} is one of the inputs; choose another name for -o")


def check_output_of_run(output: Path | None, run_folder: Path | None) -> None:
    """It may go into the run's folder, which need not exist yet."""
    if not (output and run_folder and output.parent.resolve() == run_folder.resolve()):
        check_output(output, [])
    elif output.name == MANIFEST or ".jsonl" in output.suffixes:
        raise UsageError(f"{output} could replace the run's own files; choose another name")
