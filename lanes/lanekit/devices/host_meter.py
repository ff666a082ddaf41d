"""Host memory, as NumPy tells tracemalloc and torch its profiler. One kernel may use both."""

import contextlib
import ctypes
import resource
import sys
import threading
import tracemalloc
from collections.abc import Callable
from concurrent import futures
from typing import Any

from lanekit.devices.guards import guards_of
from lanekit.devices.meter import Block, Meter, Usage, note_calls, usage_of
from lanekit.host import memory
from lanekit.model.lazy import deferred, np
from lanekit.model.undo import Undo, undoing

torch = deferred("torch")

_TOLERANCE, _OBJECTS_BYTES = 0.05, 32 << 10  # tracemalloc counts Python's own objects too
_LEAST_UNMAPPED = 128 << 10  # glibc may give a freed block of this size back, and fault it in anew
_FRAGMENTATION = 3  # a heap that is kept may grow to this multiple of its peak
_UNEXPLAINED_BYTES = 16 << 20  # of pages that a call touches, as stacks and the counters' own do


class HostMeter(Meter):
    def __init__(self, is_callers: bool) -> None:
        self._is_callers = is_callers

    def measure(self, call: Callable[[], Any], look: Callable[[Any], object]) -> Usage | None:
        if tracemalloc.is_tracing():  # the peak that its user tracks cannot be put back
            return None
        if not self._is_callers:  # so that any memory which the call uses shows as page faults
            memory.release_freed_memory()
        changes: list[int] = []

        def watch(undo: Undo) -> tuple[int, int, int] | None:
            if "torch" in sys.modules and not _record_tensors(changes, undo):
                return None
            handovers = _note_handovers(undo) if "torch" in sys.modules else []
            faults = _page_faults()
            undo.append(tracemalloc.stop)
            tracemalloc.start()
            result = call()
            left, peak = tracemalloc.get_traced_memory()
            touched = (_page_faults() - faults) * resource.getpagesize()
            look(result)
            is_threaded = any(threading.get_ident() in threads for threads in handovers)
            return None if is_threaded else (left, peak, touched)

        if (seen := undoing(watch)) is None:
            return None
        (left, traced, touched), tensors = seen, usage_of(changes).peak
        if touched > self._explained(traced, changes):  # native code has an allocator of its own
            return None
        # The two counters do not say when they peaked, so the larger must settle it.
        if min(traced, tensors) > max(_TOLERANCE * max(traced, tensors), _OBJECTS_BYTES):
            return None
        return Usage(tensors if tensors and traced < _OBJECTS_BYTES else max(traced, tensors), left)

    def _explained(self, traced: int, changes: list[int]) -> float:
        """The most new pages, in bytes, that the counted allocations could have touched."""
        if traced >= _LEAST_UNMAPPED and not memory.is_freed_memory_kept():
            return float("inf")
        allocated = sum(size for size in changes if size > 0)
        return _FRAGMENTATION * traced + allocated + _UNEXPLAINED_BYTES

    def block_of(self, value: Any) -> Block | None:
        if not isinstance(value, np.ndarray):
            return storage_block(value, "cpu")
        while isinstance(value.base, np.ndarray) and not guards_of(value):
            value = value.base
        reaches = [step * (length - 1) for step, length in zip(value.strides, value.shape)]
        start = value.ctypes.data + sum(min(reach, 0) for reach in reaches)
        return Block(start, sum(map(abs, reaches)) + value.itemsize if value.size else 0)

    def words(self, array: Any) -> Any:
        block = self.block_of(array)
        assert block
        words = (ctypes.c_uint64 * (block.size // 8)).from_address(block.start)
        return np.frombuffer(memoryview(words), np.uint64)


def storage_block(value: Any, place: str) -> Block | None:
    if "torch" not in sys.modules or type(value) not in (torch.Tensor, torch.nn.Parameter):
        return None
    with contextlib.suppress(RuntimeError):  # it is sparse, or a CUDA graph has taken it back
        if str(value.device) == place:
            storage = value.untyped_storage()
            return Block(storage.data_ptr(), storage.nbytes())
    return None


def _record_tensors(changes: list[int], undo: Undo) -> bool:
    """When `undo` has run, `changes` holds their sizes. False if they cannot be recorded.

    The older profiler takes a millisecond, prints nothing, and attaches nothing to a GPU.
    """
    autograd = torch.autograd
    if autograd._profiler_enabled() or not hasattr(autograd, "_enable_profiler_legacy"):
        return False

    def stop() -> None:
        if autograd._profiler_enabled():
            events = [event for thread in autograd._disable_profiler_legacy() for event in thread]
            events = [event for event in events if event.cpu_memory_usage()]
            events.sort(key=lambda event: event.start_us())
            changes.extend(event.cpu_memory_usage() for event in events)

    experimental = torch._C._profiler._ExperimentalConfig()
    # Of the five switches, the second is for memory.
    switches = (False, True, False, False, False)
    config = autograd.ProfilerConfig(autograd.ProfilerState.CPU, *switches, experimental)
    undo.append(stop)
    autograd._enable_profiler_legacy(config)
    return True


def _note_handovers(undo: Undo) -> list[list[int]]:
    """Of work to another thread, whose tensors torch's profiler does not see."""
    return [
        note_calls(threading.Thread, "start", undo),
        note_calls(threading.Condition, "notify", undo),  # for queues and events
        note_calls(futures.ThreadPoolExecutor, "submit", undo),
    ]


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
