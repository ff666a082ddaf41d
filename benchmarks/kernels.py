"""asmlane beside PyTorch, torch.compile and NumPy's OpenBLAS, in paired turns."""

from __future__ import annotations

import sys

from harness import versus_run

CONTENDERS = ("torch", "asm", "torch --mode compile", "examples/numpy_lane.py")


def main(rounds: str = "3") -> None:
    for threads in ("1", "2"):
        options = ["--threads", threads, "--rounds", rounds, "--budget", "0.25", "--ceilings"]
        lines, _ = versus_run(*CONTENDERS, "-w", "battery", "-w", "matrices", *options)
        print(
            f"{threads} thread(s): speed over torch eager of asm, compile, numpy; "
            "asm's share of its roof"
        )
        for at in range(0, len(lines), len(CONTENDERS)):
            torch, *others = lines[at : at + len(CONTENDERS)]
            speeds = [
                f"{1 / float(line['ratio']):6.2f}" if line["ratio"] else "     -" for line in others
            ]
            low, high = (1 / float(others[0][end] or "nan") for end in ("ratio_high", "ratio_low"))
            share = float(others[0]["roofline_share"])
            print(
                f"{torch['workload']:26}{' '.join(speeds)} {share:5.0%}  asm {low:.2f} to "
                f"{high:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
