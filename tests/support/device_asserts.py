"""CPU tensors with CUDA's way to refuse a value: an assert, after which nothing else runs."""

import contextlib
import re

import pytest
from torch.utils._python_dispatch import TorchDispatchMode

from lanekit.devices.torch import asserts

_OF_VALUES = re.compile(r"out of (range|bounds)|between 0 and 1")  # in the CPU's words


class Context(TorchDispatchMode):
    is_dead = False

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if not self.is_dead:
            try:
                return func(*args, **(kwargs or {}))
            except (IndexError, RuntimeError) as error:
                if not _OF_VALUES.search(str(error)):
                    raise
                self.is_dead = True
        raise RuntimeError("CUDA error: device-side assert triggered")


@contextlib.contextmanager
def gpu_in_use(is_noticed=True):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(asserts, "has_gpu", lambda: is_noticed)
        yield


@contextlib.contextmanager
def asserting_gpu(is_noticed=True):
    with gpu_in_use(is_noticed), Context() as context:
        yield context
