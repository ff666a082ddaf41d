"""The agent's entry point. It reads a plan from stdin, and ends when stdin does."""

import contextlib
import platform
import sys
import tempfile
from pathlib import Path

from lanekit.host.console import describe_os_error, say
from lanekit.host.janitor import Janitor
from lanekit.host.signals import Stopped, raise_on_stop_signals
from lanekit.model.agent_messages import BadUsage, Done, Greeting
from lanekit.model.errors import EXIT_FAILED, UsageError
from lanekit.runner.connection import Connection
from lanekit.runner.rounds import Rounds


def main() -> int:
    raise_on_stop_signals()
    connection = Connection()
    try:
        plan = connection.read_plan()
        connection.send(Greeting(platform.node(), platform.python_version()))
        with (
            tempfile.TemporaryDirectory(prefix="versus-files-") as folder,
            contextlib.closing(Janitor(folder)) as janitor,
        ):
            try:
                with contextlib.closing(Rounds(plan, connection, Path(folder), janitor)) as rounds:
                    rounds.run()
            except UsageError as error:
                connection.send(BadUsage(str(error)))
        connection.send(Done())
    except Stopped as stopped:
        return stopped.status
    except OSError as error:  # such as a full temporary folder
        say(f"versus: {describe_os_error(error)}")
        return EXIT_FAILED
    return 0


if __name__ == "__main__":
    sys.exit(main())
