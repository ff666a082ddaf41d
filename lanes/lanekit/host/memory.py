"""Host memory: what is free, what was used, and keeping what is freed."""

import contextlib
import ctypes
import mmap
import os
import resource
import sys
from pathlib import Path

from lanekit.host.files import cgroup_folders, field, read
from lanekit.model.text import size

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # malloc.h
_FORDBLKS, _KEEPCOST = 8, 9  # in mallinfo2: all the free bytes, and those at the heap's end
LARGE_BYTES = 896 << 20  # low enough to catch a workspace of 1 GiB, less an output's size
_LIBC = ctypes.CDLL(None)
_is_kept = False


class _MallInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def _kilobytes(path: str | Path, name: str) -> int | None:
    value = field(read(path), name)
    return int(value.split()[0]) << 10 if value else None


def total_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def available_bytes(root: Path = Path("/")) -> int:
    limits = [_kilobytes(root / "proc/meminfo", "MemAvailable") or total_bytes()]
    for folder in cgroup_folders("memory", root):
        limit = read(folder / "memory.max") or read(folder / "memory.limit_in_bytes")
        if limit.isdigit():  # page cache counts as used, but gives way
            used = dict(line.split()[:2] for line in read(folder / "memory.stat").splitlines())
            limits.append(int(limit) - int(used.get("anon") or used.get("total_rss") or 0))
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space != resource.RLIM_INFINITY:
        limits.append(address_space - (_kilobytes("/proc/self/status", "VmSize") or 0))
    return max(0, min(limits))


def refuse_if_over(
    needed: int, free: int | None, where: str, remedy: str = "Choose a smaller size"
) -> None:
    if free is not None and needed > free:
        raise MemoryError(
            f"refused before allocating: it needs about {size(needed)} of {where}, "
            f"and {size(free)} is free. {remedy}"
        )


def resident_bytes() -> int | None:
    return _kilobytes("/proc/self/status", "VmRSS")


def peak_resident_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    since_start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return _kilobytes("/proc/self/status", "VmHWM") or since_start


def reset_peak_resident() -> bool:
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return False
    return True


def keep_freed_memory() -> bool:
    """Stop glibc from returning each large result to the OS, as GPU allocators never do."""
    global _is_kept
    if hasattr(_LIBC, "gnu_get_libc_version"):
        _is_kept = bool(_LIBC.mallopt(_M_MMAP_MAX, 0) and _LIBC.mallopt(_M_TRIM_THRESHOLD, -1))
    return _is_kept


def is_freed_memory_kept() -> bool:
    return _is_kept


def _heap_count(index: int) -> int:
    """0 where the allocator cannot be asked."""
    if (mallinfo := getattr(_LIBC, "mallinfo2", None)) is None:
        return 0
    mallinfo.restype = _MallInfo
    return int(mallinfo().counts[index])


def freed_bytes() -> int:
    return _heap_count(_FORDBLKS)


def free_end_bytes() -> int:
    return _heap_count(_KEEPCOST)


def release_freed_memory(keep_end: bool = False) -> None:
    """The heap's free end is where a block goes that fits in none of its holes."""
    with contextlib.suppress(AttributeError):
        _LIBC.malloc_trim(ctypes.c_size_t(_heap_count(_KEEPCOST) if keep_end else 0))


def release_holes_if_large() -> bool:
    """The oracle's arrays split the heap's free space, so a large workspace would be added anew."""
    freed = freed_bytes()
    if freed > LARGE_BYTES:  # if the holes are larger than the end, it may go in one of them
        release_freed_memory(keep_end=_heap_count(_KEEPCOST) > freed / 2)
    return freed > LARGE_BYTES


def discard_pages(address: int, size_bytes: int) -> None:
    """Give back the whole pages in this range. They stay mapped, and their contents are lost."""
    skipped = -address % mmap.PAGESIZE
    length = max(size_bytes - skipped, 0) // mmap.PAGESIZE * mmap.PAGESIZE
    _LIBC.madvise(ctypes.c_void_p(address + skipped), ctypes.c_size_t(length), mmap.MADV_DONTNEED)


def limit_growth(size_bytes: int) -> None:
    """Allocations beyond this much more fail. Only Linux counts them all."""
    if used := _kilobytes("/proc/self/status", "VmData"):
        limits = resource.getrlimit(resource.RLIMIT_DATA)
        most = min([used + size_bytes, *(x for x in limits if x != resource.RLIM_INFINITY)])
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))


def die_first_when_out_of_memory() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
