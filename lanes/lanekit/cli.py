"""A lane script's entry point. The same script is started again as its own worker."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from lanekit.authoring.lane import Lane
from lanekit.devices.interpreter import ensure_framework
from lanekit.host.console import release_stdout, say
from lanekit.host.cpu import default_threads
from lanekit.host.pipes import WORKER_VARIABLE
from lanekit.kinds.suites import LISTED, select
from lanekit.model.errors import EXIT_UNAVAILABLE, EXIT_USAGE, Unavailable, UsageError


def run(lane: Lane, argv: Sequence[str] | None, script: Path) -> int:
    release_stdout()  # for --help, --list and a restart
    options = lane._parser().parse_intermixed_args(argv)
    lane._device = lane._device.for_options(options)
    options.timeout = options.timeout or lane._device.default_timeout_s(options)
    if channel := os.environ.pop(WORKER_VARIABLE, None):
        from lanekit.worker.serve import serve

        serve(lane, options, script, channel)
    try:
        workloads = select(options.workloads or (LISTED if options.list else ["battery"]))
        if options.list:
            print(*(w.name for w in workloads if lane._covers(w)), sep="\n")
            return 0
        if sys.argv[0] in ("", "-"):
            raise UsageError(
                "a lane cannot run from stdin, for it starts itself again as a worker; "
                "send `versus bundle LANE` instead"
            )
        ensure_framework(lane._device)
        if options.threads > default_threads():
            say(f"warning: {options.threads} threads will share {default_threads()} core(s)")
        if (status := lane._device.instead_of_workloads(options)) is not None:
            return status
        from lanekit.runner.alone import supervise
        from lanekit.worker.profile import begin_files

        begin_files(options)
        return supervise(workloads, options)
    except (UsageError, Unavailable) as error:
        say(f"{lane.system}: {error}")
        return EXIT_USAGE if isinstance(error, UsageError) else EXIT_UNAVAILABLE
