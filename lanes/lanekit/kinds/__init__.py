"""Every kind of workload, each defined once: shapes, cost, reference, bound and probes."""

from lanekit.kinds.images import STENCIL5, WARP2D
from lanekit.kinds.matmul import DENSE, MATMUL
from lanekit.kinds.norms import LAYERNORM, RMSNORM
from lanekit.kinds.pointwise import EWCHAIN, GELU, GELUTANH
from lanekit.kinds.ppo import PPO
from lanekit.kinds.softmax import ATTENTION, SOFTMAX
from lanekit.kinds.sums import REDUCE, SCAN
from lanekit.kinds.transfers import COPY, DOWNLOAD, TRANSFER, UPLOAD

KINDS = {
    kind.name: kind
    for kind in (
        MATMUL, DENSE, EWCHAIN, REDUCE, SCAN, SOFTMAX, LAYERNORM, RMSNORM, ATTENTION,
        STENCIL5, WARP2D, GELU, GELUTANH, PPO, COPY, UPLOAD, DOWNLOAD, TRANSFER,
    )
}  # fmt: skip
