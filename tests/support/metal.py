"""CPU tensors that keep the rules of Apple's GPU: no float64, and no mixing with the host's."""

import contextlib

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lanekit.devices.torch.arrays import TorchArrays, _TensorCopy
from lanekit.model.trees import leaves

MPS, CPU = torch.device("mps"), torch.device("cpu")


def _tensors(value):
    return [x for x in leaves(value, "").values() if isinstance(x, torch.Tensor)]


def _is_there(tensor):
    return hasattr(tensor.untyped_storage(), "is_on_metal")


def on_metal(tensor):
    if tensor.dtype == torch.float64:
        raise TypeError("the MPS framework doesn't support float64")
    tensor.untyped_storage().is_on_metal = True
    return tensor


class _Rules(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        places = {_is_there(x) for x in _tensors([args, kwargs]) if x.ndim and x.numel()}
        if len(places) > 1 and func is not torch.ops.aten.copy_.default:
            raise RuntimeError(f"{func} got tensors on two devices")
        is_there = True in places and not func._schema.is_mutable
        if kwargs.get("device") == MPS:
            kwargs["device"], is_there = CPU, True
        result = func(*args, **kwargs)
        for tensor in _tensors(result) if is_there else ():
            on_metal(tensor)
        return result


def _to_the_host(tensor):
    return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)


@contextlib.contextmanager
def metal():
    """Their `device` is still the CPU, so the kit's moves between devices are imitated."""
    for_reference, new_view = _TensorCopy.for_reference, _TensorCopy._new_view

    def beside_the_given(self, host, dtype):
        made = for_reference(self, host, dtype)
        return on_metal(made) if self._given.is_mps and dtype != "f64" else made

    def view_beside_the_given(self, host):
        return on_metal(new_view(self, host)) if self._given.is_mps else new_view(self, host)

    with pytest.MonkeyPatch.context() as patch, _Rules():
        patch.setattr(torch.Tensor, "is_mps", property(_is_there), raising=False)
        patch.setattr(torch.Tensor, "cpu", _to_the_host, raising=False)
        patch.setattr(TorchArrays, "moved", lambda _, array, location: array.cpu())
        patch.setattr(_TensorCopy, "for_reference", beside_the_given)
        patch.setattr(_TensorCopy, "_new_view", view_beside_the_given)
        yield
