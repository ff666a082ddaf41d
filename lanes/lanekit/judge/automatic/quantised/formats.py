"""What the elements of a quantised array stand for. An array of bytes does not say so itself."""

from collections.abc import Sequence
from dataclasses import dataclass

from lanekit.judge.automatic.axes import replaced
from lanekit.judge.automatic.noise import factors, pool_size, sample, scatter, size_of
from lanekit.judge.automatic.operation import Operation
from lanekit.judge.automatic.roles import Role, are_exponents, fills_its_words
from lanekit.model import codes
from lanekit.model.codes import Codes, nibbles_of
from lanekit.model.dtypes import DTYPES, is_quantised
from lanekit.model.lazy import Array, np
from lanekit.model.nudge import Nudge
from lanekit.model.resident import on_host

_NOISE, _SAMPLE = 0.25, 1 << 14
_CLEAR_NUDGE, _MOST_FOLLOWING = 2.0**-4, 0.7  # which moves values by about a quarter
_ROUGHEST = 0.9  # an index jumps by more than the deviation of its values
_FOR_PACKED, _FOR_FLOATS = 0.4, 1.2


@dataclass(frozen=True)
class Format:
    table: Codes | None = None  # None for plain integers
    are_bits: bool = False  # the elements hold codes of that table, and not their values
    per_element: int = 1

    @property
    def is_float(self) -> bool:
        return self.table is not None and self.table.is_float

    def values(self, y: Array) -> Array:
        """As float32, unpacked along the last axis. It leaves its own result as it is."""
        y = np.atleast_1d(on_host(y))
        if self.table and self.are_bits and y.dtype.kind != "f":
            y = self.table.decode(nibbles_of(y) if self.per_element > 1 else y.view(np.uint8))
        return y.astype(np.float32, copy=False)

    def rounded(self, x: Array) -> Array:
        if not self.table:
            return np.asarray(np.rint(x))
        nearest = self.table.decode(self.table.encode(x.astype(np.float32)))
        return nearest.astype(np.float32, copy=False)

    def beside(self, values: Array, way: int) -> Array:
        """The next value above or below each. Beyond the range it is infinite."""
        if not self.table:
            return values + way
        grid = np.concatenate([[-np.inf], self.table.grid, [np.inf]])
        return np.asarray(grid.take(np.searchsorted(grid, values) + way, mode="clip"))


_NIBBLES = (codes.E2M1, codes.INT4, codes.UINT4)


def find_formats(operation: Operation, expected: Sequence[Array]) -> dict[int, Format]:
    """For each output that is quantised. `expected` are the outputs on the timed inputs."""
    choices = {
        index: formats
        for index, (tensor, y) in enumerate(zip(operation.spec.outputs, expected))
        if (formats := _candidates(tensor.dtype, y))
    }
    moved = _with_added_noise(operation) if any(some[1:] for some in choices.values()) else []
    found = {
        index: _smoothest(formats, expected[index], moved[index]) if moved else formats[0]
        for index, formats in choices.items()
    }
    return {index: form for index, form in found.items() if form}


def quantises_inside(operation: Operation, expected: Sequence[Array]) -> bool:
    """Whether it rounds values. If it rounds coordinates, a nudge changes everything."""
    shares = []
    for pair in zip(expected, operation.if_defined(operation.timed, nudge=Nudge(_CLEAR_NUDGE, 1))):
        before, after = (np.nan_to_num(sample(y), posinf=0, neginf=0) for y in pair)
        shares.append(np.linalg.norm(after - before) / (np.linalg.norm(before) or 1))
    return bool(_CLEAR_NUDGE / 64 < max(shares, default=0) < _MOST_FOLLOWING)


def table_of(operation: Operation, index: int) -> Codes | None:
    """For an input. Bytes hold fp8 if the reference takes one of a format's NaNs for that."""
    x, table = operation.timed[index], DTYPES[operation.spec.inputs[index].dtype].codes
    if table or x.itemsize > 1 or operation.roles[index] is not Role.CODES or are_exponents(x):
        return table

    def not_finite(byte: int) -> int:
        filled = np.full(x.shape, byte, np.uint8).view(x.dtype)
        outputs = operation.if_defined(replaced(operation.timed, index, filled))
        return sum(int(np.count_nonzero(np.isnan(y))) for y in outputs if y.dtype.kind == "f")

    if count := not_finite(0x7F):
        table = codes.E5M2 if not_finite(0x7E) else codes.E4M3
    elif count := not_finite(0x80):
        table = codes.E4M3FNUZ  # e5m2fnuz has the same codes in the same order
    return table if count and count > not_finite(0x38) else None


def _candidates(dtype: str, y: Array) -> list[Format | None]:
    """The usual one first. None is for integers that are not quantised."""
    record = DTYPES[dtype]
    if dtype == "e2m1x2":
        return [Format(codes.E2M1, True, 2)]
    if record.codes or dtype == "i16":
        return [Format(record.codes)]
    packed = [Format(table, True, 2 * record.bytes) for table in _NIBBLES]
    if not is_quantised(dtype):
        return [None, *packed] if fills_its_words(y) else []
    if y.dtype.kind == "f" or not y.size:  # a kind's reference may give whole floats
        return [Format()]
    as_floats = [codes.E2M1] if 0 <= y.min() <= y.max() < 16 else [codes.E4M3, codes.E5M2]
    return [Format(), *packed, *(Format(table, True) for table in as_floats)]


def _with_added_noise(operation: Operation) -> list[Array]:
    """The outputs if values also cross zero, where a code that is misread jumps."""
    rng = np.random.default_rng(0)

    def change(index: int, x: Array) -> None:
        if index in operation.free[:1]:
            noise = _NOISE * size_of(x) * factors(rng, pool_size(x), signed=True)
            x += scatter(rng, noise, x != 0, np.empty_like(x))

    return operation.if_defined(operation.timed, change) if operation.free else []


def _smoothest(formats: Sequence[Format | None], y: Array, moved: Array) -> Format | None:
    """The format in which values change by least, at each place of a word. By default the first."""
    before, after = (on_host(z.reshape(-1)[:: z.size // _SAMPLE | 1]) for z in (y, moved))

    def roughness(form: Format | None) -> float:
        if form is None:
            return _ROUGHEST
        a, b = (form.values(z).reshape(-1, form.per_element) for z in (before, after))
        jump = np.max(np.sqrt(np.square(a - b).sum(0) / (a != b).sum(0)) / a.std(0))
        # Packed bytes seem as smooth as their high halves, or more so.
        weight = 1 if not form.are_bits else _FOR_PACKED if form.per_element > 1 else _FOR_FLOATS
        return float(weight * jump) if jump < _ROUGHEST else _ROUGHEST

    return min(formats, key=roughness)
