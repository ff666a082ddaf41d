"""A thread's floating-point mode: how it rounds, and whether it flushes subnormals to zero.

A library may switch flushing on as it loads. An oracle that inherited that would lose the same
values as the kernel, and agree with it.
"""

import ctypes
import sys
from functools import partial

from lanekit.model.undo import Undo

_LIBC = ctypes.CDLL(None)
_Environment = ctypes.c_uint64 * 64  # ample for any platform's fenv_t


class FloatMode:
    """The mode in force when it is made. A change made inside `with` holds only inside it."""

    def __init__(self) -> None:
        self._mode = _current()
        self._outer: list[ctypes.Array[ctypes.c_uint64]] = []

    def __enter__(self) -> None:
        self._outer.append(_current())
        if len(self._outer) == 1:  # or it is in force already, perhaps with changes
            _LIBC.fesetenv(self._mode)

    def __exit__(self, *_: object) -> None:
        _LIBC.fegetenv(self._mode)
        outer = self._outer.pop()
        if not self._outer:
            _LIBC.fesetenv(outer)


def standard_mode() -> FloatMode:
    """IEEE 754's default, for the kit's own arithmetic."""
    with FloatMode():
        if sys.platform == "darwin":  # FE_DFL_ENV, as each fenv.h defines it
            _LIBC.fesetenv(ctypes.byref(ctypes.c_char.in_dll(_LIBC, "_FE_DFL_ENV")))
        else:
            _LIBC.fesetenv(ctypes.c_void_p(-1))
        return FloatMode()


def keep_mode(undo: Undo) -> None:
    undo.append(partial(_LIBC.fesetenv, _current()))


def _current() -> ctypes.Array[ctypes.c_uint64]:
    environment = _Environment()
    _LIBC.fegetenv(environment)
    return environment
