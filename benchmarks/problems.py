"""Right and wrong copies of KernelBench's level 1 and 2 problems, each shrunk as --fit does.

KERNELBENCH names a clone of github.com/ScalingIntelligence/KernelBench.
"""

from __future__ import annotations

import argparse
import os
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch

from harness import test_support
from judging import Tally, make_checks_quick, outcome_of
from lanekit.devices.torch.device import TorchDevice
from lanekit.model.errors import BadReference
from lanekit.model.problems import Problem
from lanekit.workloads.kernelbench.sizing import Sized, sized

model_mutants = test_support("model_mutants")

FITS = (1 << 18, 1 << 20, 1 << 22, 1 << 24, 1 << 26)  # a problem takes the first that it can


def shrunk(name: str, path: Path) -> Sized:
    options = argparse.Namespace(device="cpu", mode="eager", math="f32", cache="warm", threads=1)
    device = TorchDevice(options)
    for fit_bytes in FITS[:-1]:
        try:
            return sized(Problem(name, str(path), fit_bytes=fit_bytes), device)
        except BadReference:
            continue
    return sized(Problem(name, str(path), fit_bytes=FITS[-1]), device)


def judge(name: str, small: Sized, seed: int, tally: Tally) -> None:
    torch.manual_seed(seed)
    problem = small.source.as_problem(small.settings)
    model, args = problem.Model(*problem.get_init_inputs()).eval(), problem.get_inputs()
    keywords: dict[str, Any] = {"inplace": small.footprint.inplace, "seed": seed}
    rights, wrongs = model_mutants.right_copies(model), model_mutants.mutants(model, args, seed)
    for label, kernel in (rights | wrongs).items():
        said = outcome_of(kernel, model, args, **keywords)
        tally.add(f"{name}, seed {seed}, {label}", label in rights, *said)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="patterns, such as 'level2/14_*'")
    parser.add_argument("--every", type=int, default=1, help="take every nth problem")
    parser.add_argument("--skip", type=int, default=0, help="after leaving out this many")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    if not (clone := os.environ.get("KERNELBENCH")):
        print("Skipped: set KERNELBENCH to a clone of ScalingIntelligence/KernelBench.")
        return
    paths = {
        f"{path.parent.name}/{path.stem}": path.resolve()
        for path in sorted(Path(clone, "KernelBench").glob("level[12]/*.py"))
    }
    names = [name for name in paths if any(fnmatch(name, part) for part in options.names)]
    if not (names := names[options.skip :: options.every]):
        parser.error(f"no problem under {clone}/KernelBench has such a name")
    make_checks_quick()
    tally, unfit = Tally(), 0
    for name in names:
        try:
            small = shrunk(name, paths[name])
        except BadReference as error:
            print(f"  {name} cannot be sized: {error}", flush=True)
            unfit += 1
            continue
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            try:
                judge(name, small, seed, tally)
            except Exception as error:  # not of a check, which `outcome_of` would have caught
                print(f"  {name} gives no mutants: {error!r}", flush=True)
                unfit += 1
                break
    print(f"{len(names)} problems, of which {unfit} could not be set up: {tally}")


if __name__ == "__main__":
    main()
