"""The output options that collate, run and diff share, and acting on them."""

from __future__ import annotations

import math
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from collate.analysis.gate import Finding, Reason
from collate.analysis.results import Results
from collate.read.gaps import MANIFEST
from collate.read.log import SHOWN
from collate.render.formats import BY_SUFFIX, Format, render
from collate.render.view import View
from lanekit.host.console import say, write_stdout
from lanekit.host.files import write_atomically
from lanekit.host.signals import signals_held
from lanekit.model.errors import EXIT_FAILED, UsageError
from versus.commands.gating import GateMode, exit_status


def _refuse_nan(value: float | None) -> float | None:
    if value is not None and math.isnan(value):
        raise BadParameter("nan is not a number.")
    return value


def number_option(metavar: str, least: float, most: float, help: str) -> Any:
    """A float in a range. NaN passes Typer's own range check, and would switch a gate off."""
    return Option(min=least, max=most, metavar=metavar, help=help, callback=_refuse_nan)


FormatOption = Annotated[
    Format | None,
    Option(
        "--format",
        metavar="FORMAT",
        help=f"{', '.join(f.value for f in Format)}. Default: by -o's suffix, or table.",
    ),
]
OutputOption = Annotated[
    Path | None, Option("-o", "--output", metavar="FILE", help="Write here, not to stdout.")
]
BaselineOption = Annotated[
    str | None, Option(metavar="NAME", help="A column's label. Default: the first.")
]
MetricOption = Annotated[
    str | None,
    Option(metavar="NAME", help="latency_ns (default), kernel_ns, dispatch_ns or pipeline_ns."),
]
MarginOption = Annotated[float, number_option("PERCENT", 0, 1000, "Times this close are the same.")]
StrictOption = Annotated[bool, Option("--strict", help="Refuse input that draws any warning.")]
ExplainOption = Annotated[
    bool, Option("--explain", help="Say what bounds each result, and its top kernels.")
]
GateOption = Annotated[
    float | None,
    number_option(
        "PERCENT", 0, 1e6, "Exit 1 if a result is wrong, lost or surely this much slower."
    ),
]


def complain(results: Results, strict: bool) -> int:
    """Tell of lost rows and warnings, and return the exit status that they call for."""
    for problem in results.problems:
        say(str(problem))
    if results.lost_rows > len(results.problems):
        files = ", ".join(f"{count} in {file}" for file, count in results._log.lost.most_common(5))
        say(f"... {results.lost_rows} rows are lost in all: {files}")
    word = "refused by --strict" if strict else "warning"
    for warning in results.warnings[:SHOWN]:
        say(f"{word}: {warning}")
    if len(results.warnings) > SHOWN:
        say(f"... and {len(results.warnings) - SHOWN} more warnings")
    if not results.columns:
        say("versus: there are no valid rows to report")
    refused = strict and results.warnings
    return EXIT_FAILED if results.lost_rows or refused or not results.columns else 0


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


def check_options(
    form: Format | None, output: Path | None, fail_if_slower: float | None, gate: GateMode | None
) -> None:
    """Before any long work."""
    if output and not form and output.suffix.lower() not in ("", ".txt", *BY_SUFFIX):
        say(
            f"warning: {output.suffix} is no format, so {output} gets the plain table; "
            f"use {', '.join(BY_SUFFIX)} or --format"
        )
    if gate and fail_if_slower is None:
        raise UsageError("--gate needs a limit; add --fail-if-slower PERCENT")


def show(
    view: View, form: Format | None, output: Path | None, strict: bool, mode: GateMode | None
) -> int:
    """Print or write the report, and return the exit status. With a gate, that alone sets it."""
    check_output(output, [path for side in view.sides for path in side._files])
    status = max(complain(side, strict) for side in view.sides)
    if strict and any(side.warnings for side in view.sides):
        refused = Finding(Reason.UNUSABLE, "--strict refuses input that draws a warning")
        view = replace(view, faults=(*view.faults, refused))
    form = form or BY_SUFFIX.get(output.suffix.lower() if output else "", Format.table)
    if view.has_rows:
        if output is None and sys.stdout.isatty():
            width = max(40, min(shutil.get_terminal_size().columns, 120))
            text = render(view, form, width, colour=not os.environ.get("NO_COLOR"))
        else:
            text = render(view, form)
        _write(text, output)
    if view.gate is None:
        return status
    if output or form is not Format.table or not view.has_rows:
        for line in (view.gate.summary(), *view.gate.reasons()):
            say(line)
    return exit_status(view.gate, mode)


def _write(text: str, output: Path | None) -> None:
    if output is None:
        write_stdout(text)
        return
    data = text.encode(errors="backslashreplace")
    try:
        if output.exists() and not output.is_file():  # /dev/stdout must not be replaced
            output.write_bytes(data)
        else:
            with signals_held():  # or Ctrl-C would leave the temporary file
                write_atomically(output.resolve(), data)
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror}") from None
