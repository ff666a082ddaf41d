"""ttnn's settings, and the math tier that each amounts to."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from lanekit.model.settings import at_least
from lanekit.model.tiers import TIERS

# The matrix unit multiplies 5 by 7 mantissa bits a pass, and HiFiN takes N passes.
_FIDELITY_TIERS = {"LoFi": "lofi", "HiFi2": "bf8", "HiFi3": "bf16", "HiFi4": "tf32"}
_STORAGE_TIERS = {"native": "f32", "bfloat8_b": "bf8", "bfloat4_b": "bf4"}


def add_options(parser: ArgumentParser) -> None:
    add, count, switch = parser.add_argument, at_least(int, 0), BooleanOptionalAction
    add("--device-id", type=count, default=0, metavar="N", help="which card (default: 0)")
    add(
        "--mode",
        choices=("eager", "trace"),
        default="eager",
        help="dispatch each op, or replay a trace",
    )
    add(
        "--fidelity",
        choices=_FIDELITY_TIERS,
        help="of the matrix unit (default: HiFi4, but HiFi3 on Wormhole with float32 sums)",
    )
    add("--fp32-acc", action=switch, default=True, help="accumulate in float32 (default: on)")
    add(
        "--approx",
        action=switch,
        default=False,
        help="approximate exp, tanh and the like (default: off)",
    )
    add("--packer-l1-acc", action=switch, default=True, help="add partial sums in L1 (default: on)")
    add("--storage", choices=_STORAGE_TIERS, default="native", help="keep tensors as block floats")
    add(
        "--placement",
        choices=("dram", "l1"),
        default="dram",
        help="where tensors live (default: dram)",
    )
    add("--l1-small-size", type=count, default=32768, metavar="BYTES", help="default: 32768")
    add("--command-queues", type=int, choices=(1, 2), default=1, help="default: 1")
    add(
        "--trace-region-size",
        type=count,
        default=0,
        metavar="BYTES",
        help="default: 0, which grows as needed",
    )


def default_fidelity(architecture: str, fp32_acc: bool) -> str:
    """On Wormhole, HiFi4 with float32 sums spoils about one element of a 4096² matmul.

    https://github.com/tenstorrent/tt-metal/issues/38306
    """
    return "HiFi3" if architecture.startswith("wormhole") and fp32_acc else "HiFi4"


def tier_of(options: Namespace, matrix: bool, approximates: bool, at_best: str) -> str:
    """The coarsest of what storage, the matrix unit and approximate functions each allow."""
    tiers = [at_best, _STORAGE_TIERS[options.storage]]
    if matrix:
        tiers += [_FIDELITY_TIERS[options.fidelity], "f32" if options.fp32_acc else "lofi"]
    if approximates and options.approx:
        tiers.append("lofi")
    return max(tiers, key=TIERS.index)
