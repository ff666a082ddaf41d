"""A user's kind at one size: its inputs, its outputs and its judge."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from types import ModuleType
from typing import Any

from lanekit.devices.arrays import (
    FRAMEWORKS,
    Arrays,
    dtype_of,
    framework_named,
    is_operand,
    values_of,
)
from lanekit.devices.introspection import definition_of, frameworks_of, used_by
from lanekit.host import memory
from lanekit.host.memo import Memo
from lanekit.judge.automatic.judge import AutomaticJudge
from lanekit.judge.automatic.operation import Inputs, Operation, carried_in
from lanekit.judge.automatic.oracle import AutomaticOracle
from lanekit.judge.automatic.reference import Reference
from lanekit.judge.automatic.roles import Role, roles_of
from lanekit.judge.base import Advice, BoundKernel, Judge
from lanekit.kinds.checks import Case
from lanekit.kinds.inputs import timed_input
from lanekit.model.dtypes import DTYPES, decode, is_coded_float, is_float, is_quantised, round_to
from lanekit.model.errors import BadReference
from lanekit.model.lazy import Array, np
from lanekit.model.specs import TensorSpec, WorkloadSpec
from lanekit.model.trees import leaves
from lanekit.workloads.base import Workload
from lanekit.workloads.call import Call
from lanekit.workloads.user_kind.definition import (
    Input,
    UserKind,
    called,
    drawing_order,
    inputs_used,
)
from lanekit.workloads.user_kind.rounding import format_of, rounded, roundings_noted


class UserKindWorkload(Workload):
    advice = Advice(
        to_fix="If the kernel may rely on an input's values, `assert` that in the reference."
    )

    def __init__(self, call: Call, tier: str, kind: UserKind) -> None:
        super().__init__(call, tier)
        self._kind = kind

    def judge(self, kernel: BoundKernel, seed: int) -> Judge:
        function, reference = self.call.kernel.function, self._kind.reference
        return AutomaticJudge(
            kernel,
            _operation(self._kind, self.spec, self.tier),
            self.tier,
            seed,
            advice=self.advice,
            oracle_for=partial(_oracle_for, tier=self.tier, seed=seed),
            is_reference=inspect.unwrap(function) is inspect.unwrap(reference),
        )


def source_of(kind: UserKind) -> str:
    """All that decides which results are right, and which inputs are timed."""
    parts: list[object] = [kind.reference, kind.probes, kind.inplace]
    parts += [kind.rtol, kind.atol]
    parts += [part for x in kind.declared.values() for part in (x.values, x.scale)]
    parts += [f"{name} is positive" for name, x in kind.declared.items() if x.positive]
    return "\n".join(map(definition_of, parts))


def find_outputs(kind: UserKind, spec: WorkloadSpec) -> list[TensorSpec]:
    """By running the reference. `spec` has only the inputs."""
    memory.refuse_if_over(spec.host_bytes, memory.available_bytes(), "memory")
    found = Memo("outputs", spec.digest).recall([spec.name], partial(_outputs_given, kind, spec))
    dtypes = {tensor.name: tensor.dtype for tensor in spec.inputs}
    return [
        replace(y, dtype=dtypes.get(y.name, spec.dtype if is_float(y.dtype) else y.dtype))
        for y in found
    ]


def _outputs_given(kind: UserKind, spec: WorkloadSpec) -> list[TensorSpec]:
    """NumPy has no quantised dtypes, so what comes from `rounded` is taken to have its format."""
    plain, formats = _reference(kind, spec), {}

    def noting(arrays: list[Any]) -> Any:
        with roundings_noted() as roundings:
            result = plain.function(arrays)
        formats.update({name: format_of(y, roundings) for name, y in leaves(result, "out").items()})
        return result

    found = replace(plain, function=noting).find_outputs(_timed(kind, spec), wide=True)
    return [replace(y, dtype=formats.get(y.name) or y.dtype) for y in found]


def _operation(kind: UserKind, spec: WorkloadSpec, tier: str) -> Operation:
    timed = _timed(kind, spec)
    made = [index for index, x in enumerate(kind.declared.values()) if x.values]
    stated = map(_stated_role, kind.declared.values(), spec.inputs)
    roles = roles_of(timed, {index: role for index, role in enumerate(stated) if role})
    # A move of one input would not keep its agreement with another.
    related = {i for index in made if (used := _used_by(kind, index)) for i in (index, *used)}
    movable = [i for i in made if roles[i] is Role.INTEGERS or is_quantised(spec.inputs[i].dtype)]
    only_drawn = [i for i in made if i in related or i not in movable]
    for index in (index for index in only_drawn if roles[index] is not Role.MASK):
        roles[index] = Role.FIXED
    plain = _reference(kind, spec)
    prime = cache(partial(plain.find_outputs, timed, wide=True))
    return Operation(
        spec=spec,
        reference=replace(plain, memo=Memo(spec.name, spec.digest), prime=prime),
        timed=timed,
        roles=roles,
        to_change=[{index: role} for index, role in enumerate(roles) if index not in only_drawn],
        draws={i: partial(_draw, kind, spec, i) for i in _in_order(kind) if i in made},
        only_drawn=only_drawn,
        user_probes=partial(_stated_probes, kind, spec, timed),
        carried=carried_in(spec) if tier == spec.dtype else (),
        rtol=kind.rtol,
        atol=kind.atol,
    )


def _stated_role(declared: Input, tensor: TensorSpec) -> Role | None:
    """None leaves it to be inferred from the values."""
    if declared.values or not tensor.shape:
        return None
    return Role.FREE if is_float(tensor.dtype) or is_coded_float(tensor.dtype) else Role.CODES


def _reference(kind: UserKind, spec: WorkloadSpec) -> Reference:
    sizes, library = kind.sizes(spec.dims), kind.library or _library_of(kind)
    return Reference(
        lambda arrays: called(kind.reference, sizes, *arrays),
        spec.inputs,
        [partial(_for_reference, framework_named(library), *x) for x in kind.declared.items()],
        kind.inplace,
        emulates_narrow=library == "numpy",
        advice=f"It was given {library} arrays, which `library=` changes",
    )


def _for_reference(framework: Arrays, name: str, declared: Input, host: Array, dtype: str) -> Any:
    if declared.positive and (decode(host, dtype) < 0).any():  # so no probe changes its sign
        raise BadReference(f"{name} is `positive`, but one of the kind's probes makes it negative")
    if DTYPES[dtype].bits < 8:  # torch cannot hold these singly
        host = decode(host, dtype)
        dtype = dtype_of(host) or dtype
    return framework.for_reference(host, dtype)


def _library_of(kind: UserKind) -> str:
    """The one that the reference names, or else torch if its module has imported that."""
    named = frameworks_of(kind.reference)
    if not (named or any(value is rounded for value in used_by(kind.reference))):
        imported = getattr(kind.reference, "__globals__", {}).values()
        named = frameworks_of([value for value in imported if isinstance(value, ModuleType)])
        named &= {"torch"}
    return next((name for name in FRAMEWORKS if name in named), "numpy")


def _timed(kind: UserKind, spec: WorkloadSpec) -> Inputs:
    declared, inputs = list(kind.declared.values()), [np.zeros(0)] * len(kind.declared)
    for index in _in_order(kind):
        inputs[index] = (
            _draw(kind, spec, index, np.random.default_rng(index), inputs)
            if declared[index].values
            else timed_input(spec, index, declared[index].scale, declared[index].positive)
        )
    return tuple(inputs)


def _in_order(kind: UserKind) -> list[int]:
    names = list(kind.declared)
    return list(map(names.index, drawing_order(kind.declared, kind.dims)))


def _used_by(kind: UserKind, index: int) -> list[int]:
    names = list(kind.declared)
    return list(map(names.index, inputs_used(kind.declared, kind.dims)[names[index]]))


def _draw(
    kind: UserKind,
    spec: WorkloadSpec,
    index: int,
    rng: np.random.Generator,
    inputs: Sequence[Array],
) -> Array:
    tensor = spec.inputs[index]
    make = kind.declared[tensor.name].values
    assert make
    others = {spec.inputs[used].name: inputs[used].copy() for used in _used_by(kind, index)}
    offered = {**others, **kind.sizes(spec.dims), "rng": rng, "shape": tensor.shape}
    return _as_input(called(make, offered), tensor)


def _stated_probes(
    kind: UserKind, spec: WorkloadSpec, timed: Sequence[Array], rng: np.random.Generator
) -> Iterator[Case]:
    probes = called(kind.probes, {**kind.sizes(spec.dims), "rng": rng}) if kind.probes else ()
    for number, values in enumerate(probes, 1):
        if not (isinstance(values, dict) and values.keys() <= kind.declared.keys()):
            names = ", ".join(kind.declared)
            raise BadReference(f"each of a kind's probes is a dict, with keys among {names}")
        inputs = (
            _as_input(values[tensor.name], tensor) if tensor.name in values else usual
            for tensor, usual in zip(spec.inputs, timed)
        )
        yield Case(f"the kind's own probe {number}", tuple(inputs))


def _oracle_for(operation: Operation, tier: str, seed: int) -> AutomaticOracle:
    oracle = AutomaticOracle(operation, tier, seed)
    if any(np.isnan(values).any() for values in oracle.expected(oracle.timed)):
        raise BadReference(
            "the reference is at fault, not the kernel: it gives NaN on the timed inputs, "
            "which lie between -0.5 and 0.5. Make others with Input(..., values=...)"
        )
    return oracle


def _as_input(values: Any, tensor: TensorSpec) -> Array:
    if is_operand(values) and not isinstance(values, np.ndarray):
        values = values_of(values)
    try:
        return np.array(round_to(np.broadcast_to(values, tensor.shape), tensor.dtype), order="C")
    except ValueError:
        raise BadReference(
            f"the kind makes {tensor.name} with the shape {np.shape(values)}, not {tensor.shape}"
        ) from None
