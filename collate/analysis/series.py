"""Workloads that are one shape at several sizes, and so lie on one curve."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from collate.analysis.report import Line

_MOST_AXES = 6  # beyond which only one axis, or all of them, may vary


@dataclass(frozen=True)
class Series:
    title: str  # such as softmax_f32_Nx512
    points: list[tuple[int, Line]]  # by N


def series_in(lines: list[Line]) -> list[Series]:
    """A workload goes to the longest series that it fits."""
    candidates: dict[str, list[tuple[int, Line]]] = defaultdict(list)
    for line in lines:
        if (spec := line._spec) and spec.dims and min(spec.dims) > 0:
            for pattern, size in _patterns(spec.dims):
                candidates[f"{spec.kind}_{spec.dtype}_{pattern}"].append((size, line))
    found, taken = [], set[str]()
    for title, points in sorted(candidates.items(), key=lambda item: -len(item[1])):
        free = [point for point in points if point[1].workload not in taken]
        if len({size for size, _ in free}) > 1:
            taken |= {line.workload for _, line in free}
            found.append(Series(title, sorted(free, key=lambda point: point[0])))
    place = {line.workload: index for index, line in enumerate(lines)}
    return sorted(found, key=lambda series: place[series.points[0][1].workload])


def _patterns(dims: tuple[int, ...]) -> Iterator[tuple[str, int]]:
    """Each way to write `dims` with some of them as multiples of one number N, and that N."""
    rank = len(dims)
    for count in range(1, rank + 1) if rank <= _MOST_AXES else (1, rank):
        for axes in combinations(range(rank), count):
            size = min(dims[axis] for axis in axes)
            if all(dims[axis] % size == 0 for axis in axes):
                words = [str(length) for length in dims]
                for axis in axes:
                    words[axis] = "N" if dims[axis] == size else f"{dims[axis] // size}N"
                yield "x".join(words), size
