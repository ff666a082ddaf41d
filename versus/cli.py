"""The entry point of `versus`. It imports almost nothing until Ctrl-C is in hand."""

import os
import signal


def main() -> None:
    # KeyboardInterrupt would surface from whichever import it met. `run` sets its own handlers.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, lambda number, _: os._exit(128 + number))
    from lanekit.host.console import standard_streams
    from versus.commands.app import app

    with standard_streams("versus"):
        app(prog_name="versus")
