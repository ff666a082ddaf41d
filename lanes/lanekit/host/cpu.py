"""The processor: its name, the cores that this process may use, and their caches."""

import math
import os
import platform
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from lanekit.host.files import cgroup_folders, field, read
from lanekit.host.programs import output_of
from lanekit.model.lazy import Array, np

_UNKNOWN_CACHE_BYTES = 64 << 20


def cpu_name() -> str:
    if sys.platform == "darwin":
        name = output_of("sysctl", "-n", "machdep.cpu.brand_string")
    else:  # Arm kernels list no name, but lscpu knows the part numbers
        name = field(read("/proc/cpuinfo"), "model name") or field(
            output_of("lscpu") or "", "Model name"
        )
    return name or platform.machine() or "unknown"


def allowed_cores() -> list[int] | None:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None


def quota_cores(root: Path = Path("/")) -> float | None:
    quotas = []
    for folder in cgroup_folders("cpu", root):
        v1 = [read(folder / "cpu.cfs_quota_us"), read(folder / "cpu.cfs_period_us")]
        quota, period = read(folder / "cpu.max").split() or v1
        if quota.isdigit() and period.isdigit():
            quotas.append(int(quota) / int(period))
    return min(quotas, default=None)


def usable_cores(root: Path = Path("/")) -> int:
    """As many as affinity and the cgroup quota allow. A part of a core would be throttled."""
    cores = len(allowed_cores() or []) or os.cpu_count() or 1
    return max(1, min(cores, math.floor(quota_cores(root) or cores)))


def default_threads(root: Path = Path("/")) -> int:
    """As torch does, leave out a Mac's efficiency cores, for which the others would wait."""
    fast = (
        output_of("sysctl", "-n", "hw.perflevel0.physicalcpu") if sys.platform == "darwin" else ""
    )
    return int(fast or 0) or usable_cores(root)


def _caches(core: int, root: Path = Path("/")) -> Iterator[tuple[int, Path]]:
    """The size in bytes of each of `core`'s caches, and the folder that describes it."""
    for folder in (root / f"sys/devices/system/cpu/cpu{core}/cache").glob("index*"):
        if (size := read(folder / "size").removesuffix("K")).isdigit():
            yield int(size) << 10, folder


def last_level_cache(core: int = 0) -> tuple[str, int]:
    """Which cores share `core`'s largest cache, and its size in bytes."""
    caches = ((size, read(folder / "shared_cpu_list")) for size, folder in _caches(core))
    size_bytes, sharers = max(caches, default=(_UNKNOWN_CACHE_BYTES, ""))
    return sharers, size_bytes


def inner_cache_bytes(root: Path = Path("/")) -> tuple[int, int]:
    """The sizes of the first core's L1 for data and its L2, or small ones if they are unknown."""
    sizes = {"1": 32 << 10, "2": 512 << 10}
    for size, folder in _caches(0, root):
        if size and read(folder / "type") != "Instruction":
            sizes[read(folder / "level")] = size
    return sizes["1"], sizes["2"]


class CacheEvictor:
    """Evicts the caches by reading twice their size, from every core in use."""

    def __init__(self) -> None:
        self._cores = allowed_cores()
        groups = defaultdict(list)
        for core in self._cores or [0]:
            groups[last_level_cache(core)].append(core)
        self._reads: list[tuple[int, Array]] = []
        for (_, size_bytes), cores in groups.items():
            # Ones, because untouched zero pages all map to one page, which evicts nothing.
            buffer = np.ones(2 * size_bytes // 8, np.int64)
            self._reads += zip(cores, np.array_split(buffer, len(cores)))

    def evict(self) -> None:
        for core, part in self._reads:
            if self._cores:
                os.sched_setaffinity(0, {core})
            part.max()
        if self._cores:
            os.sched_setaffinity(0, self._cores)


def governor() -> str | None:
    return read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor") or None
