"""What earlier rounds have shown of a contender, which makes its later rounds cheap."""

from collections import defaultdict
from dataclasses import dataclass, field

from lanekit.model.rows import Digests, Row, same_build
from lanekit.model.worker_messages import Golden
from lanekit.timing.warm_up import Pace


@dataclass
class WorkloadHistory:
    """Of one contender on one workload."""

    golden: Golden | None = None
    pace: Pace = field(default_factory=Pace)


class BuildHistory:
    """The history of each workload. It is forgotten when the contender's build changes."""

    def __init__(self) -> None:
        self._by_workload: dict[str, WorkloadHistory] = defaultdict(WorkloadHistory)
        self._meta: Row = {}
        self._code: Digests = {}

    def __getitem__(self, workload: str) -> WorkloadHistory:
        return self._by_workload[workload]

    def forget_unless_of(self, meta: Row, loaded_code: Digests) -> bool:
        """Return whether it was of another build."""
        changed = bool(self._meta) and not same_build((meta, loaded_code), (self._meta, self._code))
        if changed:
            self._by_workload.clear()
        self._meta, self._code = meta, self._code | loaded_code
        return changed
