"""Linear layers on 8-bit and 4-bit operands, and the quantisers that feed them.

They use only `kind`, as a user's own would. The workload's dtype is that of the activations, or
where those are codes, of the output.
"""

from typing import Any

from lanekit import Input, Output, deferred, kind

np = deferred("numpy")
Array = Any  # NumPy's own type is lost in arithmetic
LEAST_PEAK = 1e-10  # so that a row of zeros has a scale


def scales(shape: str, dtype: str, near: float) -> Input:
    return Input(shape, dtype, scale=near, positive=True)


def with_row_scales(dtype: str, near: float) -> dict[str, Input]:
    return {
        "x": Input("T,I", dtype),
        "w": Input("O,I", dtype),
        "x_scale": scales("T", "f32", near),
        "w_scale": scales("O", "f32", near),
    }


def spread(by_group: Array, width: int, length: int) -> Array:
    """Each group's value for each of its columns. The last group need not be full."""
    return by_group.repeat(min(width, length), 1)[:, :length]


@kind(size="TxIxO", inputs=with_row_scales("i8", 2**-8), outputs={"out": "T,O"}, flops="2*T*I*O")
def w8a8_int8(x: Array, w: Array, x_scale: Array, w_scale: Array) -> Array:
    """int8 linear, with a scale for each row"""
    return x.astype(np.float32) @ w.astype(np.float32).T * x_scale[:, None] * w_scale


@kind(size="TxIxO", inputs=with_row_scales("e4m3", 2**-10), outputs={"out": "T,O"}, flops="2*T*I*O")
def w8a8_fp8(x: Array, w: Array, x_scale: Array, w_scale: Array) -> Array:
    """fp8 linear, with a scale for each row"""
    return x @ w.T * x_scale[:, None] * w_scale


@kind(
    size="TxIxO",
    inputs={
        "x": Input("T,I", "e4m3"),
        "w": Input("O,I", "e4m3"),
        "x_scale": scales("T,(I+127)//128", "f32", 2**-10),
        "w_scale": scales("(O+127)//128,(I+127)//128", "f32", 2**-10),
    },
    outputs={"out": "T,O"},
    flops="2*T*I*O",
)
def w8a8_block(x: Array, w: Array, x_scale: Array, w_scale: Array) -> Array:
    """fp8 linear, in 1x128 and 128x128 blocks"""
    by_row = w_scale[np.arange(len(w)) // 128]
    return (x * spread(x_scale, 128, x.shape[1])) @ (w * spread(by_row, 128, w.shape[1])).T


@kind(
    size="TxIxOxG",
    inputs={
        "x": "T,I",
        "w": Input("O,I", "u4"),
        # One tensor, because a layout can part two but cannot interleave them, as torch's wants.
        "scale_zero": Input("O,(I+G-1)//G,2", scale=2**-3),
    },
    outputs={"out": "T,O"},
    flops="2*T*I*O",
)
def w4a16(x: Array, w: Array, scale_zero: Array, G: int) -> Array:
    """linear on 4-bit weights, in groups of G"""
    scaled = (w.astype(np.float32) - 8) * spread(scale_zero[..., 0], G, w.shape[1])
    return x @ (scaled + spread(scale_zero[..., 1], G, w.shape[1])).T


@kind(
    size="TxIxO",
    inputs={
        "x": Input("T,I", "e2m1"),
        "w": Input("O,I", "e2m1"),
        "x_scale": scales("T,(I+31)//32", "e8m0", 2**-3),
        "w_scale": scales("O,(I+31)//32", "e8m0", 2**-3),
    },
    outputs={"out": "T,O"},
    flops="2*T*I*O",
)
def mxfp4(x: Array, w: Array, x_scale: Array, w_scale: Array) -> Array:
    """fp4 linear, with a scale for each 32"""
    return (x * spread(x_scale, 32, x.shape[1])) @ (w * spread(w_scale, 32, w.shape[1])).T


def scaled_to(x: Array, largest: int) -> tuple[Array, Array]:
    x = x.astype(np.float32)
    scale = np.maximum(np.abs(x).max(1), LEAST_PEAK) / largest
    return x / scale[:, None], scale


@kind(
    size="TxD",
    inputs={"x": "T,D"},
    outputs={"codes": Output("T,D", "i8"), "scale": Output("T", "f32")},
)
def quantise_int8(x: Array) -> tuple[Array, Array]:
    """each token's int8 codes, and its scale"""
    steps, scale = scaled_to(x, 127)
    return np.rint(steps).astype(np.int8), scale


@kind(
    size="TxD",
    inputs={"x": "T,D"},
    outputs={"codes": Output("T,D", "e4m3"), "scale": Output("T", "f32")},
)
def quantise_fp8(x: Array) -> tuple[Array, Array]:
    """each token's fp8 codes, and its scale"""
    return scaled_to(x, 448)
