"""What surrounds a check or a comparison, and is put back afterwards."""

import contextlib
import gc
import os
import sys
import threading
import traceback
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

from lanekit.devices.base import Device
from lanekit.devices.dynamo import earlier_sizes_set_aside
from lanekit.devices.gradients import graphs_retained
from lanekit.devices.jax.callers import CallersJaxDevice
from lanekit.devices.numpy.device import NumpyDevice
from lanekit.devices.torch.borrowing import keep_modules
from lanekit.devices.torch.callers import CallersTorchDevice
from lanekit.devices.torch.device import first_vector_call
from lanekit.devices.torch.tensors import torch
from lanekit.devices.triton import stop_tuning_if_interpreted
from lanekit.host.float_mode import standard_mode
from lanekit.host.quiet import keep_warnings
from lanekit.host.threads import usual_threads
from lanekit.model.lazy import np
from lanekit.model.undo import Undo
from lanekit.workloads.function.example import Example
from lanekit.workloads.function.options import CheckOptions
from versus.functions.process_state import keep_generators, keep_switches

_THREADED_ELEMENTS = 1 << 16  # more than torch gives to one thread
_lock, _this_thread = threading.RLock(), threading.local()

Result = TypeVar("Result")


class CallersNumpyDevice(NumpyDevice):
    def reset_peak_memory(self) -> None:
        """The process's peak is the caller's to read."""


def device_for(task: Example) -> Device:
    if task.places:
        return CallersTorchDevice(task.places)
    if task.jax_arrays:
        return CallersJaxDevice(min(task.jax_arrays[0].devices(), key=lambda own: own.id))
    return CallersNumpyDevice(Namespace(device="cpu", threads=usual_threads()))


def in_session(functions: Iterable[Any], terms: CheckOptions, work: Callable[[], Result]) -> Result:
    """Do `work` while no other thread does, and leave the process and all modules as they were.

    It is no context manager, because Ctrl-C can come before `__exit__` has begun.
    """
    __tracebackhide__ = True
    undo = Undo()
    try:
        try:
            _take_the_lock(undo)
            with _prepared(functions, terms, undo):
                return work()
        except BaseException as error:
            if not isinstance(error, Exception):
                undo.append(partial(_close_abandoned, error))
            raise
        finally:
            undo.run()
    finally:
        undo.run()  # in case that one was interrupted


def _take_the_lock(undo: Undo) -> None:
    """A check lends out modules, and flips switches that all threads share."""
    if getattr(_this_thread, "has_lock", False):  # a function under test calls `check`
        return
    lock = _lock

    def release() -> None:
        _this_thread.has_lock = False
        with contextlib.suppress(RuntimeError):  # this thread does not hold it
            lock.release()

    undo.append(release)
    lock.acquire()
    _this_thread.has_lock = True


def _renew_the_lock() -> None:
    """The thread that held it does not exist in a forked child."""
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_the_lock)


@contextlib.contextmanager
def _prepared(functions: Iterable[Any], terms: CheckOptions, undo: Undo) -> Iterator[None]:
    if "torch" in sys.modules:
        from lanekit.devices.torch.precision import use_ordinary_tensors

        first_vector_call()
        # Threads inherit the mode of whoever starts them, so the reference must not be first.
        torch.ones(_THREADED_ELEMENTS, device="cpu")
        use_ordinary_tensors(undo)
        keep_modules(functions, undo)
    keep_generators(undo)
    keep_warnings(undo)  # a package may add a filter as torch first imports it
    stop_tuning_if_interpreted(undo)
    steps = len(undo)
    keep_switches(undo)
    with (
        np.errstate(all="ignore"),  # probes overflow on purpose
        earlier_sizes_set_aside(),
        graphs_retained() if terms.backward else contextlib.nullcontext(),
        standard_mode(),
    ):
        yield
    del undo[steps:]  # each switch is back, unless another thread has set it since


def _close_abandoned(interrupt: BaseException) -> None:
    """A context manager whose exit was skipped would otherwise run it at some later time."""
    traceback.clear_frames(interrupt.__traceback__)
    gc.collect()
