"""Guard regions on both sides of a buffer, which show a write outside it."""

import itertools
import weakref
from collections.abc import Callable
from enum import Enum
from typing import Any

from lanekit.model.dtypes import DTYPES
from lanekit.model.lazy import Array, np
from lanekit.model.undo import Undo

GUARD_BYTES = 1 << 17  # a few rows of a large matrix, and a multiple of any allocator's alignment

# Each buffer's NaN has a different payload, since a kernel may copy one guard over another.
_MARKS = itertools.cycle(mark * 0x0001_0001_0001_0001 for mark in range(1, 64))
_F64_EXPONENT = 0xFFFF << 48


class Place(Enum):
    """Where a buffer has memory that is not its own, in words that come before its name."""

    BEFORE = "before the start of"
    GAPS = "in the gaps between the strides of"
    AFTER = "past the end of"


class Guards:
    """`read` and `write` move the bytes of the regions `before`, if any, and `after`."""

    def __init__(
        self,
        dtype: str,
        before: Any,
        after: Any,
        read: Callable[[Any], Array],
        write: Callable[[Any, Array], object],
    ) -> None:
        self._before, self._after, self._read, self._write = before, after, read, write
        mark = next(_MARKS) & ~_F64_EXPONENT if dtype == "f64" else next(_MARKS)
        self._word = np.uint64(DTYPES[dtype].guard_word | mark)
        self._item_bytes = DTYPES[dtype].bytes
        self.renew()

    def renew(self) -> None:
        pattern = self._pattern()
        if self._before is not None:
            self._write(self._before, pattern)
        self._write(self._after, pattern)

    def overwrite(self, place: Place, element: Any, undo: Undo) -> None:
        """Fill one region with `element`, a NumPy integer of the buffer's width."""
        region = {Place.BEFORE: self._before, Place.AFTER: self._after}.get(place)
        if region is not None:
            undo.append(self.renew)
            self._write(region, np.full(GUARD_BYTES // self._item_bytes, element).view(np.uint8))

    @property
    def element(self) -> int:
        """One element of the pattern, as a signed integer."""
        return int(np.array([self._word]).view(f"i{self._item_bytes}")[0])

    def stray_write(self) -> str | None:
        if changed := self._changed(self._after):
            return f"up to {changed[1]} bytes past its end"
        if self._before is not None and (changed := self._changed(self._before)):
            return f"up to {GUARD_BYTES - changed[0]} bytes before its start"
        return None

    def _changed(self, region: Any) -> tuple[int, int] | None:
        """The byte offsets at which the changed elements begin and end, or None."""
        contents = self._read(region)
        if (contents.view(np.uint64) == self._word).all():
            return None
        changed = np.flatnonzero(contents != self._pattern()) // self._item_bytes
        return int(changed[0]) * self._item_bytes, int(changed[-1] + 1) * self._item_bytes

    def _pattern(self) -> Array:
        return np.full(GUARD_BYTES // 8, self._word).view(np.uint8)


_attached: dict[int, Guards] = {}  # keyed by id, since a buffer need not be hashable


def attach(buffer: object, guards: Guards) -> None:
    """`guards` live as long as `buffer`, and so must not refer to it."""
    _attached[id(buffer)] = guards
    weakref.finalize(buffer, _attached.pop, id(buffer), None)


def guards_of(buffer: object) -> Guards | None:
    return _attached.get(id(buffer))


def stray_write(buffer: object) -> str | None:
    guards = guards_of(buffer)
    return guards.stray_write() if guards else None
