"""Finding out whether float32 products round their operands, as GPUs' libraries do by default.

A switch only allows that. Whether it happens depends on the hardware, the operator and the shapes,
so each product is computed twice: as the process has it, and in full float32.
"""

import contextlib
from abc import ABC, abstractmethod

# Two orders of a float32 sum are far closer than this, and TF32 is five times further away.
_ROUNDED = 2.0**-14


class ProductWatcher(ABC):
    """It holds the settings that were in force when it was made."""

    has_seen = False  # any float32 product
    tier: str | None = None  # set once one has rounded its operands

    @abstractmethod
    def watching(self) -> contextlib.AbstractContextManager[object]:
        """Code in here runs under those settings."""

    def note(self, distance: float, tier: str) -> None:
        """`distance` is the relative L2 distance of one product's two results."""
        self.has_seen = True
        if distance > _ROUNDED:
            self.tier = tier
