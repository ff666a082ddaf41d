"""Commands on stored rows: collate, validate and diff."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from collate.analysis.results import load
from collate.read.sources import default_paths
from collate.render.view import View
from lanekit.host.console import say
from versus.commands.gating import GateModeOption
from versus.commands.showing import (
    BaselineOption,
    ExplainOption,
    FormatOption,
    GateOption,
    MarginOption,
    MetricOption,
    OutputOption,
    StrictOption,
    check_options,
    complain,
    show,
)


def collate(
    paths: Annotated[
        list[Path] | None,
        Argument(
            metavar="PATH...",
            help="Files, folders or -. Default: ./*.jsonl, or the newest run under results/.",
        ),
    ] = None,
    form: FormatOption = None,
    output: OutputOption = None,
    baseline: BaselineOption = None,
    metric: MetricOption = None,
    margin: MarginOption = 1.0,
    explain: ExplainOption = False,
    strict: StrictOption = False,
    fail_if_slower: GateOption = None,
    gate: GateModeOption = None,
    prefer_torch: Annotated[bool, Option("--prefer-torch", hidden=True)] = False,
) -> None:
    """Join rows per workload, and report who is faster."""
    check_options(form, output, fail_if_slower, gate)
    results = load(*(paths or default_paths()))
    if baseline is None and (prefer_torch or not paths):
        baseline = next((c.label for c in results.columns if c.system == "torch"), None)
    view = View(results, baseline, metric, margin / 100, None, fail_if_slower, explain)
    raise Exit(show(view, form, output, strict, gate))


def validate(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Files, folders or -.")],
    strict: StrictOption = False,
) -> None:
    """Check any producer's rows against the schema and the rules between rows."""
    results = load(*paths)
    status = complain(results, strict)
    streams = sum(len(column._streams) for column in results.columns)
    say(
        f"{streams} stream(s) on {len(results.workloads)} workload(s); "
        f"{results.lost_rows} row(s) lost"
    )
    raise Exit(status)


def diff(
    old: Annotated[Path, Argument(help="A file or a run's folder.")],
    new: Annotated[Path, Argument(help="A file or a run's folder.")],
    form: FormatOption = None,
    output: OutputOption = None,
    metric: MetricOption = None,
    margin: MarginOption = 1.0,
    strict: StrictOption = False,
    fail_if_slower: GateOption = None,
    gate: GateModeOption = None,
) -> None:
    """Compare stored results, and list what changed between them."""
    check_options(form, output, fail_if_slower, gate)
    before = load(old)
    view = View(load(new), None, metric, margin / 100, before, fail_if_slower)
    raise Exit(show(view, form, output, strict, gate))
