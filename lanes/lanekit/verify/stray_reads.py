"""Finds the read out of bounds that put NaN into a wrong result.

A NaN's payload does not survive every cast, so this calls again with finite values around the
buffers, and sees which region's NaN comes back.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from lanekit.devices.buffers import StridedCopy
from lanekit.devices.guards import Guards, Place, guards_of
from lanekit.kinds.checks import Case
from lanekit.model.dtypes import DTYPES, encode, is_float
from lanekit.model.lazy import Array, np
from lanekit.model.sliced import slices_of
from lanekit.model.text import listed
from lanekit.model.undo import Undo
from lanekit.verify.binding import Binding

_MOST_NAMED = 4

_Region = tuple[str, Place]  # by its tensor's name


def stray_read(binding: Binding, case: Case, got: list[Array]) -> str | None:
    """For a wrong result: the cause, if some of its NaN came from outside a buffer."""
    if not (_nans(got).any() and any(_guarded(binding))):
        return None
    try:
        regions = _Experiment(binding, case).sources_of(_nans(got))
    except Exception:  # the wrong result is still the fault to report
        return None
    if not regions:
        return None
    where = listed([f"{place.value} {name!r}" for name, place in regions])
    return f"the kernel read out of bounds, {where}; check its masks, indices and strides."


class _Experiment:
    def __init__(self, binding: Binding, case: Case) -> None:
        self._binding, self._case = binding, case

    def sources_of(self, nans: Array) -> list[_Region]:
        """All regions are made finite at once, since two of them may spoil the same elements."""
        cured = nans & ~self._nans_with(())
        if not cured.any():
            return []
        regions = [(name, place) for name, _, _ in _guarded(self._binding) for place in Place]
        found = list(itertools.islice(self._search(regions, cured), _MOST_NAMED))
        # NaN from a race or from unwritten memory may also come and go, but not on demand.
        trials: list[list[_Region]] = [found, found, [], []]
        is_proven = all((self._nans_with(kept) & cured).any() == bool(kept) for kept in trials)
        return found if is_proven else []

    def _search(self, regions: Sequence[_Region], cured: Array) -> Iterator[_Region]:
        """By halves, as a model has hundreds of weights."""
        if len(regions) == 1:
            yield regions[0]
            return
        for half in (regions[: len(regions) // 2], regions[len(regions) // 2 :]):
            if (self._nans_with(half) & cured).any():
                yield from self._search(half, cured)

    def _nans_with(self, kept: Collection[_Region]) -> Array:
        """Where the outputs are NaN if only the `kept` regions hold NaN."""
        with Undo() as undo, np.errstate(all="ignore"):
            self._binding.run(self._case, partial(self._make_finite, kept, undo))
            return _nans(self._binding.held_values())

    def _make_finite(self, kept: Collection[_Region], undo: Undo) -> None:
        for name, dtype, guards in _guarded(self._binding):
            one = encode(np.ones(1, np.float32), dtype).astype(DTYPES[dtype].storage)
            for place in (place for place in Place if (name, place) not in kept):
                guards.overwrite(place, one.view(f"i{one.itemsize}")[0], undo)


def _guarded(binding: Binding) -> Iterator[tuple[str, str, Guards | StridedCopy]]:
    """The name, dtype and guards of each buffer that lies between NaNs. An alias is left out."""
    seen = set()
    for bound, owner, buffer in binding.last_given():
        guards = owner if isinstance(owner, StridedCopy) else guards_of(buffer)
        if guards and is_float(bound.tensor.dtype) and guards not in seen:
            seen.add(guards)
            yield bound.tensor.name, bound.tensor.dtype, guards


def _nans(outputs: Sequence[Array]) -> Array:
    return np.concatenate(
        [np.zeros(0, bool), *(np.isnan(y).reshape(-1) for y in slices_of(outputs))]
    )
