"""Tensors between guard regions."""

from typing import Any

from lanekit.devices.guards import GUARD_BYTES, Guards, attach
from lanekit.model.lazy import Array, deferred

torch = deferred("torch")


def guarded_copy(source: Any, dtype: str, place: Any) -> Any:
    """A copy of a contiguous tensor on the device `place`.

    It is no view, and has a storage of its own size, so autograd, torch.compile and code that
    reads `storage_offset` see what an allocation would give. But that storage cannot grow.
    """
    if not source.numel():  # a workspace that is meant to grow
        return source.to(place, copy=True)
    size = source.numel() * source.element_size()
    start = GUARD_BYTES if can_guard_start(place) else 0
    whole = torch.empty(start + size + GUARD_BYTES, dtype=torch.uint8, device=place)
    storage = whole.untyped_storage()[start : start + size] if start else whole.untyped_storage()
    tensor = torch.empty(0, dtype=source.dtype, device=place)
    tensor.set_(storage, 0, source.shape, source.stride()).copy_(source)
    attach(tensor, guards_in(whole, start, size, dtype))
    return tensor


def can_guard_start(place: Any) -> bool:
    """A Metal storage cannot be sliced, and before macOS 15, torch copies what has an offset."""
    return bool(place.type != "mps")


def guards_in(whole: Any, start: int, size: int, dtype: str) -> Guards:
    """The guards around `size` bytes from `start`, in a tensor of bytes."""
    before = whole[start - GUARD_BYTES : start] if start else None
    return Guards(dtype, before, whole[start + size :][:GUARD_BYTES], _read, _write)


def _read(region: Any) -> Array:
    values: Array = region.cpu().numpy()
    return values


def _write(region: Any, pattern: Array) -> None:
    with torch.inference_mode():  # its tensors are read-only outside inference mode
        region.copy_(torch.from_numpy(pattern))
