"""Golden outputs, which a later round can compare a kernel with in place of the reference."""

from dataclasses import dataclass

from lanekit.model.rows import Row


@dataclass(frozen=True)
class Golden:
    """Outputs of a process of the same build, which passed every check and repeated its bits."""

    on_timed_inputs: str  # the digest of its outputs
    on_probes: list[tuple[str, str]]  # each probe's name, and the digest of the outputs on it
    fields: Row  # the row fields that the full checks gave
    median_ns: int  # the least of any round
    compiled: str = ""  # as its device's compiler cache exported it
