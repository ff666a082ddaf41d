"""tinygrad's switches, and keeping one build's search results from another."""

import os
import re
import sys
from pathlib import Path

from lanekit.devices.base import DeviceInfo
from lanekit.model.digests import short_digest
from lanekit.model.lazy import deferred

helpers = deferred("tinygrad.helpers")

# Those that change kernels or launches, and are not among its context variables.
_SWITCHES = re.compile(
    r"HCQ2|THREADS|MV|JITBEAM|IGNORE_JIT_FIRST_BEAM|NOLOCALS|ALIGNED|ALLOW_HALF8|SUM_DTYPE|LLVMOPT"
    r"|GRAPH_ONE_KERNEL|AMD_AQL|(BEAM|MV|REDUCEOP_SPLIT)_\w+"
)
_NOT_SWITCHES = ("DEV", "BEAM", "CPU_COUNT", "NUM_CPU_THREADS")  # recorded in other fields


def switches() -> dict[str, object]:
    """Those that the environment sets."""
    variables = {*getattr(helpers.ContextVar, "_cache", ())} - {*_NOT_SWITCHES}
    return {k: v for k, v in os.environ.items() if k in variables or _SWITCHES.fullmatch(k)}


def will_search(beam: int | None) -> bool:
    return bool(beam) or any(os.environ.get(name, "0") != "0" for name in ("BEAM", "JITBEAM"))


def keep_results_apart(info: DeviceInfo, is_users_cache: bool) -> None:
    """tinygrad keys its searches by kernel and back end alone, so a rival would get them too.

    Its cache's version is in every table's name. With the build in it, no table is shared.
    """
    package = Path(sys.modules["tinygrad"].__path__[0])
    files = [(path, path.stat().st_mtime_ns) for path in sorted(package.rglob("*.py"))]
    settings = sorted(info.settings.items())
    build = (files, settings, info.name, info.detail, info.driver, info.threads, info.versions)
    digest = short_digest(repr(build))
    module = sys.modules["tinygrad.helpers"]
    vars(module)["VERSION"] = f"{digest}_{str(module.VERSION).rpartition('_')[2]}"
    getattr(module, "_db_tables", set()).clear()  # those that it believes it has made
    if is_users_cache:  # its helper processes know nothing of this, and would mix compilers' output
        os.environ["CCACHE"] = "0"
