"""The bounds of a quantised result, which is judged in its own steps."""

from dataclasses import replace

from lanekit.judge.automatic.allowance import Allowance
from lanekit.judge.automatic.bounds import Bounds
from lanekit.judge.automatic.quantised.formats import Format
from lanekit.model.lazy import Array, np
from lanekit.model.specs import TensorSpec

# Experiments only sample, so they miss about this share of the near ties, if there are so many.
_MISSED, _FEWEST_TIES = 0.02, 8


class CodeBounds(Bounds):
    """A code is right if it lies between those that the reference gives when rounding is imitated.

    So either neighbour passes at a near tie, and elsewhere only the reference's own code does.
    """

    def __init__(self, tensor: TensorSpec, expected: Array, form: Format) -> None:
        values = form.values(expected)
        super().__init__(replace(tensor, shape=values.shape), values)
        self._format, self._low, self._high = form, self.expected, self.expected
        self.largest = float(values.size > 0)
        self.unbounded = int(np.count_nonzero(~np.isfinite(values)))
        self.is_explored = False  # no experiments are left

    def as_judged(self, values: Array) -> Array:
        return self._format.values(values)

    def take_native(self, values: Array, allowance: Allowance | None) -> bool:
        self.take_moved(values, wide=False)
        return int(np.count_nonzero(~np.isfinite(self.as_judged(values)))) <= self.unbounded

    def take_moved(self, values: Array, wide: bool) -> None:
        values = self.as_judged(values).reshape(self.expected.shape)
        self._low, self._high = np.fmin(self._low, values), np.fmax(self._high, values)

    def is_natively_lost(self) -> bool:
        return False

    def _most_strays(self, got: Array, allowance: Allowance) -> int:
        if not self.is_explored:
            return 0
        ties = np.count_nonzero((got != self.expected) & (self._low <= got) & (got <= self._high))
        return int(np.ceil(_MISSED * ties)) if ties >= _FEWEST_TIES else 0

    def _wrong(
        self, rows: slice, got: Array, allowance: Allowance, gain: float
    ) -> tuple[Array, Array, Array] | None:
        expected, low, high = self.expected[rows], self._low[rows], self._high[rows]
        wrong = ~((low <= got) & (got <= high) | (np.isnan(got) & np.isnan(expected)))
        if not wrong.any():
            return None
        if (count := int(np.count_nonzero(wrong))) <= self._strays_left:
            x, low_end, high_end = got[wrong], low[wrong], high[wrong]
            least = np.fmin(self._format.beside(low_end, -1), 2 * low_end - high_end)
            most = np.fmax(self._format.beside(high_end, 1), 2 * high_end - low_end)
            if np.all((least <= x) & (x <= most) & np.isfinite(x)):
                self._strays_left -= count
                return None
        limit = np.where(got > expected, high - expected, expected - low)
        return wrong, np.abs(got - expected), limit
