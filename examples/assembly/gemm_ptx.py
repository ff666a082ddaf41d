"""A GEMM in PTX, for an NVIDIA GPU."""

from lanekit import Lane

lane = Lane("gemm", device="asm")
lane.assembly(
    "matmul",
    source="gemm.ptx",
    entry="gemm",
    target="ptx",
    arguments=["out", "a", "b"],
    scalars=lambda m, k, n: (m, k, n),
    groups=lambda m, k, n: (-(-n // 32), -(-m // 8)),
    group_size=(32, 8),
)

if __name__ == "__main__":
    lane.main()
