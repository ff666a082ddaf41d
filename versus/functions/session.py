"""What surrounds a check or a comparison, and is put back afterwards."""

import contextlib
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from typing import Any

from lanekit.calls.borrowing import state_kept
from lanekit.calls.gradients import graphs_retained
from lanekit.calls.task import Task, Terms
from lanekit.devices.base import Device
from lanekit.devices.dynamo import earlier_sizes_set_aside
from lanekit.devices.jax.callers import CallersJaxDevice
from lanekit.devices.numpy.device import NumpyDevice
from lanekit.devices.torch.callers import CallersTorchDevice
from lanekit.devices.torch.device import first_vector_call
from lanekit.devices.torch.tensors import torch
from lanekit.devices.triton import untuned_if_interpreted
from lanekit.host.cpu import default_threads
from lanekit.host.float_mode import standard_mode
from lanekit.model.lazy import np

_THREADED_ELEMENTS = 1 << 16  # more than torch gives to one thread


class CallersNumpyDevice(NumpyDevice):
    def reset_peak_memory(self) -> None:
        """The process's peak is the caller's to read."""


def device_for(task: Task) -> Device:
    if task.places:
        return CallersTorchDevice(task.places)
    if task.jax_arrays:
        return CallersJaxDevice(min(task.jax_arrays[0].devices(), key=lambda own: own.id))
    return CallersNumpyDevice(Namespace(device="cpu", threads=default_threads()))


@contextlib.contextmanager
def session(functions: Iterable[Any], terms: Terms) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(np.errstate(all="ignore"))  # probes overflow on purpose
        if "torch" in sys.modules:
            from lanekit.automatic.torch_precision import ordinary_tensors

            first_vector_call()
            # Threads inherit the mode of whoever starts them, so the reference must not be first.
            torch.ones(_THREADED_ELEMENTS, device="cpu")
            stack.enter_context(ordinary_tensors())
            stack.enter_context(earlier_sizes_set_aside())
            stack.enter_context(state_kept(functions))
            if terms.backward:
                stack.enter_context(graphs_retained())
        stack.enter_context(untuned_if_interpreted())
        stack.enter_context(standard_mode())
        yield
