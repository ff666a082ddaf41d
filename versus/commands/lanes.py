"""Commands about lanes: list, doctor and bundle."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from lanekit.host.console import say, write_stdout
from lanekit.model.dtypes import WORKLOAD_DTYPES
from lanekit.model.errors import EXIT_UNAVAILABLE, UsageError
from lanekit.model.text import plain, wrapped
from versus.commands.options import ConfigOption, StallOption, ViaOption
from versus.runs.lanes import BUILT_IN, built_in_lane, built_in_script, no_such_lane
from versus.runs.options import DEFAULT_STALL_S


def list_workloads(
    patterns: Annotated[
        list[str] | None, Argument(metavar="WORKLOAD...", help="Names, globs or suites.")
    ] = None,
) -> None:
    """List workloads, and the lanes that cover them."""
    from lanekit.authoring.lane import definition_of
    from lanekit.kinds.catalogue import LISTED, SUITES
    from lanekit.kinds.registry import all_built_in
    from lanekit.kinds.suites import select

    lanes = {name: definition_of(built_in_lane(name)) for name in BUILT_IN}
    lines = [f"{'workload':38}{'suites':16}lanes"]
    for workload in select(patterns or LISTED, all_built_in()):
        suites = " ".join(suite for suite, names in SUITES.items() if workload.name in names)
        covering = " ".join(name for name, lane in lanes.items() if lane.covers(workload))
        lines.append(f"{workload.name:37} {suites:15} {covering}")
    if not patterns:
        dtypes = f"{', '.join(WORKLOAD_DTYPES[:-1])} or {WORKLOAD_DTYPES[-1]}"
        lines.append(
            f"\nAny KIND_DTYPE_SIZE works. DTYPE is {dtypes}; in SIZE, k is 2^10, m 2^20.\n"
        )
        for kind in all_built_in():
            lines.append(f"{kind.name:18}{kind.size_grammar:13}{kind.summary}")
    write_stdout("\n".join(lines) + "\n")


def doctor(
    box: Annotated[
        str | None, Argument(help="An ssh host, or a box of versus.toml. Default: this machine.")
    ] = None,
    via: ViaOption = None,
    stall: StallOption = DEFAULT_STALL_S,
    config: ConfigOption = None,
) -> None:
    """Say which lanes can run, what is missing, and how to get it."""
    from lanekit.model.agent_messages import BadUsage, CannotRun, Greeting, Rows
    from lanekit.model.plan import Plan, Untimed
    from versus.runs.contenders import resolve_all
    from versus.runs.link import Ended, Link, messages

    written = [shlex.quote(name if box is None else f"{name}@{box}") for name in BUILT_IN]
    contenders, usable = resolve_all(written, config, via, shared=[]), False
    plan = Plan("doctor", contenders, workloads=[], untimed=Untimed(seed=0))
    for link, message in filter(None, messages([Link(plan, stall)])):
        match message:
            case Greeting(host, python):
                print(plain(f"{link.box}: host {host}, Python {python}"))
            case Rows([(slot, [meta])]):  # a check of no workloads gives only meta rows
                usable, versions = True, meta["detail"].rpartition(", ")[0]
                _print_lane(slot, "ready", f"{meta['device']} ({meta['device_type']}), {versions}")
                for text in meta.get("warnings", ()):
                    _print_lane(slot, "warn", text)
            case CannotRun(slot, cause):
                _print_lane(slot, "no", cause)
            case BadUsage(text):
                raise UsageError(f"{link.box}: {text}")
            case Ended(fault) if fault:
                say(f"{link.box}: {fault}")
                raise Exit(EXIT_UNAVAILABLE)
    if not usable:
        say("No built-in lane can run there yet.")


def _print_lane(slot: int, state: str, text: str) -> None:
    lead = f"  {list(BUILT_IN)[slot]:6}{state:7}"
    lines = wrapped(text, first=lead, rest=" " * len(lead), break_long_words=False)
    print(*lines, sep="\n", flush=True)


def bundle(
    lane: Annotated[str, Argument(help="A built-in lane, or your own script.")],
    include: Annotated[
        list[Path] | None, Option(metavar="PATH", help="Another file or folder that it needs.")
    ] = None,
) -> None:
    """Print one Python file that holds a lane and all it needs of this project."""
    from lanekit.host.outputs import check_stdout
    from versus.runs.bundle import make_bundle, script_files

    script = built_in_script(lane) or Path(lane).resolve()
    if not script.is_file():
        raise no_such_lane(lane)
    if script.suffix != ".py":
        raise UsageError(f"{lane} is not a Python script; only lanekit lanes can be bundled")
    files = script_files(script, [path.resolve() for path in include or []], "user")
    check_stdout(files.values())
    write_stdout(make_bundle(next(iter(files)), files))
