"""The state of the caller's process that a check may disturb."""

import gc
import random
import sys
import threading
from functools import partial
from typing import Any

from lanekit.devices import dynamo
from lanekit.devices.jax.arrays import has_x64
from lanekit.devices.torch.tensors import torch
from lanekit.host import float_mode, placement
from lanekit.model.lazy import np
from lanekit.model.undo import Undo


def keep_generators(undo: Undo) -> None:
    """How often a function is called varies, and must not change a seeded program's numbers."""
    if threading.active_count() > 1:  # another thread would draw the same numbers twice
        return
    undo.keep(random.getstate, random.setstate)
    undo.append(partial(np.random.set_state, np.random.get_state(legacy=False)))
    if "torch" in sys.modules:
        for generator in (torch.default_generator, *torch.cuda.default_generators):
            undo.append(partial(generator.set_state, generator.get_state()))


def keep_switches(undo: Undo) -> None:
    """Whatever flips one of these also flips it back, unless it is interrupted."""
    import numpy

    from lanekit.devices.numpy.precision import POSITIONS

    undo.keep_attributes(numpy, *POSITIONS)
    undo.keep(np.geterr, lambda before: np.seterr(**before))
    float_mode.keep_mode(undo)
    placement.keep_cores(undo)
    dynamo.keep_settings(undo)
    if gc.isenabled():
        undo.append(gc.enable)
    if "torch" in sys.modules:
        from lanekit.devices.torch import precision as torch_precision

        torch_precision.keep_precision(undo)
        _keep_function_modes(undo)
    if has_x64():
        from lanekit.devices.jax import precision as jax_precision

        jax_precision.keep_precision(undo)


def _keep_function_modes(undo: Undo) -> None:
    """The caller's own, such as a default device, are off the stack during each torch call."""
    overrides: Any = torch.overrides

    def stack_up(modes: list[Any]) -> None:
        while overrides._get_current_function_mode_stack():
            overrides._pop_mode()
        for mode in modes:
            overrides._push_mode(mode)

    undo.keep(overrides._get_current_function_mode_stack, stack_up)
