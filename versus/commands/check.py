"""The check command."""

import textwrap
from collections import Counter
from typing import Annotated

from typer import Argument, Exit, Option

from lanekit.model.errors import EXIT_FAILED, EXIT_UNAVAILABLE, Status
from lanekit.model.text import plain
from versus.commands.options import (
    ConfigOption,
    FitOption,
    SetOption,
    ShardOption,
    StallOption,
    SweepOption,
    ViaOption,
    WorkloadsOption,
    number_option,
)
from versus.runs.options import DEFAULT_STALL_S, LIMITS

_WORDS = {
    Status.OK: "right",
    Status.FAILED: "WRONG",
    Status.ERROR: "ERROR",
    Status.TIMEOUT: "TIMEOUT",
    Status.UNSUPPORTED: "skipped",
}
_FEW_CALLS = "It is slow, so only {} calls were checked. To look for a race, add --repeat."


def check(
    contenders: Annotated[
        list[str], Argument(metavar="CONTENDER...", help="As for `versus run`, such as ./mine.py.")
    ],
    workloads: WorkloadsOption = None,
    sweep: SweepOption = None,
    sizes: SetOption = None,
    fit: FitOption = None,
    shard: ShardOption = None,
    edges: Annotated[
        bool, Option("--edges", help="Add small and ragged sizes around each one named.")
    ] = False,
    repeat: Annotated[int, Option(min=0, metavar="N", help="Check N more calls.")] = 0,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Repeat an earlier check's random probes.")
    ] = None,
    threads: Annotated[int | None, Option(min=1, metavar="N", help="Threads for all.")] = None,
    timeout: Annotated[
        float | None, number_option("SECONDS", *LIMITS["timeout"], "For one call or compile.")
    ] = None,
    via: ViaOption = None,
    stall: StallOption = DEFAULT_STALL_S,
    config: ConfigOption = None,
) -> None:
    """Verify contenders, and time nothing. Exit 1 if any is wrong."""
    from collate.render.batch import sentences
    from lanekit.model.rows import LEAST_CALLS
    from versus.runs.checking import CheckSettings, Finding, batch_of, check_contenders

    settings = CheckSettings(
        sweep=sweep or (),
        sizes=sizes or (),
        fit=fit,
        shard=shard,
        edges=edges,
        repeat=repeat,
        seed=seed,
        threads=threads,
        timeout=timeout,
        via=via,
        stall=stall,
        config=config,
    )
    findings: dict[tuple[str, str], Finding] = {}  # a later crash can withdraw a result
    absent = False
    for found in check_contenders(contenders, workloads or ["quick"], settings):
        if found.workload:
            findings[found.contender, found.workload] = found
            notes = [f"{own['name']}: {own['cause']} {own['remedy']}" for own in found.flags]
            if found.calls_checked and found.calls_checked < LEAST_CALLS:
                notes.append(_FEW_CALLS.format(found.calls_checked))
            heading = f"{_WORDS[found.status]:8}{found.contender}  {found.workload}"
            where = found.sizes and f"At {found.sizes}."
            _print(heading, where, " ".join(filter(None, [found.note, *notes])))
        else:
            absent = True
            _print(f"{'ERROR':8}{found.contender} cannot run", found.note)
    counts = Counter(own.status for own in findings.values())
    tally = [f"{counts[own]} {word.lower()}" for own, word in _WORDS.items() if counts[own]]
    lacking = sum(found.at_fault == "environment" for found in findings.values())
    faults = counts.total() - counts[Status.OK] - counts[Status.UNSUPPORTED] - lacking
    checked = faults + counts[Status.OK]
    print(f"\n{', '.join(tally)}." if checked else "\nNothing could be checked.")
    if batch := batch_of(findings.values()):
        for sentence in sentences(batch):
            print(textwrap.fill(plain(sentence), 80, break_on_hyphens=False))
    if faults:
        raise Exit(EXIT_FAILED)
    if absent or lacking or not checked:
        raise Exit(EXIT_UNAVAILABLE)


def _print(heading: str, *notes: str) -> None:
    indent = " " * 10
    wrapper = textwrap.TextWrapper(80, indent, indent, break_on_hyphens=False)
    lines = [line for note in notes for line in wrapper.wrap(plain(note))]
    print(plain(heading), *lines, sep="\n", flush=True)
