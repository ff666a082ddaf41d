"""tinygrad keeps binaries on disk, but lowers each kernel anew in every process."""

import base64
import contextlib
import pickle
from typing import Any

from lanekit.model.lazy import deferred

codegen = deferred("tinygrad.codegen")


class LoweredPrograms:
    """Caches lowered programs. If a release stores them differently, they are lowered again."""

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
