"""A bf16 GEMM for an AMD gfx1100, with B transposed. It takes up to matmul_bf16_8192."""

from lanekit import Lane

lane = Lane("gemm", device="asm")
lane.assembly(
    "matmul",
    dtypes=["bf16"],
    source="gemm_gfx1100.s",
    entry="gemm",
    target="gfx1100",
    arguments=["out", "a", "b"],
    layout={"b": lambda b: b.T},
    scalars=lambda m, k, n: (n, (n // 256) ** 2),
    groups=lambda m, k, n: [(n // 256) ** 2],
    group_size=[256],
    takes=lambda m, k, n: m == k == n <= 8192 and n % 256 == 0,
)

if __name__ == "__main__":
    lane.main()
