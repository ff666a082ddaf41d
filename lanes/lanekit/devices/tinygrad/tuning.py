"""tinygrad's switches, and keeping one build's search results from another."""

import os
import re
import sys
from pathlib import Path

from lanekit.devices.base import DeviceInfo
from lanekit.model.digests import short_digest
from lanekit.model.lazy import deferred

helpers = deferred("tinygrad.helpers")

# These switches change kernels or launches, but are not among tinygrad's context variables.
_SWITCHES = re.compile(
    r"HCQ2|THREADS|MV|JITBEAM|IGNORE_JIT_FIRST_BEAM|NOLOCALS|ALIGNED|ALLOW_HALF8|SUM_DTYPE|LLVMOPT"
    r"|GRAPH_ONE_KERNEL|AMD_AQL|(BEAM|MV|REDUCEOP_SPLIT)_\w+"
)
_NOT_SWITCHES = ("DEV", "BEAM", "CPU_COUNT", "NUM_CPU_THREADS")  # recorded in other fields


def switches() -> dict[str, object]:
    """The tinygrad switches that are set in the environment."""
    variables = {*getattr(helpers.ContextVar, "_cache", ())} - {*_NOT_SWITCHES}
    return {k: v for k, v in os.environ.items() if k in variables or _SWITCHES.fullmatch(k)}


def will_search(beam: int | None) -> bool:
    return bool(beam) or any(os.environ.get(name, "0") != "0" for name in ("BEAM", "JITBEAM"))


def keep_results_apart(info: DeviceInfo, is_users_cache: bool) -> None:
    """Give this build its own search results, which tinygrad keys only by kernel and back end.

    The cache's version is in every table's name, so the build's digest is added to the version.
    """
    package = Path(sys.modules["tinygrad"].__path__[0])
    files = [(path, path.stat().st_mtime_ns) for path in sorted(package.rglob("*.py"))]
    settings = sorted(info.settings.items())
    build = (files, settings, info.name, info.detail, info.driver, info.threads, info.versions)
    digest = short_digest(repr(build))
    module = sys.modules["tinygrad.helpers"]
    vars(module)["VERSION"] = f"{digest}_{str(module.VERSION).rpartition('_')[2]}"
    getattr(module, "_db_tables", set()).clear()  # so that it creates the tables again
    if is_users_cache:  # helper processes miss the new version, and would mix compilers' output
        os.environ["CCACHE"] = "0"
