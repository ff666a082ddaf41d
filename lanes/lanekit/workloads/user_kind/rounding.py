"""`rounded`: quantising inside a NumPy reference."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from lanekit.model.dtypes import DTYPES, is_quantised, round_to
from lanekit.model.lazy import Array, np
from lanekit.model.nudge import nudged

_FORMATS = [name for name in DTYPES if is_quantised(name) and name != "e2m1x2"]
Results = list[tuple[Array, str]]  # each with its format
_RESULTS: ContextVar[Results | None] = ContextVar("results", default=None)


def rounded(values: Array, dtype: str) -> Array:
    """The nearest values that a quantised format holds, in an array of the same type and dtype.

    Ties go to the even code, and a finite value beyond the range gets the code at its end.
    """
    if dtype not in _FORMATS:
        raise ValueError(f"rounded takes one of {', '.join(_FORMATS)}, not {dtype!r}")
    if not isinstance(values, np.ndarray | np.generic):
        raise ValueError(f"rounded takes a NumPy array, not {type(values).__name__}")
    result, plain = np.array(values, subok=True), np.asarray(values)
    if result.dtype.kind != "f":
        raise ValueError(f"rounded takes floats, not {result.dtype}; convert them with astype")
    if plain.dtype == np.float64:
        plain = nudged(plain)
    if DTYPES[dtype].codes:
        result[...] = round_to(plain, dtype)
    else:
        limits = np.iinfo(DTYPES[dtype].storage)
        result[...] = np.rint(plain).clip(limits.min, limits.max)
    if (results := _RESULTS.get()) is not None:
        results.append((result, dtype))
    return result


@contextlib.contextmanager
def roundings_noted() -> Iterator[Results]:
    results: Results = []
    token = _RESULTS.set(results)
    try:
        yield results
    finally:
        _RESULTS.reset(token)


def format_of(output: object, results: Results) -> str | None:
    """The format of an output that is a result of `rounded`, or a view of one, as it was left."""
    if not isinstance(output, np.ndarray):
        return None
    values = np.asarray(output)
    for result, dtype in results:
        if np.may_share_memory(values, np.asarray(result)):
            is_intact = np.array_equal(rounded(values, dtype), values, equal_nan=True)
            return dtype if is_intact else None
    return None
