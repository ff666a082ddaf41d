"""What was wrong or crashed. A workload that a lane declines is not a fault."""

from dataclasses import dataclass
from enum import Enum

from collate.analysis.join import Cell


class FaultKind(str, Enum):
    """The most severe first."""

    WRONG = "wrong"
    ERROR = "error"
    TIMEOUT = "timeout"
    OTHER = "other"  # a status that only its producer knows
    ENVIRONMENT = "environment"
    MEMORY = "memory"
    REFERENCE = "reference"


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    note: str
    runs: tuple[int, int] | None = None  # how many of how many, if the others gave a time


def fault_of(cell: Cell) -> Fault | None:
    if not (lost := cell._lost_runs):
        if "crashed" not in cell.flag_names:
            return None
        flag = next(flag for flag in cell.flags if flag["name"] == "crashed")
        note = f"{flag.get('cause', 'it crashed')}. {flag.get('remedy', '')}"
        return Fault(FaultKind.ERROR, note)
    row = lost[0].row()
    kind = FaultKind(row["status"]) if row["status"] in ("error", "timeout") else FaultKind.OTHER
    if cell._is_wrong:
        kind = FaultKind.WRONG
    elif row.get("at_fault") in ("reference", "environment", "memory"):
        kind = FaultKind(row["at_fault"])
    runs = (len(lost), cell.runs + len(cell._others)) if cell.median_ns else None
    return Fault(kind, str(row.get("note", "")), runs)
