"""Moving values in and out of PyTorch's tensors, whatever runs them."""

from typing import Any

from lanekit.devices.instruments import Instrumented
from lanekit.devices.torch.guards import guarded_copy
from lanekit.devices.torch.settings import process_settings
from lanekit.model.dtypes import DTYPES, dtype_called, is_stored_as_bits
from lanekit.model.errors import Unsupported
from lanekit.model.lazy import Array, deferred, np
from lanekit.model.resident import Resident

torch = deferred("torch")


class TorchTensors(Instrumented):
    target: Any  # a torch.device

    def container_of(self, dtype: str) -> str:
        # No operator takes torch.int4 or torch.uint4.
        container = {"e2m1": "e2m1x2", "i4": "u8", "u4": "u8"}.get(dtype, dtype)
        name = DTYPES[container].full_name
        if not hasattr(torch, name):  # in older releases
            return "u8"
        if container != "u8" and self.target.type not in ("cpu", "cuda"):
            raise Unsupported(f"torch holds no {name} on {self.target.type}; use a CPU or CUDA")
        return container

    def upload(self, host: Array, dtype: str) -> Any:
        return guarded_copy(from_host(host, dtype), dtype, self.target)

    def refill(self, buffer: Any, host: Array) -> Any:
        if any(step == 0 and size > 1 for step, size in zip(buffer.stride(), buffer.shape)):
            return buffer  # an expanded view cannot be written
        with torch.inference_mode():  # its outputs are read-only outside inference mode
            buffer.copy_(from_host(host, _dtype_of(buffer)).reshape(buffer.shape))
        return buffer

    def download(self, buffer: Any) -> Array:
        # A subclass could put off its work until now, outside the timing.
        if type(buffer) not in (torch.Tensor, torch.nn.Parameter):
            raise TypeError(f"the kernel returned {type(buffer).__name__}, not a plain Tensor")
        if not self.waits_for(buffer.device):
            raise TypeError(f"the kernel's output is on {buffer.device}, not on {self.target}")
        return to_host(buffer.detach().to("cpu", copy=True))

    def is_taken_back(self, buffer: Any) -> bool:
        return is_taken_back(buffer)

    def process_settings(self) -> dict[str, object]:
        return process_settings()

    def waits_for(self, place: Any) -> bool:
        return bool(place.type == self.target.type)


def is_taken_back(array: Any) -> bool:
    """torch.compile's CUDA graphs share one pool, and each revokes the others' outputs."""
    try:
        if isinstance(array, torch.Tensor) and array.layout == torch.strided:
            array.data_ptr()
    except RuntimeError:
        return True
    return False


def dtype_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def from_host(host: Array, dtype: str | None) -> Any:
    """A tensor on the same memory."""
    if isinstance(host, Resident):
        tensor = host.to_framework().contiguous()
        return tensor.view(getattr(torch, DTYPES[dtype].full_name)).detach() if dtype else tensor
    host = np.require(host, requirements=("C", "W"))
    if not (dtype and is_stored_as_bits(dtype)):
        return torch.from_numpy(host)
    bits = torch.from_numpy(host.view(f"i{host.itemsize}"))
    return bits.view(getattr(torch, DTYPES[dtype].full_name))


def to_host(array: Any) -> Array:
    """A host array that shares the tensor's memory, where that is possible."""
    tensor, dtype = array.detach().cpu().resolve_neg().contiguous(), _dtype_of(array)
    if dtype and is_stored_as_bits(dtype):
        bits = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))
        return np.asarray(bits.numpy()).view(DTYPES[dtype].storage)
    return np.asarray(tensor.numpy())


def _dtype_of(tensor: Any) -> str | None:
    return dtype_called(dtype_name(tensor))
