"""A GPU's asserts, which end all work in the process. Only torch's operators have any."""

import contextlib
import sys
from typing import Any

from lanekit.model.lazy import deferred

_in_torch = deferred("lanekit.devices.torch.asserts")


def checking() -> contextlib.AbstractContextManager[Any]:
    """In here an operator raises, as it does on a CPU, in place of asserting."""
    return _in_torch.checking() if "torch" in sys.modules else contextlib.nullcontext()


def checks_made() -> int:
    """A count that changes with each operator that could have asserted."""
    return _in_torch.checks_made() if "torch" in sys.modules else 0


def can_be_checked() -> bool:
    return not isinstance(checking(), contextlib.nullcontext)
