"""The table of dtypes, and converting values to and from them. A new dtype is one record."""

import sys
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import cast

from lanekit.model import codes
from lanekit.model.codes import Codes
from lanekit.model.lazy import Array, np
from lanekit.model.resident import as_array
from lanekit.model.sliced import Sliced, rows_of, spans_of, undecoded


@dataclass(frozen=True)
class Codec:
    """For a format that NumPy lacks, whose bit patterns travel as unsigned integers."""

    encode: Callable[[Array], Array]  # rounds float32 values, in one dimension
    decode: Callable[[Array], Array]  # gives float32


@dataclass(frozen=True)
class Dtype:
    name: str
    full_name: str  # as the frameworks call it
    bytes: int
    _: KW_ONLY
    roundoff: float = 0.0  # the relative error of one rounding; 0 for whole numbers and codes
    underflow: float = 0.0  # the absolute error that a tiny value may have
    largest: float = 0.0
    codec: Codec | Codes | None = None
    # Fills guard regions. It is a signalling NaN, which even adding zero changes.
    guard_word: int = 0xFF80_FF80_FF80_FF80
    names_workloads: bool = False  # as in KIND_DTYPE_SIZE; otherwise only single tensors have it

    @property
    def storage(self) -> str:
        """The NumPy dtype that holds it."""
        return f"uint{8 * self.bytes}" if self.codec else self.full_name

    @property
    def codes(self) -> Codes | None:
        """For a quantised format. Its values are exact data, and it is no math tier."""
        return self.codec if isinstance(self.codec, Codes) else None

    @property
    def bits(self) -> int:
        """Of one element on a device. On the host, a 4-bit code takes a byte."""
        return (len(self.codes.values) - 1).bit_length() if self.codes else 8 * self.bytes

    @property
    def smallest_normal(self) -> float:
        return 4 / self.largest

    @property
    def has_short_range(self) -> bool:
        """Whether the square of an ordinary value, such as 1,000, overflows it."""
        return 0 < self.largest < 1e6

    @property
    def is_narrow(self) -> bool:
        """Whether it is a float that is narrower than float32."""
        return bool(self.roundoff) and self.bytes < 4


def _to_bf16(values: Array) -> Array:
    bits = values.view(np.int32)  # torch has no arithmetic on unsigned words
    rounded: Array = ((bits + (((bits >> 16) & 1) + 0x7FFF)) >> 16).astype(np.int16)
    rounded[np.isnan(values)] = 0x7FC0  # rounding could carry a NaN into a number
    return rounded.view(np.uint16)


def _from_bf16(stored: Array) -> Array:
    bits = stored.view(np.int16).astype(np.int32)
    bits <<= np.int32(16)
    return bits.view(np.float32)


def _quantised(name: str, full_name: str, table: Codes) -> Dtype:
    return Dtype(name, full_name, 1, largest=table.largest, codec=table)


_RECORDS = (
    Dtype(
        "f32", "float32", 4, roundoff=2.0**-24, underflow=2.0**-126,
        largest=(2 - 2.0**-23) * 2.0**127, names_workloads=True,
    ),
    Dtype(
        "f16", "float16", 2, roundoff=2.0**-11, underflow=2.0**-24,
        largest=65504.0, guard_word=0xFD80_FD80_FD80_FD80, names_workloads=True,
    ),
    Dtype(
        "bf16", "bfloat16", 2, roundoff=2.0**-8, underflow=2.0**-126,
        largest=(2 - 2.0**-7) * 2.0**127, codec=Codec(_to_bf16, _from_bf16), names_workloads=True,
    ),
    Dtype(
        "f64", "float64", 8, roundoff=2.0**-53, underflow=2.0**-1022,
        largest=sys.float_info.max, guard_word=0xFFF5_FF80_FF80_FF80,
    ),
    _quantised("e4m3", "float8_e4m3fn", codes.E4M3),
    _quantised("e5m2", "float8_e5m2", codes.E5M2),
    _quantised("e4m3fnuz", "float8_e4m3fnuz", codes.E4M3FNUZ),
    _quantised("e5m2fnuz", "float8_e5m2fnuz", codes.E5M2FNUZ),
    _quantised("e8m0", "float8_e8m0fnu", codes.E8M0),
    _quantised("e2m1", "float4_e2m1fn", codes.E2M1),
    _quantised("e2m1x2", "float4_e2m1fn_x2", codes.BYTES),  # torch's, with two codes in a byte
    _quantised("i4", "int4", codes.INT4),
    _quantised("u4", "uint4", codes.UINT4),
    Dtype("bool", "bool", 1),
    Dtype("i8", "int8", 1),
    Dtype("i16", "int16", 2),
    Dtype("i32", "int32", 4),
    Dtype("i64", "int64", 8),
    Dtype("u8", "uint8", 1),
    Dtype("u32", "uint32", 4),
    Dtype("u64", "uint64", 8),
)  # fmt: skip

