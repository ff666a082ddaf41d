"""A made-up ttnn in NumPy: what the lane calls, quantised as ttnn's host tensors are.

Calls that matter for order go to the file named by STAND_IN_LOG. STAND_IN_FAULT plants a fault.
"""

import atexit
import fcntl
import functools
import math
import os
from types import SimpleNamespace

import numpy as np

__version__ = "0"
float32, bfloat16, bfloat8_b, bfloat4_b = "float32", "bfloat16", "bfloat8_b", "bfloat4_b"
TILE_LAYOUT, ROW_MAJOR_LAYOUT, DRAM_MEMORY_CONFIG, L1_MEMORY_CONFIG = "tile", "row", "dram", "l1"
# Mantissa bits kept of the first and the second operand.
MathFidelity = SimpleNamespace(LoFi=(6, 4), HiFi2=(6, 9), HiFi3=(9, 9), HiFi4=(10, 9))
GeluVariant = SimpleNamespace(Accurate="erf", Tanh="tanh")
WormholeComputeKernelConfig = SimpleNamespace

_FAULT = os.environ.get("STAND_IN_FAULT")
_state = SimpleNamespace(recording=None, callback=None, region=0, lock=None)


def _log(event):
    if path := os.environ.get("STAND_IN_LOG"):
        with open(path, "a") as file:
            print(event, file=file)


def _truncated(x, bits):
    return (np.asarray(x, np.float32).view(np.uint32) >> 23 - bits << 23 - bits).view(np.float32)


def quantise(x, dtype):
    x = np.array(x, np.float32, order="C")
    if dtype == float32:
        return x
    if dtype == bfloat16:
        raw = x.reshape(-1).view(np.uint32)
        return ((raw + 0x7FFF + (raw >> 16 & 1)) >> 16 << 16).view(np.float32).reshape(x.shape)
    bits, rows = (7 if dtype == bfloat8_b else 3), np.atleast_1d(x)
    width = rows.shape[-1]
    blocks = (
        np.pad(rows.reshape(-1, width), ((0, 0), (0, -width % 16))).reshape(-1, 16).astype(float)
    )
    step = 2.0 ** (np.frexp(np.abs(blocks).max(1, keepdims=True))[1] - bits)
    kept = np.clip(np.round(blocks / step), 1 - 2**bits, 2**bits - 1) * step + 0.0
    return kept.reshape(rows.size // width, -1)[:, :width].reshape(x.shape).astype(np.float32)


class Tensor:
    def __init__(self, values, dtype, layout=TILE_LAYOUT):
        self.values, self.dtype, self.layout = quantise(values, dtype), dtype, layout
        self.shape = self.values.shape

    def to(self, *_):
        return Tensor(self.values, self.dtype, self.layout)

    cpu = to

    def to_numpy(self):
        return self.values

    def buffer_address(self):
        return id(self)


def to_dtype(tensor, dtype):
    return Tensor(tensor.values, dtype, tensor.layout)


def copy_host_to_device_tensor(host, target):
    target.values = host.values


def _op(function):
    @functools.wraps(function)
    def launch(*arguments, memory_config=None, **keywords):
        def plain(value):
            return value.values if isinstance(value, Tensor) else value

        def compute():
            if _state.callback:
                record = SimpleNamespace(
                    start_timestamp=1000, end_timestamp=3 * 10**7 + 1000, frequency=1.5
                )
                _state.callback(SimpleNamespace(dropped=0, records=[record]))
            with np.errstate(all="ignore"):
                return function(
                    *map(plain, arguments), **{k: plain(v) for k, v in keywords.items()}
                )

        dtype = arguments[1] if function.__name__ == "typecast" else arguments[0].dtype
        output = Tensor(compute(), dtype, arguments[0].layout)
        if _state.recording is not None:
            _state.recording.append(lambda: setattr(output, "values", quantise(compute(), dtype)))
        return output

    return launch


def _product(a, b, config):
    return _truncated(a, config.math_fidelity[0]) @ _truncated(b, config.math_fidelity[1])


def _softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@_op
def matmul(a, b, compute_kernel_config):
    if _FAULT == "crash" and len(a) == 13:
        os.abort()
    if len(a) == 7:
        raise RuntimeError(
            "TT_FATAL @ x.cpp:1: false\ninfo:\nSeven rows are too many\nbacktrace:\n --- x"
        )
    return _product(a, b, compute_kernel_config)


@_op
def linear(a, b, bias, activation, core_grid, compute_kernel_config):
    return getattr(np, activation)(_product(a, b, compute_kernel_config) + bias)


add, subtract, multiply = _op(np.add), _op(np.subtract), _op(np.multiply)
tanh = _op(lambda x, fast_and_approximate_mode: np.tanh(x))
sum = _op(lambda x, compute_kernel_config: x.sum())
cumsum = _op(lambda x, dim: x.cumsum(dim))
pad = _op(lambda x, widths, value: np.pad(x, widths, constant_values=value))
slice = _op(lambda x, starts, ends: x[starts[0] : ends[0], starts[1] : ends[1]])
softmax = _op(lambda x, dim, numeric_stable, compute_kernel_config: _softmax(_truncated(x, 10)))


@_op
def typecast(x, dtype):
    return x


@_op
def rms_norm(x, weight, epsilon, compute_kernel_config):
    x = _truncated(x, 10)
    return x / np.sqrt((x * x).mean(1, keepdims=True) + epsilon) * weight


@_op
def layer_norm(x, weight, bias, epsilon, compute_kernel_config):
    x = _truncated(x, 10)
    return (x - x.mean(1, keepdims=True)) / np.sqrt(
        x.var(1, keepdims=True) + epsilon
    ) * weight + bias


@_op
def _attention(q, k, v, compute_kernel_config, is_causal=True, scale=None):
    scores = q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5)
    return (
        _softmax(np.where(np.tri(q.shape[-2], dtype=bool) | (not is_causal), scores, -np.inf)) @ v
    )


