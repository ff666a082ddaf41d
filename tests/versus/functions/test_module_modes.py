"""The mode in which a module is checked, and the statistics that it keeps there."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

from lanekit.workloads.function.example import Example
from lanekit.workloads.function.options import CheckOptions
from support.checking import passes, refusal, spare_repeats
from versus import compare

pytestmark = pytest.mark.usefixtures("seeded")
both_passes = pytest.mark.parametrize("backward", [False, True])


@pytest.fixture
def seeded(monkeypatch):
    torch.manual_seed(0)
    spare_repeats(monkeypatch)


def batch():
    return (randn(24, 8),)


def example_of(module, *kernels):
    return Example(module, batch(), CheckOptions.of(None, False, (), (), 0), kernels)


class Norm(nn.BatchNorm1d):
    """Right by default, though it does not count its batches."""

    def __init__(self, step=0, rate=0.1, correction=1, uses_batch=True):
        super().__init__(8)
        self.step, self.rate, self.correction, self.uses_batch = step, rate, correction, uses_batch

    def forward(self, x):
        if self.training:
            self.num_batches_tracked += self.step
            self.update(x.detach().mean(0), x.detach().var(0, correction=self.correction))
        if self.training and self.uses_batch:
            return F.batch_norm(x, None, None, self.weight, self.bias, True)
        return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias)

    def update(self, mean, var):
        self.running_mean.lerp_(mean, self.rate)
        self.running_var.lerp_(var, self.rate)


@both_passes
def test_a_norm_is_checked_in_training_mode(backward):
    arguments = nn.BatchNorm1d(8), batch()
    assert passes(Norm(), *arguments, backward=backward)
    assert "in out" in refusal(Norm(uses_batch=False), *arguments, backward=backward)
    assert "in the weight running_var" in refusal(Norm(correction=0), *arguments, backward=backward)


def test_and_in_eval_mode_if_it_was_given_so():
    assert passes(Norm(uses_batch=False).eval(), nn.BatchNorm1d(8).eval(), batch())


def test_statistics_must_be_updated():
    note = refusal(Norm(rate=0), nn.BatchNorm1d(8), batch())
    assert "in the weight running_mean" in note and ".eval() on both" in note


def test_statistics_may_not_be_taken_for_fresh_ones():
    forgetful = Norm()

    def update(mean, var):
        forgetful.running_mean.copy_(0.1 * mean)
        forgetful.running_var.lerp_(var, 0.1)

    forgetful.update = update
    assert "in the weight running_mean" in refusal(forgetful, nn.BatchNorm1d(8), batch())


def test_a_count_of_batches_is_optional_unless_it_is_read():
    assert passes(Norm(step=1), nn.BatchNorm1d(8), batch())
    assert "from 0 to 2" in refusal(Norm(step=2), nn.BatchNorm1d(8), batch())
    averaging = nn.BatchNorm1d(8, momentum=None)
    assert passes(copy.deepcopy(averaging), averaging, batch())
    assert "num_batches_tracked" in refusal(Norm(rate=1), averaging, batch())


def test_earlier_calls_do_not_matter_and_modules_are_left_as_they_were():
    modules = Norm(step=1), nn.BatchNorm1d(8)
    modules[1](*batch())
    before = [copy.deepcopy(module.state_dict()) for module in modules]
    assert passes(*modules, batch())
    for module, state in zip(modules, before):
        assert module.training
        assert all(torch.equal(x, state[name]) for name, x in module.state_dict().items())


def test_a_function_may_update_the_references_own_statistics():
    norm = nn.BatchNorm1d(8)

    def kernel(x):
        return F.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias, True)

    assert passes(kernel, norm, batch())
    assert not norm.running_mean.any()


class Assigning(Norm):
    def update(self, mean, var):
        self.running_mean = self.running_mean.lerp(mean, self.rate)
        self.running_var.data = self.running_var.lerp(var, self.rate)


@both_passes
def test_a_reference_may_assign_its_statistics(backward):
    assert passes(Norm(), Assigning(), batch(), backward=backward)
    assert "running_mean" in refusal(Norm(rate=0.2), Assigning(), batch(), backward=backward)


@both_passes
def test_so_may_a_kernel(backward):
    kernel, arguments = Assigning(), (nn.BatchNorm1d(8), batch())
    mean = kernel.running_mean
    assert passes(kernel, *arguments, backward=backward)
    assert kernel.running_mean is mean and not mean.any()
    assert "running_mean" in refusal(Assigning(rate=0.2), *arguments, backward=backward)


def test_different_modes_are_named_as_the_cause():
    trained, frozen = nn.BatchNorm1d(8), nn.BatchNorm1d(8).eval()
    assert "kernel is in training mode" in refusal(trained, frozen, batch())
    assert "reference has parts in training mode" in refusal(frozen, trained, batch())
    assert "kernel is in training mode" in refusal(nn.Dropout(), torch.clone, batch())
    assert "mode" not in refusal(nn.Tanh(), nn.ReLU().eval(), batch())


def test_a_kernel_that_is_random_where_the_reference_is_not_is_refused():
    assert refusal(nn.Dropout(0.5), nn.Dropout(0.0), batch())


class RarelySkipped(nn.Module):
    def __init__(self, draw):
        super().__init__()
        self.draw = draw

    def forward(self, x):
        return x if self.training and self.draw() < 1e-3 else x.sin()


@pytest.mark.parametrize("draw", [random.random, lambda: torch.rand(())], ids=["python", "torch"])
def test_a_module_that_is_random_runs_in_eval_mode(draw):
    assert "ran in eval mode" in example_of(RarelySkipped(draw)).mode.note
    assert example_of(RarelySkipped(draw).eval()).mode.note is None


def test_a_dropout_of_nothing_is_not_random():
    assert example_of(nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0))).mode.note is None


def block():
    return nn.Sequential(nn.BatchNorm1d(8), nn.Dropout())


class Fused(nn.Module):
    """Its dropout reads its own flag. With `one_flag`, so does its norm."""

    def __init__(self, one_flag=False, **faults):
        super().__init__()
        self.norm, self.one_flag = Norm(**faults), one_flag

    def forward(self, x):
        norm = self.norm
        tensors = norm.running_mean, norm.running_var, norm.weight, norm.bias
        x = F.batch_norm(x, *tensors, self.training) if self.one_flag else norm(x)
        return F.dropout(x, training=self.training)


@pytest.mark.parametrize("one_flag", [False, True])
def test_dropout_is_switched_off_whatever_the_structure(one_flag):
    fused, plain = Fused(one_flag), block()
    assert passes(fused, plain, batch()) and passes(plain, fused, batch())
    assert all(part.training for module in (fused, plain) for part in module.modules())


@both_passes
def test_a_norm_beside_dropout_stays_in_training_mode(backward):
    assert passes(Fused(), block(), batch(), backward=backward)
    for faults in ({"uses_batch": False}, {"rate": 0}):
        assert "but for each" in refusal(Fused(**faults), block(), batch(), backward=backward)


def test_the_note_says_which_parts_stayed_in_training_mode():
    assert "but for each BatchNorm1d" in example_of(block(), Fused()).mode.note
    assert example_of(block(), Fused(one_flag=True)).mode.note.endswith("in eval mode.")


@both_passes
def test_compare_times_norms_that_update_their_statistics(backward):
    norm = nn.BatchNorm1d(8)
    contenders = {"torch": norm, "same": norm, "right": Assigning(step=1), "wrong": Norm(rate=0)}
    result = compare(contenders, batch(), backward=backward, time_limit=0.01, seed=0)
    assert [entry.status for entry in result.values()] == ["ok", "ok", "ok", "failed"]
    assert norm.num_batches_tracked == 0 and not norm.running_mean.any()
