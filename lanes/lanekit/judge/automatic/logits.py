"""Finds a softmax inside an operation, and makes inputs that test its running maximum."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from lanekit.judge.automatic.noise import sample
from lanekit.judge.automatic.operation import Inputs
from lanekit.judge.automatic.roles import sentinel_in
from lanekit.judge.automatic.shifts import Response, WatchedOutput
from lanekit.kinds.rounding import largest_of
from lanekit.model.dtypes import DTYPES, round_to
from lanekit.model.lazy import Array, np

_MILD = 256.0  # a logit this far below another has no weight, and is still above any mask's value
_MOST_F16_FACTOR = 2.0**15
_BETWEEN_TF32_WEIGHTS = math.log(0.5 + 0.9 * 2.0**-12)  # TF32 rounds this logit's weight to 1/2


@dataclass(frozen=True)
class Depth:
    """A row's first logit is at -top, and the others are `gap` below it."""

    top: float
    gap: float


# A power of two times log2(e) needs no rounding, which would overflow an exp at this size.
_DEEPEST = Depth(2.0**101, 2.0**101)  # under -1e30
_DEEP = Depth(2.0**31, 2.0**31)
_ABOVE_MASKS = Depth(2.0**17, 2.0**17)  # for a reference whose own masks are -1e9
_DEEP_IN_F16 = Depth(53248.0, 8192.0)


