"""Large arrays whose values exist only a slice of the leading axis at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

from lanekit.model.lazy import Array, np
from lanekit.model.resident import as_array, is_resident, on_host


@dataclass(frozen=True, eq=False)
class Sliced:
    """It passes for an `Array` in code that reads it as `x[span]`, for each of `spans_of(x)`."""

    shape: tuple[int, ...]
    rows: int  # in one slice
    stored: Callable[[Any], Array]  # gives some rows, in the form that `encode` gives
    decode: Callable[[Array], Array] = as_array

    def __getitem__(self, span: Any) -> Array:
        return self.decode(self.stored(span))

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(on_host(self.copy()), dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def dtype(self) -> Any:
        return self[:1].dtype

    def copy(self) -> Array:
        """All of it, in new memory."""
        whole: Array = np.empty(self.shape, self.dtype, like=self[:1])
        for span in spans_of(self):
            whole[span] = self[span]
        return whole

    def astype(self, dtype: Any) -> Array:
        return self.copy().astype(dtype, copy=False)


def in_slices(stored: Array, rows: int, moved: Callable[[Array], Array] = as_array) -> Array:
    return cast(Array, Sliced(stored.shape, rows, lambda span: moved(stored[span])))


def rows_of(values: object) -> int:
    """How many are in one of its slices, or 0 if it is a whole array."""
    return values.rows if isinstance(values, Sliced) else 0


def spans_of(*arrays: object) -> Iterator[Any]:
    """Indices that together cover arrays of one length. For whole arrays that is just `...`."""
    for x in (x for x in arrays if isinstance(x, Sliced)):
        return (slice(start, min(start + x.rows, len(x))) for start in range(0, len(x), x.rows))
    return iter([...])


def slices_of(arrays: Iterable[Array]) -> Iterator[Array]:
    return (x[span] for x in arrays for span in spans_of(x))


def any_resident(arrays: Iterable[Array]) -> bool:
    """A sliced array is where its first row is."""
    return any(is_resident(x[:1] if rows_of(x) else x) for x in arrays)


def undecoded(values: Array) -> Array:
    return cast(Array, replace(values, decode=as_array)) if isinstance(values, Sliced) else values
