"""A GEMM in x86-64 assembly. Add `--runtime tinygrad` to launch it through tinygrad."""

from lanekit import Lane

lane = Lane("gemm", device="asm")
lane.assembly(
    "matmul",
    source="gemm_x86_64.s",
    entry="gemm",
    target="x86_64",
    arguments=["out", "a", "b"],
    scalars=lambda m, k, n: (m, k, n),
    takes=lambda m, k, n: m % 4 == 0 and n % 8 == 0,
)

if __name__ == "__main__":
    lane.main()
