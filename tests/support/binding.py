"""A user's function behind a Binding, for cases that are made by hand."""

from lanekit.authoring.phases import Phases
from lanekit.host.clock import Clock
from lanekit.kinds.checks import Case
from lanekit.verify.binding import Binding
from lanekit.workloads.function.call import FunctionCall
from lanekit.workloads.function.example import Example
from lanekit.workloads.function.options import CheckOptions
from lanekit.workloads.function.sharing import SharedArguments
from lanekit.workloads.function.workload import FunctionWorkload


class Bound:
    def __init__(self, kernel, reference, args, backward=False, inplace=(), shared=False):
        self.example = Example(reference, args, CheckOptions.of(None, backward, (), inplace, 0))
        self.values = tuple(self.example.values)
        self.shared = SharedArguments(self.example) if shared else None
        device = self.example.callers_device()
        self.call = FunctionCall(self.example, kernel, device, Phases(), self.shared)
        self.binding = Binding(FunctionWorkload(self.call), Clock())
        self.binding.start(self.values)

    def outputs(self, holdings=None, values=None):
        case = Case("a probe", values or self.values, holdings=holdings or {})
        outputs = self.binding.outputs_on(case)
        self.binding.check_inputs(case.inputs)
        return outputs
