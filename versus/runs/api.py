"""`versus.run`: from contenders as they are written to their results."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from collate.analysis.report import Report
from collate.analysis.results import Results
from collate.read.sources import files_in
from lanekit.host.console import say
from lanekit.host.suspension import Suspension
from lanekit.model.errors import EXIT_UNAVAILABLE, Unavailable, UsageError
from lanekit.model.goal import Goal
from lanekit.model.plan import Plan
from lanekit.model.rows import MANIFEST
from versus.runs.contenders import resolve_all
from versus.runs.coordinator import Coordinator
from versus.runs.folder import RunFolder, newest_run
from versus.runs.options import DEFAULT_PRECISION, DEFAULT_STALL_S, check_limits, first_budget_s
from versus.runs.outputs import check_outputs_of_run
from versus.runs.progress import Progress
from versus.runs.results import RunResults, baseline_label
from versus.runs.resume import apply_named_contenders, check_same_settings, check_same_terms
from versus.runs.samples import as_written, places_of
from versus.runs.sweeps import swept, values_in, values_of_run
from versus.runs.traces import merge_traces
from versus.runs.workloads import select_workloads

PathLike = str | os.PathLike[str]
Words = PathLike | Sequence[PathLike] | None


class NothingRan(Unavailable):
    def __init__(self, status: int) -> None:
        super().__init__("no built-in lane can run here; `versus doctor` says what is missing")
        self.status = status or EXIT_UNAVAILABLE


@dataclass
class Caller:
    """What the command adds to a run. Its report's options decide which rounds are needed."""

    output: Path | None = None
    baseline: str | None = None
    metric: str | None = None
    fail_if_slower: float | None = None

    def around(self, folder: RunFolder) -> contextlib.AbstractContextManager[Suspension]:
        """Entered for as long as the run measures. A library call leaves signals alone."""
        return contextlib.nullcontext(Suspension())

    def report(self, results: Results, typed: list[str]) -> Report:
        try:
            baseline = baseline_label(results, self.baseline, typed)
        except UsageError:  # the report will say so, and use the first too
            baseline = None
        return results.report(self.metric, baseline)


def run(
    contenders: Words = None,
    workloads: Words = None,
    *,
    sweep: Mapping[str, Iterable[object]] | Words = None,
    set: Mapping[str, object] | Words = None,
    fit: str | int | None = None,
    dtype: str | None = None,
    kernelbench: bool = False,
    shard: str | None = None,
    rounds: int | None = None,
    precision: float | None = None,
    time_limit: float | None = None,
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
    _caller: Caller = Caller(),  # noqa: B008
) -> RunResults:
    """Measure contenders in paired turns, as the `versus run` command does.

    Each keyword is the command's option of that name. None is its default, or with `resume` the
    stored run's value. Progress goes to stderr, and a mistake in the arguments is a ValueError.
    """
    written, patterns = _words(contenders, "contenders"), _words(workloads, "workloads")
    sizes = [f"{n}={v!r}" for n, v in set.items()] if isinstance(set, Mapping) else set
    select = partial(
        select_workloads,
        sizes=_words(sizes, "set"),
        fit=None if fit is None else str(fit),
        shard=shard,
        dtype=dtype,
        kernelbench=kernelbench,
    )
    if resume and not out and len(written) == 1 and Path(written[0], MANIFEST).is_file():
        out = written.pop()
    paths = (Path(os.path.expanduser(path)) if path else None for path in (trace, out, config))
    trace_path, out_path, config_path = paths
    options = {
        "rounds": rounds, "budget": budget, "threads": threads, "timeout": timeout,
        "cooldown": cooldown, "alternate": alternate, "via": via, "stall": stall,
        "precision": precision, "time_limit": time_limit,
    }  # fmt: skip
    given: dict[str, object] = {name: value for name, value in options.items() if value is not None}
    check_limits(given)

    shared = ["--ceilings"] if ceilings else []
    if trace:
        shared += ["--trace", "trace.json"]
    values, resolved = values_in(_sweeps(sweep)), []
    if written or not resume:
        resolved = swept(resolve_all(written, config_path, via, shared), values)
    if resume:
        folder = RunFolder.reopen(out_path or newest_run())
    else:
        chosen = select(patterns or ["quick"], resolved)
        results = len(chosen.workloads) * len(chosen.contenders)
        plan = replace(
            chosen,
            rounds=int(rounds or 0),
            goal=None if rounds else _goal(Goal(), precision, time_limit, _caller),
            budget_s=budget or first_budget_s(time_limit, results),
            keeps_budget=bool(budget or rounds),
            threads=int(threads) if threads else None,
            cooldown_s=cooldown or 0.0,
            timeout_s=timeout,
            alternate=bool(alternate),
        )
        check_outputs_of_run([_caller.output, trace_path], plan, out_path, config_path)
        folder = RunFolder.create(out_path, plan)
    with contextlib.closing(folder):
        if resume:
            if values and values != values_of_run(folder.plan.contenders):
                raise UsageError("a resumed run keeps its --sweep; leave the option out")
            apply_named_contenders(folder, resolved)
            if (set or fit or shard) and not patterns:
                raise UsageError("a resumed run keeps its --set, --fit and --shard; leave them out")
            if patterns:
                unsampled = as_written(folder.plan.contenders)
                given["workload"] = select(patterns, unsampled).workloads
            check_same_terms(folder, dtype, kernelbench)
            check_same_settings(folder, given)
            check_outputs_of_run(
                [_caller.output, trace_path], folder.plan, folder.path, config_path
            )
            if stored := folder.last_goal():
                goal = _goal(stored, precision, time_limit, _caller)
                folder.plan = replace(folder.plan, goal=goal)
        folder.plan = replace(folder.plan, wait=wait)
        places = places_of(folder.plan.contenders) if written and not values else []
        typed = [written[place] for place in places]  # by slot
        coordinator = Coordinator(folder, stall, partial(_caller.report, typed=typed))
        _measure(coordinator, folder, _caller)
        if trace_path:
            merge_traces(folder, trace_path)
        return RunResults(folder.path, typed, coordinator.status)


