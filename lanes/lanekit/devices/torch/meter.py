"""What torch's CUDA allocator records of a call."""

import gc
from collections.abc import Callable
from typing import Any

from lanekit.devices.host_meter import storage_block
from lanekit.devices.meter import Block, Meter, Usage, note_calls, usage_of
from lanekit.model.lazy import deferred
from lanekit.model.undo import Undo, undoing

torch = deferred("torch")

_SIGNS = {"alloc": 1, "free_requested": -1}
_LEAST_WORKSPACE = 1 << 20


class CudaMeter(Meter):
    """It reads the caching allocator's history, which has the sizes that were asked for.

    Reading the allocator's peak would need a reset, and the caller may be tracking that.
    """

    def __init__(self, place: Any) -> None:
        self._place = place

    def measure(self, call: Callable[[], Any], look: Callable[[Any], object]) -> Usage | None:
        cuda = torch.cuda
        if cuda.get_allocator_backend() != "native" or torch._C._cuda_isHistoryEnabled():
            return None

        def watch(undo: Undo) -> Usage | None:
            replays = note_calls(cuda.CUDAGraph, "replay", undo)
            undo.append(lambda: cuda.memory._record_memory_history(None))
            cuda.memory._record_memory_history("all", context=None, stacks="python")
            earlier = len(self._history())
            result = call()
            usage = self._usage_since(earlier)
            look(result)
            del result
            gc.collect()
            # cuBLAS keeps a workspace for each stream that is new to it.
            has_grown = self._usage_since(earlier).left >= _LEAST_WORKSPACE
            # A graph's temporaries lie in a pool that others may share, and are never allocated.
            return None if replays or has_grown else usage

        return undoing(watch)

    def _history(self) -> list[dict[str, Any]]:
        return list(torch.cuda.memory._snapshot()["device_traces"][self._place.index])

    def _usage_since(self, step: int) -> Usage:
        steps = (x for x in self._history()[step:] if x["action"] in _SIGNS)
        return usage_of(_SIGNS[x["action"]] * x["size"] for x in steps)

    def block_of(self, value: Any) -> Block | None:
        return storage_block(value, str(self._place))

    def words(self, array: Any) -> Any:
        whole = array.new_empty(0, dtype=torch.uint8).set_(array.untyped_storage())
        return whole[: len(whole) // 8 * 8].view(torch.int64)

    def in_use(self, with_backward: bool) -> int | None:
        if torch.version.hip:  # rocBLAS ends the process on a GPU that it has no kernels for
            return None
        self._allocate_blas_workspaces(with_backward)
        gc.collect()
        total: int | None = torch.cuda.memory_stats(self._place).get("requested_bytes.all.current")
        return total

    def _allocate_blas_workspaces(self, with_backward: bool) -> None:
        """One belongs to each thread and stream, and not to whichever kernel first needs it."""

        def multiply(square: Any) -> None:
            torch.addmm(square[0], square @ square, square)

        with torch.inference_mode(False), torch.enable_grad():
            square = torch.ones(16, 16, dtype=torch.float32, device=self._place)
            multiply(square)
            if with_backward:  # which runs on a thread of autograd's
                square.requires_grad_().register_hook(multiply)
                (square + square).sum().backward()
