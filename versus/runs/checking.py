"""`versus check`: contenders verified on their boxes, with nothing timed or stored."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from collate.analysis.batch import Batch, Score, blames_problem
from lanekit.host.console import say
from lanekit.model import agent_messages as agent
from lanekit.model.errors import Status, UsageError
from lanekit.model.flags import Flag
from lanekit.model.plan import CheckPlan
from versus.runs.contenders import resolve_all
from versus.runs.link import Ended, Link, messages
from versus.runs.sweeps import swept, values_in
from versus.runs.workloads import UnknownWorkloads, edges_of, select_workloads


@dataclass(frozen=True, kw_only=True)
class CheckSettings:
    sweep: Sequence[str]
    sizes: Sequence[str]
    fit: str | None
    shard: str | None
    edges: bool
    repeat: int
    seed: int | None
    threads: int | None
    timeout: float | None
    via: str | None
    stall: float
    config: Path | None


@dataclass(frozen=True)
class Finding:
    contender: str
    workload: str | None  # None if it could not start, or was lost
    status: Status
    note: str
    flags: Sequence[Flag] = ()
    is_problem: bool = False
    blames_problem: bool = False
    at_fault: str | None = None
    calls_checked: int | None = None
    sizes: str = ""


def check_contenders(
    written: list[str], patterns: Sequence[str], settings: CheckSettings
) -> Iterator[Finding]:
    contenders = resolve_all(written, settings.config, settings.via, shared=[])
    contenders = swept(contenders, values_in(settings.sweep))
    chosen = select_workloads(patterns, contenders, settings.sizes, settings.fit, settings.shard)
    if foreign := [own.written for own in chosen.contenders if own.command]:
        raise UsageError(f"{foreign[0]} checks its own results as it times them; use `versus run`")
    names, contenders = chosen.workloads, chosen.contenders
    problems = {own.name for own in chosen.problems}
    if settings.edges and problems:
        say("--edges leaves KernelBench problems as they are; give them ragged sizes with --set")
    edges = {name: edges_of(name) for name in names if settings.edges and name not in problems}
    plan = CheckPlan(
        "check",
        contenders,
        names,
        rounds=1,
        budget_s=1.0,
        threads=settings.threads,
        timeout_s=settings.timeout,
        problems=chosen.problems,
        edges=edges,
        repeat=settings.repeat,
        seed=int.from_bytes(os.urandom(4), "little") if settings.seed is None else settings.seed,
    )
    links = [
        Link(
            replace(plan, contenders=[own for own in contenders if own.box == box]), settings.stall
        )
        for box in dict.fromkeys(own.box for own in contenders)
    ]
    strangers = UnknownWorkloads(contenders)
    for link, message in filter(None, messages(links)):
        where = "" if link.box.is_here else f"{link.box}: "
        match message:
            case agent.Misuse(text):
                raise UsageError(where + text)
            case agent.Note(text):
                say(where + text)
            case agent.Unknown(slot, causes):
                strangers.add(slot, causes)
            case agent.CannotRun(slot, cause):
                yield Finding(contenders[slot].written, None, Status.ERROR, cause)
            case agent.CheckResult(slot, workload, status, note, fields, sizes):
                # The operation itself may be undefined at a size that the user never named.
                blames_reference = fields.get("at_fault") == "reference"
                if workload not in names and blames_reference:
                    status, note = Status.UNSUPPORTED, "the reference is undefined at this size"
                flags = fields.get("flags", ()) if status == Status.OK else ()
                yield Finding(
                    contenders[slot].written,
                    workload,
                    status,
                    note,
                    flags,
                    is_problem=workload in problems,
                    blames_problem=blames_problem(fields),
                    at_fault=fields.get("at_fault"),
                    calls_checked=fields.get("calls_checked") if status == Status.OK else None,
                    sizes=sizes,
                )
            case Ended(fault) if fault:
                yield Finding(str(link.box), None, Status.ERROR, fault)


def batch_of(findings: Collection[Finding]) -> Batch | None:
    """None unless they are of several problems."""
    problems = [own for own in findings if own.is_problem]
    if len({own.workload for own in problems}) < 2:
        return None
    judged = {own.workload for own in problems if own.status in (Status.OK, Status.FAILED)}
    blamed = (str(own.workload) for own in problems if own.blames_problem)
    left_out = [name for name in dict.fromkeys(blamed) if name not in judged]
    scores: dict[str, Score] = {}
    for own in problems:
        if own.workload not in left_out:
            score = scores.setdefault(own.contender, Score(own.contender))
            score.add(own.status.value, own.note, own.at_fault)
    return Batch(list(scores.values()), left_out)
