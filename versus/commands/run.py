"""The run command."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from collate.analysis.builds import is_partly_unrecorded
from collate.analysis.gate import Finding, Reason
from collate.analysis.results import Results, load
from collate.read.gaps import MANIFEST
from collate.read.sources import files_in
from collate.render.view import View
from lanekit.host.console import say
from lanekit.kinds.catalogue import KINDS
from lanekit.kinds.registry import Registry
from lanekit.model.errors import EXIT_FAILED, EXIT_UNAVAILABLE, UsageError
from lanekit.model.plan import Contender
from lanekit.model.redaction import text_without_secrets
from lanekit.model.turn import METRICS
from versus.commands.gating import EXIT_SKIP, GateMode, GateModeOption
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
    check_output,
    number_option,
    show,
)

ViaOption = Annotated[
    str | None,
    Option(
        metavar="COMMAND",
        help="A launcher that passes stdin and stdout, such as 'srun -n 1 --gres=gpu:1'.",
    ),
]
ConfigOption = Annotated[Path | None, Option(metavar="FILE", help="Default: ./versus.toml.")]
StallOption = Annotated[
    float,
    number_option("SECONDS", 3, 1e6, "Give up on a remote box that is silent this long."),
]


def run(
    context: Context,
    contenders: Annotated[
        list[str] | None,
        Argument(
            metavar="CONTENDER...",
            help="Such as torch, 'HCQ2=1 tiny', ./mine.py or torch@box. The first is the baseline. "
            "Default: every built-in lane that can run.",
        ),
    ] = None,
    workloads: Annotated[
        list[str] | None,
        Option(
            "-w",
            "--workload",
            metavar="WORKLOAD",
            help="A name, glob or suite; repeat for more. Default: quick.",
        ),
    ] = None,
    rounds: Annotated[
        int, Option(min=1, max=10_000, metavar="N", help="Sets of fresh processes.")
    ] = 6,
    budget: Annotated[
        float,
        number_option(
            "SECONDS", 0.001, 1e6, "Sampling time for each contender, workload and round."
        ),
    ] = 0.5,
    threads: Annotated[
        int | None, Option(min=1, metavar="N", help="Threads and cores for all.")
    ] = None,
    timeout: Annotated[
        float | None, number_option("SECONDS", 0.001, 1e9, "For one call or compile.")
    ] = None,
    cooldown: Annotated[float, number_option("SECONDS", 0, 1e6, "Rest between rounds.")] = 0.0,
    alternate: Annotated[
        bool, Option("--alternate", help="Alternate whole processes; take no turns.")
    ] = False,
    wait: Annotated[bool, Option(help="Wait for another run on the machine to end.")] = True,
    ceilings: Annotated[
        bool, Option("--ceilings", help="Measure each device's limits, for rooflines.")
    ] = False,
    trace: Annotated[
        Path | None, Option(metavar="FILE", help="Write one Chrome trace of all contenders.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where rows go. Default: a new folder in results/.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Finish the run in --out, or the newest one.")
    ] = False,
    via: ViaOption = None,
    stall: StallOption = 20.0,
    config: ConfigOption = None,
    form: FormatOption = None,
    output: OutputOption = None,
    baseline: BaselineOption = None,
    metric: MetricOption = None,
    margin: MarginOption = 1.0,
    explain: ExplainOption = False,
    strict: StrictOption = False,
    fail_if_slower: GateOption = None,
    gate: GateModeOption = None,
) -> None:
    """Measure contenders in paired turns, then report."""
    from lanekit.host.console import describe_os_error
    from lanekit.host.signals import Stopped, raise_on_stop_signals
    from lanekit.model.plan import Plan
    from versus.commands.hints import given_options, say_how_to_resume
    from versus.runs.contenders import resolve_all
    from versus.runs.driver import Driver
    from versus.runs.folder import RunFolder, newest_run
    from versus.runs.resume import check_same_settings, reopen
    from versus.runs.traces import merge_traces

    check_options(form, output, fail_if_slower, gate)
    for path in (output, trace):
        if path and out and path.parent.resolve() == out.resolve():
            if path.name == MANIFEST or ".jsonl" in path.suffixes:
                raise UsageError(f"{path} could replace the run's own files; choose another name")
            continue
        check_output(path, [])
    if metric and not {metric, f"{metric}_ns"} & set(METRICS):
        raise UsageError(f"there is no metric {metric!r}; choose from {', '.join(METRICS)}")
    written = contenders or []
    if resume and len(written) == 1 and out is None and (Path(written[0]) / MANIFEST).is_file():
        out, written = Path(written[0]), []
    shared = ["--ceilings"] * ceilings + ["--trace", "trace.json"] * bool(trace)
    resolved = resolve_all(written, config, via, shared) if written or not resume else []
    if resume:
        folder = reopen(out or newest_run(), resolved)
        given = given_options(context)
        given |= (
            {"workload": _workload_names(workloads, folder.plan.contenders)} if workloads else {}
        )
        check_same_settings(folder, given)
    else:
        names = _workload_names(workloads or ["quick"], resolved)
        plan = Plan(
            os.urandom(6).hex(),
            resolved,
            names,
            rounds,
            budget,
            threads,
            cooldown,
            timeout,
            alternate,
        )
        folder = RunFolder.create(out, plan)
    folder.plan = replace(folder.plan, wait=wait)

    raise_on_stop_signals()
    driver = Driver(folder, stall)
    say_how_to_finish = partial(say_how_to_resume, context, folder, resume and bool(written))
    try:
        driver.run()
    except Stopped as stopped:
        say("Interrupted. The rows so far are kept.")
        say_how_to_finish()
        raise Exit(stopped.status) from None
    except OSError as error:
        say(f"versus: {describe_os_error(error)}. Mend that; the rows so far are kept.")
        say_how_to_finish()
        raise Exit(EXIT_SKIP if gate is GateMode.bisect else EXIT_FAILED) from None
    except UsageError:
        folder.discard_if_empty()
        raise
    if not files_in(folder.path):
        folder.discard_if_empty()
        if fail_if_slower is not None:
            say("Gate failed: no contender could run.")
        raise Exit(EXIT_SKIP if gate is GateMode.bisect else driver.status or EXIT_UNAVAILABLE)
    say(f"Rows are in {folder.path}")
    if driver.status:
        say_how_to_finish()
    if trace:
        merge_traces(folder, trace)
    view = View(
        load(folder.path),
        baseline,
        metric,
        margin / 100,
        fail_if_slower=fail_if_slower,
        explain=explain,
    )
    status = show(_after_measuring(view, written, bool(driver.status)), form, output, strict, gate)
    if gate is not GateMode.bisect:
        status = max(status, driver.status, _failures(view.results))
    raise Exit(status)


def _after_measuring(view: View, written: list[str], had_faults: bool) -> View:
    """Settle the baseline, and tell the gate what the rows do not show."""
    results, faults = view.results, []
    for column in results.columns:
        if is_partly_unrecorded(column._streams):
            say(
                f"warning: the first rounds of {column.label} did not record what it imports; "
                "if you have edited that since, start a new run"
            )
    if had_faults:  # each has had its line
        results.warnings = list(results._changed.values())
        if not results._log.cuts:
            faults.append(Finding(Reason.CUT, "a box or a contender was lost after its last row"))
    try:
        baseline = _label(results, view.baseline, written)
    except UsageError as error:  # labels exist only now, and a typo must not cost the report
        say(f"warning: {error}. Using the first.")
        faults.append(Finding(Reason.UNUSABLE, str(error)))
        baseline = None
    return replace(view, baseline=baseline, faults=tuple(faults))


def _label(results: Results, baseline: str | None, typed: list[str]) -> str | None:
    """`--baseline` may also name a contender as it was written, secrets and all."""
    if baseline is None or baseline in (column.label for column in results.columns):
        return baseline
    slot = typed.index(baseline) if baseline in typed else None
    for column in results.columns:
        pairing = column._streams[0].pairing
        if pairing and (pairing["slot"] == slot or pairing.get("contender") == baseline):
            return column.label
    return results._column(text_without_secrets(baseline)).label


def _failures(results: Results) -> int:
    faulty = any(cell._faults for cells in results.cells().values() for cell in cells)
    return EXIT_FAILED if faulty else 0


def _workload_names(patterns: list[str], resolved: list[Contender]) -> list[str]:
    from lanekit.kinds.suites import matching, select

    words = [word for pattern in patterns for word in pattern.replace(",", " ").split()]
    if not words:
        raise UsageError("-w names no workload; `versus list` shows them")
    if any(contender.command for contender in resolved):  # it may have workloads of its own
        return list(dict.fromkeys(name for word in words for name in matching(word)))
    return [workload.name for workload in select(words, Registry(KINDS))]
