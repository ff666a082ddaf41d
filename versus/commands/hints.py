"""The command that finishes a run, ready to be pasted into a shell."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from pathlib import Path

from typer import Context

from lanekit.host.console import say
from lanekit.model.redaction import REDACTED, text_without_secrets
from versus.runs.contenders import redacted
from versus.runs.folder import RunFolder
from versus.runs.manifest import stored_form
from versus.runs.resume import lacks_secrets

# run.json does not hold these, and without them the same run would end differently.
_NOT_STORED = (
    "wait", "trace", "stall", "form", "output", "baseline", "metric", "margin", "explain",
    "strict", "fail_if_slower", "gate",
)  # fmt: skip


def given_options(context: Context) -> dict[str, object]:
    """Those on the command line, by their parameters' names."""
    sources = {name: context.get_parameter_source(name) for name in context.params}
    typed = [name for name, source in sources.items() if source and source.name == "COMMANDLINE"]
    return {name: context.params[name] for name in typed}


def say_how_to_resume(context: Context, folder: RunFolder, named_again: bool) -> None:
    """`named_again`: the contenders were typed on resuming, so they may differ from run.json's."""
    given, repeated = given_options(context), list(_NOT_STORED)
    words = [*_program(), "run", "--resume", "--out", str(folder.path)]
    if named_again or any(
        lacks_secrets(stored_form(contender)) for contender in folder.plan.contenders
    ):
        words += [redacted(contender.written) for contender in folder.plan.contenders]
        repeated += ["config", "via"]
    if "via" in given:
        given["via"] = redacted(str(given["via"]))
    if "baseline" in given:
        given["baseline"] = text_without_secrets(str(given["baseline"]))
    for option in context.command.params:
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


def _program() -> list[str]:
    """After `make setup`, this `versus` is not on the path."""
    installed = Path(sys.executable).with_name("versus")
    started = Path(sys.argv[0]) if Path(sys.argv[0]).name == "versus" else installed
    if not started.is_file():
        return [sys.executable, "-m", "collate"]
    found = shutil.which("versus")
    return ["versus" if found and os.path.samefile(found, started) else os.path.abspath(started)]
