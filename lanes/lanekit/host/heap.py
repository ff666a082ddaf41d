"""Working the allocator: to have it check its heap, and to move what it hands out."""

import ctypes
import mmap
from collections.abc import Iterable

from lanekit.host import memory
from lanekit.model.lazy import np

# NumPy and glibc each keep seven freed blocks of a small size, and do not look at their
# surroundings. glibc's sizes come in steps, and NumPy's are exact.
_LARGEST_CACHED, _STEP = 1032, 16
_BLOCKS = 4 * 7
_LEAST_AIMED, _MOST_HOLES = 1 << 16, 256
_LIBC = ctypes.CDLL(None)
_LIBC.malloc.restype = _LIBC.sbrk.restype = ctypes.c_void_p


def exercise_heap(used_sizes: Iterable[int]) -> None:
    """So that damage shows while its cause is still known.

    Take the cached blocks, and free them last, when the caches are full of others.
    """
    small = [size for size in used_sizes if size <= _LARGEST_CACHED]
    for size in (*small, *range(_LARGEST_CACHED, 0, -_STEP)):
        blocks = [np.empty(size, np.uint8) for _ in range(_BLOCKS)]
        while blocks:
            blocks.pop()


def aim_next_block(size_bytes: int, place: int) -> None:
    """Have glibc begin the next block of about this size at `place`, counted within its page.

    The holes that could take it are used up for good, so it goes to the heap's end.
    """
    if not memory.is_freed_memory_kept() or size_bytes < _LEAST_AIMED:
        return
    for _ in range(_MOST_HOLES):
        if not (address := _LIBC.malloc(ctypes.c_size_t(size_bytes))):
            return
        if address + size_bytes + memory.free_end_bytes() + mmap.PAGESIZE >= _LIBC.sbrk(0):
            kept = mmap.PAGESIZE + (place - address) % mmap.PAGESIZE
            _LIBC.realloc(ctypes.c_void_p(address), ctypes.c_size_t(kept))
            return
