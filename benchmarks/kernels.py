"""asmlane against MKL, OpenBLAS, a plain copy and eager PyTorch, in paired turns."""

from __future__ import annotations

from statistics import geometric_mean

from harness import versus_run

PRODUCTS = [
    f"matmul_f32_{size}"
    for size in (
        *(256, 512, 1024, 2048, 4096),
        "2048x768x3072",  # GPT-2's MLP, up
        "512x3072x768",  # BERT's MLP, down
        "128x4096x11008",  # Llama's MLP, on a short prompt
        "16x4096x4096",  # a projection, decoding a batch of 16
        "2048x64x2048",  # one head's attention scores
    )
]
EXTREMES = [
    f"matmul_f32_{size}" for size in ("1x4096x4096", "4096x4096x1", "10000x128x128", "333x777x555")
]
STREAMS = [
    *(f"{kind}_f32_16m" for kind in ("copy", "reduce", "scan")),
    *(f"{kind}_f32_4096x4096" for kind in ("softmax", "layernorm", "rmsnorm", "stencil5")),
]
OTHERS = [
    *(f"{kind}_f32_{size}" for kind in ("gelu", "gelutanh") for size in ("256k", "16m")),
    *("dense_f32_1024", "ewchain_f32_16m", "attention_f32_4096x64", "warp2d_f32_2048x2048"),
]
BLAS = {"MKL": "torch", "OpenBLAS": "examples/numpy_lane.py"}

Line = dict[str, str]


def race(workloads: list[str], peers: list[str], threads: str, rounds: int = 5) -> list[list[Line]]:
    """Each workload's lines. asm is the baseline, so a peer's ratio is asm's speed-up over it."""
    named = [word for workload in workloads for word in ("-w", workload)]
    options = ["--threads", threads, "--budget", "0.25", "--rounds", str(rounds)]
    lines, _ = versus_run("asm --ceilings", *peers, *named, *options)
    return [[line for line in lines if line["workload"] == workload] for workload in workloads]


def speed_up(peer: Line) -> str:
    ratio, low, high = (float(peer[name] or "nan") for name in ("ratio", "ratio_low", "ratio_high"))
    return f"{ratio:.2f} ({low:.2f} to {high:.2f})"


def products(threads: str) -> None:
    leads = []
    for asm, *peers in race(PRODUCTS + EXTREMES, list(BLAS.values()), threads):
        name, best = min(zip(BLAS, peers), key=lambda peer: float(peer[1]["ratio"]))
        leads.append(float(best["ratio"]))
        rate = f"{float(asm['gflops']):.0f} GFLOP/s, {float(asm['roofline_share']):.0%} of its roof"
        print(f"{asm['workload']:28}{speed_up(best)} over {name}; {rate}")
    mean = geometric_mean(leads[: len(PRODUCTS)])
    print(f"Geometric mean of the first {len(PRODUCTS)}: {mean:.3f}", flush=True)


def streams(threads: str) -> None:
    lines = race(STREAMS, ["torch"], threads, rounds=10)
    copy = float(lines[0][0]["gbps"])
    for asm, torch in lines:
        rate = f"{float(asm['gbps']):.1f} GB/s, {float(asm['gbps']) / copy:.0%} of the copy's"
        print(f"{asm['workload']:28}{speed_up(torch)} over torch; {rate}", flush=True)


def others(threads: str) -> None:
    for asm, torch in race(OTHERS, ["torch"], threads):
        print(f"{asm['workload']:28}{speed_up(torch)} over torch", flush=True)


def main() -> None:
    for threads in ("1", "2"):
        print(f"{threads} thread(s). asm's speed-up, with its 95% interval")
        products(threads)
        streams(threads)
        others(threads)


if __name__ == "__main__":
    main()
