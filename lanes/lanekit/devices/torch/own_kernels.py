"""Whether a solution's own code computed any of its result, however that code is launched.

A kernel shows as bytes that torch's operators did not leave there. This module imports torch.
"""

import contextlib
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from lanekit.devices.torch import flex
from lanekit.devices.torch.descending import Descending, is_dense, tensors_in
from lanekit.model.trees import leaves
from lanekit.model.undo import Undo

_KEYS = torch._C.DispatchKey
_TORCH_NAMESPACES = {"aten", "prim", "prims", "quantized", "_quantized", "mkl", "mkldnn", "onednn"}
_EMPTY = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
}
# These take no values from their first argument.
_IGNORE_FIRST = _EMPTY | {"copy_", "fill_", "zero_", "new_full", "new_ones", "new_zeros"}
_IGNORE_FIRST |= {"full_like", "ones_like", "rand_like", "randn_like", "zeros_like"}
_COLUMNS = 1019  # a prime, so that a value which is moved changes its column
_MOST_CHECKSUM_SECONDS = 20.0  # a loop over slices sums the whole tensor at each step


def uses_own_kernel(runs: Sequence[Callable[[], tuple[Any, Callable[[], Any]]]]) -> bool | None:
    """False if the result came only from torch's operators, and None if that cannot be told.

    Each of two or more `runs` puts new values in the inputs, and returns them with the weights,
    and a function that calls the solution. An input that it updates belongs in the result.
    """
    watcher = _Watcher()
    with contextlib.suppress(Exception), contextlib.ExitStack() as stack:
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        flex.use_plain_operators(stack.enter_context(Undo()))
        for run in runs:
            is_own = watcher.watch(*run())
            if watcher.has_given_up:
                return None
            if is_own:
                return True
        return False if len(runs) > 1 else None
    return None


class _Record(NamedTuple):
    storage: Callable[[], Any]  # a weak reference
    checksum: int | None  # None where the solution's own values have flowed in


