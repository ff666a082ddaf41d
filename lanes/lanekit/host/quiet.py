"""Ignoring the warnings of one thread. `warnings.catch_warnings` would silence them all."""

import contextlib
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

from lanekit.model.lazy import np
from lanekit.model.undo import Undo

_IS_QUIET = ContextVar("is_quiet", default=False)


class _WhileQuiet(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _IS_QUIET.get()


class _QuietThreadsWarning(Warning, metaclass=_WhileQuiet):
    """To a filter, any warning is one of these while its thread is quiet."""


_FILTER = ("ignore", None, _QuietThreadsWarning, None, 0)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Probes overflow on purpose, and a caller may have made warnings into errors."""
    undo = Undo()
    keep_warnings(undo)
    try:
        _IS_QUIET.set(True)
        warnings.filters.insert(0, _FILTER)  # type: ignore[attr-defined]
        with np.errstate(all="ignore"):
            yield
    finally:
        undo.run()


def keep_warnings(undo: Undo) -> None:
    filters: Any = warnings.filters
    # In place, for another thread may meanwhile have put a list of its own in force.
    undo.keep(filters.copy, partial(filters.__setitem__, slice(None)))
    undo.keep(_IS_QUIET.get, _IS_QUIET.set)
