"""The built-in kinds, and the workloads that are listed. A new kind is added here."""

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
SUITES = {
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

OUTSIDE_SUITES = (
    "gelu_f32_16m",
    "gelutanh_f32_16m",
    "matmul_bf16_8192",
    "matmul_f16_8192",
    "ppo_f32_10000",
    *(f"{kind}_f32_16m" for kind in ("copy", "upload", "download", "transfer")),
)

LISTED = tuple(dict.fromkeys([*(n for suite in SUITES.values() for n in suite), *OUTSIDE_SUITES]))