class _Watcher(Descending):  # type: ignore[no-untyped-call]
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.records: dict[tuple[Any, int, int], _Record] = {}
        self.items: dict[str, bool] = {}  # whether each number that `item` gave is own
        self.constants: set[int | str] = set()
        self.is_first_run, self.has_given_up = True, False
        self.is_opaque_own = False  # one answer for all tensors whose bytes cannot be read
        self.checksum_seconds = 0.0

    def watch(self, arguments: Any, call: Callable[[], Any]) -> bool:
        # Anything may have been written between the calls.
        kept = [record.storage() for record in self.records.values()]
        self.records, self.items = {}, {}
        for storage in {*kept, *map(_storage_of, tensors_in(arguments))} - {None}:
            self._record(storage, is_own=False)
        with self:
            result = call()
        is_own = self._holds_own(result)
        self.is_first_run = False
        return is_own

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The functions that `cond` and its like are given run unseen.
        self.has_given_up |= not isinstance(func, torch._ops.OpOverload)
        if self.has_given_up:
            return func(*args, **(kwargs or {}))
        return self._call(func, types, args, kwargs or {})

    def run(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name, tensors = func.overloadpacket.__name__, tensors_in(args, kwargs)
        is_plain = not types and all(map(is_dense, tensors))
        is_custom = func.namespace not in _TORCH_NAMESPACES
        if is_custom and is_plain and tensors and all(x.is_cpu or x.is_cuda for x in tensors):
            backend = _KEYS.CUDA if any(x.is_cuda for x in tensors) else _KEYS.CPU
            with self:  # `Descending` enters only those that `custom_op` made
                return func.redispatch(torch._C.DispatchKeySet(backend), *args, **kwargs)
        if name == "set_" or (is_plain and func.is_view):
            return func(*args, **kwargs)

        read, written = [], []
        given = dict(zip((formal.name for formal in func._schema.arguments), args)) | kwargs
        for index, formal in enumerate(func._schema.arguments):
            value = given.get(formal.name)
            is_written = formal.alias_info is not None and formal.alias_info.is_write
            # Batch norms update their statistics, and their schemas do not say so.
            if is_written or (formal.name.startswith("running_") and given.get("training")):
                written.append(value)
            if not (formal.is_out or (index == 0 and name in _IGNORE_FIRST)):
                read.append(value)
            elif is_written:  # the rest of its storage stays
                read += [x for x in tensors_in(value) if not _fills_storage(x)]
        is_own = is_custom or self._holds_own(read)

        result = func(*args, **kwargs)
        if name == "_local_scalar_dense":
            self.items[repr(result)] = is_own or self.items.get(repr(result), False)
        for tensor in tensors_in(written, result):
            if (storage := _storage_of(tensor)) is None:
                self.is_opaque_own |= is_own
                continue
            if name in _EMPTY:  # reused memory may already hold what a kernel will write
                _bytes_of(storage).fill_(0xA5)
            self._record(storage, is_own)
        return result

    def _holds_own(self, tree: Any) -> bool:
        return any(map(self._is_own, leaves(tree, "").values()))

    def _is_own(self, value: Any) -> bool:
        if isinstance(value, float):
            return self._is_own_number(value)
        if not isinstance(value, torch.Tensor) or not value.numel():
            return False
        if (storage := _storage_of(value)) is None:
            return self.is_opaque_own
        if record := self._find(storage):
            return record.checksum is None or record.checksum != self._checksum(storage)
        if storage.nbytes() == value.element_size():
            is_own = self._is_own_number(value.item())
        else:
            is_own = self._varies(self._checksum(storage))
        self._record(storage, is_own)
        return is_own

    def _is_own_number(self, number: Any) -> bool:
        return (
            self.items[repr(number)] if repr(number) in self.items else self._varies(repr(number))
        )

    def _varies(self, content: int | str) -> bool:
        """What no operator made is a constant, unless it changes with the inputs."""
        if self.is_first_run:
            self.constants.add(content)
        return content not in self.constants

    def _find(self, storage: Any) -> _Record | None:
        record = self.records.get(_place(storage))
        owner = record.storage() if record else None  # addresses are reused
        return record if owner is not None and _place(owner) == _place(storage) else None

    def _record(self, storage: Any, is_own: bool) -> None:
        earlier = self._find(storage)  # which outlives an alias made through NumPy or DLPack
        owner = earlier.storage if earlier else weakref.ref(storage)
        self.records[_place(storage)] = _Record(owner, None if is_own else self._checksum(storage))

    def _checksum(self, storage: Any) -> int:
        if storage.device.type == "cuda":
            torch.cuda.synchronize(storage.device)  # a kernel may be on any stream
        start, data = time.perf_counter(), _bytes_of(storage)
        if size := len(data) - len(data) % (8 * _COLUMNS):
            body = data[:size].clone() if storage.data_ptr() % 8 else data[:size]
            sums = body.view(torch.int64).view(-1, _COLUMNS).sum(0)
            data = torch.cat([sums.view(torch.uint8), data[size:]])
        # A copy, since a storage that NumPy has seen can no longer grow.
        checksum = hash(data.to("cpu", copy=True).numpy().tobytes())
        self.checksum_seconds += time.perf_counter() - start
        self.has_given_up |= self.checksum_seconds > _MOST_CHECKSUM_SECONDS
        return checksum


def _storage_of(tensor: Any) -> Any:
    keys = torch._C._dispatch_keys(tensor)
    has_bytes = is_dense(tensor) and not (keys.has(_KEYS.Python) or keys.has(_KEYS.ZeroTensor))
    return tensor.untyped_storage() if has_bytes else None


def _place(storage: Any) -> tuple[Any, int, int]:
    return storage.device, storage.data_ptr(), storage.nbytes()


def _bytes_of(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _fills_storage(tensor: Any) -> bool:
    return (storage := _storage_of(tensor)) is not None and tensor.nbytes == storage.nbytes()
