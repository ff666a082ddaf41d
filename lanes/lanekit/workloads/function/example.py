"""A reference and its arguments, as an operation for the automatic oracle."""

import contextlib
import hashlib
import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from lanekit.devices.arrays import is_array, is_tensor, stored
from lanekit.devices.buffers import as_held_by, is_operand, overlaps_itself
from lanekit.devices.gradients import (
    BackwardPass,
    JaxBackwardPass,
    JaxForwardPass,
    gradient_name,
    parameters_behind,
    writable,
)
from lanekit.devices.introspection import definition_of, libraries_of
from lanekit.devices.jax.arrays import is_jax, to_jax
from lanekit.devices.torch.borrowing import attributes_kept, with_weights
from lanekit.devices.torch.modules import (
    closure_of,
    holds_other_arrays,
    module_of,
    modules_in,
    weights_of,
)
from lanekit.devices.torch.tensors import from_host, torch
from lanekit.devices.torch.watching import watching_calls
from lanekit.judge.automatic.moves import REDRAW
from lanekit.judge.automatic.operation import (
    Group,
    Operation,
    Role,
    carried_in,
    is_mask,
    role_of,
    roles_of,
)
from lanekit.judge.automatic.oracle import AutomaticOracle
from lanekit.judge.automatic.reference import Reference
from lanekit.model.dtypes import ITEM_BYTES, decode, encode, is_float, round_to
from lanekit.model.errors import BadReference, UsageError
from lanekit.model.lazy import Array, np
from lanekit.model.specs import TensorSpec, WorkloadSpec
from lanekit.model.tiers import TIERS, tier_for
from lanekit.model.trees import leaves, mapped
from lanekit.verify.binding import same_bits
from lanekit.workloads.function.operands import (
    Operand,
    copy_of,
    operands_in,
    require_changeable,
    to_numpy,
    to_torch,
)
from lanekit.workloads.function.options import WEIGHTS, CheckOptions
from lanekit.workloads.function.weights import ProbedWeights, followed

_MOST_WEIGHT_GROUPS = 16  # each costs a run of the reference
_ADVICE = "A reference must be plain NumPy, torch or JAX that works on any float dtype"


