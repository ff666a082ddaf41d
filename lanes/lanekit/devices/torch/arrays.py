"""PyTorch's tensors."""

import sys
from collections.abc import Iterable
from functools import partial
from typing import Any, cast

from lanekit.devices.arrays import Arrays, UsersArrays, dtype_of
from lanekit.devices.base import Device
from lanekit.devices.buffers import StridedCopy, overlaps_itself, without_broadcast
from lanekit.devices.gradients import Differentiated, ForwardPass
from lanekit.devices.guards import GUARD_BYTES, Guards
from lanekit.devices.torch import precision, products
from lanekit.devices.torch.borrowing import keep_modules
from lanekit.devices.torch.device import first_vector_call
from lanekit.devices.torch.gradients import backward_pass
from lanekit.devices.torch.guards import can_guard_start
from lanekit.devices.torch.resident import ResidentTensor
from lanekit.devices.torch.tensors import (
    TorchTensors,
    dtype_name,
    from_host,
    is_taken_back,
    to_host,
    torch,
)
from lanekit.model.dtypes import DTYPES, is_stored_as_bits
from lanekit.model.lazy import Array
from lanekit.model.resident import is_resident
from lanekit.model.undo import Undo

_PAGE_BYTES = 4096  # speed depends on the offset in a page, so copies keep the caller's
_THREADED_ELEMENTS = 1 << 16  # enough elements that torch starts its thread pool


