"""Commands on stored rows: collate, validate and diff."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from collate.analysis.results import load
from collate.read.sources import default_paths
from lanekit.host.console import say
from lanekit.model.text import counted, listed
from versus.commands.options import ReportOptions, StrictOption, with_option_groups
from versus.commands.showing import check_options, complain, show, view_of


@with_option_groups
def collate(
    *,
    paths: Annotated[
        list[Path] | None,
        Argument(
            metavar="PATH...",
            help="Files, folders or -. Default: ./*.jsonl, or the newest run under results/.",
        ),
    ] = None,
    options: ReportOptions,
    prefer_torch: Annotated[bool, Option("--prefer-torch", hidden=True)] = False,
) -> None:
    """Join rows per workload, and report who is faster."""
    check_options(options)
    results = load(*(paths or default_paths()))
    if not paths:
        say(f"Read {listed(list(map(str, results._files)), most=20)}")
    if options.baseline is None and (prefer_torch or not paths):
        torch = next((c.label for c in results.columns if c.system == "torch"), None)
        options = replace(options, baseline=torch)
    raise Exit(show(view_of(results, options), options))


def validate(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Files, folders or -.")],
    strict: StrictOption = False,
) -> None:
    """Check any producer's rows against the schema and the rules between rows."""
    results = load(*paths)
    status = complain(results, strict)
    streams = sum(len(column._streams) for column in results.columns)
    say(
        f"{counted(streams, 'stream')} on {counted(len(results.workloads), 'workload')}; "
        f"{counted(results.lost_rows, 'row')} lost"
    )
    raise Exit(status)


@partial(with_option_groups, without=("baseline", "explain"))
def diff(
    old: Annotated[Path, Argument(help="A file or a run's folder.")],
    new: Annotated[Path, Argument(help="A file or a run's folder.")],
    options: ReportOptions,
) -> None:
    """Compare stored results, and list what changed between them."""
    check_options(options)
    before = load(old)
    raise Exit(show(view_of(load(new), options, before), options))
