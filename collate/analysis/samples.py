"""A folder with several samples of a problem has a column for each sample number."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from collate.analysis.columns import Column
from collate.analysis.join import Cell
from collate.grouping import grouped
from lanekit.model.problems import NO_SOLUTION

Folder = list[list[Column]]  # the columns of each sample, the lowest number first


def folders_of(contenders: list[list[Column]]) -> list[Folder]:
    """Samples that ran together share a folder. Any other contender is a folder of one."""
    folders: dict[object, list[int]] = defaultdict(list)
    seen: Counter[object] = Counter()
    for index, columns in enumerate(contenders):
        if not (sample := columns[0]._sample):
            folders[index].append(index)
            continue
        # A sample that did not change between two runs has one column, which is in both.
        pairings = (stream.pairing for column in columns for stream in column._streams)
        for run in dict.fromkeys(
            p["shard"]["batch"] if "shard" in p else p["run"] for p in pairings
        ):
            seen[run, sample] += 1  # a folder may be named twice
            folders[run, sample.of, seen[run, sample]].append(index)
    distinct = dict.fromkeys(map(tuple, folders.values()))
    return [sorted((contenders[index] for index in found), key=_number) for found in distinct]


def _number(columns: list[Column]) -> int:
    return sample.number if (sample := columns[0]._sample) else 0


def has_no_file(cell: Cell) -> bool:
    return cell.status == "unsupported" and cell.note == NO_SOLUTION


def gaps_among(cells: Sequence[Cell]) -> set[Column]:
    """The sample numbers that one problem lacks. If it lacks them all, the first is no gap."""
    gaps: set[Column] = set()
    for found in grouped((s.of, cell) for cell in cells if (s := cell._column._sample)).values():
        lacking = [cell._column for cell in found if has_no_file(cell)]
        gaps.update(lacking[1:] if len(lacking) == len(found) else lacking)
    return gaps
