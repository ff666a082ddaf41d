"""Workloads that are named KIND_DTYPE_SIZE."""

from lanekit.authoring.kernel import Constants
from lanekit.host import memory
from lanekit.host.float_mode import FloatMode
from lanekit.judge.base import BoundKernel, Judge
from lanekit.kinds.kind import Kind
from lanekit.kinds.suites import why_unknown
from lanekit.model.errors import UnknownKind, UnknownWorkload
from lanekit.model.specs import WorkloadSpec
from lanekit.model.tiers import ACCUMULATORS, tier_for, usual_tier
from lanekit.workloads.base import Source, Workload
from lanekit.workloads.call import Call


class BuiltinWorkload(Workload):
    def __init__(self, call: Call, tier: str, kind: Kind) -> None:
        super().__init__(call, call.spec.dtype if kind.bitwise else tier)
        self._oracle, self.is_training = kind.checks, kind.is_training

    def judge(self, kernel: BoundKernel, seed: int) -> Judge:
        from lanekit.judge.derived.judge import DerivedJudge

        assert self._oracle
        return DerivedJudge(kernel, self._oracle, self.spec, self.tier, seed)


class BuiltinSource(Source):
    def claims(self, name: str) -> bool:
        return True

    def resolve(self, name: str) -> WorkloadSpec:
        kinds = self.context.lane.definition.kinds
        try:
            named = kinds.parse(name)
        except ValueError as error:
            has_kind = not isinstance(error, UnknownKind)
            raise UnknownWorkload(why_unknown(name, error, kinds), has_kind) from None
        if kinds[named.kind].find_outputs:
            self.context.phases.enter("verify", "running the reference")
        return kinds.resolve(name)

    def set_up(self, spec: WorkloadSpec) -> Workload:
        lane, device, phases = self.context.lane, self.context.device, self.context.phases
        kind, constants = lane.definition.kinds[spec.kind], Constants()
        if lane.definition.covers(spec):
            memory.refuse_if_over(spec.host_bytes, memory.available_bytes(), "memory")
            memory.refuse_if_over(spec.moved_bytes, device.free_bytes(), "device memory")
        phases.enter("set-up")
        with FloatMode():  # what a set-up switches on is for its own kernel, not for the next
            kernel = lane.kernel_for(spec, device, phases, constants)
            call = Call(spec, kernel, device, phases, kind.inplace, constants)
        return self._workload(call, tier_for(usual_tier(spec), kernel.math or device.math), kind)

    def _workload(self, call: Call, tier: str, kind: Kind) -> Workload:
        if tier in ACCUMULATORS:
            raise ValueError(f"math {tier} is for products of fp8, and {kind.name} has none")
        return BuiltinWorkload(call, tier, kind)
