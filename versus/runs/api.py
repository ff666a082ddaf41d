"""`versus.run`: from contenders as they are written to their results."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from collate.read.gaps import MANIFEST
from collate.read.sources import files_in
from lanekit.host.console import say
from lanekit.host.suspension import Suspension
from lanekit.model.errors import EXIT_UNAVAILABLE, Unavailable, UsageError
from lanekit.model.plan import Plan
from versus.runs.contenders import resolve_all
from versus.runs.coordinator import Coordinator
from versus.runs.folder import RunFolder, newest_run
from versus.runs.options import (
    DEFAULT_ROUND_BUDGET_S,
    DEFAULT_ROUNDS,
    DEFAULT_STALL_S,
    check_limits,
    check_output_of_run,
)
from versus.runs.results import RunResults
from versus.runs.resume import check_same_settings, name_again
from versus.runs.traces import merge_traces
from versus.runs.workloads import workload_names

PathLike = str | os.PathLike[str]
Words = PathLike | Sequence[PathLike] | None
Surroundings = Callable[[RunFolder], contextlib.AbstractContextManager[Suspension]]


class NothingRan(Unavailable):
    def __init__(self, status: int) -> None:
        super().__init__("no built-in lane can run here; `versus doctor` says what is missing")
        self.status = status or EXIT_UNAVAILABLE


def _leave_signals_alone(folder: RunFolder) -> contextlib.AbstractContextManager[Suspension]:
    return contextlib.nullcontext(Suspension())


def run(
    contenders: Words = None,
    workloads: Words = None,
    *,
    rounds: int | None = None,
    budget: float | None = None,
    threads: int | None = None,
    timeout: float | None = None,
    cooldown: float | None = None,
    alternate: bool | None = None,
    wait: bool = True,
    ceilings: bool = False,
    trace: PathLike | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    via: str | None = None,
    stall: float = DEFAULT_STALL_S,
    config: PathLike | None = None,
    _surroundings: Surroundings = _leave_signals_alone,
) -> RunResults:
    """Measure contenders in paired turns, as the `versus run` command does.

    Each keyword is the command's option of that name. None is its default, or with `resume` the
    stored run's value. Progress goes to stderr, and a mistake in the arguments is a ValueError.
    """
    written, patterns = _words(contenders, "contenders"), _words(workloads, "workloads")
    if resume and not out and len(written) == 1 and Path(written[0], MANIFEST).is_file():
        out = written.pop()
    paths = (Path(os.path.expanduser(path)) if path else None for path in (trace, out, config))
    trace_path, out_path, config_path = paths
    options = {
        "rounds": rounds, "budget": budget, "threads": threads, "timeout": timeout,
        "cooldown": cooldown, "alternate": alternate, "via": via, "stall": stall,
    }  # fmt: skip
    given: dict[str, object] = {name: value for name, value in options.items() if value is not None}
    check_limits(given)
    check_output_of_run(trace_path, out_path)

    shared = ["--ceilings"] if ceilings else []
    if trace:
        shared += ["--trace", "trace.json"]
    resolved = resolve_all(written, config_path, via, shared) if written or not resume else []
    if resume:
        folder = RunFolder.reopen(out_path or newest_run())
    else:
        plan = Plan(
            run=os.urandom(6).hex(),
            contenders=resolved,
            workloads=workload_names(patterns or ["quick"], resolved),
            rounds=int(rounds or DEFAULT_ROUNDS),
            budget_s=budget or DEFAULT_ROUND_BUDGET_S,
            threads=int(threads) if threads else None,
            cooldown_s=cooldown or 0.0,
            timeout_s=timeout,
            alternate=bool(alternate),
        )
        folder = RunFolder.create(out_path, plan)
    with contextlib.closing(folder):
        if resume:
            name_again(folder, resolved)
            if patterns:
                given["workload"] = workload_names(patterns, folder.plan.contenders)
            check_same_settings(folder, given)
        folder.plan = replace(folder.plan, wait=wait)
        status = _measure(folder, stall, _surroundings)
        if trace_path:
            merge_traces(folder, trace_path)
        return RunResults(folder.path, written, status)


def _measure(folder: RunFolder, stall_s: float, surroundings: Surroundings) -> int:
    coordinator = Coordinator(folder, stall_s)
    try:
        with surroundings(folder) as suspension:
            coordinator.run(suspension)
    except UsageError:
        folder.discard_if_empty()
        raise
    if not files_in(folder.path):
        folder.discard_if_empty()
        raise NothingRan(coordinator.status)
    say(f"Rows are in {folder.path}")
    return coordinator.status


def _words(given: Words, name: str) -> list[str]:
    """A path, which is what a script's name often is in Python, counts as its text."""
    items = [given] if isinstance(given, str | os.PathLike) else list(given or ())
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise UsageError(f"{name} are strings, written as on the command line; got {given!r}")
    return [os.fspath(item) for item in items]
