"""Asking a box which of the built-in lanes can run there."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from lanekit.model.agent_messages import BadUsage
from lanekit.model.errors import Unavailable, UsageError
from lanekit.model.plan import Box, Plan
from lanekit.model.wire import Message
from versus.runs.contenders import resolve_all
from versus.runs.lanes import BUILT_IN
from versus.runs.link import Ended, Link, messages


def examine(
    box: str | None, config: Path | None, via: str | None, stall_s: float
) -> Iterator[tuple[Box, Message]]:
    """What the box's agent says. Raise Unavailable if the box is lost."""
    written = [shlex.quote(name if box is None else f"{name}@{box}") for name in BUILT_IN]
    contenders = resolve_all(written, config, via, shared=[])
    plan = Plan("doctor", contenders, workloads=[])
    for link, message in filter(None, messages([Link(plan, stall_s)])):
        if isinstance(message, BadUsage):
            raise UsageError(f"{link.box}: {message.text}")
        if isinstance(message, Ended) and message.fault:
            raise Unavailable(f"{link.box}: {message.fault}")
        yield link.box, message
