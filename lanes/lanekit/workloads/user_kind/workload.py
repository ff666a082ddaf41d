"""A user's kind at work: its inputs, its outputs and its verifier."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from types import ModuleType
from typing import Any

from lanekit.devices.arrays import is_tensor, stored
from lanekit.devices.introspection import definition_of, libraries_of
from lanekit.devices.jax.arrays import to_jax_reference
from lanekit.devices.torch.tensors import from_host
from lanekit.host import memory
from lanekit.host.memo import Memo
from lanekit.judge.automatic.judge import AutomaticVerifier
from lanekit.judge.automatic.operation import Operation, Role, carried_in, roles_of
from lanekit.judge.automatic.oracle import AutomaticOracle
from lanekit.judge.automatic.reference import Maker, Reference
from lanekit.kinds.checks import BoundKernel, Case, Verifier
from lanekit.kinds.inputs import input_stream
from lanekit.model.dtypes import is_float, round_to
from lanekit.model.errors import BadReference
from lanekit.model.lazy import Array, np
from lanekit.model.specs import TensorSpec, WorkloadSpec
from lanekit.verify.binding import Binding
from lanekit.workloads.user_kind.definition import Definition, called


class OwnKind:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition

    def source(self) -> str:
        """All that decides which results are right, and which inputs are timed."""
        own = self._definition
        parts = [own.reference, own.probes, own.inplace, own.rtol, own.atol]
        parts += [part for one in own.inputs.values() for part in (one.values, one.scale)]
        return "\n".join(map(definition_of, parts))

    def outputs(self, spec: WorkloadSpec) -> list[TensorSpec]:
        """Found by running the reference. `spec` has only the inputs."""
        memory.refuse_if_over(spec.host_bytes, memory.available_bytes(), "memory")
        found = Memo("outputs", spec.digest).recall(
            [spec.name], lambda: self._reference(spec).find_outputs(self._timed(spec), wide=True)
        )
        dtypes = {tensor.name: tensor.dtype for tensor in spec.inputs}
        return [
            replace(own, dtype=dtypes.get(own.name, spec.dtype)) if is_float(own.dtype) else own
            for own in found
        ]

    def verifier(self, binding: BoundKernel, tier: str, seed: int) -> Verifier:
        assert isinstance(binding, Binding)
        spec, definition = binding.spec, self._definition
        timed = self._timed(spec)
        made = [index for index, own in enumerate(definition.inputs.values()) if own.values]
        roles = roles_of(
            timed, {i: Role.FREE for i, x in enumerate(timed) if i not in made and x.ndim}
        )
        for index in made:
            roles[index] = Role.MASK if roles[index] is Role.MASK else Role.FIXED
        plain = self._reference(spec)
        prime = cache(partial(plain.find_outputs, timed, wide=True))
        operation = Operation(
            spec=spec,
            reference=replace(plain, memo=Memo(spec.name, spec.digest), prime=prime),
            timed=timed,
            roles=roles,
            to_change=[
                {index: role}
                for index, role in enumerate(roles)
                if index not in made and timed[index].dtype.kind == "f"
            ],
            draws={index: partial(self._draw, spec, index) for index in made},
            own_probes=partial(self._own_probes, spec, timed),
            carried=carried_in(spec) if tier == spec.dtype else (),
            rtol=definition.rtol,
            atol=definition.atol,
        )
        is_reference = inspect.unwrap(binding.function) is inspect.unwrap(definition.reference)
        oracle = partial(_oracle_for, operation, tier, seed)
        return AutomaticVerifier(operation, oracle, binding, tier, seed, is_reference)

    def _reference(self, spec: WorkloadSpec) -> Reference:
        function, sizes = self._definition.reference, self._sizes(spec)
        library = self._library()
        makers: dict[str, Maker] = {"torch": from_host, "jax": to_jax_reference}
        return Reference(
            lambda arrays: called(function, sizes, *arrays),
            spec.inputs,
            [makers.get(library, np.asarray)] * len(spec.inputs),
            self._definition.inplace,
            emulates_narrow=library == "numpy",
            advice=f"It was given {library} arrays, which `library=` changes",
        )

    def _library(self) -> str:
        """The one that the reference names, or else torch if its module has imported that."""
        reference = self._definition.reference
        named = libraries_of(reference)
        if not named:
            imported = getattr(reference, "__globals__", {}).values()
            modules = [value for value in imported if isinstance(value, ModuleType)]
            named = libraries_of(modules) - {"jax"}
        frameworks = [name for name in ("torch", "jax") if name in named]
        return self._definition.library or next(iter(frameworks), "numpy")

    def _sizes(self, spec: WorkloadSpec) -> dict[str, int]:
        return dict(zip(self._definition.sizes, spec.dims))

    def _timed(self, spec: WorkloadSpec) -> tuple[Array, ...]:
        """Consecutive runs of the input stream, as a built-in kind has."""
        inputs, start = [], 0
        for index, (tensor, own) in enumerate(zip(spec.inputs, self._definition.inputs.values())):
            if own.values:
                inputs.append(self._draw(spec, index, np.random.default_rng(index)))
            else:
                values = input_stream(start, tensor.count)
                values *= own.scale
                inputs.append(round_to(values, tensor.dtype).reshape(tensor.shape))
            start += tensor.count
        return tuple(inputs)

    def _draw(self, spec: WorkloadSpec, index: int, rng: np.random.Generator) -> Array:
        tensor = spec.inputs[index]
        make = self._definition.inputs[tensor.name].values
        assert make
        offered = {**self._sizes(spec), "rng": rng, "shape": tensor.shape}
        return _as_input(called(make, offered), tensor)

    def _own_probes(
        self, spec: WorkloadSpec, timed: Sequence[Array], rng: np.random.Generator
    ) -> Iterator[Case]:
        make = self._definition.probes
        probes = called(make, {**self._sizes(spec), "rng": rng}) if make else ()
        for number, values in enumerate(probes, 1):
            if not (isinstance(values, dict) and values.keys() <= self._definition.inputs.keys()):
                names = ", ".join(self._definition.inputs)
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
    if is_tensor(values):
        values = stored(values.double() if values.is_floating_point() else values)
    try:
        return np.array(round_to(np.broadcast_to(values, tensor.shape), tensor.dtype), order="C")
    except ValueError:
        raise BadReference(
            f"the kind makes {tensor.name} with the shape {np.shape(values)}, not {tensor.shape}"
        ) from None
