"""Ctrl-C while a lane script starts. lanekit imports this before anything slow."""

import os
import sys
from types import TracebackType

_BUILT_IN = ("torchlane", "tinylane", "asmlane", "ttnnlane", "jaxlane")


def quiet_ctrl_c() -> None:
    """Ctrl-C ends the script as usual, but without a traceback."""
    usual = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, stack: TracebackType | None) -> None:
        if not issubclass(kind, KeyboardInterrupt):
            usual(kind, error, stack)

    sys.excepthook = hook


# Any other program shows that it is a lane script only when it makes its Lane.
if os.path.basename("".join(sys.argv[:1])).removesuffix(".py") in _BUILT_IN:
    quiet_ctrl_c()
