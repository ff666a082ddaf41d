"""The check command."""

import secrets
import sys
from dataclasses import replace
from typing import Annotated

from typer import Argument, Exit, Option

from collate.render.formats import Format
from lanekit.host.console import say
from lanekit.host.signals import raise_on_stop_signals
from lanekit.model.errors import UsageError
from lanekit.model.plan import Untimed
from versus.commands.options import (
    ConfigOption,
    FitOption,
    FormatOption,
    OutputOption,
    ReportOptions,
    SetOption,
    ShardOption,
    StallOption,
    SweepOption,
    ViaOption,
    WorkloadsOption,
    number_option,
)
from versus.commands.showing import check_options, view_of, write_file, write_report
from versus.runs.options import DEFAULT_STALL_S, LIMITS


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
    form: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Verify contenders, and time nothing. Exit 1 if any is wrong.

    --format and -o give the verdicts as a report, and -o FILE.jsonl as rows.
    """
    # These would slow the start of every other command.
    from versus.commands.verdicts import Verdicts
    from versus.runs.api import run_untimed
    from versus.runs.contenders import resolve_all
    from versus.runs.outputs import check_outputs_of_run
    from versus.runs.sweeps import swept, values_in
    from versus.runs.workloads import select_workloads, with_edges

    report = ReportOptions(form=form, output=output)
    wants_rows = bool(output and output.suffix.lower() == ".jsonl" and not form)
    if not wants_rows:
        check_options(report)
    resolved = swept(resolve_all(contenders, config, via, shared=[]), values_in(sweep or ()))
    named = select_workloads(workloads or ["quick"], resolved, sizes or (), fit, shard)
    if foreign := [contender.written for contender in named.contenders if contender.command]:
        raise UsageError(f"{foreign[0]} checks its own results as it times them; use `versus run`")
    if edges and named.problems:
        say("--edges leaves KernelBench problems as they are; give them ragged sizes with --set")
    names = with_edges(named) if edges else named.workloads
    untimed = Untimed(
        seed=secrets.randbits(32) if seed is None else seed,
        repeat=repeat,
        edges=[name for name in names if name not in named.workloads],
    )
    plan = replace(named, workloads=names, threads=threads, timeout_s=timeout, untimed=untimed)
    check_outputs_of_run([output], plan, None, config)
    has_report = bool(output) or form not in (None, Format.table)
    verdicts = Verdicts(sys.stderr if has_report and not output else sys.stdout)
    raise_on_stop_signals()
    with run_untimed(plan, stall, verdicts) as results:
        view = view_of(results, report)
        status = verdicts.conclude(view.summary if view.has_rows else [])
        if output and wants_rows:
            write_file(b"".join(file.read_bytes() for file in results._files), output)
        elif has_report and view.has_rows:
            write_report(view, report)
    raise Exit(status)
