"""Whether a result has lost more accuracy than its baseline, beyond what sampling explains."""

import math

from collate.analysis.join import Cell
from collate.analysis.losses import LEAST_SHOWN
from collate.analysis.report import Line

# A loss is measured on one draw of the arguments. With one scale for a whole tensor it follows
# the largest element, which varies by about 5% between draws however large the tensor is.
_LEAST_FACTOR = 1.15
_MOST_FACTOR = 2.0  # so that even a scalar's loss cannot grow unnoticed
_DEVIATIONS = 3


def may_lose_more(line: Line, cell: Cell, base: Cell) -> bool:
    """An unknown loss on either side may hide any growth."""
    if cell.loss is None or base.status != "ok":
        return False
    if base.loss is None or math.inf in (cell.loss, base.loss):
        return True
    return cell.loss > base.loss * _noise_factor(line) + LEAST_SHOWN


def _noise_factor(line: Line) -> float:
    """A loss is a quotient of two norms of n elements, each with a relative variance of 1/2n."""
    tensors = line._spec.tensors if line._spec else ()
    elements = sum(tensor.count for tensor in tensors if tensor.role == "output")
    sampling = math.exp(_DEVIATIONS * math.sqrt(2 / elements)) if elements else 1
    return min(max(sampling, _LEAST_FACTOR), _MOST_FACTOR)
