"""Sizes that are no multiple of any vector or tile."""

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


def odd_workloads(dtype):
    return [f"{kind}_{dtype}_{size}" for kind, size in ODD.items()]
