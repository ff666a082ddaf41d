"""Arguments and results that hold a cycle, or are nested too deep to walk."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import pytest

import versus
from lanekit.model.errors import UsageError

X = np.linspace(-1, 1, 8)


def in_a_list(x):
    nest = [x]
    nest.append(nest)
    return nest


def in_a_dict(x):
    nest = {0: x}
    nest["child"] = ({"parent": nest},)
    return nest


def deep(x):
    return [x, reduce(lambda inner, _: [inner], range(3000), [])]


@pytest.mark.parametrize("nest", [in_a_list, in_a_dict, deep])
def test_the_error_says_whose_fault_it_is(nest):
    def first(held):
        return held[0] * 2

    with pytest.raises(UsageError, match=r"args\[0\].*flat tuple"):
        versus.check(first, first, (nest(X),))
    with pytest.raises(UsageError, match="flat tuple"):
        versus.compare({"first": first}, ([X],), cases=[(nest(X),)], time_limit=0.01)
    with pytest.raises(versus.BadReference, match="flat tuple"):
        versus.check(np.abs, nest, (X,))
    with pytest.raises(versus.WrongResult, match="flat tuple"):
        versus.check(nest, np.abs, (X,))


def test_a_container_may_appear_twice():
    def add(pair):
        return pair[0][0] + pair[1][0]

    assert versus.check(add, add, ([[X]] * 2,)).probes


@pytest.mark.full
def test_a_cycle_through_a_pytree_is_named():
    jax = pytest.importorskip("jax")

    @jax.tree_util.register_dataclass
    @dataclass
    class Layer:
        parts: list

    layer = Layer([X])
    layer.parts.append(layer)
    with pytest.raises(UsageError, match=r"args\[0\].parts\[1\] leads back"):
        versus.check(id, id, (layer,))
