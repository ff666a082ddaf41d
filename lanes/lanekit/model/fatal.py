"""Failures that say nothing about the values, and so may never be taken for a refusal of them."""

import contextlib
import re
from collections.abc import Iterator

from lanekit.model.errors import CannotVerify, DeviceLost, OutOfMemory, one_line

# Frameworks raise most of these as a plain RuntimeError, so only the words tell them apart.
_NO_MEMORY = re.compile(
    r"out.?of.?memory|(can't|cannot|could not|failed to) allocate|not enough memory|bad_alloc"
    r"|RESOURCE_EXHAUSTED|_ALLOC(ATION)?_FAILED|Invalid buffer size",
    re.IGNORECASE,
)
_DEVICE_LOST = re.compile(
    r"device-side assert|(CUDA|HIP).error.*(illegal|misaligned.address|launch.(fail|time)|ECC)"
    r"|CUDA_ERROR_ASSERT|(CUBLAS|CUDNN)_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR|NOT_INITIALIZED)",
    re.IGNORECASE,
)
_DEEPEST = 20  # causes can form a cycle


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Not its context: a caller may retry with a smaller size while it handles a MemoryError."""
    for _ in range(_DEEPEST):
        if error is not None:
            yield error
            error = error.__cause__


def is_out_of_memory(error: BaseException) -> bool:
    return any(
        isinstance(x, MemoryError) or _NO_MEMORY.search(f"{type(x).__name__} {x}")
        for x in _causes(error)
    )


def is_fatal(error: BaseException) -> bool:
    return is_out_of_memory(error) or any(_DEVICE_LOST.search(str(x)) for x in _causes(error))


def end_if_fatal(error: BaseException, who: str = "the reference") -> None:
    """For a failure of code that is not the kernel's."""
    if isinstance(error, CannotVerify):
        raise error
    if is_out_of_memory(error):
        raise OutOfMemory(
            f"nothing was verified: {who} ran out of memory, which says nothing of the kernel "
            f"({one_line(error).removeprefix('out of memory: ')}). Use smaller arguments, or free "
            "some memory"
        ) from error
    if is_fatal(error):
        raise DeviceLost(
            f"nothing was verified: the device failed while {who} ran ({one_line(error)}). Start "
            "a new process, with CUDA_LAUNCH_BLOCKING=1 to find the line. If a probe's values "
            "caused it, list that argument in `fixed`"
        ) from error


@contextlib.contextmanager
def suppress_unless_fatal(who: str = "the reference") -> Iterator[None]:
    """For an experiment that may be refused."""
    try:
        yield
    except Exception as error:
        end_if_fatal(error, who)
