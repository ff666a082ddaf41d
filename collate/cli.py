"""The `versus` command."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

import lanekit
from collate.commands import lanes, run, stored
from lanekit.errors import EXIT_FAILED, EXIT_USAGE, UsageError
from lanekit.terminal import say

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (run.run, stored.collate, stored.diff, stored.validate, lanes.doctor, lanes.bundle):
    app.command()(command)
app.command("list")(lanes.list_workloads)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"versus {lanekit.__version__}")
        raise typer.Exit


@app.callback()
def _versus(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Who is faster on this workload, by how much, and is the answer even right?"""


def main() -> None:
    try:
        app(prog_name="versus")
    except UsageError as error:
        say(f"versus: {error}")
        sys.exit(EXIT_USAGE)
    except OSError as error:
        say(
            f"versus: {error.strerror or error}" + (f": {error.filename}" if error.filename else "")
        )
        sys.exit(EXIT_FAILED)
