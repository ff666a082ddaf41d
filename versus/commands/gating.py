"""The gate's modes, and the exit status that its verdict calls for."""

from enum import Enum

from collate.analysis.gate import Gate, Reason
from lanekit.model.errors import EXIT_FAILED

EXIT_SKIP = 125  # tells `git bisect run` that this commit cannot be judged


class GateMode(str, Enum):
    lenient = "lenient"
    strict = "strict"
    bisect = "bisect"


def exit_status(gate: Gate, mode: GateMode | None) -> int:
    """Without a mode, the gate is strict."""
    if gate.verdict == "passed":
        return 0
    if mode is GateMode.bisect:
        return EXIT_FAILED if gate.because_of(Reason.SLOWER) else EXIT_SKIP
    return EXIT_FAILED if gate.failures or mode is not GateMode.lenient else 0
