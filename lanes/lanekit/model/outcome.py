"""What measuring one workload on one worker came to."""

from dataclasses import dataclass, field

from lanekit.model.errors import NotMeasured
from lanekit.model.flags import Flag
from lanekit.model.rows import Row
from lanekit.model.series import Series
from lanekit.model.worker_messages import Prepare


@dataclass
class Outcome:
    measured: dict[str, Series] = field(default_factory=dict)  # by metric
    fields: Row = field(default_factory=dict)  # for each of its rows
    flags: list[Flag] = field(default_factory=list)  # those that only the driver can raise
    snapshots: dict[int, str] = field(default_factory=dict)
    to_profile: Prepare | None = None  # what another process would need, if it is to be profiled
    lost: NotMeasured | None = None
    # Earlier workloads that had passed, and are now known to have caused a crash in this one.
    withdrawn: dict[str, NotMeasured] = field(default_factory=dict)

    def continued_by(self, later: "Outcome") -> "Outcome":
        """Two passes of one round as one."""
        for metric, series in self.measured.items():
            more = later.measured.get(metric)
            if more and more.fields.get("depth") == series.fields.get("depth"):
                for turn in more.turns:
                    series.add(turn)
                series.retaken += more.retaken
        self.fields["calls_checked"] += later.fields["calls_checked"]
        self.fields["passes"] = self.fields.get("passes", 1) + 1
        known = {flag["name"] for flag in (*self.flags, *self.fields.get("flags", []))}
        raised = (*later.flags, *later.fields.get("flags", []))
        self.flags += [flag for flag in raised if flag["name"] not in known]
        return self
