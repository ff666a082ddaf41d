"""Evicting the CPU's caches by reading twice their size, from every core in use."""

import os
from collections import defaultdict

from lanekit.host.cpu import allowed_cores, last_level_cache
from lanekit.model.lazy import Array, np


class CacheEvictor:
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