class TorchArrays(Arrays):
    title = "torch"
    callers_device = "lanekit.devices.torch.callers:CallersTorchDevice"
    has_gradients = True

    dtype_name = staticmethod(dtype_name)
    from_host = staticmethod(from_host)
    is_taken_back = staticmethod(is_taken_back)
    precision = staticmethod(precision.precision)
    product_watcher = staticmethod(products.watcher)

    def holds(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def is_plain(self, array: Any) -> bool:
        return not self.may_defer(array) and array.layout == torch.strided

    def may_defer(self, array: Any) -> bool:
        return type(array) not in (torch.Tensor, torch.nn.Parameter)

    def strides(self, array: Any) -> tuple[int, ...] | None:
        return None if array.is_contiguous() else self.steps(array)

    def steps(self, array: Any) -> tuple[int, ...]:
        return tuple(array.stride())

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def location(self, array: Any) -> Any:
        return array.device

    def to_host(self, array: Any) -> Array:
        return to_host(_in_memory(array))

    def download(self, array: Any) -> Array:
        return to_host(array.detach().to("cpu", copy=True, memory_format=torch.contiguous_format))

    def resident(self, array: Any) -> Array | None:
        if not (array.is_cuda and array.ndim and array.numel()):  # Metal has no float64
            return None
        if (dtype := dtype_of(array)) is None or self.may_defer(array):
            return None
        tensor = _in_memory(array).detach().resolve_neg().contiguous()
        if is_stored_as_bits(dtype):
            tensor = tensor.view(getattr(torch, DTYPES[dtype].storage))
        return cast(Array, ResidentTensor(tensor))

    def has_float64(self, array: Any) -> bool:
        return not array.is_mps

    def free_bytes(self, array: Any) -> int | None:
        if not array.is_cuda:
            return None
        cuda, device = torch.cuda, array.device
        cached = cuda.memory_reserved(device) - cuda.memory_allocated(device)
        return int(cuda.mem_get_info(device)[0] + cached)

    def copy(self, array: Any) -> Any:
        return array.clone()

    def fill(self, array: Any, host: Array) -> None:
        array, host = without_broadcast(array, host)
        is_one_value = not is_resident(host) and host.size > 1 and not any(host.strides)
        if is_one_value:  # it takes no memory, and crosses the bus only once
            source = from_host(host.reshape(-1)[:1], dtype_of(array)).to(array.device)
        else:
            source = from_host(host, dtype_of(array))
        with torch.inference_mode():  # its outputs are read-only outside inference mode
            array.detach().copy_(source)
        if source.is_cuda:  # an upload waits too, and a kernel may run on another stream
            torch.cuda.synchronize(array.device if array.is_cuda else source.device)

    def moved(self, array: Any, location: Any) -> Any:
        return array.to(location)

    def as_real(self, array: Any) -> Any:
        array = _in_memory(array)
        return torch.view_as_real(array.resolve_conj()) if array.is_complex() else array

    def argument_copy(self, given: Any) -> StridedCopy:
        return _TensorCopy(given)

    def is_awaited(self, array: Any, device: Device) -> bool:
        if isinstance(device, TorchTensors):
            return device.waits_for(array.device)
        return bool(array.is_cpu)

    def wants_gradient(self, array: Any) -> bool:
        return bool(array.requires_grad)

    def differentiated(self, forward: ForwardPass) -> Differentiated:
        return partial(backward_pass, forward)

    def begin_session(self, functions: Iterable[Any], backward: bool, undo: Undo) -> None:
        first_vector_call()
        # Start torch's threads now: they inherit the float mode, and must not get the reference's.
        torch.ones(_THREADED_ELEMENTS, device="cpu")
        precision.use_ordinary_tensors(undo)
        keep_modules(functions, undo)
        config: Any = sys.modules.get("torch._functorch.config")
        if backward and hasattr(config, "donated_buffer"):
            # A compiled backward pass would otherwise overwrite what the forward pass saved.
            undo.keep_attributes(config, "donated_buffer")
            config.donated_buffer = False

    def keep_generators(self, undo: Undo) -> None:
        for generator in (torch.default_generator, *torch.cuda.default_generators):
            undo.append(partial(generator.set_state, generator.get_state()))

    def keep_switches(self, undo: Undo) -> None:
        precision.keep_precision(undo)
        precision.keep_function_modes(undo)


def _in_memory(tensor: Any) -> Any:
    """Autograd may give a sparse tensor, or zeros that have no memory at all."""
    if tensor.layout != torch.strided and not tensor.is_nested:
        return tensor.to_dense()
    return tensor.clone() if tensor._is_zerotensor() else tensor


class _TensorCopy(StridedCopy):
    @property
    def _is_in_host_memory(self) -> bool:
        return bool(self._given.is_cpu)

    def _allocate(self, dtype: str) -> tuple[Any, Guards]:
        size, given = DTYPES[dtype].bytes, self._given.detach()
        integer, room = getattr(torch, f"int{8 * size}"), (_PAGE_BYTES + 2 * GUARD_BYTES) // size
        memory = given.new_empty(room + self._count, dtype=integer)
        if memory.is_cpu:  # so that a kernel cannot resize or free the shared storage
            memory = torch.from_dlpack(memory)
        start = (GUARD_BYTES + (given.data_ptr() - memory.data_ptr()) % _PAGE_BYTES) // size
        if not (can_guard_start(given.device) or given.storage_offset()):
            start = 0
        end, width = start + self._count, GUARD_BYTES // size
        before = memory[start - width : start].view(torch.uint8) if start else None
        after = memory[end : end + width].view(torch.uint8)
        # No method of this copy, whose memory would then be freed only by the garbage collector.
        read = UsersArrays().snapshot if self.is_resident else to_host
        return memory[start:end], Guards(dtype, before, after, read, self._framework.fill)

    def _host_view(self, span: Array, dtype: Any) -> Array:
        if not is_resident(span):
            return super()._host_view(span, dtype)
        return cast(
            Array, ResidentTensor(from_host(span, None).as_strided(self._shape, self._steps))
        )

    def _new_view(self, host: Array) -> Any:
        """Use `set_`, as with `as_strided` autograd would see writes through the other views."""
        storage, offset = self._span.untyped_storage(), self._span.storage_offset()
        view = self._given.detach().new_empty(0)
        view.set_(storage, offset, self._shape, self._steps)
        return view.requires_grad_(self._given.requires_grad)

    def for_reference(self, host: Array, dtype: str) -> Any:
        """A dense tensor whose axes are in the same memory order as the given tensor's."""
        given, tensor = self._given, from_host(host, dtype)
        device = "cpu" if given.is_mps and dtype == "f64" else given.device  # Metal has no float64
        if given.is_contiguous() or overlaps_itself(given):
            return tensor.to(device).requires_grad_(given.requires_grad)
        array = torch.empty_like(given[: len(tensor)], dtype=tensor.dtype, device=device)
        return self.refill(array.requires_grad_(given.requires_grad), host)
