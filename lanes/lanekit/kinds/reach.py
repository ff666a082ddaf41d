"""How far from zero the probes go. docs/reference.md states the range."""

from dataclasses import dataclass

from lanekit.model.tiers import BLOCK_TIERS

# A kernel may round this up by a few places and still be within f16.
_LARGE_IN_F16 = 60000.0
# Far beyond f16, and yet its cube, or any sum of its squares, fits float32.
_LARGE = 2.0**40


@dataclass(frozen=True)
class Reach:
    """The values that a kernel of one dtype and tier must take."""

    dtype: str
    tier: str

    @property
    def is_f16(self) -> bool:
        """Whether operands are stored as f16, or may be narrowed to it."""
        return "f16" in (self.dtype, self.tier)

    @property
    def has_extremes(self) -> bool:
        """In a block float, one extreme value would wipe out its neighbours."""
        return self.tier not in BLOCK_TIERS

    @property
    def large(self) -> float:
        return _LARGE_IN_F16 if self.is_f16 else _LARGE
