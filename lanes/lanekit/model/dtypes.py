"""The types that tensors are stored in, and converting values to and from them."""

from lanekit.model.lazy import Array, np

# NumPy has no bfloat16, so its bit patterns travel as uint16.
STORAGE = {"f32": "float32", "f16": "float16", "bf16": "uint16"}

ITEM_BYTES = {"f32": 4, "f16": 2, "bf16": 2}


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
    """The float32 values of an array that holds `dtype`."""
    if dtype != "bf16":
        return np.asarray(stored, dtype=np.float32)
    bits = np.asarray(stored).astype(np.uint32)
    bits <<= np.uint32(16)
    return bits.view(np.float32)


def round_to(values: Array, dtype: str) -> Array:
    """The float32 values nearest to `values` that `dtype` can hold."""
    return decode(encode(values, dtype), dtype)
