"""Inputs that reach a function in other objects and layouts than its usual buffers."""

import ctypes

import numpy as np
import pytest
import torch

from lanekit.devices import dynamo
from lanekit.devices.arrays import framework_of
from lanekit.model.errors import WrongResult
from lanekit.model.holding import Holding
from support.binding import Bound

NEW, TRANSPOSED = Holding.NEW, Holding.TRANSPOSED
BROADCAST, ALIASED = Holding.BROADCAST, Holding.ALIASED

both = pytest.mark.parametrize("make", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])


def drawn(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def steps(x):
    return framework_of(x).steps(x)


def address(x):
    return framework_of(x).address(x)


def by_pointer(x):
    """The memory that a kernel uses if it takes `x` to be contiguous."""
    memory = (ctypes.c_float * int(np.prod(x.shape))).from_address(address(x))
    return np.frombuffer(memory, np.float32).reshape(x.shape)


def double(x):
    return x * 2


def recording(function, seen):
    def kernel(*args):
        seen.append(args)
        return function(*args)

    return kernel


@both
@pytest.mark.parametrize(
    ("given", "holding", "expected"),
    [
        (drawn(3, 5), NEW, (5, 1)),
        (drawn(3, 10)[:, ::2], NEW, (10, 2)),
        (drawn(3, 5), TRANSPOSED, (1, 3)),
        (drawn(5, 3).T, TRANSPOSED, (5, 1)),
        (drawn(2, 3, 4), TRANSPOSED, (1, 2, 6)),
        (drawn(7), TRANSPOSED, (2,)),
        (drawn(14)[::2], TRANSPOSED, (3,)),
        (drawn(1, 7), TRANSPOSED, (2, 2)),
        (np.ones((3, 5), np.float32), BROADCAST, (0, 0)),
    ],
)
def test_an_input_is_held_so_for_one_call(make, given, holding, expected):
    seen = []
    bound = Bound(recording(double, seen), double, (make(given),), shared=True)
    np.testing.assert_array_equal(bound.outputs({0: holding})[0], given * 2)
    assert bound.shared.inspect() is None
    bound.binding.call("a timed call")
    (usual,), (held,), (after,) = seen[-3:]
    assert steps(held) == expected
    assert address(held) != address(usual)
    assert after is usual


@both
def test_aliased_inputs_are_one_array(make):
    seen, x = [], drawn(3, 5)
    args = tuple(make(drawn(3, 5, seed=seed)) for seed in range(3))
    bound = Bound(recording(lambda a, b, c: a * b + c, seen), lambda a, b, c: a * b + c, args)
    got = bound.outputs({0: ALIASED, 2: ALIASED}, (x, 2 * x, x))
    np.testing.assert_array_equal(got[0], x * (2 * x) + x)
    assert seen[-1][0] is seen[-1][2] is not seen[-1][1]
    bound.outputs()
    assert seen[-1][0] is not seen[-1][2]


def test_jax_arrays_can_only_be_aliased():
    jnp, seen, x = pytest.importorskip("jax.numpy"), [], drawn(3, 5)
    bound = Bound(recording(jnp.add, seen), jnp.add, (jnp.asarray(x), jnp.asarray(-x)))
    assert list(filter(bound.example.operands[0].copy.can_hold, Holding)) == [ALIASED]
    np.testing.assert_array_equal(bound.outputs({0: ALIASED, 1: ALIASED}, (x, x))[0], 2 * x)
    assert seen[-1][0] is seen[-1][1]
    assert not bound.outputs()[0].any()


@pytest.mark.parametrize(
    ("given", "possible"),
    [
        (torch.ones(2, 3), [NEW, TRANSPOSED, BROADCAST, ALIASED]),
        (torch.ones(1, 1), [NEW, ALIASED]),
        (np.ones(()), [NEW, ALIASED]),
        (torch.ones(1).expand(2, 3), [NEW, TRANSPOSED, ALIASED]),
    ],
)
def test_a_holding_that_changes_nothing_is_not_offered(given, possible):
    assert list(filter(framework_of(given).argument_copy(given).can_hold, Holding)) == possible


@both
def test_a_kernel_that_ignores_strides_reads_nan_behind_a_broadcast(make):
    bound = Bound(lambda x: make(by_pointer(x) * 2), double, (make(drawn(300, 500)),))
    got = bound.outputs({0: BROADCAST}, (np.ones((300, 500), np.float32),))[0].ravel()
    assert got[0] == 2
    assert np.isnan(got[1:]).all()


@both
@pytest.mark.parametrize(
    ("holding", "place", "message"),
    [
        (NEW, 0, "changed its input 'args"),
        (TRANSPOSED, 2, "changed its input 'args"),
        (TRANSPOSED, 1, "in the gaps between its strides"),
        (BROADCAST, 5, "in the gaps between its strides"),
        (NEW, 6, "4 bytes past its end"),
    ],
)
def test_writes_to_a_stand_in_are_found(make, holding, place, message):
    def kernel(x):
        if seen and x is not seen[0]:
            ctypes.c_float.from_address(address(x) + 4 * place).value = 7
        seen.append(x)
        return x * 2

    seen = []
    bound = Bound(kernel, double, (make(np.ones(6, np.float32)),))
    with pytest.raises(WrongResult, match=message):
        bound.outputs({0: holding})
    assert (bound.outputs()[0] == 2).all()


def test_a_kernel_that_keeps_its_first_argument_is_wrong_on_a_new_one():
    seen = []
    bound = Bound(recording(lambda x: seen[0][0] * 2, seen), double, (torch.randn(3, 5),))
    assert np.isnan(bound.outputs({0: NEW})[0]).all()


def test_the_usual_buffers_are_back_after_the_kernel_raises():
    x = torch.randn(3, 5)
    bound = Bound(lambda x: x.view(-1) * 2, lambda x: x.reshape(-1) * 2, (x,))
    with pytest.raises(RuntimeError, match="view size"):
        bound.outputs({0: TRANSPOSED})
    assert bound.binding.raised_on.holdings == {0: TRANSPOSED}
    bound.binding.check_guards()
    bound.binding.check_inputs(bound.values)
    assert torch.equal(bound.binding.call("a timed call")[0], x.view(-1) * 2)


@both
@pytest.mark.parametrize("holding", Holding)
def test_an_update_in_place_is_read_from_the_array_that_the_kernel_got(make, holding):
    def update(x, y):
        x += y

    ones = np.ones((3, 5), np.float32)
    bound = Bound(update, update, (make(drawn(3, 5)), make(drawn(3, 5))), inplace=[0])
    assert (bound.outputs({0: holding, 1: holding}, (ones, ones))[0] == 2).all()
    np.testing.assert_array_equal(bound.outputs()[0], 2 * drawn(3, 5))


@pytest.mark.parametrize(("holding", "expected"), [(TRANSPOSED, (1, 3)), (BROADCAST, (0, 0))])
def test_an_upstream_gradient_reaches_a_custom_backward_as_it_is_held(holding, expected):
    seen = []

    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(recording(lambda ctx, dy: dy * 2, seen))

    bound = Bound(Double.apply, double, (torch.randn(3, 5),), backward=True)
    got = bound.outputs({1: holding}, (drawn(3, 5), np.full((3, 5), 3, np.float32)))
    assert (got[1] == 6).all()
    assert expected in [dy.stride() for _, dy in seen]
    bound.outputs()
    assert seen[-1][1].stride() == (5, 1)


def test_aliased_inputs_keep_a_gradient_each():
    x, dy = drawn(3, 5), drawn(3, 5, seed=1)
    bound = Bound(torch.sub, torch.sub, tuple(torch.randn(2, 3, 5)), backward=True)
    got = bound.outputs({0: ALIASED, 1: ALIASED}, (x, x, dy))
    np.testing.assert_array_equal(got[1:], [dy, -dy])


@both
def test_an_ordinary_fill_puts_new_values_in_the_same_object(make):
    seen = []
    bound = Bound(recording(double, seen), double, (make(drawn(3, 5)),))
    version = getattr(seen[0][0], "_version", -1)
    np.testing.assert_array_equal(bound.outputs(values=(-drawn(3, 5),))[0], -2 * drawn(3, 5))
    assert seen[-1][0] is seen[0][0]
    assert getattr(seen[0][0], "_version", 0) > version


def test_a_captured_graph_is_not_replayed_for_other_buffers():
    x = torch.randn(3, 5)
    bound = Bound(double, double, (x,))
    captured = bound.call.arguments
    bound.call.function = bound.call.as_bound = lambda *_: double(*captured)
    np.testing.assert_array_equal(bound.outputs({0: NEW})[0], 2 * x.numpy())


@pytest.mark.full
@pytest.mark.parametrize("backward", [False, True])
def test_holdings_compile_nothing_and_leave_the_first_graph_in_use(backward):
    runs = []

    def backend(graph, inputs):
        return recording(graph.forward, runs)

    kernel = torch.compile(lambda a, b: a.sin() * b, backend=backend, fullgraph=True)
    bound = Bound(kernel, lambda a, b: a.sin() * b, tuple(torch.randn(2, 3, 5)), backward)
    compilations, ones = dynamo.compilations(), tuple(map(np.ones_like, bound.values))
    for holding in Holding:
        got = bound.outputs({0: holding, 1: holding}, ones)
        np.testing.assert_allclose(got[0], np.sin(1), 1e-6)
    runs.clear()
    bound.outputs()
    assert runs
    assert dynamo.compilations() == compilations
