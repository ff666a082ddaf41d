"""`check` and `compare` on JAX functions."""

import dataclasses
import os
import sys

import numpy as np
import pytest

import versus
from lanekit import Lane
from lanekit.model.problems import Problem
from lanekit.model.turn import LATENCY, TurnRequest
from lanekit.model.worker_messages import Assign, Prepare, Resolve
from support.in_process import local_worker
from support.problems import write_problem, write_solution
from support.programs import need_module, run

pytestmark = pytest.mark.full


def in_own_process(test):
    """JAX's threads and its hooks on fork must not stay in the process that runs the other tests."""

    def running():
        need_module("jax")
        script = f"import runpy; runpy.run_path({__file__!r})[{test.__name__!r}].body()"
        ran = run(sys.executable, "-c", script, env={"PYTHONPATH": ":".join(sys.path)})
        assert ran.status == 0, ran.err

    def body():
        import jax

        rng = np.random.default_rng(0)
        test(
            jax,
            jax.numpy,
            *(
                jax.numpy.asarray(rng.standard_normal(shape), "float32")
                for shape in ((32, 100), (100, 24))
            ),
        )

    running.body = body
    return running


def is_refused(kernel, reference, args, match, **keywords):
    with pytest.raises(versus.WrongResult, match=match):
        versus.check(kernel, reference, args, seed=0, **keywords)
    return True


@in_own_process
def test_right_kernels_pass_and_wrong_ones_do_not(jax, jnp, x, w):
    def layer(x, w):
        return jax.nn.softmax(jax.nn.relu(x) @ w)

    for args in ((x, w), (x.astype("bfloat16"), w.astype("bfloat16"))):
        assert versus.check(jax.jit(layer), layer, args).probes > 3
        assert is_refused(lambda x, w: jax.nn.softmax(x @ w), layer, args, "elements are wrong")
    assert is_refused(
        lambda x: jnp.exp(x) / jnp.exp(x).sum(-1, keepdims=True), jax.nn.softmax, (x,), "large"
    )
    assert versus.check(
        lambda p: jnp.argmax(p["x"], 1), lambda p: p["x"].argmax(1), ({"x": x},)
    ).probes
    assert versus.check(jnp.tanh, lambda x: np.tanh(x), (x,)).probes
    assert is_refused(jax.jit(lambda x: x + 1, donate_argnums=0), lambda x: x + 1, (x,), "donates")
    assert not x.is_deleted() and not jax.config.jax_enable_x64


@in_own_process
def test_a_reference_is_float64_whatever_it_casts_to(jax, jnp, x, w):
    from lanekit.devices.jax.arrays import JaxArrays
    from lanekit.devices.jax.precision import precision

    def narrow(x):
        return x.astype("bfloat16").astype("float32") * jnp.ones(3, "float32")

    third = JaxArrays().for_reference(np.full(3, 1 / 3), "f64")
    scanned = lambda x: jax.lax.scan(lambda carry, _: (narrow(carry), None), x, length=2)[0]  # noqa: E731
    for function in (
        narrow,
        jax.jit(narrow),
        jax.checkpoint(narrow),
        jax.custom_vjp(narrow),
        scanned,
    ):
        if isinstance(function, jax.custom_vjp):
            function.defvjp(lambda x: (narrow(x), None), lambda _, g: (g,))
        with precision(wide=True):
            assert np.array(function(third)).tolist() == [1 / 3] * 3


@in_own_process
def test_gradients_are_checked(jax, jnp, x, w):
    def norm(x, w):
        wide = x.astype("float32")
        return (
            jax.nn.silu(wide * jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + 1e-5)) @ w
        )

    def half_detached(x, w):
        return norm((x + jax.lax.stop_gradient(x)) / 2, w)

    traces = []
    counted = jax.custom_vjp(lambda y: y)
    counted.defvjp(lambda y: (y, None), lambda _, upstream: traces.append(1) or (upstream,))
    kernel = jax.jit(lambda x, w: counted(norm(x, w)))
    assert versus.check(kernel, norm, (x, w), backward=True).probes and len(traces) == 1
    assert is_refused(half_detached, norm, (x, w), r"gradient of args\[0\]", backward=True)


@in_own_process
def test_compare_waits_for_every_result(jax, jnp, x, w):
    ready = jax.block_until_ready
    for args in ((x, w), (np.array(x), np.array(w))):
        made, awaited = [], set()
        jax.block_until_ready = lambda result: awaited.add(id(result)) or ready(result)  # noqa: B023

        def kernel(x, w):
            made.append(jnp.matmul(x, w))  # noqa: B023
            return made[-1]  # noqa: B023

        result = versus.compare({"plain": lambda x, w: x @ w, "jax": kernel}, args, time_limit=0.01)
        assert result["jax"].status == "ok" and len(made) > 20
        assert set(map(id, made[1:])) <= awaited
        vars(sys.modules["lanekit.devices.jax.arrays"].jax).pop("block_until_ready", None)


@in_own_process
def test_arguments_and_references_as_people_write_them(jax, jnp, x, w):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Layer:
        w: object
        b: object

    def layer(own, x):
        return x @ own.w + own.b

    args = (Layer(w, jnp.zeros(24)), x)
    assert versus.check(jax.jit(layer), layer, args, backward=True).probes
    assert is_refused(lambda own, x: x @ own.w, layer, args, "elements are wrong")
    weak = (x.astype("bfloat16"), jnp.asarray(0.9))
    assert versus.check(lambda x, s: x * s, lambda x, s: (x * s).astype(x.dtype), weak).probes
    assert versus.check(lambda x: x.argmax(1), lambda x: np.argmax(x, 1), (x,)).probes
    names_numpy = lambda x: x.at[0].set(0) / np.sqrt(x.shape[-1])  # noqa: E731
    assert versus.check(jax.jit(names_numpy), names_numpy, (x,)).probes
    key = jax.random.key(0)
    with pytest.raises(versus.BadReference, match="draws other numbers"):
        versus.check(lambda x: x + 0, lambda x: x + jax.random.normal(key, x.shape), (x,))
    noisy = lambda x: x + jax.random.normal(key, x.shape, "float32")  # noqa: E731
    assert versus.check(noisy, noisy, (x,)).probes and is_refused(jnp.copy, noisy, (x,), "wrong")


@in_own_process
def test_an_old_jax_costs_only_its_own_references(jax, jnp, x, w):
    del jax.enable_x64
    assert versus.check(np.tanh, np.tanh, (np.array(x),)).probes
    with pytest.raises(versus.BadReference, match="too old"):
        versus.check(jnp.tanh, jnp.tanh, (x,))


@in_own_process
def test_a_solution_that_answers_in_jax_is_awaited_on_every_call(jax, jnp, x, w):
    ready, awaited = jax.block_until_ready, []
    jax.block_until_ready = lambda result: awaited.append(1) or ready(result)
    lane = Lane("test", "torch")
    lane.problems()
    worker = local_worker(lane, ["--device", "cpu", "--budget", "0.001"])
    problem = write_problem("p.py", "", "x.relu()")
    solution = write_solution(
        "s.py", "", "jnp.maximum(x.numpy().copy(), 0)", top="import jax.numpy as jnp"
    )
    worker.perform(
        Assign([Problem("p", os.path.abspath(problem))], {"p": os.path.abspath(solution)})
    )
    (spec,) = worker.perform(Resolve(["p"])).specs
    worker.perform(Prepare(spec, seed=0))
    awaited.clear()
    worker.perform(TurnRequest(LATENCY, 7))
    assert len(awaited) == 7
