"""asmlane, torch.compile and NumPy's OpenBLAS, each in paired turns with eager PyTorch."""

from __future__ import annotations

from harness import versus_run

WORKLOADS = ("-w", "battery", "-w", "matrices", "-w", "copy_f32_16m")
OTHERS = ("torch --mode compile", "examples/numpy_lane.py")


def speed(ratio: str) -> str:
    return f"{1 / float(ratio):.2f}" if ratio else "-"


def main() -> None:
    for threads in ("2", "1"):
        options = [*WORKLOADS, "--threads", threads, "--budget", "0.25"]
        ours, _ = versus_run("torch", "asm --ceilings", *options, "--rounds", "3")
        others, _ = versus_run("torch", *OTHERS, *options, "--rounds", "1")
        print(f"{threads} thread(s). Speed over eager: asm (interval), compile, numpy; asm's rates")
        for asm, compiled, numpy in zip(ours[1::2], others[1::3], others[2::3]):
            print(
                f"{asm['workload']:26}{speed(asm['ratio'])} "
                f"({speed(asm['ratio_high'])} to {speed(asm['ratio_low'])}) "
                f"{speed(compiled['ratio'])} {speed(numpy['ratio'])}; "
                f"{float(asm['gflops']):.0f} GFLOP/s, {float(asm['gbps']):.1f} GB/s, "
                f"{float(asm['roofline_share']):.0%} of its roof",
                flush=True,
            )


if __name__ == "__main__":
    main()
