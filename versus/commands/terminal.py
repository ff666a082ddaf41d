"""What the command adds to a run: Ctrl-C, Ctrl-Z, and a hint on how to finish it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from typer import Context, Exit

from lanekit.host.console import describe_os_error, say
from lanekit.host.signals import Stopped, raise_on_stop_signals
from lanekit.host.suspension import Suspension
from lanekit.model.errors import EXIT_FAILED
from versus.commands.gating import EXIT_SKIP
from versus.commands.hints import say_how_to_resume
from versus.runs.folder import RunFolder


class Terminal:
    def __init__(self, context: Context, named_again: bool, bisecting: bool) -> None:
        self._context, self._named_again, self._bisecting = context, named_again, bisecting

    @contextlib.contextmanager
    def around(self, folder: RunFolder) -> Iterator[Suspension]:
        """Entered for as long as the run measures."""
        self._folder = folder
        raise_on_stop_signals()
        try:
            with Suspension() as suspension:
                yield suspension
        except Stopped as stopped:
            say("Interrupted. The rows so far are kept.")
            self.say_how_to_resume()
            raise Exit(stopped.status) from None
        except OSError as error:
            say(f"versus: {describe_os_error(error)}. Mend that; the rows so far are kept.")
            self.say_how_to_resume()
            raise Exit(EXIT_SKIP if self._bisecting else EXIT_FAILED) from None

    def say_how_to_resume(self) -> None:
        say_how_to_resume(self._context, self._folder, self._named_again)