DTYPES = {record.name: record for record in _RECORDS}
WORKLOAD_DTYPES = tuple(record.name for record in _RECORDS if record.names_workloads)
_BY_FULL_NAME = {record.full_name: record.name for record in _RECORDS}


def dtype_called(full_name: str) -> str | None:
    """Our name for the dtype that frameworks call `full_name`, or None if it is unknown."""
    return _BY_FULL_NAME.get(full_name)


def is_float(dtype: str) -> bool:
    """Whether it is a float of 16 bits or more, in which a kernel may compute."""
    return dtype in DTYPES and bool(DTYPES[dtype].roundoff)


def is_coded_float(dtype: str) -> bool:
    """Whether it is a float of 8 bits or fewer."""
    table = DTYPES[dtype].codes if dtype in DTYPES else None
    return table is not None and table.is_float


def is_quantised(dtype: str) -> bool:
    """Whether it is too narrow for an index, so that its values are taken to be rounded ones."""
    return dtype in ("i8", "u8", "i16") or DTYPES[dtype].codes is not None


def is_index(dtype: str) -> bool:
    """Whether it is of integers that are too wide to be quantised values."""
    return not is_float(dtype) and DTYPES[dtype].bytes > 2


def is_stored_as_bits(dtype: str | None) -> bool:
    return dtype in DTYPES and DTYPES[dtype].codec is not None


def encode(values: Array, dtype: str) -> Array:
    """Round `values` to nearest-even in `dtype`.

    A format that NumPy lacks comes back as bit patterns: uint16 for bf16, and uint8 for those of
    8 and 4 bits, which saturate.
    """
    if rows_of(values):  # which are stored as `dtype` already
        return undecoded(values)
    record = DTYPES[dtype]
    if record.codec is None:
        return as_array(values, dtype=record.storage)
    wide = as_array(values, dtype=np.float32)
    return record.codec.encode(wide.reshape(-1)).reshape(wide.shape)


def decode(stored: Array, dtype: str) -> Array:
    """The values of an array that holds `dtype`: float32 for every float but f64."""
    if isinstance(stored, Sliced):
        return cast(Array, replace(stored, decode=partial(decode, dtype=dtype)))
    record = DTYPES[dtype]
    if record.codec:
        return record.codec.decode(as_array(stored, record.storage))
    return as_array(stored, dtype=np.float32 if record.is_narrow else record.storage)


def round_to(values: Array, dtype: str) -> Array:
    """The values nearest to `values` that `dtype` can hold."""
    return decode(encode(values, dtype), dtype)


def is_identical(a: Array, b: Array) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype) and same_bits(a, b)


def same_bits(a: Array, b: Array) -> bool:
    if rows_of(a) and rows_of(b):
        a, b = undecoded(a), undecoded(b)
    if rows_of(a) or rows_of(b):
        return all(same_bits(a[span], b[span]) for span in spans_of(a, b))
    bits = f"i{a.itemsize}"
    return bool(np.array_equal(a.reshape(-1).view(bits), b.reshape(-1).view(bits)))
