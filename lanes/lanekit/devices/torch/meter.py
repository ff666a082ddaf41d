"""What torch's CUDA allocator records of a call."""

import gc
from collections.abc import Callable
from typing import Any

from lanekit.devices.host_meter import storage_block
from lanekit.devices.meter import Block, Meter, Usage, usage_of
from lanekit.model.lazy import deferred
from lanekit.model.undo import Undo, undoing

torch = deferred("torch")

_SIGNS = {"alloc": 1, "free_requested": -1}


def note_calls(owner: Any, name: str, undo: Undo) -> list[object]:
    """Until `undo` runs, the list grows with each call of this function of `owner`."""
    calls: list[object] = []
    function = getattr(owner, name)

    def noting(*args: Any, **kwargs: Any) -> Any:
        calls.append(name)
        return function(*args, **kwargs)

    undo.keep_attributes(owner, name)
    setattr(owner, name, noting)
    return calls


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
            steps = [step for step in self._history()[earlier:] if step["action"] in _SIGNS]
            look(result)
            # A graph's temporaries lie in a pool that others may share, and are never allocated.
            return None if replays else usage_of(_SIGNS[x["action"]] * x["size"] for x in steps)

        return undoing(watch)

    def _history(self) -> list[dict[str, Any]]:
        return list(torch.cuda.memory._snapshot()["device_traces"][self._place.index])

    def block_of(self, value: Any) -> Block | None:
        return storage_block(value, str(self._place))

    def checksum(self, array: Any) -> int:
        whole = array.new_empty(0, dtype=torch.uint8).set_(array.untyped_storage())
        return int(whole[: len(whole) // 8 * 8].view(torch.int64).sum())

    def in_use(self) -> int | None:
        if torch.version.hip:  # rocBLAS ends the process on a GPU that it has no kernels for
            return None
        # cuBLAS's workspace belongs to the stream, and not to whichever kernel first needs it.
        square = torch.ones(16, 16, dtype=torch.float32, device=self._place)
        torch.addmm(square[0], square @ square, square)
        del square
        gc.collect()
        total: int | None = torch.cuda.memory_stats(self._place).get("requested_bytes.all.current")
        return total
