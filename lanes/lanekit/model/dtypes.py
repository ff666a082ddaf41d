"""The types that tensors are stored in, and converting values to and from them."""

import sys

from lanekit.model.lazy import Array, np

WORKLOAD_DTYPES = ("f32", "f16", "bf16")  # a single tensor may have any of STORAGE

# NumPy has no bfloat16, so its bit patterns travel as uint16.
STORAGE = {
    "f32": "float32", "f16": "float16", "bf16": "uint16", "f64": "float64", "bool": "bool",
    "i8": "int8", "i16": "int16", "i32": "int32", "i64": "int64",
    "u8": "uint8", "u32": "uint32", "u64": "uint64",
}  # fmt: skip

ITEM_BYTES = {dtype: 1 if dtype == "bool" else int(dtype.lstrip("bfiu")) // 8 for dtype in STORAGE}

# The floating-point dtypes, each with its largest finite value.
LARGEST = {
    "f64": sys.float_info.max,
    "f32": (2 - 2.0**-23) * 2.0**127,
    "f16": 65504.0,
    "bf16": (2 - 2.0**-7) * 2.0**127,
}


def is_float(dtype: str) -> bool:
    return dtype in LARGEST


def encode(values: Array, dtype: str) -> Array:
    """Round `values` to nearest-even in `dtype`. bf16 comes back as uint16 bit patterns."""
    if dtype != "bf16":
        return np.asarray(values, dtype=STORAGE[dtype])
    wide = np.asarray(values, dtype=np.float32)
    bits = wide.reshape(-1).view(np.uint32)
    rounded = ((bits + (((bits >> 16) & 1) + 0x7FFF)) >> 16).astype(np.uint16)
    rounded[np.isnan(wide.reshape(-1))] = 0x7FC0  # rounding could carry a NaN into a number
    return rounded.reshape(wide.shape)


def decode(stored: Array, dtype: str) -> Array:
    """The values of an array that holds `dtype`: float32 for f32, f16 and bf16."""
    if dtype != "bf16":
        return np.asarray(stored, dtype=np.float32 if dtype == "f16" else STORAGE[dtype])
    bits = np.asarray(stored).astype(np.uint32)
    bits <<= np.uint32(16)
    return bits.view(np.float32)


def round_to(values: Array, dtype: str) -> Array:
    """The values nearest to `values` that `dtype` can hold."""
    return decode(encode(values, dtype), dtype)
