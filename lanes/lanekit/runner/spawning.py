"""Starting a program for a driver: its environment, its process group and its output."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from lanekit.host.janitor import Janitor
from lanekit.host.lock import HELD_VARIABLE
from lanekit.host.programs import isolate
from lanekit.host.relay import Relay
from lanekit.host.threads import POOL_VARIABLES
from lanekit.model.errors import Unavailable
from lanekit.model.redaction import secrets_of_process

OPEN_TIMEOUT_S = 300.0  # importing a framework from a network drive can take minutes
POLL_S = 0.25


@dataclass(eq=False)
class CannotStart(Unavailable):
    cause: str
    _: KW_ONLY
    status: int | None = None  # the worker's exit status, if it left before saying hello
    python: str | None = None  # another interpreter that may have the framework
    maybe_busy: bool = False  # the framework is there, and the device would not open


def worker_environment(threads: int, overrides: Mapping[str, str] | None = None) -> dict[str, str]:
    """Libraries size their thread pools on import, so this is set before a worker starts."""
    # NumPy asks for huge pages, which other frameworks' buffers would then get only by chance.
    defaults = {"NUMPY_MADVISE_HUGEPAGE": "0"}
    defaults["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX leaves its rivals no GPU memory
    defaults[HELD_VARIABLE] = "1"  # or a `versus.compare` in a worker would wait for its driver
    pools = dict.fromkeys(POOL_VARIABLES, str(threads))
    named = {name: value for name, value in (overrides or {}).items() if value or name not in pools}
    return {**defaults, **os.environ, **pools, **named}


def spawn(
    command: Sequence[str],
    env: Mapping[str, str],
    cores: Sequence[int] | None,
    janitor: Janitor,
    fds: Sequence[int] = (),
    is_quiet: bool = False,
    **popen: Any,
) -> tuple[subprocess.Popen[bytes], Relay]:
    """Start a program in a group of its own, which the janitor watches.

    Whatever it prints, from Python or C, goes to the relay, unless `stdout` is given.
    """
    relay = Relay(secrets_of_process(env, command), is_quiet)
    streams = {"stdin": subprocess.DEVNULL, "stdout": relay.fd, "stderr": relay.fd, **popen}
    # With both ends, it can still print as it closes its device after its driver was killed.
    streams["pass_fds"] = (*fds, relay.source)
    try:
        process = subprocess.Popen(command, env=env, preexec_fn=lambda: isolate(cores), **streams)
    except OSError as error:
        relay.close()
        raise CannotStart(f"cannot run {command[0]}: {error.strerror}") from None
    finally:
        os.close(relay.fd)
    janitor.watch(process.pid)
    return process, relay
