"""The agent's entry point. It reads a plan from stdin, and ends when stdin does."""

from __future__ import annotations

import contextlib
import platform
import sys
import tempfile
from pathlib import Path

from lanekit.host.console import describe_os_error, say
from lanekit.host.janitor import Janitor
from lanekit.host.signals import Stopped, raise_on_stop_signals
from lanekit.model.errors import EXIT_FAILED, UsageError
from lanekit.model.plan import Plan
from lanekit.runner.connection import Desk
from lanekit.runner.rounds import Rounds


def main() -> int:
    raise_on_stop_signals()
    desk = Desk()
    try:
        plan = Plan.from_json(desk.first_message())
        desk.stall_s = plan.stall_s
        desk.send(hello={"host": platform.node(), "python": platform.python_version()})
        with (
            tempfile.TemporaryDirectory(prefix="versus-files-") as folder,
            contextlib.closing(Janitor(folder)) as janitor,
        ):
            rounds = Rounds(plan, desk, Path(folder), janitor)
            try:
                rounds.run() if plan.workloads else rounds.examine()
            except UsageError as error:
                desk.send(usage=str(error))
            finally:
                rounds.close(grace_s=0.5)
        desk.send(done=True)
    except Stopped as stopped:
        return stopped.status
    except OSError as error:  # such as a full temporary folder
        say(f"versus: {describe_os_error(error)}")
        return EXIT_FAILED
    return 0


if __name__ == "__main__":
    sys.exit(main())
