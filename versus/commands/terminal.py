"""What the command adds to a run: Ctrl-C, Ctrl-Z, and a hint on how to finish it."""

import contextlib
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from typer import Context, Exit

from lanekit.host.console import describe_os_error, say
from lanekit.host.signals import Stopped, raise_on_stop_signals
from lanekit.host.suspension import Suspension
from lanekit.model.errors import EXIT_FAILED
from lanekit.model.redaction import REDACTED, text_without_secrets
from versus.commands.gating import EXIT_SKIP, GateMode
from versus.commands.options import ReportOptions
from versus.runs.api import Caller
from versus.runs.contenders import redacted
from versus.runs.folder import RunFolder
from versus.runs.manifest import stored_form
from versus.runs.resume import lacks_secrets

# run.json does not hold these, and without them the same run would end differently.
_NOT_STORED = (
    "wait", "trace", "stall", "form", "output", "baseline", "metric", "margin", "explain",
    "strict", "fail_if_slower", "gate", "precision", "time_limit",
)  # fmt: skip


class Terminal(Caller):
    """`named_again`: the contenders were typed on resuming, so they may differ from run.json's."""

    def __init__(self, context: Context, report: ReportOptions, named_again: bool) -> None:
        super().__init__(report.output, report.baseline, report.metric, report.fail_if_slower)
        self._context, self._named_again = context, named_again
        self._bisecting = report.gate is GateMode.bisect

    @contextlib.contextmanager
    def around(self, folder: RunFolder) -> Iterator[Suspension]:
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
        """The whole command, ready to be pasted into a shell."""
        given, repeated = given_options(self._context), list(_NOT_STORED)
        words = [*_program(), "run", "--resume", "--out", str(self._folder.path)]
        if self._named_again or any(
            lacks_secrets(stored_form(contender)) for contender in self._folder.plan.contenders
        ):
            words += [redacted(contender.written) for contender in self._folder.plan.contenders]
            repeated += ["config", "via"]
        if "via" in given:
            given["via"] = redacted(str(given["via"]))
        if "baseline" in given:
            given["baseline"] = text_without_secrets(str(given["baseline"]))
        for option in self._context.command.params:
            if option.name in given and option.name in repeated:
                value = given[option.name]
                if isinstance(value, bool):
                    words.append(option.opts[0] if value else option.secondary_opts[0])
                else:
                    words += [option.opts[0], str(getattr(value, "value", value))]
        command = shlex.join(words)
        if REDACTED in command:
            say(f"To finish the run, put your secrets in place of {REDACTED} in:")
        else:
            say("To finish the run:")
        say(f"  {command}")


def given_options(context: Context) -> dict[str, object]:
    """Those on the command line, by their parameters' names."""
    sources = {name: context.get_parameter_source(name) for name in context.params}
    typed = [name for name, source in sources.items() if source and source.name == "COMMANDLINE"]
    return {name: context.params[name] for name in typed}


def _program() -> list[str]:
    """After `make setup`, this `versus` is not on the path."""
    installed = Path(sys.executable).with_name("versus")
    started = Path(sys.argv[0]) if Path(sys.argv[0]).name == "versus" else installed
    if not started.is_file():
        return [sys.executable, "-m", "versus"]
    found = shutil.which("versus")
    return ["versus" if found and os.path.samefile(found, started) else os.path.abspath(started)]