class Example:
    """Its operands are the arrays in `args`, the reference's weights, and upstream gradients."""

    def __init__(self, function: Callable[..., Any], args: Any, terms: CheckOptions) -> None:
        if not callable(function):
            raise UsageError(f"the reference is a function, not {type(function).__name__}")
        if not isinstance(args, tuple | list):
            raise UsageError(f"args is a tuple, as in args=(x,), not {type(args).__name__}")
        self.terms, self.function, self._args = terms, function, tuple(args)
        self.module, self._modules = module_of(function), modules_in(function)
        self.operands = operands_in(self._args)
        self._indices = {id(own.given): index for index, own in enumerate(self.operands)}
        if self.module is None and self._modules:
            self.module = self._closure()
        self.weights = {n: len(self.operands) + i for i, n in enumerate(weights_of(self.module))}
        for name, tensor in weights_of(self.module).items():
            self.operands.append(Operand.of(f"the weight {name}", tensor))
        self._fixed = self._at([own for own in terms.fixed if own != WEIGHTS], "fixed")
        self.inplace = [self.operands[i].tensor.name for i in self._at(terms.inplace, "inplace")]
        self.upstream: dict[str, int] = {}  # by output, the operand that is its gradient
        self.wanted: list[int] = []  # the operands whose gradients are checked
        self._jax_forwards: dict[int, JaxForwardPass] = {}  # by the id of the function
        self.places = [own.given.device for own in self.operands if is_tensor(own.given)]
        self.jax_arrays = [own.given for own in self.operands if is_jax(own.given)]
        if any(is_jax(own.given) and own.tensor.name in self.inplace for own in self.operands):
            raise UsageError("JAX arrays cannot be written, so leave them out of `inplace`")
        self._convert: Callable[[Any], Any] | None = None  # for a reference in another library
        if self.jax_arrays and libraries_of(function) == {"numpy"} and not terms.backward:
            self._convert = to_numpy  # NumPy would take them too, and then miss its own casts
        self._caches = False  # it may then miss a change of its weights
        self.values = [decode(stored(own.given), own.tensor.dtype) for own in self.operands]
        self._outputs = self._find_outputs()
        if terms.backward:
            self._add_gradients()
        require_changeable(self._args, terms.fixed)
        self._oracles: dict[tuple[ProbedWeights, int], AutomaticOracle] = {}

    @cached_property
    def spec(self) -> WorkloadSpec:
        tensors = (*(own.tensor for own in self.operands), *self._outputs)
        # Whatever meets a narrow input may be rounded as that is.
        arrays = [(own.tensor, x) for own, x in zip(self.operands, self.values) if x.size > 1]
        floats = [tensor for tensor, x in arrays if not is_mask(x)] or tensors
        dtypes = [own.dtype for own in floats if is_float(own.dtype)]
        dtype = max(dtypes or ["f32"], key=TIERS.index)
        if not dtypes:
            dtype = max(
                (t.dtype for t in tensors if is_float(t.dtype)), key=TIERS.index, default=dtype
            )
        first = self.operands[0].tensor if self.operands else self._outputs[0]
        name = getattr(self.function, "__name__", type(self.module or self.function).__name__)
        kind = name if name.isidentifier() else "function"
        kind += "_backward" if self.terms.backward else ""
        return WorkloadSpec(
            name=f"{kind}_{dtype}_{'x'.join(map(str, first.shape)) or 1}",
            kind=kind,
            dtype=dtype,
            dims=first.shape,
            tensors=tensors,
            flops=0,
            moved_bytes=sum(ITEM_BYTES[own.dtype] * own.count for own in tensors),
            host_bytes=0,
            compute_bound=False,
            digest="",
        )

    @property
    def tier(self) -> str:
        """A declared one may be finer than the narrowest argument, if an output is."""
        dtypes = [self.spec.dtype, *(own.dtype for own in self._outputs if own.dtype == "f32")]
        return tier_for(min(dtypes, key=TIERS.index), self.terms.math or self.spec.dtype)

    def digest(self) -> str:
        """Of what is computed, whatever the values."""
        plain = self.arguments([own.tensor.name for own in self.operands])
        parts = [definition_of(self.function), repr(self.module), definition_of(plain)]
        text = repr([*parts, self.spec.tensors, self.inplace])
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def arguments(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        """`args`, with these in place of the operands."""

        def swap(leaf: Any) -> Any:
            if id(leaf) in self._indices:
                return arrays[self._indices[id(leaf)]]
            if is_array(leaf):  # not the caller's own, which a kernel might write to
                return copy_of(leaf)
            return leaf

        swapped: tuple[Any, ...] = mapped(self._args, swap)
        return swapped

    def operation(self, weights: ProbedWeights) -> Operation:
        roles = self._roles(weights.always)
        return Operation(
            spec=self.spec,
            reference=self._reference(),
            timed=tuple(self.values),
            roles=roles,
            to_change=self._to_change(roles, weights),
            as_held=lambda index, values: as_held_by(self.operands[index].given, values),
            gradients=[gradient_name(self.operands[i].tensor.name) for i in self.wanted],
            upstream=self.upstream,
            carried=() if self.terms.math or self.wanted else carried_in(self.spec),
        )

    def oracle(self, weights: ProbedWeights, seed: int, shared: bool) -> AutomaticOracle:
        if (weights, seed) not in self._oracles:
            operation = self.operation(weights)
            self._oracles[weights, seed] = AutomaticOracle(operation, self.tier, seed, shared)
        return self._oracles[weights, seed]

    @cached_property
    def probed_weights(self) -> frozenset[str]:
        """Those that probes may change, if the kernel follows them."""
        if WEIGHTS in self.terms.fixed:
            return frozenset()
        names = [name for name, at in self.weights.items() if self.values[at].dtype.kind == "f"]
        names = [n for n in names if not overlaps_itself(self.operands[self.weights[n]].given)]
        if not self._caches:
            return frozenset(names)

        def run(changed: Collection[str]) -> list[Array] | None:
            with contextlib.suppress(BadReference):
                return self._reference().native(self.values_with(changed), self._outputs)
            return None

        return followed(names, run)

    def values_with(self, changed: Collection[str]) -> tuple[Array, ...]:
        """The given values, but for these weights."""
        values = list(self.values)
        for index in map(self.weights.__getitem__, changed):
            drawn = REDRAW.change(values[index], Role.WEIGHT, np.random.default_rng(index))
            values[index] = round_to(drawn, self.operands[index].tensor.dtype)
        return tuple(values)

    def changed_weights(self, values: Sequence[Array]) -> list[str]:
        pairs = ((name, values[at], self.values[at]) for name, at in self.weights.items())
        return [name for name, now, given in pairs if not (now is given or same_bits(now, given))]

    def _to_change(self, roles: Sequence[Role], weights: ProbedWeights) -> list[Group]:
        others = {
            index: role_of(self.values[index]) if role is Role.FIXED else role
            for index, role in enumerate(roles)
            if index not in self._fixed and index not in self.weights.values()
        }
        floats = [index for index in others if self.values[index].dtype.kind == "f"]
        groups: list[Group] = [{index: others[index]} for index in floats]
        for names in (weights.always, weights.apart):
            indices = sorted(self.weights[name] for name in names)
            parts = np.array_split(indices, _MOST_WEIGHT_GROUPS)
            groups += [dict.fromkeys(part.tolist(), Role.WEIGHT) for part in parts if len(part)]
        return groups or ([others] if others else [])  # with no float to change, integers must do

    def _closure(self) -> Any:
        """Found by a run, because the function may use only a small part of a large model."""
        read: list[Any] = []
        buffers = [x for part in self._modules for x in part.buffers(False) if is_operand(x)]
        before = [buffer.clone() for buffer in buffers]
        with contextlib.suppress(Exception):  # the next run reports it
            with (
                attributes_kept(self._modules),
                torch.enable_grad(),
                watching_calls(lambda given, _: read.extend(leaves(given, "").values())),
            ):
                copies = [copy_of(own.given) for own in self.operands]
                result = self.function(*self.arguments(copies))
            updated = [x for x, old in zip(buffers, before) if not torch.equal(x, old)]
            return closure_of(self.function, [*read, *parameters_behind(result)], updated)
        return None

    def _at(self, positions: Sequence[Any], keyword: str) -> list[int]:
        """The operands at these positions of `args`."""
        count, found = len(self._args), []
        for position in positions:
            if not isinstance(position, int) or not -count <= position < count:
                raise UsageError(
                    f"{keyword} holds positions in args, from 0 to {count - 1}, not {position!r}"
                )
            inside = map(id, leaves(self._args[position], "").values())
            found += [self._indices[key] for key in inside if key in self._indices]
        return list(dict.fromkeys(found))

    def _roles(self, varied_weights: Collection[str]) -> list[Role]:
        stated = dict.fromkeys(self.upstream.values(), Role.WEIGHT)
        for name, index in self.weights.items():
            stated[index] = Role.WEIGHT if name in varied_weights else Role.FIXED
        for index, own in enumerate(self.operands):
            if index in self._fixed or overlaps_itself(own.given):
                stated[index] = Role.FIXED
        return roles_of(self.values, stated)

    def _reference(self) -> Reference:
        tensors = [own.tensor for own in self.operands]
        makers = [own.place.for_reference for own in self.operands]
        return Reference(self._call, tensors, makers, self.inplace, advice=_ADVICE)

    def _call(self, arrays: list[Any]) -> Any:
        with attributes_kept(self._modules):
            results = self._results(arrays)
            self._caches = self._caches or holds_other_arrays(self._modules)
        return results

    def _results(self, arrays: list[Any]) -> Any:
        weights = {name: arrays[index] for name, index in self.weights.items()}
        if not self.terms.backward:
            weights = {name: tensor.detach() for name, tensor in weights.items()}
        function = with_weights(self.function, self.module, weights)
        arguments = self.arguments(list(map(self._convert, arrays)) if self._convert else arrays)
        if not self.wanted:
            result = function(*arguments)
            self.places += [own.device for own in leaves(result, "").values() if is_tensor(own)]
            return result
        backward = self.backward_pass(function, arrays)
        return backward.results(backward.run())

    def backward_pass(self, function: Callable[..., Any], arrays: Sequence[Any]) -> BackwardPass:
        arrays = list(arrays)
        indices = {self.operands[index].tensor.name: index for index in self.wanted}

        def forward(given: list[Any]) -> Any:
            return function(*self.arguments(given))

        if self.jax_arrays:
            if id(function) not in self._jax_forwards:
                terms = indices, self.upstream, hasattr(function, "lower")
                self._jax_forwards[id(function)] = JaxForwardPass(forward, *terms)
            return JaxBackwardPass(self._jax_forwards[id(function)], arrays)
        wanted, updated = {name: arrays[index] for name, index in indices.items()}, {}
        for name in wanted.keys() & self.inplace:
            wanted[name], updated[name] = writable(wanted[name])
            arrays[indices[name]] = updated[name]
        upstream = {name: arrays[index] for name, index in self.upstream.items()}
        return BackwardPass(lambda: forward(arrays), wanted, upstream, updated)

    def _find_outputs(self) -> list[TensorSpec]:
        try:
            return self._reference().find_outputs(self.values, wide=False)
        except BadReference as fault:
            self._require_fitting_args()
            # Such as a NumPy reference for a kernel that takes tensors.
            library = "numpy" if self.places else "torch"
            if self._convert:  # it names NumPy, and may still want JAX's arrays
                self._convert = None
            elif libraries_of(self.function) == {library} and not self.terms.backward:
                self._convert = to_numpy if self.places else to_torch
            else:
                raise
            try:
                return self._reference().find_outputs(self.values, wide=False)
            except BadReference:
                raise fault from fault.__cause__

    def _require_fitting_args(self) -> None:
        try:
            inspect.signature(self.function, follow_wrapped=False).bind(*self._args)
        except TypeError as error:
            raise UsageError(f"args does not fit the reference: {error}") from None
        except ValueError:  # a built-in function has no signature
            pass

    def _add_gradients(self) -> None:
        roles, wanted = self._roles(()), []
        for index, own in enumerate(self.operands):
            # A table or a mask has a gradient only if it asks for one, as a parameter does.
            is_input = own.position is not None and index not in self._fixed
            is_input &= roles[index] is not Role.MASK
            if is_tensor(own.given) and is_float(own.tensor.dtype):
                wanted += [index] if is_input or own.given.requires_grad else []
            elif is_jax(own.given) and is_float(own.tensor.dtype) and is_input:
                wanted.append(index)
        if not wanted:
            raise UsageError(
                "backward=True needs floating-point torch tensors or JAX arrays, or a torch module"
            )
        forward = [own for own in self._outputs if is_float(own.dtype) and own.count]
        returned = [own for own in forward if own.name not in self.inplace]
        for output in returned or forward:
            self._add_upstream(output)
        written = [index for index in wanted if self.operands[index].tensor.name in self.inplace]
        with_gradients = [index for index in written if self._has_gradient(index)]
        # The new values of one that feeds the result go on to the next layer, as a residual's do.
        for name in (self.operands[index].tensor.name for index in with_gradients):
            for output in (own for own in forward if own.name == name not in self.upstream):
                self._add_upstream(output)
        self.wanted = [index for index in wanted if index in with_gradients or index not in written]
        before = len(self._outputs)
        self._outputs = self._reference().find_outputs(self.values, wide=False)
        if len(self._outputs) == before:
            raise BadReference("the reference has no gradients; it must not detach its result")

    def _has_gradient(self, index: int) -> bool:
        """A norm's running statistics have none, and torch refuses to look for one."""
        self.wanted = [index]
        try:
            outputs = self._reference().find_outputs(self.values, wide=False)
        except BadReference:
            return False
        return gradient_name(self.operands[index].tensor.name) in (own.name for own in outputs)

    def _add_upstream(self, output: TensorSpec) -> None:
        rng = np.random.default_rng(len(self.upstream))
        values = round_to(np.asarray(rng.standard_normal(output.shape, np.float32)), output.dtype)
        host = encode(values, output.dtype)
        given = to_jax(host) if self.jax_arrays else from_host(host).to(self.places[-1])
        self.upstream[output.name] = len(self.operands)
        tensor = replace(output, name=f"the upstream gradient of {output.name}", role="input")
        self.operands.append(Operand(tensor, given))
        self.values.append(values)
