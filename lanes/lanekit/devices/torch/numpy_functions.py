"""NumPy's functions on tensors, with NumPy's signatures and its rules for dtypes.

Operands are tensors, host arrays or numbers. A function raises for any case that it does not cover.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()  # noqa: SIM905
TORCH_DTYPES = {np.dtype(name): getattr(torch, name) for name in _NAMES}
NUMPY_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}


def placed(value: Any, device: Any, dtype: Any = None) -> Any:
    """A tensor on `device`, which may be `value` itself. A broadcast is uploaded only once."""
    if torch.is_tensor(value):
        return value.to(device, value.dtype if dtype is None else TORCH_DTYPES[np.dtype(dtype)])
    host = np.asarray(value, dtype)
    if not host.ndim:
        return torch.full((), host.item(), dtype=TORCH_DTYPES[host.dtype], device=device)
    once = host[tuple(slice(None if step else 1) for step in host.strides)]
    return torch.from_numpy(np.array(once, order="C")).to(device).expand(host.shape)


def _sketch(value: Any) -> Any:
    """Something empty that NumPy promotes as it would `value`."""
    if torch.is_tensor(value):
        return np.empty(0, NUMPY_DTYPES[value.dtype])
    return np.empty(0, np.asarray(value).dtype) if np.ndim(value) else value


def _alike(*values: Any, dtype: Any = None, device: Any = None) -> list[Any]:
    device = device or next(filter(torch.is_tensor, values)).device
    dtype = np.result_type(*map(_sketch, values)) if dtype is None else dtype
    return [placed(value, device, dtype) for value in values]


_TESTS = "not_equal less less_equal greater greater_equal isnan isinf isfinite signbit"
_ARITHMETIC = "add subtract multiply divide negative positive absolute copysign maximum minimum"
_OTHERS = "sqrt square exp exp2 log log2 sin cos floor ceil trunc frexp"
_LOGIC = "bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_not"
_UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in f"{_TESTS} {_ARITHMETIC} {_OTHERS} {_LOGIC}".split()},
    "equal": torch.eq,
    "invert": torch.bitwise_not,
    "left_shift": torch.bitwise_left_shift,
    "right_shift": torch.bitwise_right_shift,
    "power": torch.pow,
    "rint": torch.round,
    "sign": lambda x: torch.where(x.isnan(), x, x.sign()),  # torch's sign of NaN is 0
}


def ufunc(function: np.ufunc, *values: Any, dtype: Any = None) -> Any:
    sketch = function(*map(_sketch, values), dtype=dtype)
    inner = (sketch[0] if function.nout > 1 else sketch).dtype
    return _UFUNCS[function.__name__](*_alike(*values, dtype=None if inner == np.bool_ else inner))


def _key(x: Any, key: Any) -> tuple[Any, ...]:
    def index(part: Any) -> Any:
        if part is None or part is ... or isinstance(part, slice):
            return part
        if isinstance(part, int | np.integer) and not isinstance(part, bool):
            return int(part)
        tensor = placed(part, x.device)
        return tensor if tensor.dtype == torch.bool else tensor.long()  # uint8 would be a mask

    parts = tuple(map(index, key if isinstance(key, tuple) else (key,)))
    if any(map(torch.is_tensor, parts)) and any(isinstance(part, int) for part in parts):
        raise NotImplementedError("torch orders the result's axes differently")
    return parts


def _set(x: Any, key: Any, value: Any) -> None:
    parts, dtype = _key(x, key), NUMPY_DTYPES[x.dtype]
    if np.isscalar(value) and not any(map(torch.is_tensor, parts)):
        x[parts].fill_(np.asarray(value, dtype).item())  # unlike a copy, it allows overlaps
        return
    source = placed(value, x.device, dtype)
    is_alias = source.untyped_storage().data_ptr() == x.untyped_storage().data_ptr()
    x[parts] = source.clone() if is_alias else source


def _copyto(x: Any, value: Any, *, where: Any = True) -> None:
    if where is not True:
        value = torch.where(placed(where, x.device), *_alike(value, x, dtype=NUMPY_DTYPES[x.dtype]))
    _set(x, ..., value)


def _put_along_axis(x: Any, indices: Any, values: Any, axis: int) -> None:
    places, source = _along(x, indices, axis), placed(values, x.device, NUMPY_DTYPES[x.dtype])
    x.scatter_(axis, places, source.expand(places.shape))


def _along(x: Any, indices: Any, axis: int) -> Any:
    places, shape = placed(indices, x.device, np.int64), list(x.shape)
    shape[axis] = -1
    return torch.where(places < 0, places + x.shape[axis], places).expand(shape)


def _axes(x: Any, axis: Any) -> Any:
    return tuple(range(x.ndim)) if axis is None else axis


def _extreme(
    name: str,
    x: Any,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    if where is not True:
        x = torch.where(placed(where, x.device), x, initial)
    if initial is not None and axis is None and not (x.numel() or keepdims):
        return NUMPY_DTYPES[x.dtype].type(initial)
    found = getattr(x, f"a{name}")(_axes(x, axis), keepdims)
    return found if initial is None else found.clamp(**{"max" if name == "min" else "min": initial})


def _total(
    name: str, x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Any:
    wide = getattr(np.ones(1, NUMPY_DTYPES[x.dtype]), name)(dtype=dtype).dtype
    return getattr(x, name)(_axes(x, axis), keepdims, dtype=TORCH_DTYPES[wide])


def _truth(name: str, x: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    return getattr(x.bool(), name)(*(() if axis is None and not keepdims else (axis, keepdims)))


def _norm(x: Any, *, axis: int | None = None, keepdims: bool = False) -> Any:
    return _total("sum", x * x, axis, keepdims=keepdims).sqrt()


def _einsum(subscripts: str, a: Any, b: Any, *, dtype: Any = None) -> Any:
    if subscripts != "ij,ij->i":
        raise NotImplementedError(subscripts)
    return torch.mul(*_alike(a, b, dtype=dtype)).sum(1)


def _median(x: Any) -> Any:
    ordered, count = x.reshape(-1).sort().values, x.numel()  # NaN comes last
    middle = _total("mean", ordered[(count - 1) // 2 : count // 2 + 1])
    return ordered[-1] if ordered[-1].isnan() else middle


def _where(condition: Any, a: Any, b: Any) -> Any:
    device = next(filter(torch.is_tensor, (condition, a, b))).device
    return torch.where(placed(condition, device, np.bool_), *_alike(a, b, device=device))


def _clip(x: Any, low: Any, high: Any) -> Any:
    for limit, function in ((low, np.maximum), (high, np.minimum)):
        x = x if limit is None else ufunc(function, x, limit)
    return x


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = _alike(a, b, 1.0)[:2]
    return torch.isclose(a, b, float(rtol), float(atol), equal_nan)


def _array_equal(a: Any, b: Any, equal_nan: bool = False) -> bool:
    a, b = _alike(a, b)
    if a.shape != b.shape:
        return False
    return bool(((a == b) | (a.isnan() & b.isnan()) if equal_nan else a == b).all())


def _astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    wanted = TORCH_DTYPES[np.dtype(dtype)]
    if wanted == x.dtype and not copy:
        return x
    return x.to(wanted, copy=True, memory_format=torch.contiguous_format)


def _asarray(like: Any, x: Any, dtype: Any = None, order: str | None = None) -> Any:
    tensor = placed(x, like.device, dtype)
    return {None: lambda: tensor, "C": tensor.contiguous}[order]()


def _empty(like: Any, shape: Any, dtype: Any = float) -> Any:
    return like.new_empty(np.broadcast_shapes(shape), dtype=TORCH_DTYPES[np.dtype(dtype)])


def _full(like: Any, shape: Any, value: Any, dtype: Any = None) -> Any:
    source = placed(value, like.device, dtype)
    return _empty(like, shape, NUMPY_DTYPES[source.dtype]).copy_(source)


def _full_like(x: Any, value: Any, dtype: Any = None) -> Any:
    return _full(x, tuple(x.shape), value, NUMPY_DTYPES[x.dtype] if dtype is None else dtype)


def _take(x: Any, indices: Any, axis: int) -> Any:
    return x[_key(x, (*[slice(None)] * range(x.ndim)[axis], indices))]


def _as_signed(function: Callable[..., Any]) -> Callable[..., Any]:
    """For one that only moves elements. CUDA has few kernels for wide unsigned integers."""

    def moved(x: Any, *args: Any, **keywords: Any) -> Any:
        if x.dtype not in (torch.uint16, torch.uint32, torch.uint64):
            return function(x, *args, **keywords)
        signed = x.view(getattr(torch, f"int{8 * x.element_size()}"))
        return function(signed, *args, **keywords).view(x.dtype)

    return moved


def _roll(x: Any, shift: int, axis: Any = None) -> Any:
    return x.roll([shift] * np.size(axis), () if axis is None else axis)


def _copy(x: Any) -> Any:
    return x.clone(memory_format=torch.contiguous_format)


# These get the array that was given as `like=` before their own arguments.
MAKERS: dict[str, Callable[..., Any]] = {
    "asarray": _asarray,
    "full": _full,
    "empty": _empty,
    "zeros": lambda like, shape, dtype=float: _full(like, shape, 0, dtype),
}
# Each is also the method of that name, where an array has one.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "__getitem__": _as_signed(lambda x, key: x[_key(x, key)]),
    "__setitem__": _set,
    "copyto": _copyto,
    "put_along_axis": _put_along_axis,
    "take_along_axis": lambda x, indices, axis: x.gather(axis, _along(x, indices, axis)),
    "take": _as_signed(_take),
    # Views
    "reshape": lambda x, *shape: x.reshape(*shape),
    "view": lambda x, dtype: x.view(TORCH_DTYPES[np.dtype(dtype)]),
    "squeeze": lambda x: x.squeeze(),
    "atleast_1d": torch.atleast_1d,
    "swapaxes": lambda x, a, b: x.swapaxes(a, b),
    "moveaxis": lambda x, source, destination: x.movedim(source, destination),
    "diagonal": lambda x, offset=0, axis1=0, axis2=1: x.diagonal(offset, axis1, axis2),
    # New arrays
    "astype": _astype,
    "copy": _copy,
    "full_like": _full_like,
    "empty_like": lambda x: x.new_empty(x.shape),
    "zeros_like": lambda x, dtype=None: _full_like(x, 0, dtype),
    "ones_like": lambda x, dtype=None: _full_like(x, 1, dtype),
    "concatenate": lambda arrays, axis=0: torch.cat(_alike(*arrays), axis),
    "roll": _as_signed(_roll),
    "sort": lambda x, axis=-1: x.sort(axis).values,
    "flatnonzero": lambda x: x.reshape(-1).nonzero().reshape(-1),
    "where": _where,
    "clip": _clip,
    "round": lambda x: x.round(),
    "nan_to_num": lambda x, *, nan=0.0, posinf=None, neginf=None: x.nan_to_num(nan, posinf, neginf),
    "isclose": _isclose,
    # Summaries
    **{name: partial(_extreme, name) for name in ("max", "min")},
    **{name: partial(_total, name) for name in ("sum", "mean")},
    **{name: partial(_truth, name) for name in ("any", "all")},
    "argmax": lambda x: x.argmax(),
    "count_nonzero": lambda x: int(x.count_nonzero()),
    "norm": _norm,
    "einsum": _einsum,
    "median": _median,
    "allclose": lambda *args, **keywords: bool(_isclose(*args, **keywords).all()),
    "array_equal": _array_equal,
    "shape": lambda x: tuple(x.shape),
    "ndim": lambda x: x.ndim,
    "size": lambda x: x.numel(),
}
