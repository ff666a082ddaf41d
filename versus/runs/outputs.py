"""Refusing a path for a report or a trace that would cost something, before any long work."""

from __future__ import annotations

import os
from pathlib import Path

from collate.read.gaps import MANIFEST
from lanekit.model.errors import UsageError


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


def check_output_of_run(output: Path | None, run_folder: Path | None) -> None:
    """It may go into the run's folder, which need not exist yet."""
    if not (output and run_folder and output.parent.resolve() == run_folder.resolve()):
        check_output(output, [])
    elif output.name == MANIFEST or ".jsonl" in output.suffixes:
        raise UsageError(f"{output} could replace the run's own files; choose another name")
