"""What measuring one workload on one worker came to."""

from dataclasses import dataclass, field

from lanekit.model.errors import NotMeasured
from lanekit.model.flags import Flag
from lanekit.model.rows import Row
from lanekit.model.series import Series


@dataclass
class Outcome:
    measured: dict[str, Series] = field(default_factory=dict)  # by metric
    fields: Row = field(default_factory=dict)  # for each of its rows
    flags: list[Flag] = field(default_factory=list)  # those that only the driver can raise
    snapshots: dict[int, str] = field(default_factory=dict)
    lost: NotMeasured | None = None