transformer = SimpleNamespace(scaled_dot_product_attention=_attention)


@_op
def grid_sample(image, grid, align_corners):
    """Zeros lie outside the image, as in ttnn, which has no border mode."""
    (_, m, n, _), padded = image.shape, np.pad(image[0], ((1, 1), (1, 1), (0, 0)))
    x, y = (
        np.clip((grid[0, ..., i] + 1) / 2 * (size - 1) + 1, 0, size + 0.999)
        for i, size in enumerate((n, m))
    )
    left, top, fx, fy = x.astype(int), y.astype(int), (x % 1)[..., None], (y % 1)[..., None]
    upper, lower = (
        padded[row, left] * (1 - fx) + padded[row, left + 1] * fx for row in (top, top + 1)
    )
    return quantise((upper * (1 - fy) + lower * fy)[None], bfloat16)


@_op
def gelu(x, variant):
    if variant == GeluVariant.Tanh:
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


def open_device(device_id, l1_small_size, trace_region_size, num_command_queues):
    os.write(1, b"a log line from C++\n")
    _state.lock, _state.region = open(os.environ["VERSUS_LOCK"] + ".card", "w"), trace_region_size  # noqa: SIM115
    fcntl.flock(_state.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    _log("open")
    atexit.register(_log, "idle")  # the real one lowers the chip's clock in a destructor
    return SimpleNamespace(
        arch=lambda: SimpleNamespace(name=os.environ.get("STAND_IN_CHIP", "BLACKHOLE")),
        core_grid=SimpleNamespace(x=13, y=10),
        enable_program_cache=lambda: _log("program cache"),
    )


def close_device(_):
    _log("close")


def synchronize_device(_):
    pass


def begin_trace_capture(_, cq_id):
    _log("begin")
    _state.recording = []
    return _state.recording


def end_trace_capture(_, trace, cq_id):
    _log("end")
    _state.recording = None
    if 0 < _state.region < 4096:
        raise RuntimeError(
            "TT_FATAL @ x.cpp:1: false\ninfo:\nCreating trace buffers of size 4096B on MeshDevice 0, "
            f"but only {_state.region}B is allocated for trace region.\nbacktrace:\n"
        )


def execute_trace(_, trace, cq_id, blocking):
    _log("execute")
    for step in trace[: -1 if _FAULT == "replay" else None]:
        step()


def release_trace(_, trace):
    _log("release")


device = SimpleNamespace(
    IsProgramRealtimeProfilerActive=lambda: "STAND_IN_PROFILER" in os.environ,
    RegisterProgramRealtimeProfilerCallback=lambda callback: setattr(_state, "callback", callback),
    UnregisterProgramRealtimeProfilerCallback=lambda _: setattr(_state, "callback", None),
)
