"""The built-in kinds, and the workloads that are listed. A new kind is added here."""

from itertools import chain

from lanekit.kinds.images import STENCIL5, WARP2D
from lanekit.kinds.matmul import DENSE, MATMUL
from lanekit.kinds.norms import LAYERNORM, RMSNORM
from lanekit.kinds.pointwise import EWCHAIN, GELU, GELUTANH
from lanekit.kinds.ppo.kind import PPO
from lanekit.kinds.softmax import ATTENTION, SOFTMAX
from lanekit.kinds.sums import REDUCE, SCAN
from lanekit.kinds.transfers import COPY, DOWNLOAD, TRANSFER, UPLOAD

KINDS = (
    MATMUL, DENSE, EWCHAIN, REDUCE, SCAN, SOFTMAX, LAYERNORM, RMSNORM, ATTENTION,
    STENCIL5, WARP2D, GELU, GELUTANH, PPO, COPY, UPLOAD, DOWNLOAD, TRANSFER,
)  # fmt: skip
_SUITES = {
    "battery": (
        "matmul_f32_256", "matmul_f32_512", "matmul_f32_1024", "matmul_f32_2048", "matmul_f32_4096",
        "dense_f32_1024", "ewchain_f32_16m", "reduce_f32_16m", "scan_f32_16m",
        "softmax_f32_4096x4096", "layernorm_f32_4096x4096", "rmsnorm_f32_4096x4096",
        "attention_f32_4096x64", "stencil5_f32_4096x4096", "warp2d_f32_2048x2048",
    ),
    "matrices": ("matmul_f32_4x128x128", "matmul_f32_10000x128x128", "matmul_f32_128x10000x128"),
    "quick": (
        "matmul_f32_256", "dense_f32_256", "ewchain_f32_256k", "reduce_f32_1m", "scan_f32_16k",
        "softmax_f32_256x512", "layernorm_f32_256x512", "rmsnorm_f32_256x512",
        "attention_f32_256x64", "stencil5_f32_512x512", "warp2d_f32_256x256", "gelu_f32_256k",
        "gelutanh_f32_256k",
    ),
}  # fmt: skip
# These use the kinds in lanekit/llm.py, in the shapes of Llama-3-8B and of Qwen2.5-0.5B.
_LLM_SUITES = {
    "llm": (
        "linear_bf16_2048x4096x6144", "linear_bf16_2048x4096x4096", "linear_bf16_2048x4096x28672",
        "linear_bf16_2048x14336x4096", "linear_bf16_1x4096x28672", "swiglu_bf16_2048x14336",
        "rope_bf16_32x8x2048x128", "add_rmsnorm_bf16_2048x4096", "causal_gqa_bf16_1x32x8x2048x128",
        "decode_attention_bf16_8x32x8x4096x128", "cross_entropy_bf16_512x128256",
        "rmsnorm_backward_bf16_2048x4096",
    ),
    "llm-small": (
        "linear_f32_128x896x1152", "linear_f32_128x896x9728", "linear_f32_128x4864x896",
        "swiglu_f32_128x4864", "rope_f32_14x2x128x64", "add_rmsnorm_f32_128x896",
        "causal_gqa_f32_1x14x2x128x64", "decode_attention_f32_1x14x2x1024x64",
        "cross_entropy_f32_16x151936", "rmsnorm_backward_f32_128x896",
    ),
}  # fmt: skip


def _quantised(products: tuple[str, ...], tokens: tuple[str, ...]) -> tuple[str, ...]:
    """The kinds in lanekit/quantised.py, at these sizes."""
    groups = {"w8a8_int8": "", "w8a8_fp8": "", "w8a8_block": "", "w4a16": "x128", "mxfp4": ""}
    return (
        *(f"{kind}_bf16_{size}{group}" for kind, group in groups.items() for size in products),
        *(f"quantise_{codes}_bf16_{size}" for codes in ("int8", "fp8") for size in tokens),
    )


_QUANTISED_SUITES = {
    # Llama-3-8B's projections: q, k and v, and down, in prefill; gate and up for one token.
    "quantised": _quantised(
        ("2048x4096x6144", "2048x14336x4096", "1x4096x28672"), ("2048x4096", "1x4096")
    ),
    "quantised-small": _quantised(("64x512x512", "1x1024x1024"), ("64x1024",)),
}

SUITES = _SUITES | _LLM_SUITES | _QUANTISED_SUITES

_OUTSIDE_SUITES = (
    "gelu_f32_16m",
    "gelutanh_f32_16m",
    "matmul_bf16_8192",
    "matmul_f16_8192",
    "ppo_f32_10000",
    *(f"{kind}_f32_16m" for kind in ("copy", "upload", "download", "transfer")),
)

_CLASSIC = tuple(dict.fromkeys(chain(*_SUITES.values(), _OUTSIDE_SUITES)))
_WITH_LLM = (*_CLASSIC, *chain(*_LLM_SUITES.values()))
LISTED = (*_WITH_LLM, *chain(*_QUANTISED_SUITES.values()))
# A glob takes its matches from the first of these that has any.
SEARCHED = (SUITES["battery"], _OUTSIDE_SUITES, _CLASSIC, _WITH_LLM, LISTED)
