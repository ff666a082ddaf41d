"""A result's codes, judged given the scales that the kernel returned with them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from lanekit.judge.automatic.allowance import Allowance
from lanekit.judge.automatic.bounds import Locate
from lanekit.judge.automatic.operation import Operation
from lanekit.judge.automatic.quantised.formats import Format
from lanekit.judge.automatic.roles import are_exponents
from lanekit.model.dtypes import DTYPES, decode, is_coded_float, is_float, round_to
from lanekit.model.lazy import Array, np
from lanekit.model.nudge import ROUNDINGS
from lanekit.model.resident import on_host
from lanekit.model.specs import TensorSpec

_SIDES = (128, 32, 16, 64, 256)  # of the blocks that share a scale
_UNDERFLOWS = 8
_INSIDE = 2.0**-12  # a cell's ends are drawn in by this share of a step


class WrongScale(Exception):
    """The kernel's codes and scales do not belong together."""

    def __init__(self, fault: str, place: list[int], among: str) -> None:
        self._fault, self._place, self._among = fault, place, among

    def describe(self, locate: Locate) -> str:
        return f"{self._fault}, at {locate(self._place)} of {self._among}"


@dataclass(frozen=True)
class Scaling:
    """One output has codes, and another has a scale for each block of them."""

    codes: int
    scales: int
    form: Format
    shape: tuple[int, int]  # of the codes as a matrix
    block: tuple[int, int]
    tensor: TensorSpec  # of the scales
    # If the codes are just an input divided by the scales, its position. That may first be
    # multiplied by a scalar, such as NVFP4's: its place among the inputs and outputs, and a power.
    source: int | None = None
    factor: tuple[int, int] | None = None
    zeros: int | None = None  # the output with a zero point to add for each scale

    @property
    def _are_exponents(self) -> bool:
        return self.tensor.dtype in ("e8m0", "u8")

    def reconciled(
        self,
        inputs: Sequence[Array],
        expected: Sequence[Array],
        got: Sequence[Array],
        allowance: Allowance,
        with_codes: bool,
    ) -> list[Array]:
        """`got`, with the reference's codes and scales wherever its own are as right as those.

        Some probes do not judge the codes.
        """
        wanted, codes = self._codes_in(expected), self._codes_in(got)
        usual, chosen = self._scales_in(expected), self._scales_in(got)
        peaks, usual_peaks = self._largest(codes), self._largest(wanted)
        real = self._unrounded(inputs, expected)
        slack = ROUNDINGS * allowance.step
        is_empty = ((usual_peaks == 0) | (usual == 0)) & (peaks == 0)
        if real is None:  # where terms cancel, a scale may make codes of mere rounding errors
            sizes = np.maximum(peaks * chosen, usual_peaks * usual)
            is_empty |= sizes <= allowance.of_largest * np.max(usual_peaks * usual)
        is_empty &= np.isfinite(chosen) & (chosen > 0)
        is_free = is_empty | self._complies(real, usual_peaks * usual, chosen, slack)
        # Only a scale that is itself quantised can be a whole step from the reference's.
        is_other: Array = (
            (chosen != usual) & ~is_empty & (chosen > 0) & (not is_float(self.tensor.dtype))
        )
        is_other |= (self._zeros_in(got) != self._zeros_in(expected)) & ~is_empty
        if real is not None:
            is_right = self._rounds_from(real / self._spread(chosen), got, slack)
            _refuse(
                self.tensor,
                is_other & self._largest(~is_right) & with_codes,
                "a block's codes are not its values over the scale that the kernel chose",
            )
            codes = np.where(is_right, wanted, codes)
        else:
            # What a tier's underflow may have moved a value by, in steps of the scale.
            lost = _UNDERFLOWS * allowance.floor / usual
            lost = np.where(lost > allowance.step * usual_peaks, lost, 0)
            if (is_moved := is_other | (lost > 0)).any():
                ratio = np.where(is_other, chosen / usual, 1)
                moved = self._nearest(codes, self._spread(ratio), self._spread(lost), wanted)
                codes = np.where(self._spread(is_moved), moved, codes)
        outputs = list(got)
        outputs[self.codes] = np.where(self._spread(is_empty), wanted, codes)
        scales = (y[self.scales].reshape(self.tensor.shape) for y in (expected, got))
        outputs[self.scales] = np.where(is_free.reshape(self.tensor.shape), *scales)
        return outputs

    def _complies(
        self, real: Array | None, dequantised_peaks: Array, chosen: Array, slack: float
    ) -> Array | bool:
        """An MX scale may be rounded down, up or to even. That bounds where its peak lands."""
        if not self._are_exponents:
            return False
        largest = self.form.table.largest if self.form.table else 127
        least = 2.0 ** (math.floor(math.log2(largest)) - 1)
        peak = (dequantised_peaks if real is None else self._largest(real)) / chosen
        most = 1.5 * largest  # as when the ideal scale is rounded to the nearest power of two
        return np.asarray((least * (1 - slack) <= peak) & (peak <= most * (1 + slack)))

    def _rounds_from(self, values: Array, outputs: Sequence[Array], slack: float) -> Array:
        codes, margin = self._codes_in(outputs), slack * np.abs(values)
        if self.zeros is not None:
            values = values + self._spread(self._zeros_in(outputs))
        low, high = self.form.rounded(values - margin), self.form.rounded(values + margin)
        return np.asarray((low <= codes) & (codes <= high) & np.isfinite(values))

    def _nearest(self, codes: Array, ratio: Array, margin: Array, wanted: Array) -> Array:
        """Of the reference's codes for the values that the kernel's stand for, the nearest."""

        def end(way: int) -> Array:
            edge = codes + (self.form.beside(codes, way) - codes) * (0.5 - _INSIDE)
            return self.form.rounded(np.clip(edge * ratio + way * margin, -1e9, 1e9))

        return np.where(np.isfinite(codes), np.clip(wanted, end(-1), end(1)), codes)

    def _codes_in(self, outputs: Sequence[Array]) -> Array:
        return self.form.values(outputs[self.codes]).reshape(self.shape)

    def _scales_in(self, outputs: Sequence[Array]) -> Array:
        scales = on_host(outputs[self.scales]).reshape(_blocks_in(self.shape, self.block))
        if self.tensor.dtype == "u8":
            scales = decode(scales.astype(np.uint8), "e8m0")
        return scales.astype(np.float64)

    def _zeros_in(self, outputs: Sequence[Array]) -> Array:
        blocks = _blocks_in(self.shape, self.block)
        if self.zeros is None:
            return np.zeros(blocks)
        return on_host(outputs[self.zeros]).reshape(blocks)

    def _unrounded(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Array | None:
        if self.source is None:
            return None
        real: Array = on_host(inputs[self.source]).reshape(self.shape).astype(np.float64)
        if self.factor:
            real *= np.float64([*inputs, *outputs][self.factor[0]].item()) ** self.factor[1]
        return real

    def _largest(self, values: Array) -> Array:
        """In each block."""
        sizes = np.abs(values)
        for axis in (1, 0):
            sizes = np.maximum.reduceat(sizes, range(0, self.shape[axis], self.block[axis]), axis)
        return sizes

    def _spread(self, blocks: Array) -> Array:
        rows, columns = (np.arange(n) // side for n, side in zip(self.shape, self.block))
        return np.asarray(blocks[rows][:, columns])

    def explains(self, inputs: Sequence[Array], expected: Sequence[Array]) -> bool:
        codes, scales = self._codes_in(expected), self._scales_in(expected)
        if (real := self._unrounded(inputs, expected)) is not None:
            values = np.where(real == 0, 0, real / self._spread(scales))
            return bool(codes.any() and self._rounds_from(values, expected, 2.0**-16).all())
        if self.tensor.dtype == "u8" and not (
            self.form.is_float and are_exponents(expected[self.scales])
        ):
            return False
        peaks = self._largest(codes)  # a scale that follows its block brings it to the top codes
        return bool(peaks.any() and np.all((peaks == 0) | (peaks >= peaks.max() / 4)))


def _refuse(scales: TensorSpec, blocks: Array, fault: str) -> None:
    if blocks.any():
        place = np.argwhere(np.atleast_1d(blocks.reshape(scales.shape)))[0].tolist()
        count = f"{np.count_nonzero(blocks)} of {blocks.size} scales"
        raise WrongScale(fault, place, f"{scales.name} ({count})")


def possible_scales(
    operation: Operation, formats: Mapping[int, Format], expected: Sequence[Array]
) -> list[int]:
    """The outputs that may hold scales in any layout: a few floats, none negative."""
    most = max((expected[index].size for index in formats), default=0) / 4
    outputs = enumerate(zip(operation.spec.outputs, expected))
    return [
        i for i, (y, x) in outputs if is_float(y.dtype) and 0 < y.count <= most and x.min() >= 0
    ]


def refuse_zero_scales(tensor: TensorSpec, expected: Array, got: Array) -> None:
    """A block of zeros has so small a scale that a bound could not tell it from 0."""
    is_lost = (on_host(got).reshape(-1) == 0) & (
        round_to(on_host(expected), tensor.dtype).reshape(-1) > 0
    )
    _refuse(tensor, is_lost, "a scale is 0, where the reference's is not")


def find_scalings(
    operation: Operation, formats: Mapping[int, Format], expected: Sequence[Array]
) -> list[Scaling]:
    """`expected` are the outputs on the timed inputs."""
    found: list[Scaling] = []
    for index in sorted(formats, key=lambda index: -expected[index].size):
        taken = {place for x in found for place in (x.codes, x.scales, x.zeros)}
        if index in taken or not expected[index].size:
            continue
        guesses = [x for x in _layouts(operation, index, formats[index]) if x.scales not in taken]
        with_sources = (x for guess in guesses for x in _with_sources(operation, guess))
        ordered = itertools.chain(with_sources, guesses)
        found += itertools.islice((x for x in ordered if x.explains(operation.timed, expected)), 1)
    return found


def _blocks_in(shape: tuple[int, int], block: tuple[int, int]) -> tuple[int, int]:
    return -(-shape[0] // block[0]), -(-shape[1] // block[1])


def _layouts(operation: Operation, index: int, form: Format) -> Iterator[Scaling]:
    """Each way for another output to hold a scale for each block, in row-major order."""
    outputs = operation.spec.outputs
    width = (outputs[index].shape or (1,))[-1]
    shape = rows, columns = outputs[index].count // width, width * form.per_element
    blocks = [(1, columns), *((1, side) for side in _SIDES), *((side, side) for side in _SIDES)]
    blocks += [(rows, 1), *((side, 1) for side in _SIDES), (rows, columns)]
    for place, tensor in sorted(enumerate(outputs), key=lambda item: -item[1].count):
        is_scale = DTYPES[tensor.dtype].roundoff or is_coded_float(tensor.dtype)
        if (is_scale or tensor.dtype == "u8") and 4 * tensor.count <= rows * columns:
            fitting = (x for x in blocks if math.prod(_blocks_in(shape, x)) == tensor.count)
            for block in sorted(fitting, key=lambda x: _blocks_in(shape, x) != tensor.shape):
                yield Scaling(index, place, form, shape, block, tensor)


def _with_sources(operation: Operation, guess: Scaling) -> Iterator[Scaling]:
    tensors = operation.spec.tensors
    scalars = [i for i, x in enumerate(tensors) if x.count == 1 and is_float(x.dtype)]
    beside = [i for i, y in enumerate(operation.spec.outputs) if y.count == guess.tensor.count]
    for index in (i for i in operation.free if tensors[i].count == math.prod(guess.shape)):
        for factor in (None, *itertools.product(scalars, (-1, 1))):
            yield replace(guess, source=index, factor=factor)
        for zeros in (place for place in beside if place != guess.scales):
            yield replace(guess, source=index, zeros=zeros)
