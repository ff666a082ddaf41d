"""What probes may do to each operand of a function, and which operands they must show to matter."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from lanekit.devices.buffers import overlaps_itself
from lanekit.judge.automatic.operation import Group
from lanekit.judge.automatic.roles import Role, is_mask, role_of, roles_of
from lanekit.model.dtypes import is_float
from lanekit.model.lazy import Array, np
from lanekit.workloads.function.operands import Operand
from lanekit.workloads.function.weights import ProbedWeights, weight_role

_MOST_WEIGHT_GROUPS = 16  # each costs a run of the reference


@dataclass(frozen=True)
class Roles:
    """It shares these collections with its example, which adds upstream gradients to them."""

    operands: Sequence[Operand]
    values: Sequence[Array]
    weights: Mapping[str, int]
    upstream: Mapping[str, int]
    fixed: Collection[int]
    _found: dict[int, Role] = field(default_factory=dict)

    def with_weights(self, varied: Collection[str]) -> list[Role]:
        stated = dict.fromkeys(self.upstream.values(), Role.UPSTREAM)
        for name, index in self.weights.items():
            x = self.values[index]
            role = Role.ORDERED if is_mask(x) else weight_role(x)  # its own mask keeps its pattern
            stated[index] = role if name in varied else Role.FIXED
        for index, operand in enumerate(self.operands):
            if index in self.fixed or overlaps_itself(operand.given):
                stated[index] = Role.FIXED
        found = {i: self._of_values(i) for i in range(len(self.operands)) if i not in stated}
        return roles_of(self.values, found | stated)

    def to_change(self, roles: Sequence[Role], weights: ProbedWeights) -> list[Group]:
        groups: list[Group] = [
            {index: self._of_values(index) if role is Role.FIXED else role}
            for index, role in enumerate(roles)
            if index not in self.fixed and index not in self.weights.values()
        ]
        for names in (weights.always, weights.apart):
            indices = sorted(self.weights[name] for name in names)
            parts = np.array_split(indices, _MOST_WEIGHT_GROUPS)
            groups += [
                {i: weight_role(self.values[i]) for i in x.tolist()} for x in parts if len(x)
            ]
        return groups

    def rounded_dtypes(self) -> list[str]:
        """Those of the arrays of floats. A scalar or a mask does not set a precision."""
        tensors = enumerate(operand.tensor for operand in self.operands)
        arrays = ((i, x.dtype) for i, x in tensors if x.count > 1 and is_float(x.dtype))
        return [dtype for index, dtype in arrays if self._of_values(index) is not Role.MASK]

    def _of_values(self, index: int) -> Role:
        """Kept, since a large argument is widened for it."""
        if index not in self._found:
            self._found[index] = role_of(self.values[index][...])
        return self._found[index]
