"""A user's kind is named and set up as a built-in one is, and only judged in another way."""

from lanekit.kinds.kind import Kind
from lanekit.workloads.base import Workload
from lanekit.workloads.builtin.source import BuiltinSource
from lanekit.workloads.call import Call
from lanekit.workloads.user_kind.definition import UserKind


class UserKindSource(BuiltinSource):
    def claims(self, name: str) -> bool:
        kinds, title = self.context.lane.definition.kinds, name.rsplit("_", 2)[0]
        return any(kind.name == title and isinstance(kind, UserKind) for kind in kinds)

    def _workload(self, call: Call, tier: str, kind: Kind) -> Workload:
        from lanekit.workloads.user_kind.workload import UserKindWorkload

        assert isinstance(kind, UserKind)
        return UserKindWorkload(call, tier, kind)
