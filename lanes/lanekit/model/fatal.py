"""Failures that say nothing about the values, and so may never be taken for a refusal of them."""

import contextlib
import re
import traceback
from collections.abc import Iterator

from lanekit.model.errors import CannotVerify, DeviceLost, OutOfMemory, one_line

# Frameworks raise most of these as a plain RuntimeError, and JAX some as a ValueError.
_NO_MEMORY = re.compile(
    r"out.?of.?memory|bad_alloc|RESOURCE_EXHAUSTED|_ALLOC(ATION)?_FAILED", re.IGNORECASE
)
# A reference may refuse its arguments in these words too, but with one of the types below.
_NO_ROOM = re.compile(
    r"(can't|cannot|could not|failed to) allocate|not enough memory|Invalid buffer size",
    re.IGNORECASE,
)
_REFUSALS = (ValueError, TypeError, LookupError, ArithmeticError, AssertionError)
_ASKED = re.compile(
    r"(?:allocat(?:e|ing)(?: request for| more than)?|buffer size:) "
    r"(\d+(?:\.\d*)?) ?(?:([KMGTPE])i?B|bytes)"
)
_BEYOND_ANY_MACHINE = 16 << 40  # bytes in one block
_DEVICE_LOST = re.compile(
    r"device-side assert|(CUDA|HIP).error.*(illegal|misaligned.address|launch.(fail|time)|ECC)"
    r"|CUDA_ERROR_ASSERT|(CUBLAS|CUDNN)_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR|NOT_INITIALIZED)",
    re.IGNORECASE,
)


def _causes(error: BaseException) -> list[BaseException]:
    """It and those that led to it, but not one that the caller was already handling."""
    found, frames = [error], set()
    for x in found:
        frames |= {frame for frame, _ in traceback.walk_tb(x.__traceback__)}
        # A traceback begins at the frame that caught it, and none passes through the caller's.
        caught = x.__context__ and x.__context__.__traceback__
        for earlier in (x.__cause__, caught and caught.tb_frame in frames and x.__context__):
            if isinstance(earlier, BaseException) and all(earlier is not y for y in found):
                found.append(earlier)
    return found


def _says_no_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or _NO_MEMORY.search(f"{type(error).__name__} {error}"):
        return True
    return not isinstance(error, _REFUSALS) and bool(_NO_ROOM.search(str(error)))


def is_out_of_memory(error: BaseException) -> bool:
    return any(map(_says_no_memory, _causes(error)))


def asks_beyond_any_machine(error: BaseException) -> bool:
    """Whether it would have failed however much memory was free. False if it gives no size."""
    asked = (_ASKED.search(str(x)) for x in _causes(error) if _says_no_memory(x))
    sizes = [float(x[1]) * 1024 ** " KMGTPE".index(x[2] or " ") for x in asked if x]
    return min(sizes, default=0) >= _BEYOND_ANY_MACHINE


def is_fatal(error: BaseException) -> bool:
    return is_out_of_memory(error) or any(_DEVICE_LOST.search(str(x)) for x in _causes(error))


def end_if_fatal(error: BaseException, who: str = "the reference") -> None:
    """For a failure of code that is not the kernel's."""
    if isinstance(error, CannotVerify):
        raise error
    if shortage := next(filter(_says_no_memory, _causes(error)), None):
        raise OutOfMemory(
            f"nothing was verified: {who} ran out of memory, which says nothing of the kernel "
            f"({one_line(shortage).removeprefix('out of memory: ')}). Use smaller arguments, or "
            "free some memory"
        ) from error
    if is_fatal(error):
        raise DeviceLost(
            f"nothing was verified: the device failed while {who} ran ({one_line(error)}). Start "
            "a new process, with CUDA_LAUNCH_BLOCKING=1 to find the line. If a probe's values "
            "caused it, list that argument in `fixed`"
        ) from error


@contextlib.contextmanager
def naming_the_probe(name: str) -> Iterator[None]:
    """For the reference's runs on made-up values, which may need more than the given ones."""
    try:
        yield
    except OutOfMemory as error:
        raise OutOfMemory(
            f"{error}. This was on {name}: if an argument's values decide how much memory is "
            "needed, list it in `fixed`"
        ) from error.__cause__


@contextlib.contextmanager
def suppress_unless_fatal(who: str = "the reference") -> Iterator[None]:
    """For an experiment that may be refused."""
    try:
        yield
    except Exception as error:
        end_if_fatal(error, who)
