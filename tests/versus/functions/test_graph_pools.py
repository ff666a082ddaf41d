"""Contenders whose outputs lie in one pool, as those of torch.compile's CUDA graphs do."""

import sys
from types import SimpleNamespace

import pytest
import torch

from versus import compare

pytestmark = pytest.mark.usefixtures("seeded")


class Pool:
    """A made-up one. Each call revokes the last output, whoever made it."""

    def __init__(self):
        self.memory, self.last = torch.empty(36).numpy(), None

    def holding(self, values):
        if self.last is not None:
            torch._C._set_throw_on_mutable_data_ptr(self.last)
        self.last = torch.from_numpy(self.memory).view(4, 9).copy_(values)
        return self.last


def test_a_rival_may_take_an_output_back(time):
    pool = Pool()
    functions = {"a": torch.sin, "b": torch.sin, "wrong": torch.cos}
    contenders = {
        n: time.costing(5, lambda x, f=f: pool.holding(f(x))) for n, f in functions.items()
    }
    result = compare(contenders, (torch.rand(4, 9),), reference=torch.sin, seed=0)
    assert [entry.status for entry in result.values()] == ["ok", "ok", "failed"], result


def test_a_rivals_forward_pass_may_overwrite_what_was_saved(time, monkeypatch):
    containers = {0: SimpleNamespace(tree_manager=object())}
    trees = SimpleNamespace(local=SimpleNamespace(tree_manager_containers=containers))
    monkeypatch.setitem(sys.modules, "torch._inductor.cudagraph_trees", trees)
    saved = torch.empty(4, 9)

    def graphed(sign):
        class Sine(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                time.sleep(0.005)
                saved.copy_(sign * x.cos())
                return x.sin()

            @staticmethod
            def backward(context, upstream):
                time.sleep(0.005)
                return sign * saved * upstream

        return Sine.apply

    contenders = {"a": graphed(1), "b": graphed(-1)}
    result = compare(contenders, (torch.rand(4, 9),), reference=torch.sin, backward=True, seed=0)
    assert [entry.status for entry in result.values()] == ["ok", "ok"], result