@dataclass(frozen=True)
class Logits:
    """An input of a softmax: either the logits, or the keys that `queries` multiply."""

    watched: WatchedOutput
    index: int
    queries: int | None
    axis: int = -1

    def depth(self) -> Depth | None:
        """The greatest depth at which the reference still behaves as it does on mild logits."""
        depths = [_DEEPEST, _DEEP, _ABOVE_MASKS]
        if self._dtype == "f16":
            depths = [_DEEP_IN_F16] if self.queries is None else [*depths[1:], _DEEP_IN_F16]
        most = DTYPES[self.watched.operation.spec.outputs[self.watched.output].dtype].largest
        mild = self._sampled(self.low(Depth(_MILD, _MILD)))
        for depth in depths:
            if mild is None or (deep := self._sampled(self.low(depth))) is None:
                return None
            # Softmax weights stay the same. Their logarithms grow with the logits or the gap.
            is_same = np.isclose(deep, mild, 1e-3, 1e-3)
            for size in (depth.top, depth.gap):
                is_same |= np.isclose(deep * (_MILD / size), mild, 0.2)
            if is_same.all() and largest_of(deep[np.isfinite(deep)]) <= most:
                return depth
        return None

    def low(self, depth: Depth) -> Inputs:
        """Very low logits. The first in each row is by far the largest, so rounding is harmless."""
        return self._peaked(-depth.top, -depth.top - depth.gap)

    def high(self, depth: Depth) -> Inputs:
        """Logits as high as those of `low` are low, which give the same softmax weights."""
        return self._peaked(depth.top + depth.gap, depth.top)

    def focused(self) -> Inputs | None:
        """Four logits in each row that count, or None unless the others then add nothing."""
        inputs = self._focused(-_ABOVE_MASKS.top)
        deep, mild = self._sampled(inputs), self._sampled(self._focused(-_MILD))
        if deep is None or mild is None:
            return None
        is_same = np.isclose(deep, mild, 1e-9, 1e-30)
        is_own = self.queries is None and np.isclose(deep - mild, _MILD - _ABOVE_MASKS.top)
        is_elementwise = self.watched.usual.size == sample(inputs[self.index]).size
        return inputs if np.all(is_same | (is_own & is_elementwise)) else None

    def _focused(self, others: float) -> Inputs:
        inputs = self._peaked(0.0, others)
        rows = np.moveaxis(inputs[self.index], self.axis, -1)
        # The gain is what `_queries` and attention's factor make of a key.
        width = self._given[self.queries].shape[-1] if self.queries is not None else 1
        gain = 2.0 ** math.ceil(math.log2(width) / 2) / math.sqrt(width)
        rows[..., 1:4] = _BETWEEN_TF32_WEIGHTS / gain
        for labels in self._labels(rows):
            np.put_along_axis(rows, labels, _BETWEEN_TF32_WEIGHTS, -1)
        return inputs

    def masked(self) -> Inputs | None:
        """Inputs with -inf in most of each row, or None unless that acts as a very low logit."""
        for kept in (0, 1):  # a causal mask needs the first logit to stay unmasked
            soft = self._sampled(self._masked(kept, -_MILD))
            inputs = self._masked(kept, -math.inf)
            hard = self._sampled_if_defined(inputs)
            if hard is None or soft is None:
                continue
            if np.all(np.isinf(hard) | np.isclose(hard, soft)):
                return inputs
        return None

    @property
    def _given(self) -> Inputs:
        return self.watched.operation.timed

    @property
    def _dtype(self) -> str:
        return self.watched.operation.spec.inputs[self.index].dtype

    def _sampled_if_defined(self, inputs: Inputs) -> Array | None:
        """Only a masked logit's own result may be infinite, as in a log-softmax."""
        x, y = inputs[self.index], self.watched.on(inputs)
        if y is None or not np.all(np.isfinite(y) | (y.shape == x.shape and y == x)):
            return None
        return sample(y)

    def _masked(self, kept: int, value: float) -> Inputs:
        x = self._given[self.index].copy()
        rows, given = (np.moveaxis(array, self.axis, -1) for array in (x, self._given[self.index]))
        length = rows.shape[-1]
        turns = np.arange(x.size // length).reshape(rows.shape[:-1]) % 3
        rows[turns == 0, kept : length - min(3, length // 2)] = value
        rows[turns == 1, kept : length // 2] = value
        rows[turns == 2, length // 2 :] = value
        for labels in self._labels(rows):  # a masked label would make the loss infinite
            np.put_along_axis(rows, labels, np.take_along_axis(given, labels, -1), -1)
        return self._with({self.index: x})

    def _labels(self, rows: Array) -> Iterator[Array]:
        for x in self._given:
            if x.dtype.kind in "iu" and x.size * rows.shape[-1] == rows.size:
                yield x.astype(np.int64).clip(0, rows.shape[-1] - 1).reshape(*rows.shape[:-1], 1)

    def _peaked(self, first: float, others: float) -> Inputs:
        changed, largest, gain = {}, max(abs(first), abs(others)), 1.0
        if self.queries is not None:
            if self._dtype == "f16" and largest > DTYPES["f16"].largest:
                gain = largest / _MOST_F16_FACTOR
            changed[self.queries] = _queries(self._given[self.queries], gain)
        given = self._given[self.index]
        x = np.full_like(given, others / gain)
        np.moveaxis(x, self.axis, 0)[0] = first / gain
        np.copyto(x, given, where=~(np.abs(given) < sentinel_in(given)))
        return self._with({**changed, self.index: round_to(x, self._dtype)})

    def _with(self, changed: dict[int, Array]) -> Inputs:
        return tuple(changed.get(index, x) for index, x in enumerate(self._given))

    def _sampled(self, inputs: Inputs) -> Array | None:
        y = self.watched.on(inputs)
        return None if y is None else sample(y)


def _queries(given: Array, gain: float) -> Array:
    """Queries that multiply a key of equal values by `gain`, after attention's factor of 1/√d."""
    total = gain * 2.0 ** math.ceil(math.log2(given.shape[-1]) / 2)
    each = min(total, _MOST_F16_FACTOR)
    queries = np.zeros_like(given)
    queries[..., : int(total / each)] = each
    return queries


def find_logits(watched: WatchedOutput) -> Logits | None:
    """A softmax ignores a shift of a whole row, as a layer norm does, but also accepts -inf."""
    given, free = watched.operation.timed, watched.operation.free
    for index in (index for index in free[:2] if given[index].ndim):
        x, first = given[index], given[free[0]]
        are_keys = index != free[0] and x.ndim > 1 and bool({*first.shape[-1:]} & {*x.shape[-2:]})
        logits = Logits(watched, index, free[0] if are_keys else None)
        response = watched.response(index)
        if response and _takes_a_mask(logits, response) and watched.depends_on(index):
            return replace(logits, axis=_axis_of(logits))
    return None


def maskable(logits: Logits) -> Logits | None:
    """The input that can hold a mask. In attention that is the bias after q, k and v, if any."""
    if logits.queries is None:
        return logits
    for index in logits.watched.operation.free[3:4]:
        if logits.watched.response(index) is Response.IGNORES:
            return Logits(logits.watched, index, None)
    return None


def _takes_a_mask(logits: Logits, response: Response) -> bool:
    def mask_one(index: int, x: Array) -> None:
        if index == logits.index:
            x.flat[-1] = -np.inf
        elif index == logits.queries:
            x[...] = 1

    y = logits.watched.on(logits.watched.operation.timed, mask_one)
    if y is None:
        return False
    return bool(np.isfinite(y).all() if response is Response.FOLLOWS else not np.isnan(y).any())


def _axis_of(logits: Logits) -> int:
    """The softmax's axis, along which each row can be shifted independently of the others."""
    shape = logits.watched.operation.timed[logits.index].shape
    *tried, last = [axis for axis in reversed(range(len(shape))) if shape[axis] > 1] or [-1]
    for axis in tried:
        rows = np.random.default_rng(0).integers(0, 2, (*shape[:axis], 1, *shape[axis + 1 :]))
        rows.flat[0], rows.flat[-1] = 0, 1
        if logits.watched.response(logits.index, rows):
            return axis
    return last
