"""tinygrad's caches: search results kept apart by build, and programs passed between processes."""

import base64
import contextlib
import os
import pickle
import sys
from pathlib import Path
from typing import Any

from lanekit.devices.base import DeviceInfo
from lanekit.model.digests import short_digest
from lanekit.model.lazy import deferred

codegen = deferred("tinygrad.codegen")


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


class LoweredPrograms:
    """tinygrad keeps binaries on disk, but lowers each kernel anew in every process.

    If a release stores its lowered programs differently, they are just lowered again.
    """

    def __init__(self) -> None:
        self._earlier: set[object] = set()

    def begin(self, exported: str) -> None:
        self._earlier = set(_cache())
        if exported:
            with contextlib.suppress(Exception):
                _cache().update(pickle.loads(base64.b64decode(exported)))

    def export(self) -> str:
        new = {key: program for key, program in _cache().items() if key not in self._earlier}
        try:
            return base64.b64encode(pickle.dumps(new)).decode() if new else ""
        except Exception:
            return ""


def _cache() -> dict[object, Any]:
    return getattr(codegen, "to_program_cache", {})
