"""What torch's operators require of their arguments' values, where CUDA's kernels only assert it.

Each function takes an operator's arguments by their names in its schema. It works where the
tensors are, and fetches a few scalars.
"""

import math
from collections.abc import Callable
from types import SimpleNamespace as Arguments
from typing import Any

import torch

_TMA_BYTES = 16


def _within(values: Any, low: float, high: float) -> bool:
    """False for NaN."""
    return not values.numel() or all(low <= end.item() <= high for end in values.aminmax())


def _indexes(index: Any, length: int, wraps: bool = False) -> bool:
    return _within(index, -length if wraps else 0, length - 1)


def _length(x: Any, axis: int) -> int:
    return int(x.shape[axis]) if x.ndim else 1


def _along_an_axis(a: Arguments, wraps: bool = False) -> bool:
    return _indexes(a.index, _length(a.self, a.dim), wraps)


def _by_tensors(a: Arguments) -> bool:
    axis = 0
    for index in a.indices:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        if not (index is None or is_mask or _indexes(index, a.self.shape[axis], wraps=True)):
            return False
        axis += index.ndim if is_mask else 1
    return True


def _labels(a: Arguments) -> bool:
    counted = a.target.long().masked_fill(a.target.long() == a.ignore_index, 0)
    return _indexes(counted, a.self.shape[min(1, a.self.ndim - 1)])


def _sizes(ends: Any) -> Any:
    return ends.diff(prepend=ends.new_zeros(1))


def _bags(a: Arguments) -> bool:
    are_offsets = _within(_sizes(a.offsets), 0, math.inf) and _within(a.offsets[:1], 0, 0)
    are_offsets = are_offsets and _within(a.offsets, 0, len(a.indices))
    return are_offsets and _indexes(a.indices, len(a.weight))


def _weights(a: Arguments) -> bool:
    are_finite = _within(a.self, 0, torch.finfo(a.self.dtype).max)
    return are_finite and bool((a.self > 0).any(-1).all())


def _repeats(a: Arguments) -> bool:
    return _within(a.repeats, 0, math.inf) and a.output_size in (None, int(a.repeats.sum()))


def _fills_its_mask(a: Arguments) -> bool:
    shape = torch.broadcast_tensors(a.self, a.mask)[0].shape  # type: ignore[no-untyped-call]
    return bool(a.mask.expand(shape).sum() <= a.source.numel())


def are_groups(x: Any, y: Any, ends: Any) -> bool:
    """Whether `ends` cut up the axis that a grouped product of `x` and `y` divides."""
    length = y.shape[-1] if x.ndim == 3 else x.shape[0 if y.ndim == 3 else 1]
    return _within(_sizes(ends), 0, math.inf) and _within(ends, 0, length)


def _groups(a: Arguments) -> bool:
    """On a GPU each group must also begin on 16 bytes, if the divided axis is dense."""
    x, y = a.self, a.mat2
    if a.offs is None:
        return True
    # A result's rows are always dense.
    steps = [x.stride(0)] if y.ndim == 3 else [1] if x.ndim == 3 else [x.stride(1), y.stride(0)]
    if 1 in steps and x.is_cuda and (a.offs[:-1] * x.element_size() % _TMA_BYTES).any():
        return False
    return are_groups(x, y, a.offs)


Precondition = Callable[[Arguments], bool]
_IN_RANGE, _PROBABILITIES = "indices in range", "probabilities from 0 to 1"
_LABELS = "labels among its classes"
# By the operators' names, which stand for their in-place and `out` forms too.
_TABLE: list[tuple[str, str, Precondition]] = [
    ("index index_put _index_put_impl _unsafe_index _unsafe_index_put", _IN_RANGE, _by_tensors),
    ("gather scatter scatter_add scatter_reduce", _IN_RANGE, _along_an_axis),
    ("index_select index_add index_copy index_reduce", _IN_RANGE, _along_an_axis),
    ("index_fill", _IN_RANGE, lambda a: _along_an_axis(a, wraps=True)),
    ("take put", _IN_RANGE, lambda a: _indexes(a.index, a.self.numel(), wraps=True)),
    ("embedding", _IN_RANGE, lambda a: _indexes(a.indices, len(a.weight))),
    ("embedding_renorm", _IN_RANGE, lambda a: _indexes(a.indices, len(a.self), wraps=True)),
    ("_embedding_bag _embedding_bag_forward_only", f"{_IN_RANGE}, and offsets that rise", _bags),
    (
        "max_unpool2d max_unpool3d",
        _IN_RANGE,
        lambda a: _indexes(a.indices, math.prod(a.output_size)),
    ),
    (
        "lu_unpack",
        "pivots in range",
        lambda a: not a.unpack_pivots or _within(a.LU_pivots, 1, a.LU_data.shape[-2]),
    ),
    ("nll_loss_forward nll_loss2d_forward", _LABELS, _labels),
    ("multi_margin_loss", _LABELS, lambda a: _indexes(a.target, _length(a.self, -1))),
    (
        "multilabel_margin_loss_forward",
        _LABELS,
        lambda a: _within(a.target, -1, _length(a.self, -1) - 1),
    ),
    (
        "binary_cross_entropy",
        _PROBABILITIES,
        lambda a: _within(a.self, 0, 1) and _within(a.target, 0, 1),
    ),
    (
        "bernoulli",
        _PROBABILITIES,
        lambda a: not torch.is_tensor(p := getattr(a, "p", a.self)) or _within(p, 0, 1),
    ),
    ("multinomial", "finite weights from 0, and some over 0 in each row", _weights),
    ("poisson", "rates from 0", lambda a: _within(a.self, 0, math.inf)),
    ("masked_scatter", "a value for each place in its mask", _fills_its_mask),
    (
        "repeat_interleave",
        "counts from 0 that add up to its output's size",
        lambda a: not torch.is_tensor(a.repeats) or hasattr(a, "self") or _repeats(a),
    ),
    ("_assert_async", "a true value", lambda a: bool(a.self)),
    (
        "_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2",
        "offsets that rise within its rows, and are aligned",
        _groups,
    ),
]
PRECONDITIONS = {name: (words, holds) for names, words, holds in _TABLE for name in names.split()}
