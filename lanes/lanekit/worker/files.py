"""Where a worker's trace, event log and kernel sources go."""

import os
from pathlib import Path

from lanekit.host.pipes import FILES_VARIABLE
from lanekit.model.errors import UsageError
from lanekit.model.settings import Settings


def place(path: str | None) -> Path | None:
    """Under `versus run`, files go to the folder that comes back with the rows."""
    if path and (folder := os.environ.get(FILES_VARIABLE)):
        return Path(folder, Path(path).name)
    return Path(path) if path else None


def begin_files(settings: Settings) -> None:
    """Empty what workers will add to, so that a bad path is found before anything is measured."""
    try:
        if settings.dump_kernels:
            Path(settings.dump_kernels).mkdir(parents=True, exist_ok=True)
        for path, text in ((settings.trace, '{"traceEvents": []}'), (settings.event_log, "")):
            if path:
                Path(path).write_text(text)
    except OSError as error:
        raise UsageError(f"cannot write {error.filename}: {error.strerror}") from None
