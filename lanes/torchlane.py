"""The PyTorch lane. What is timed is exactly these functions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

try:
    from lanekit import Job, Kernel, Lane, Training, Unsupported, deferred, warp_constants
except ModuleNotFoundError:
    raise SystemExit("lanekit is not here; send this lane with `versus bundle torch`") from None

if TYPE_CHECKING:
    import numpy as np
    import torch
    from torch import Tensor
    from torch.nn import functional
else:
    np, torch, functional = map(deferred, ("numpy", "torch", "torch.nn.functional"))

lane = Lane("torch", device="torch")
lane.problems()
ALL = ("f32", "bf16", "f16")
EPSILON, LEAST_PEAK = 1e-5, 1e-10


@lane.setup("matmul", dtypes=ALL)
def matmul(job: Job) -> Kernel:
    # The bridge lacks out=, and torch.compile would turn it into an extra copy.
    if job.options.device == "tiny" or job.options.mode == "compile":
        return Kernel(torch.mm, name="aten mm")
    return Kernel(lambda a, b, out: torch.mm(a, b, out=out), name="aten mm", out=True)


@lane.kernel("dense", dtypes=ALL, name="aten addmm+tanh")
def dense(a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
    return torch.addmm(bias, a, b).tanh()


@lane.kernel("ewchain", dtypes=ALL, name="12 aten ops")
def ewchain(x: Tensor) -> Tensor:
    r = x
    for _ in range(4):
        r = (r * r + x).tanh()
    return r


@lane.setup("reduce", dtypes=ALL)
def reduce(job: Job) -> Kernel:
    if job.dtype != "f16" or job.device.info.type != "cpu":
        return Kernel(lambda x: x.sum(), name="aten sum")
    note = "widened, because on a CPU each thread's sum is kept in f16, where it can overflow"
    return Kernel(lambda x: x.sum(dtype=torch.float32).half(), name="aten sum", note=note)


@lane.setup("scan", dtypes=ALL)
def scan(job: Job) -> Kernel:
    if job.dtype == "f32" or job.device.info.type == "cpu":
        return Kernel(lambda x: x.cumsum(0), name="aten cumsum")
    note = "widened, because on a GPU cumsum accumulates in its own dtype"
    return Kernel(lambda x: x.float().cumsum(0).to(x.dtype), name="aten cumsum", note=note)


@lane.kernel("softmax", dtypes=ALL, name="aten softmax")
def softmax(x: Tensor) -> Tensor:
    return x.softmax(1)


@lane.kernel("layernorm", dtypes=ALL, name="aten layer_norm")
def layernorm(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return functional.layer_norm(x, gamma.shape, gamma, beta, EPSILON)


@lane.kernel("rmsnorm", dtypes=ALL, name="aten rms_norm")
def rmsnorm(x: Tensor, gamma: Tensor) -> Tensor:
    return functional.rms_norm(x, [len(gamma)], gamma, EPSILON)


def batched(x: np.ndarray) -> np.ndarray:
    """Add the batch and channel axes that attention and the image operators want."""
    return x[None, None]


@lane.kernel(
    "attention",
    dtypes=ALL,
    name="sdpa",
    layout={"q": batched, "kt": lambda kt: batched(kt.T), "v": batched, "out": batched},
)
def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(q, k, v)


@lane.setup("stencil5", dtypes=ALL)
def stencil5(job: Job) -> Kernel:
    cross = job.constant(batched(np.array([[0, 0.25, 0], [0.25, 0, 0.25], [0, 0.25, 0]])))
    return Kernel(
        lambda x: functional.conv2d(x, cross, padding=1),
        name="aten conv2d",
        note="3x3 cross weights",
        layout={"x": batched, "out": batched},
    )


@lane.setup("warp2d", dtypes=ALL)
def warp2d(job: Job) -> Kernel:
    m, n = job.dims
    c, s, tx, ty = warp_constants(m, n)
    row, col = np.ogrid[:m, :n]
    x, y = col * c + row * s + tx, row * c - col * s + ty
    unit = np.stack([2 * x / max(n - 1, 1) - 1, 2 * y / max(m - 1, 1) - 1], axis=-1)
    grid = job.constant(unit.clip(-1, 1)[None], "f32")
    # MPS has no border padding before torch 2.13. On a clipped grid, zeros give the same.
    padding = "zeros" if job.device.info.type == "metal" else "border"

    def sample(image: Tensor) -> Tensor:
        return functional.grid_sample(image, grid, "bilinear", padding, align_corners=True)

    return Kernel(
        # The grid must have the image's dtype, and a narrow one cannot address a pixel.
        sample if job.dtype == "f32" else lambda image: sample(image.float()).to(image.dtype),
        name="aten grid_sample",
        note="precomputed float32 grid, border clamp",
        layout={"x": batched, "out": batched},
    )


@lane.kernel("gelu", dtypes=ALL, name="aten gelu")
def gelu(x: Tensor) -> Tensor:
    return functional.gelu(x)


@lane.kernel("gelutanh", dtypes=ALL, name="aten gelu, tanh")
def gelutanh(x: Tensor) -> Tensor:
    return functional.gelu(x, approximate="tanh")


@lane.kernel("linear", dtypes=ALL, name="aten linear")
def linear(x: Tensor, w: Tensor) -> Tensor:
    return functional.linear(x, w)


@lane.kernel("swiglu", dtypes=ALL, name="aten silu, mul")
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


@lane.kernel("rope", dtypes=ALL, name="10 aten ops")
def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    def rotated(x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat((-second, first), -1) * sin

    return rotated(q), rotated(k)


@lane.kernel("add_rmsnorm", dtypes=ALL, name="aten add, rms_norm")
def add_rmsnorm(x: Tensor, residual: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return rmsnorm(total, gamma), total


@lane.setup("rmsnorm_backward", dtypes=ALL)
def rmsnorm_backward(job: Job) -> Kernel:
    def eager(x: Tensor, gamma: Tensor, dy: Tensor) -> tuple[Tensor, ...]:
        leaves = x.detach().requires_grad_(), gamma.detach().requires_grad_()
        return torch.autograd.grad(rmsnorm(*leaves), leaves, dy)

    def traceable(x: Tensor, gamma: Tensor, dy: Tensor) -> tuple[Tensor, ...]:
        return tuple(torch.func.vjp(rmsnorm, x, gamma)[1](dy))

    if job.options.mode == "compile":  # which cannot see through autograd.grad
        return Kernel(traceable, name="vjp")
    return Kernel(eager, name="autograd", note="the time holds the forward pass too")


def grouped_attention(is_causal: bool) -> Kernel:
    def sdpa(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(
            q, k, v, is_causal=is_causal, enable_gqa=True
        )

    require(torch.__version__ >= "2.5", "it needs torch 2.5")
    return Kernel(sdpa, name="sdpa")


@lane.setup("causal_gqa", dtypes=ALL)
def causal_gqa(job: Job) -> Kernel:
    return grouped_attention(is_causal=True)


@lane.setup("decode_attention", dtypes=ALL)
def decode_attention(job: Job) -> Kernel:
    return grouped_attention(is_causal=False)


@lane.kernel("cross_entropy", dtypes=ALL, name="aten cross_entropy")
def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), labels, reduction="none")


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def gpu_of(job: Job) -> tuple[int, int] | None:
    """The compute capability, or None on a CPU. Other devices lack the quantised kernels."""
    is_known = job.device.info.type in ("cpu", "cuda") and job.options.device != "tiny"
    require(is_known, "the quantised kernels are for a CPU, CUDA or ROCm")
    require(torch.__version__ >= "2.9", "it needs torch 2.9")  # which compares as a version
    return torch.cuda.get_device_capability() if job.device.info.type == "cuda" else None


def dtype_of(job: Job) -> torch.dtype:
    return {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}[job.dtype]


@lane.setup("w8a8_int8", dtypes=ALL)
def w8a8_int8(job: Job) -> Kernel:
    (tokens, inputs, outputs), dtype, gpu = job.dims, dtype_of(job), gpu_of(job)
    require(not gpu or inputs % 8 == outputs % 8 == 0, "_int_mm needs I and O in multiples of 8")
    padding = 32 - tokens if gpu and tokens <= 16 else 0

    def product(x: Tensor, w: Tensor, x_scale: Tensor, w_scale: Tensor) -> Tensor:
        sums = torch._int_mm(functional.pad(x, (0, 0, 0, padding)) if padding else x, w.T)
        return (sums[:tokens] * x_scale[:, None] * w_scale).to(dtype)

    note = "x is padded to 32 rows, since _int_mm takes over 16" if padding else None
    return Kernel(product, name="aten _int_mm", note=note)


@lane.setup("w8a8_fp8", dtypes=ALL)
def w8a8_fp8(job: Job) -> Kernel:
    (_, inputs, outputs), dtype, gpu = job.dims, dtype_of(job), gpu_of(job)
    if gpu and torch.version.hip:
        require(gpu >= (9, 5) and gpu[0] not in (10, 11), "this GPU does not multiply e4m3fn")
    elif gpu:
        require(gpu >= (8, 9), "fp8 needs Ada or a later GPU")
    if gpu:
        require(inputs % 16 == outputs % 16 == 0, "_scaled_mm needs I and O in multiples of 16")
        require(job.dtype == "bf16", "on a GPU, _scaled_mm with row scales is run in bf16 only")
    return Kernel(
        lambda x, w, x_scale, w_scale: torch._scaled_mm(x, w.T, x_scale, w_scale, out_dtype=dtype),
        name="aten _scaled_mm",
        note=None if gpu else "dequantises to float32 first, on a CPU without AMX",
        math="fp22" if gpu in ((8, 9), (9, 0)) else None,
        layout={"x_scale": lambda scale: scale[:, None], "w_scale": lambda scale: scale[None]},
    )


@lane.setup("w8a8_block", dtypes=ALL)
def w8a8_block(job: Job) -> Kernel:
    (tokens, inputs, outputs), dtype = job.dims, dtype_of(job)
    require(gpu_of(job) == (9, 0) and torch.version.cuda, "torch has block scales only on Hopper")
    cuda = tuple(map(int, str(torch.version.cuda).split(".")))
    require(cuda >= (12, 9), "block scales need a torch for CUDA 12.9 or later")
    fits = tokens % 4 == inputs % 512 == outputs % 128 == 0
    require(fits, "cuBLAS needs T, I and O in multiples of 4, 512 and 128")

    def product(x: Tensor, w: Tensor, x_scale: Tensor, w_scale: Tensor) -> Tensor:
        return torch._scaled_mm(x, w.T, x_scale.T, w_scale.T, out_dtype=dtype)

    return Kernel(product, name="aten _scaled_mm", math="fp22", layout={"x_scale": np.transpose})


def swizzled(scales: np.ndarray) -> np.ndarray:
    """Blackwell's tiles of 128 by 4, in which rows 32 apart lie side by side."""
    padded = np.pad(scales, [(0, -len(scales) % 128), (0, 0)])
    return padded.reshape(len(padded) // 128, 4, 32, -1, 4).transpose(0, 3, 2, 1, 4).reshape(-1)


@lane.setup("mxfp4", dtypes=ALL)
def mxfp4(job: Job) -> Kernel:
    (_, inputs, outputs), gpu = job.dims, gpu_of(job)
    require(gpu and gpu[0] == 10 and torch.version.cuda, "torch has MXFP4 only on Blackwell")
    require(hasattr(functional, "scaled_mm"), "it needs torch 2.10")
    fits = inputs % 128 == outputs % 16 == 0 and job.dtype == "bf16"
    require(fits, "scaled_mm needs bf16, and I and O in multiples of 128 and 16")
    blocks, tiles = functional.ScalingType.BlockWise1x32, functional.SwizzleType.SWIZZLE_32_4_4

    def product(x: Tensor, w: Tensor, x_scale: Tensor, w_scale: Tensor) -> Tensor:
        return functional.scaled_mm(x, w.T, x_scale, blocks, w_scale, blocks, tiles, tiles)

    return Kernel(product, name="aten scaled_mm", layout={"x_scale": swizzled, "w_scale": swizzled})


def as_packed_by(pack: Callable[[Tensor], Tensor], numbers: np.ndarray) -> np.ndarray:
    """Where `pack` puts each code, which differs by CPU and GPU. It moves a hex digit at a time."""
    moved: np.ndarray = np.zeros((), numbers.dtype)
    for shift in range(0, int(numbers.max()).bit_length(), 4):
        digits = torch.from_numpy((numbers >> shift).astype(np.uint8) & 15)
        pairs = pack(digits).cpu().view(torch.uint8).numpy()
        nibbles = np.stack([pairs & 15, pairs >> 4], -1).reshape(*pairs.shape[:-1], -1)
        moved = moved | nibbles.astype(numbers.dtype) << shift
    return moved


@lane.setup("w4a16", dtypes=ALL)
def w4a16(job: Job) -> Kernel:
    (_, inputs, outputs, group), gpu = job.dims, gpu_of(job)
    require(group in (32, 64, 128, 256), "torch's int4 kernels take groups of 32, 64, 128 or 256")
    fits = inputs % group == outputs % 16 == 0
    require(fits, "torch's int4 kernels need full groups, and O in multiples of 16")
    require(not gpu or gpu >= (8, 0), "torch's int4 kernel needs Ampere or a later GPU")
    require(not gpu or job.dtype == "bf16", "on a GPU, torch's int4 kernel takes bf16 only")
    tiles = math.gcd(inputs // 16, 8)

    def pack(codes: Tensor) -> Tensor:
        if not gpu:
            return torch._convert_weight_to_int4pack_for_cpu(codes.int(), 1)
        pairs = codes[:, ::2] << 4 | codes[:, 1::2]
        return torch._convert_weight_to_int4pack(pairs.cuda(), tiles)

    def product(x: Tensor, w: Tensor, scale_zero: Tensor) -> Tensor:
        if not gpu:
            return torch._weight_int4pack_mm_for_cpu(x, w, group, scale_zero)
        return torch._weight_int4pack_mm(x, w.view(torch.int32), group, scale_zero)

    return Kernel(
        product,
        name="aten _weight_int4pack_mm",
        layout={"w": partial(as_packed_by, pack), "scale_zero": lambda x: x.swapaxes(0, 1)},
    )


def scaled_to(x: Tensor, largest: int) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(1).float().clamp(min=LEAST_PEAK) / largest
    return x / scale[:, None], scale


@lane.kernel("quantise_int8", dtypes=ALL, name="8 aten ops")
def quantise_int8(x: Tensor) -> tuple[Tensor, Tensor]:
    steps, scale = scaled_to(x, 127)
    return steps.round().to(torch.int8), scale


@lane.kernel("quantise_fp8", dtypes=ALL, name="7 aten ops")
def quantise_fp8(x: Tensor) -> tuple[Tensor, Tensor]:
    steps, scale = scaled_to(x, 448)
    return steps.to(torch.float8_e4m3fn), scale


@lane.kernel("copy", dtypes=ALL, name="aten copy_", out=True)
def copy(x: Tensor, out: Tensor) -> None:
    out.copy_(x)


@lane.setup("transfer", dtypes=ALL)
def transfer(job: Job) -> Kernel:
    job.device.peer()
    return Kernel(copy, name="aten copy_", out=True)


def from_host(host: np.ndarray) -> Tensor:
    """A tensor on the same memory. NumPy holds bf16 as its bits."""
    host = np.require(host, requirements=("C", "W"))
    if host.dtype == np.uint16:
        return torch.from_numpy(host.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(host)


@lane.kernel("upload", dtypes=ALL, name="aten copy_", note="from pageable memory", out=True)
def upload(x: np.ndarray, out: Tensor) -> None:
    out.copy_(from_host(x))


@lane.kernel("download", dtypes=ALL, name="aten copy_", note="to pageable memory", out=True)
def download(x: Tensor, out: np.ndarray) -> None:
    from_host(out).copy_(x)


@lane.setup("ppo")
def ppo(job: Job) -> Training:
    def zeros(*shape: int) -> Tensor:
        tensor: Tensor = job.constant(np.zeros(shape)).requires_grad_()
        return tensor

    def network(outputs: int) -> list[Tensor]:
        widths = (8, 128, 128, 128, 128, outputs)
        return [p for n, m in itertools.pairwise(widths) for p in (zeros(m, n), zeros(m))]

    def forward(layers: list[Tensor], x: Tensor) -> Tensor:
        for weight, bias in zip(layers[:8:2], layers[1:8:2]):
            x = functional.linear(x, weight, bias).relu()
        return functional.linear(x, layers[8], layers[9])

    actor, critic = [*network(2), zeros(2)], network(1)
    graphed = job.options.mode == "graph"
    optimizers = [torch.optim.Adam(group, lr=1e-3, capturable=graphed) for group in (actor, critic)]

    def step(
        states: Tensor, actions: Tensor, old: Tensor, advantages: Tensor, returns: Tensor
    ) -> Tensor:
        with job.phase("forward"):
            sigma = actor[-1].clamp(-5, 2)
            z = (actions - forward(actor, states)) / sigma.exp()
            ratio = ((-0.5 * (z * z + 2 * sigma + math.log(2 * math.pi))).sum(1) - old).exp()
            gain = torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()
            miss = (forward(critic, states).squeeze(1) - returns).square().mean()
            loss = miss - gain - 0.001 * (sigma + 0.5 * math.log(2 * math.pi * math.e)).sum()
        with job.phase("backward"):
            for optimizer in optimizers:
                optimizer.zero_grad()
            torch.autograd.backward(loss)
        with job.phase("clip"):
            for group in (actor, critic):
                torch.nn.utils.clip_grad_norm_(group, 0.5)
        with job.phase("step"):
            for optimizer in optimizers:
                optimizer.step()
        return loss.detach()

    def reset() -> None:
        for optimizer in optimizers:
            for state in optimizer.state.values():
                for tensor in state.values():
                    tensor.zero_()

    return Training(step, parameters=[*actor, *critic], reset=reset, name="autograd, Adam")


def main() -> None:
    lane.main()


if __name__ == "__main__":
    main()
