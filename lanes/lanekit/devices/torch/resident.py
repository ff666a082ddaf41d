"""A tensor that passes for a NumPy array, so that the judge's one spelling runs on its device."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin

from lanekit.devices.torch.numpy_functions import FUNCTIONS, MAKERS, NUMPY_DTYPES, placed, ufunc
from lanekit.kinds.kind import RESIDENT_BLOCK_ELEMENTS, spans
from lanekit.model.lazy import Array
from lanekit.model.resident import FALLBACK_BYTES, Resident

_MIXERS = (0x2545_F491_4F6C_DD1D, 0x5851_F42D_4C95_7F2D, 0x1405_7B7E_F767_814F)  # any odd numbers


@dataclass(frozen=True)
class _HostView:
    """A view that NumPy made of a tensor's download, such as one with negative strides."""

    shape: tuple[int, ...]
    dtype: Any
    offset: int
    strides: tuple[int, ...]

    def of(self, host: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, host, self.offset, self.strides)


class ResidentTensor(Resident, NDArrayOperatorsMixin):
    """Whatever torch cannot do here, NumPy does on a download, and any change is written back."""

    def __init__(self, tensor: Any, view: _HostView | None = None) -> None:
        self._tensor, self._view = tensor, view
        self.shape = view.shape if view else tuple(tensor.shape)
        self.dtype = view.dtype if view else NUMPY_DTYPES[tensor.dtype]
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.itemsize = self.dtype.itemsize

    def to_host(self) -> Array:
        return self._in(self._download())

    def to_framework(self) -> Any:
        return placed(self.to_host(), self._tensor.device) if self._view else self._tensor.detach()

    def checksum(self) -> int:
        words, total = self.to_framework().reshape(-1), 0
        words = words.view(getattr(torch, f"int{8 * self.itemsize}"))
        for span in spans(self.size, elements=RESIDENT_BLOCK_ELEMENTS):
            mixed = torch.arange(span.start + 1, span.stop + 1, device=words.device) * _MIXERS[0]
            mixed += words[span]
            for mixer in _MIXERS[1:]:
                mixed ^= (mixed >> 32) & 0xFFFF_FFFF
                mixed *= mixer
            total += int(mixed.sum())
        return total % 2**64

    # NumPy's protocols

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        FALLBACK_BYTES["asarray"] += self.size * self.itemsize
        return np.asarray(self.to_host(), dtype)

    def __array_ufunc__(self, function: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        ours = partial(ufunc, function) if method == "__call__" else None
        return _run(function.__name__, ours, getattr(function, method), args, keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        name = function.__name__
        ours = partial(MAKERS[name], self._tensor) if name in MAKERS else FUNCTIONS.get(name)
        return _run(name, ours, function, args, keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if not callable(theirs := getattr(np.ndarray, name)):
            return _with_numpy(name, operator.attrgetter(name), (self,), {})
        ours = None if name == "sort" else FUNCTIONS.get(name)  # the method sorts in place
        return lambda *args, **keywords: _run(name, ours, theirs, (self, *args), keywords)

    def __getitem__(self, key: Any) -> Any:
        return _run("__getitem__", FUNCTIONS["__getitem__"], operator.getitem, (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        _run("__setitem__", FUNCTIONS["__setitem__"], operator.setitem, (self, key, value), {})

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.to_host())

    def __float__(self) -> float:
        return float(self.to_host())

    def __int__(self) -> int:
        return int(self.to_host())

    def tolist(self) -> Any:
        return self.to_host().tolist()

    @property
    def flat(self) -> "_Flat":
        return _Flat(self)

    def _download(self) -> Array:
        host: Array = self._tensor.to("cpu", copy=True).contiguous().numpy()
        return host

    def _in(self, download: Array) -> Array:
        return self._view.of(download) if self._view else download


@dataclass(frozen=True)
class _Flat:
    array: ResidentTensor

    def __getitem__(self, key: Any) -> Any:
        return self.array.reshape(-1)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        flat = self.array.reshape(-1)  # which may be a copy
        flat[key] = value
        self.array[...] = flat.reshape(self.array.shape)


def _mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return change(value)
    if type(value) is dict:
        return {name: _mapped(item, kind, change) for name, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_mapped(item, kind, change) for item in value)
    return value


def _run(name: str, ours: Any, theirs: Any, args: Any, keywords: dict[str, Any]) -> Any:
    if ours:
        try:
            return _with_torch(name, ours, args, dict(keywords))
        except Exception:  # nothing is written yet, and NumPy raises too if the fault is real
            pass
    return _with_numpy(name, theirs, args, keywords)


def _with_torch(name: str, function: Any, args: Any, keywords: dict[str, Any]) -> Any:
    def tensor_of(array: ResidentTensor) -> Any:
        if array._view:
            raise NotImplementedError("only NumPy has this view")
        return array._tensor

    (out,) = given if isinstance(given := keywords.pop("out", None), tuple) else (given,)
    args, keywords = _mapped((args, keywords), ResidentTensor, tensor_of)
    if out is not None:
        where = keywords.pop("where", True)
        FUNCTIONS["copyto"](tensor_of(out), function(*args, **keywords), where=where)
        return out
    result = function(*args, **keywords)
    # NumPy gives a scalar for a result with no axes, unless that is a view or a conversion.
    is_array = name in ("reshape", "view", "squeeze", "astype", "copy", "where", *MAKERS)
    is_array |= name.endswith("_like")
    if name == "__getitem__":
        is_array = any(part is ... for part in (args[1] if type(args[1]) is tuple else args[1:]))

    def wrapped(tensor: Any) -> Any:
        if tensor.ndim or is_array:
            return ResidentTensor(tensor)
        return NUMPY_DTYPES[tensor.dtype].type(tensor.item())

    return _mapped(tuple(result) if isinstance(result, tuple) else result, torch.Tensor, wrapped)


def _with_numpy(name: str, function: Any, args: Any, keywords: dict[str, Any]) -> Any:
    downloads: dict[int, tuple[Any, Array, bytes]] = {}

    def download(array: ResidentTensor) -> Array:
        if (key := id(array._tensor)) not in downloads:
            host = array._download()
            downloads[key] = array._tensor, host, host.tobytes()
            FALLBACK_BYTES[name] += host.nbytes
        return array._in(downloads[key][1])

    def tied_to_its_tensor(result: Array) -> Any:
        for tensor, host, _ in downloads.values():
            if np.may_share_memory(result, host):  # so a write to it must reach the tensor
                offset = result.ctypes.data - host.ctypes.data
                view = _HostView(result.shape, result.dtype, offset, result.strides)
                return ResidentTensor(tensor, view)
        return result

    args, keywords = _mapped((args, keywords), ResidentTensor, download)
    result = function(*args, **keywords)
    for tensor, host, before in downloads.values():
        if host.tobytes() != before:
            tensor.copy_(torch.from_numpy(host))
    return _mapped(result, np.ndarray, tied_to_its_tensor)
