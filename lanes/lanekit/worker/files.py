"""Where a worker's trace, event log and kernel sources go."""

import os
from collections.abc import Sequence
from pathlib import Path

from lanekit.host.outputs import check_outputs, check_stdout
from lanekit.host.pipes import FILES_VARIABLE
from lanekit.model.errors import UsageError
from lanekit.model.settings import Settings


def place(path: str | None) -> Path | None:
    """Under `versus run`, files go to the folder that comes back with the rows."""
    if path and (folder := os.environ.get(FILES_VARIABLE)):
        return Path(folder, Path(path).name)
    return Path(path) if path else None


def begin_files(settings: Settings, workloads: Sequence[str], inputs: Sequence[Path]) -> None:
    """Empty what workers will add to, so that a bad path is found before anything is measured."""
    named = (settings.trace, settings.event_log, settings.dump_kernels)
    outputs = [Path(path) for path in named if path]
    check_outputs(outputs, inputs)
    check_stdout(inputs, outputs)
    if settings.dump_kernels:
        folders = {os.path.realpath(Path(settings.dump_kernels, name)) for name in workloads}
        for path in inputs:
            if {str(path.resolve().parent), str(path.parent.resolve())} & folders:
                raise UsageError(f"--dump-kernels could replace {path}; choose another folder")
    try:
        if settings.dump_kernels:
            Path(settings.dump_kernels).mkdir(parents=True, exist_ok=True)
        for file, text in ((settings.trace, '{"traceEvents": []}'), (settings.event_log, "")):
            if file:
                Path(file).write_text(text)
    except OSError as error:
        raise UsageError(f"cannot write {error.filename}: {error.strerror}") from None