@contextlib.contextmanager
def run_untimed(plan: Plan, stall_s: float, progress: Progress) -> Iterator[RunFolder]:
    """Its folder lasts only for the `with` block."""
    with (
        tempfile.TemporaryDirectory(prefix="versus-check-") as path,
        contextlib.closing(RunFolder.create(Path(path), plan)) as folder,
    ):
        Coordinator(folder, stall_s, progress=progress).run(Suspension())
        yield folder


def _goal(before: Goal, precision: float | None, time_limit: float | None, caller: Caller) -> Goal:
    """A gate takes the place of any precision but one that is given beside it."""
    gate = before.fail_if_slower if caller.fail_if_slower is None else caller.fail_if_slower
    if precision is None and gate == before.fail_if_slower:
        precision = before.precision or (DEFAULT_PRECISION if gate is None else None)
    limit_s = time_limit or before.time_limit_s
    return Goal(precision=precision, fail_if_slower=gate, time_limit_s=limit_s)


def _measure(coordinator: Coordinator, folder: RunFolder, caller: Caller) -> None:
    try:
        with caller.around(folder) as suspension:
            coordinator.run(suspension)
    except UsageError:
        folder.discard_if_empty()
        raise
    if not files_in(folder.path):
        folder.discard_if_empty()
        raise NothingRan(coordinator.status)
    say(f"Rows are in {folder.path}")


def _sweeps(given: Mapping[str, Iterable[object]] | Words) -> list[str]:
    if not isinstance(given, Mapping):
        return _words(given, "sweep")
    if not all(isinstance(values, Iterable) for values in given.values()):
        raise UsageError(f'sweep maps names to lists, as in {{"block": [16, 32]}}; got {given!r}')
    return [
        f"{name}={values if isinstance(values, str) else ','.join(map(str, values))}"
        for name, values in given.items()
    ]


def _words(given: Words, name: str) -> list[str]:
    """A path, which is what a script's name often is in Python, counts as its text."""
    items = [given] if isinstance(given, str | os.PathLike) else list(given or ())
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise UsageError(f"{name} are strings, written as on the command line; got {given!r}")
    return [os.fspath(item) for item in items]
