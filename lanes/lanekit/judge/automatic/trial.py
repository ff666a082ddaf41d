"""The reference on one set of inputs, and the experiments that find its bounds."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import Enum, auto
from functools import cached_property

from lanekit.judge.automatic.allowance import Allowance
from lanekit.judge.automatic.bounds import WIDE, Bounds, FloatBounds, IntegerBounds, Locate
from lanekit.judge.automatic.noise import (
    factors,
    one_sidedness,
    pool_size,
    sample,
    scatter,
    size_of,
)
from lanekit.judge.automatic.operation import Operation
from lanekit.judge.automatic.quantised.bounds import CodeBounds
from lanekit.judge.automatic.reference import Change
from lanekit.judge.automatic.roles import Role
from lanekit.kinds.rounding import largest_of
from lanekit.model.errors import BadReference
from lanekit.model.lazy import Array, np
from lanekit.model.nudge import Nudge
from lanekit.model.tiers import U32

# Each experiment is a random pattern's number and a size. A wide change is tried in both
# directions, so that an element near a discontinuity crosses it.
_SMALL = [(pattern, 1) for pattern in range(4)]
_WIDE = [(pattern, way * WIDE) for pattern in range(4, 7) for way in (1, -1)]
# A code's bound is just what experiments show, so they are more, and larger than rounding.
_STEPS = [(pattern, way * 2) for pattern in range(12) for way in (1, -1)]
_NUDGES = [(pattern, way) for pattern in range(3) for way in (1, -1)]
_MOST_STEP = 0.125
_CARRIED = 2.0**-10  # about the ratio of a float32 sum's rounding to a 16-bit float's
_APART = 2.0**-46  # how far zeros are moved, to break their ties
_SWING, _SWING_PATTERNS = 0.2, 2  # changes that are large enough to overturn some choice
_MOST_CHANGE = 2.0**-5  # a larger change is not applied; its effect is extrapolated from this one
_FAR, _FAR_ROUNDINGS = 0.25, 512  # a share of the result, and a multiple of its allowance


class _Result(Enum):
    """Each has experiments of its own, since integers change only by jumps."""

    FLOATS = auto()
    CODES = auto()  # quantised values
    INDICES = auto()  # a choice between equal values is free
    BOOLEANS = auto()  # a comparison of equal values is not


def _kind_of(bounds: Bounds) -> _Result:
    if isinstance(bounds, IntegerBounds):
        return _Result.INDICES if bounds.are_indices else _Result.BOOLEANS
    return _Result.CODES if isinstance(bounds, CodeBounds) else _Result.FLOATS


class Trial:
    """Experiments are made only while a result is outside the bounds, so a right one is cheap."""

    def __init__(
        self,
        operation: Operation,
        inputs: Sequence[Array],
        bounds: Sequence[Bounds],
        allowances: Sequence[Allowance | None],  # None for an output that it does not judge
        seed: Sequence[int],
        *,
        unrounded: Callable[[], Collection[int]],  # the inputs that keep their own precision
        rest: Change | None = None,
        is_strict: bool = False,  # a kernel must be right even where the reference overflows
        is_coarse: bool = False,  # the bounds may be as large as the values
        may_nudge: bool = False,  # what the reference quantises may first be moved
    ) -> None:
        self._rest, self._is_coarse, self._unrounded = rest, is_coarse, unrounded
        self._operation, self._inputs, self._seed = operation, inputs, seed
        self.bounds, self.allowances = bounds, list(allowances)
        self._change = min([_MOST_CHANGE, *(allowed.inputs for allowed in allowances if allowed)])
        self._left = {kind: _SMALL * (kind is _Result.FLOATS) + _WIDE for kind in _Result}
        self._left[_Result.CODES] = list(_STEPS)
        self._nudges = list(_NUDGES) if may_nudge else []
        self._roundable = [
            index
            for index, (x, role) in enumerate(zip(inputs, operation.roles))
            if x.dtype.kind == "f" and role is not Role.MASK
        ]
        self._may_run_natively, self._only_shrinks, self._is_strict = True, False, is_strict
        self.is_unsound = False  # set if the bounds are unreliable, as when the reference overflows

    def outside(
        self, got: Sequence[Array], allowances: Sequence[Allowance | None] | None = None
    ) -> list[int]:
        """The outputs that do not fit the bounds as they stand."""
        return [
            index
            for index, allowed in enumerate(allowances or self.allowances)
            if allowed
            and not self.bounds[index].passes(got[index], allowed, allowed.inputs / self._change)
        ]

    def wrong_places(self, output: int, got: Array) -> Array:
        allowed = self.allowances[output]
        assert allowed
        return self.bounds[output].wrong_places(got, allowed, allowed.inputs / self._change)

    def failure(self, got: Sequence[Array], locate: Locate) -> str:
        misses = []
        for index in self.outside(got):
            bounds, allowed = self.bounds[index], self.allowances[index]
            assert allowed
            miss = bounds.miss(got[index], allowed, allowed.inputs / self._change, locate)
            misses.append(f"in {bounds.tensor.name}, {miss}")
        return "; ".join(misses)

    def is_sound(self) -> bool:
        """Whether a result that is outside the bounds would count against a kernel."""
        if self._may_run_natively:
            with np.errstate(all="ignore"):
                self._run_natively()
        return not self.is_unsound

    def tells_from(self, other: Sequence[Array]) -> bool:
        """Whether a kernel that gave `other` would fail."""
        with np.errstate(all="ignore"):
            if self._is_coarse:  # the test of systematic error catches any real difference
                return not all(bounds.repeats(y) for bounds, y in zip(self.bounds, other))
            while outside := self.outside(other):
                if any(self._is_far(i, other[i]) for i in outside) or not self.widen(outside):
                    return True
        return False

    def _is_far(self, output: int, values: Array) -> bool:
        """Whether `values` are so far off that no experiment could widen the bounds enough."""
        allowance, expected = self.allowances[output], sample(self.bounds[output].expected)
        assert allowance
        values = self.bounds[output].as_judged(values)
        if isinstance(self.bounds[output], IntegerBounds):
            return bool(np.mean(sample(values) != expected) > _FAR)
        finite = np.isfinite(expected)
        least = min(_FAR, _FAR_ROUNDINGS * (allowance.step + allowance.inputs))
        apart = np.linalg.norm((sample(values) - expected)[finite])
        return bool(apart > least * np.linalg.norm(expected[finite]))

    def skip_experiments(self) -> None:
        """A failure is then only likely, and needs another trial to be sure."""
        self._left, self._nudges = {kind: [] for kind in _Result}, []

    def widen(self, outside: Sequence[int]) -> bool:
        """Make the next experiment that could help these outputs, unless there is none left."""
        if self._rest:
            self._allow_for_the_rest(self._rest)
            return True
        if self._may_run_natively:
            self._run_natively()
            return True
        kind = _kind_of(self.bounds[outside[0]])
        left, allowed = self._left[kind], self.allowances[outside[0]]
        assert allowed
        if kind in (_Result.CODES, _Result.FLOATS) and self._nudges:
            pattern, way = self._nudges.pop(0)
            self._nudge(Nudge(way * min(allowed.step, _MOST_STEP), pattern))
            return True
        if not (left and self._roundable):
            return self._excuse_choices(outside)
        pattern, gain = left.pop(0)
        size = self._change
        if kind is _Result.CODES:
            size = min(max(allowed.inputs, allowed.step), _MOST_STEP)
        for bounds, values in zip(self.bounds, self._moved(size * gain, pattern, kind)):
            if _kind_of(bounds) is kind:
                bounds.take_moved(values, wide=abs(gain) > 1)
                if isinstance(bounds, CodeBounds):
                    bounds.is_explored = not left
        return True

    def _nudge(self, nudge: Nudge) -> None:
        """A change of the inputs cannot imitate the rounding of every step, as in a softmax."""
        outputs = self._operation.if_defined(self._inputs, nudge=nudge)
        for bounds, values in zip(self.bounds, outputs):
            if not isinstance(bounds, IntegerBounds):
                bounds.take_moved(values, wide=False)

    def _excuse_choices(self, outside: Sequence[int]) -> bool:
        """A result that jumps follows a choice, and among tiny values a softmax ties them all."""
        for index in outside:
            allowance, bounds = self.allowances[index], self.bounds[index]
            if not (allowance and allowance.may_tie and isinstance(bounds, FloatBounds)):
                continue
            for pattern in range(_SWING_PATTERNS):
                up, down = (self._swung(way, pattern) for way in (_SWING, -_SWING))
                if up and down and bounds.jumps_between(up[index], down[index]):
                    self.allowances[index] = None
                    return True
        return False

    def _swung(self, size: float, pattern: int) -> list[Array]:
        rng = np.random.default_rng(pattern)

        def change(index: int, x: Array) -> None:
            if index in self._roundable:
                scatter(rng, 1 + size * factors(rng, pool_size(x), signed=True), x, out=x)

        return self._operation.if_defined(self._inputs, change)

    def _allow_for_the_rest(self, change: Change) -> None:
        """Allow for what `change` does, such as removing terms that are lost beside a spike."""
        self._rest = None
        outputs = self._operation.if_defined(self._inputs, change)
        self.is_unsound |= not outputs
        for bounds, values, allowance in zip(self.bounds, outputs, self.allowances):
            if not (allowance and allowance.is_huge):
                bounds.take_jump(values)
            elif isinstance(bounds, FloatBounds):
                size = largest_of(values[np.isfinite(values)])
                bounds.take_jump(values * (bounds.largest / size if size else 0))

    def _run_natively(self) -> None:
        self._may_run_natively = False
        try:
            outputs = self._operation.native(self._inputs)
        except BadReference:
            self.is_unsound |= self._operation.runs_natively and not self._is_strict
            return
        finite = [
            bounds.take_native(values, allowance)
            for bounds, values, allowance in zip(self.bounds, outputs, self.allowances)
        ]
        if self._is_strict:  # the reference's rounding counts, but not its overflow
            for bounds in self.bounds:
                bounds.forget_overflow()
            return
        self.is_unsound |= not all(finite)
        for index, allowance in enumerate(self.allowances):
            if allowance and allowance.may_tie and self.bounds[index].is_natively_lost():
                self.allowances[index] = None

    def _moved(self, size: float, pattern: int, kind: _Result) -> list[Array]:
        rng = np.random.default_rng([*self._seed, pattern])
        allowances, unrounded = [*filter(None, self.allowances)], self._unrounded()
        adds_one = any(allowance.adds_one for allowance in allowances)
        has_ties = kind in (_Result.FLOATS, _Result.INDICES) and any(a.has_ties for a in allowances)
        phase = rng.uniform(1e5, 2e5)

        def change(index: int, x: Array) -> None:
            if index not in self._roundable:
                return
            scaled = size * _CARRIED if index in unrounded else size
            if kind is _Result.BOOLEANS:  # as in real rounding, equal values stay equal
                way = np.sign(np.sin(phase * np.frexp(x)[0])) * scaled
                x *= 1 + (np.minimum(way, 0) if self._only_shrinks else way)
                return
            if kind is _Result.CODES and pattern % 2:
                _warp(rng, x, scaled, self._only_shrinks)
                return
            _perturb(rng, x, scaled, self._only_shrinks, adds_one)
            if has_ties:
                apart = _APART * rng.exponential(size=pool_size(x)) ** math.copysign(2, size)
                x += scatter(rng, np.minimum(apart, 16 * _APART), x == 0, x.copy())

        outputs = self._operation.if_defined(self._inputs, change)
        left_the_domain = not outputs or any(map(_has_new_nans, outputs, self.bounds))
        if left_the_domain and not self._only_shrinks:  # a probability just under 1 may not grow
            self._only_shrinks = True
            return self._moved(size, pattern, kind)
        if has_ties and kind is _Result.FLOATS:
            pairs = zip(outputs, self._steps_at_zero)
            return [y - step if y.dtype.kind == "f" else y for y, step in pairs]
        return outputs

    @cached_property
    def _steps_at_zero(self) -> list[Array]:
        """What moving all zeros alike does. A function such as sign is defined there, not free."""

        def change(index: int, x: Array) -> None:
            if index in self._roundable:
                x += _APART * (x == 0)

        outputs = self._operation.if_defined(self._inputs, change)
        return [
            np.nan_to_num(y - bounds.expected.reshape(y.shape), posinf=0, neginf=0)
            if y.dtype.kind == "f"
            else y
            for y, bounds in zip(outputs, self.bounds)
        ]


def _has_new_nans(values: Array, bounds: Bounds) -> bool:
    return values.dtype.kind == "f" and int(np.count_nonzero(np.isnan(values))) > bounds.unbounded


def _perturb(
    rng: np.random.Generator, x: Array, size: float, only_shrinks: bool, adds_one: bool
) -> None:
    """Change `x` in place, as roundings of relative `size` would."""

    def around_one(count: int, weight: float) -> Array:
        change = weight * size * factors(rng, count, signed=True)
        return 1 - 2 * np.abs(change) * (change < 0) if only_shrinks else 1 + change

    scatter(rng, around_one(pool_size(x), 0.8), x, out=x)
    if x.ndim > 1:
        # A change shared by a whole row or column models the rounding of its sum. It matters most
        # if the terms have one sign, since their separate changes then average out.
        weight = 0.45 + 0.9 * one_sidedness(x)
        for shape in _slab_shapes(x.shape):
            x *= around_one(math.prod(shape), weight).reshape(shape)
    if adds_one and not only_shrinks and size_of(x) < 1:
        shift = math.copysign(min(2 * U32, 2.0**-15 * size_of(x)), size)
        x += scatter(rng, shift * factors(rng, pool_size(x), signed=True), x != 0, np.empty_like(x))


def _warp(rng: np.random.Generator, x: Array, size: float, only_shrinks: bool) -> None:
    """A smooth change. Under noise, the largest of many values only grows, and a scale with it."""
    waves = 2 ** rng.uniform(1, 4) * np.log(np.abs(x) + 1e-300) + rng.uniform(0, 7)
    change = size * np.nan_to_num(np.sin(waves))
    x *= 1 + (change - abs(size) if only_shrinks else change)


def _slab_shapes(shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    yield (*shape[:-1], 1)
    yield (shape[-1],)
    if len(shape) > 2:
        yield (shape[0],) + (1,) * (len(shape) - 1)
