"""Shrinking a problem until it fits: its largest sizes are halved, again and again."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

# These say what the operation is, and not how much of it there is.
_NO_SIZE = re.compile(r"kernel|stride|pad|dilation|pool|factor|seed", re.IGNORECASE)
_GROUPS = re.compile(r"group|heads?$", re.IGNORECASE)
_NOT_GROUPED = re.compile(r"batch|height|width|depth|length|seq|^[dhw]$", re.IGNORECASE)
_LEAST = 4  # so an axis, such as dim = 1, is never taken for a size
_LEAST_IN_A_GROUP = 4  # a norm over one element is constant

Place = tuple[str, int]  # a name, and an index into its value
Sizes = dict[Place, int]


def fitted(
    values: Mapping[str, Any], limit_bytes: int, bytes_at: Callable[[dict[str, Any]], int | None]
) -> dict[str, Any]:
    """Those of `values` that had to change. They may still not fit.

    `bytes_at` gives the problem's size with some changes, or None if it cannot run with them.
    """
    sizes = {
        (name, index): number
        for name, value in values.items()
        if not _NO_SIZE.search(name)
        for index, number in enumerate(value if isinstance(value, tuple | list) else [value])
        if type(number) is int
    }
    now_bytes = bytes_at({}) or 0
    while now_bytes > limit_bytes:
        for trial in _smaller(sizes):
            trial_bytes = bytes_at(_changes(values, trial))
            if trial_bytes is not None and trial_bytes < now_bytes:
                sizes, now_bytes = trial, trial_bytes
                break
        else:
            break
    return _changes(values, sizes)


def _smaller(sizes: Sizes) -> Iterator[Sizes]:
    """The best first. Equal sizes go together, as the sides of a square must."""
    groups = [place for place in sizes if _GROUPS.search(place[0])]
    others = {place: size for place, size in sizes.items() if place not in groups}
    for size in sorted({own for own in others.values() if own >= 2 * _LEAST}, reverse=True):
        equal = [place for place, own in others.items() if own == size]
        for places in [equal, *([place] for place in equal if len(equal) > 1)]:
            is_grouped = not all(_NOT_GROUPED.search(name) for name, _ in places)
            crowded = [
                group
                for group in groups
                if is_grouped and sizes[group] >= _LEAST and size % sizes[group] == 0
                if size // 2 < _LEAST_IN_A_GROUP * sizes[group]
            ]
            yield sizes | {place: sizes[place] // 2 for place in (*places, *crowded)}


def _changes(values: Mapping[str, Any], sizes: Sizes) -> dict[str, Any]:
    changes = {}
    for name, value in values.items():
        new: object
        if isinstance(value, tuple | list):
            new = type(value)(sizes.get((name, index), own) for index, own in enumerate(value))
        else:
            new = sizes.get((name, 0), value)
        if new != value:
            changes[name] = new
    return changes
