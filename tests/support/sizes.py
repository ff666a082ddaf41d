"""Sizes for the tests: full ones, and odd ones that are no multiple of any vector or tile."""

from lanekit.kinds.catalogue import SUITES

# The battery's largest product would take as long as all its other workloads, so it has fewer rows.
BATTERY = [
    name.replace("matmul_f32_4096", "matmul_f32_256x4096x4096") for name in SUITES["battery"]
]

ODD = {
    "matmul": "33x77x19",
    "dense": "33x77x19",
    "ewchain": "1001",
    "reduce": "4099",
    "scan": "4099",
    "softmax": "13x131",
    "layernorm": "13x131",
    "rmsnorm": "13x131",
    "attention": "45x12",
    "stencil5": "23x37",
    "warp2d": "23x37",
    "gelu": "501",
    "gelutanh": "501",
}
ODD_LLM = {
    "linear": "13x77x19",
    "swiglu": "13x131",
    "rope": "4x2x13x10",
    "add_rmsnorm": "13x131",
    "rmsnorm_backward": "13x131",
    "causal_gqa": "2x4x2x13x12",
    "decode_attention": "2x4x2x45x12",
    "cross_entropy": "13x501",
}
ODD_QUANTISED = {
    "w8a8_int8": "5x77x19",
    "w8a8_fp8": "5x77x19",
    "w8a8_block": "3x141x131",
    "w4a16": "5x77x19x32",
    "mxfp4": "5x77x19",
    "quantise_int8": "13x131",
    "quantise_fp8": "13x131",
}


def odd_llm_workloads(dtype):
    return [f"{kind}_{dtype}_{size}" for kind, size in ODD_LLM.items()]


def odd_workloads(dtype):
    return [f"{kind}_{dtype}_{size}" for kind, size in ODD.items()]


# 1, 2, primes, and very long rows and sums.
_VECTORS = ("1", "2", "3", "7", "257", "10007", "300007")
_ROWS = ("1x1", "1x2", "2x1", "2x2", "3x7", "1031x2", "257x3", "7x257", "2x10007", "1x100003")
_PRODUCTS = (
    "1", "2", "1x2x1", "257x1x31", "257x2x257", "61x3x67", "61x13x67", "1x257x1031", "1031x31x1",
    "2x10007x3", "1x100003x1",
)  # fmt: skip
AWKWARD = {
    **dict.fromkeys(("matmul", "dense"), _PRODUCTS),
    **dict.fromkeys(("ewchain", "reduce", "scan", "gelu", "gelutanh"), _VECTORS),
    **dict.fromkeys(("softmax", "layernorm", "rmsnorm", "stencil5", "warp2d"), _ROWS),
    "attention": (
        "1x1", "1x2", "2x1", "2x2", "3x7", "1031x1", "521x2", "31x257", "2x10007", "3x30011",
    ),
}  # fmt: skip
