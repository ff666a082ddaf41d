"""Golden outputs, which a later round may hold a kernel to in place of the reference."""

from dataclasses import dataclass

from lanekit.model.rows import Row


@dataclass(frozen=True)
class Golden:
    """Outputs of a process of the same build, which passed every check and repeated its bits."""

    on_timed_inputs: str  # the digest of its outputs
    on_probes: list[tuple[str, str]]  # and on each probe that it was given, by name
    fields: Row  # what the reference showed of those outputs
    median_ns: int  # the least of any round
    compiled: str = ""  # as its device's compiler cache exported it
