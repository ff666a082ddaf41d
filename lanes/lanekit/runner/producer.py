"""Running a foreign producer: a program that only prints rows."""

import signal
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence

from lanekit.host.janitor import Janitor
from lanekit.host.programs import signal_group
from lanekit.runner.process import spawn

_MOST_BYTES = 16 << 20


def run_producer(
    command: Sequence[str],
    environment: Mapping[str, str],
    janitor: Janitor,
    tick: Callable[[], None],
    cores: Sequence[int] | None,
    limit_s: float,
) -> tuple[str, int | None]:
    """What it printed, and its exit status: None if it ran out of time."""
    with tempfile.TemporaryFile() as output:
        process, relay = spawn(command, environment, cores, janitor, stdout=output)
        deadline = time.monotonic() + limit_s
        try:
            while process.poll() is None and time.monotonic() < deadline:
                tick()
                relay.wait_for(process, 0.25)
            status = process.poll()
        finally:
            signal_group(process, signal.SIGKILL)
            janitor.forget(process.pid)
            process.wait()
            relay.close()
        output.seek(0)
        return output.read(_MOST_BYTES).decode(errors="replace"), status
