"""Triton's interpreter, in which a kernel can be verified, and its times mean nothing."""

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator
from functools import partial

from lanekit.model.undo import Undo


def last_interpreted_launch() -> object:
    """A token that is a different object after each interpreted launch."""
    if (interpreter := sys.modules.get("triton.runtime.interpreter")) is None:
        return None
    builder = getattr(interpreter, "interpreter_builder", None)
    if not hasattr(builder, "set_grid_dim"):  # in other versions, assume that any call launched
        return object() if _is_interpreting() else None
    return getattr(builder, "grid_dim", None)


@contextlib.contextmanager
def untuned_if_interpreted() -> Iterator[None]:
    """Autotuning needs a GPU. Without it, all configurations tie, and the first is taken."""
    with Undo() as undo:
        stop_tuning_if_interpreted(undo)
        yield


def stop_tuning_if_interpreted(undo: Undo) -> None:
    if _is_interpreting():
        with contextlib.suppress(ImportError, AttributeError, KeyError):
            tuner = importlib.import_module("triton.runtime.autotuner").Autotuner
            undo.append(partial(setattr, tuner, "do_bench", vars(tuner)["do_bench"]))
            tuner.do_bench = staticmethod(lambda *_, **__: [0.0] * 3)


def _is_interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET", "0") != "0"
