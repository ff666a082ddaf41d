"""CPU tensors that say they are on a GPU, keep CUDA's rules, and count what crosses the bus."""

import contextlib
import sys
from collections import Counter

import pytest
import torch
from torch.overrides import TorchFunctionMode

from lanekit.devices.torch.arrays import TorchArrays
from lanekit.devices.torch.callers import CallersTorchDevice
from lanekit.model.trees import leaves

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
_SCALARS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__"}
_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
# Views, copies and comparisons.
_FOR_ANY_DTYPE = _SCALARS | {
    *("view", "reshape", "detach", "expand", "numel", "dim", "element_size", "untyped_storage"),
    *("contiguous", "clone", "new_empty", "eq"),
}


def is_on_gpu(tensor):
    return tensor.layout == torch.strided and hasattr(tensor.untyped_storage(), "is_on_gpu")


def _tensors(value):
    return [x for x in leaves(value, "").values() if isinstance(x, torch.Tensor)]


def _marked(result):
    for tensor in _tensors(result):
        if tensor.layout == torch.strided:
            tensor.untyped_storage().is_on_gpu = True
    return result


class Awaited(CallersTorchDevice):
    is_built_in = True

    def __init__(self, places):
        super().__init__([CPU])

    def waits_for(self, place):
        return True


class Accelerator(TorchFunctionMode):
    """Only the kit's code is held to the rules. All that other code makes is on the GPU."""

    def __init__(self):
        super().__init__()
        self.downloaded, self.uploaded = Counter(), Counter()  # bytes, by the function that asked
        self.free_bytes = 80 << 30

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        frame = sys._getframe(1)
        while frame.f_globals.get("__name__", "").startswith("torch"):
            frame = frame.f_back
        if not frame.f_globals.get("__name__", "").startswith("lanekit"):
            result = func(*args, **kwargs)
            return result if name == "__get__" else _marked(result)
        tensors = _tensors([args, kwargs])
        there = [x for x in tensors if is_on_gpu(x)]
        if name == "__get__":
            answers = {"device": GPU, "is_cuda": True, "is_cpu": False} if there else {}
            return (
                answers.get(func.__self__.__name__)
                if func.__self__.__name__ in answers
                else func(*args)
            )
        if name in ("to", "cpu"):
            return self._moved(args[0], ("cpu",) if name == "cpu" else args[1:], kwargs, frame)
        if name in ("_has_compatible_shallow_copy_type", "__set__"):  # as a module moves
            return func(*args, **kwargs)
        if name == "copy_":
            self._count(args[1], is_on_gpu(args[0]), frame)
            return func(*args, **kwargs)
        if there and name in ("numpy", "__array__"):
            pytest.fail(f"{name} of a tensor on the GPU")
        is_copy = name == "__setitem__" and not _tensors(args[1])
        if not (is_copy or name in _FOR_ANY_DTYPE) and any(x.dtype in _UNSIGNED for x in there):
            pytest.fail(f"CUDA may have no {name} for wide unsigned integers")
        if there and name in _SCALARS:
            self._count(args[0], False, frame)
        if there and any(x.ndim and x.numel() and not is_on_gpu(x) for x in tensors):
            pytest.fail(f"{name} got tensors on two devices")
        if device := kwargs.get("device"):
            there, kwargs["device"] = torch.device(device) == GPU, CPU
        result = func(*args, **kwargs)
        return _marked(result) if there else result

    def _moved(self, tensor, args, kwargs, frame):
        if args and isinstance(like := args[0], torch.Tensor):
            args = (GPU if is_on_gpu(like) else CPU, like.dtype)
        places = [x for x in args if isinstance(x, str | torch.device)]
        to_gpu = torch.device(places[0]) == GPU if places else is_on_gpu(tensor)
        if self._count(tensor, to_gpu, frame):
            kwargs["copy"] = True
        result = tensor.to(*(CPU if places and x is places[0] else x for x in args), **kwargs)
        return _marked(result) if to_gpu else result

    def _count(self, tensor, to_gpu, frame):
        if to_gpu == is_on_gpu(tensor):
            return False
        while frame.f_globals["__name__"].startswith(("lanekit.devices", "lanekit.model", "numpy")):
            frame = frame.f_back
        (self.uploaded if to_gpu else self.downloaded)[frame.f_code.co_name] += tensor.nbytes
        return True


@contextlib.contextmanager
def accelerator(least_resident=TorchArrays.least_resident):
    """Tensors that are made in here are on it."""
    with pytest.MonkeyPatch.context() as patch, Accelerator() as gpu:
        patch.setattr(TorchArrays, "least_resident", least_resident)
        patch.setattr(TorchArrays, "callers_device", f"{__name__}:Awaited")
        patch.setattr(torch.cuda, "synchronize", lambda device: None)
        patch.setattr(torch.cuda, "mem_get_info", lambda device: (gpu.free_bytes, 80 << 30))
        patch.setattr(torch.cuda, "memory_reserved", lambda device: 0)
        patch.setattr(torch.cuda, "memory_allocated", lambda device: 0)
        yield gpu
