"""Backward passes by jax.vjp."""

from functools import partial
from typing import Any

import jax

from lanekit.devices.gradients import BackwardPass, Differentiated, ForwardPass
from lanekit.devices.jax.precision import widening
from lanekit.model.trees import leaves

_jitted_call = jax.jit(lambda function, argument: function(argument))


def differentiated(forward: ForwardPass) -> Differentiated:
    wanted, upstream = forward.wanted, forward.upstream
    is_jitted = hasattr(forward.function, "lower")

    def linearized(arrays: list[Any]) -> Any:
        """The outputs that have a gradient, the function that pulls it back, and all outputs."""

        def ends_and_outputs(*changed: Any) -> tuple[Any, Any]:
            swaps = dict(zip(wanted.values(), changed))
            with widening():
                result = forward.run([swaps.get(index, x) for index, x in enumerate(arrays)])
                outputs = leaves(result, "out")
            shapes = {name: arrays[index].shape for name, index in upstream.items()}
            ends = {
                name: end
                for name, end in outputs.items()
                if isinstance(end, jax.Array) and end.shape == shapes.get(name)
            }
            return ends, outputs

        return jax.vjp(ends_and_outputs, *(arrays[i] for i in wanted.values()), has_aux=True)

    # Jit it once, since tracing it again would also recompile the backward pass.
    run_forward = jax.jit(linearized) if is_jitted else linearized

    def backward_pass(arrays: list[Any]) -> BackwardPass:
        ends, pull, outputs = run_forward(arrays)
        gradients = {name: arrays[upstream[name]].astype(end.dtype) for name, end in ends.items()}
        # Without jit, every call would transpose the function in Python.
        run = partial(_jitted_call, pull, gradients) if is_jitted else partial(pull, gradients)
        wait = partial(jax.block_until_ready, (outputs, pull))
        return BackwardPass(outputs, list(wanted), run, wait)

    return backward_pass
