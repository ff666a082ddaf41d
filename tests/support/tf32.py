"""A made-up TF32 unit under torch's CPU operators, which obeys the switches as CUDA's do."""

import contextlib

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lanekit.devices.torch.settings import product_switches, restorer

aten = torch.ops.aten


def in_tf32(x):
    """Rounded to the nearest, with 10 bits of fraction."""
    if not (torch.is_tensor(x) and x.dtype == torch.float32):
        return x
    return ((x.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


class Tf32Unit(TorchDispatchMode):
    """Like cuDNN, it leaves a depthwise convolution in float32."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        rounded = ()
        if torch.backends.cudnn.conv.fp32_precision == "tf32":
            if func is aten.convolution.default and args[1].shape[1] > 1:
                rounded = (0, 1)
            elif func is aten.convolution_backward.default:
                rounded = (0, 1, 2)
        if torch.backends.cuda.matmul.fp32_precision == "tf32":
            rounded = {aten.mm.default: (0, 1), aten.addmm.default: (1, 2)}.get(func, rounded)
        args = [in_tf32(x) if index in rounded else x for index, x in enumerate(args)]
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def tf32_unit():
    """With torch's default switches: a lane that a test opened in this process has set its own."""
    with pytest.MonkeyPatch.context() as patch, Tf32Unit(), contextlib.ExitStack() as stack:
        patch.setattr(torch.cuda, "is_initialized", lambda: True)
        stack.callback(restorer(product_switches()))
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = True
        yield
