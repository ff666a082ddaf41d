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
    sizes = first = {
        (name, index): number
        for name, value in values.items()
        if not _NO_SIZE.search(name)
        for index, number in enumerate(value if isinstance(value, tuple | list) else [value])
        if type(number) is int
    }
    now_bytes = bytes_at({}) or 0
    while now_bytes > limit_bytes:
        for trial in _smaller(sizes, first):
            trial_bytes = bytes_at(_changes(values, trial))
            if trial_bytes is not None and trial_bytes < now_bytes:
                sizes, now_bytes = trial, trial_bytes
                break
        else:
            break
    return _changes(values, sizes)


def _smaller(sizes: Sizes, first: Sizes) -> Iterator[Sizes]:
    """The best first. Sizes that began equal stay so if they can, as a solution may need."""
    large = [own for own in sizes if sizes[own] >= 2 * _LEAST and not _GROUPS.search(own[0])]
    large.sort(key=sizes.__getitem__, reverse=True)
    for place in large:
        equal = [own for own in large if (first[own], sizes[own]) == (first[place], sizes[place])]
        if place == equal[0]:
            yield _halved(sizes, equal)
    yield from (_halved(sizes, [place]) for place in large)
    yield _halved(sizes, large)  # one may have to stay twice another


def _halved(sizes: Sizes, places: list[Place]) -> Sizes:
    """With them, any number of groups that would be left too small."""
    channels = [sizes[place] for place in places if not _NOT_GROUPED.search(place[0])]
    crowded = [
        place
        for place, groups in sizes.items()
        if _GROUPS.search(place[0]) and groups >= _LEAST
        if any(own % groups == 0 and own // 2 < _LEAST_IN_A_GROUP * groups for own in channels)
    ]
    return sizes | {place: sizes[place] // 2 for place in (*places, *crowded)}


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
