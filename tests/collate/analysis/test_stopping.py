"""Intervals and the gate hold although a run looks at them after every round. All is simulated."""

import functools
import math

import numpy as np
import pytest

from collate.analysis import gate
from lanekit.model.goal import FEWEST_FOR_A_GATE, FEWEST_FOR_PRECISION
from lanekit.model.intervals import Estimate, Stopping

RUNS, ROUNDS = 20_000, 150
_SAMPLING_ERROR = 0.003  # two standard deviations of a rate of 5% in so many runs
NOISES = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "heavy tails": lambda rng, shape: rng.standard_t(3, shape) / 3**0.5,
    "two speeds": lambda rng, shape: rng.choice([-0.9, 0.9], shape) + rng.normal(0, 0.43, shape),
}


@functools.cache
def estimates(noise):
    """Each run's mean and standard error after each round. The truth is 0, and the spread 1."""
    values, n = NOISES[noise](np.random.default_rng(0), (RUNS, ROUNDS)), np.arange(1, ROUNDS + 1)
    means = values.cumsum(1) / n
    variances = np.maximum((values**2).cumsum(1) / n - means**2, 1e-30)
    return means, np.sqrt(variances / np.maximum(n - 1, 1))


def teardown_module():
    estimates.cache_clear()


def half_widths(stopping, alpha=0.05):
    """After each round, in standard errors."""
    intervals = [Estimate(0, 1e-3, df, stopping).interval(alpha) for df in range(ROUNDS)]
    return np.array([1e3 * math.log(ends[1]) if ends else math.inf for ends in intervals])


def looks(noise, stopping, alpha=0.05):
    """Each run's mean and half interval after each round."""
    means, errors = estimates(noise)
    return means, errors * half_widths(stopping, alpha)


def at_the_stop(noise, stopping, precision, alpha=0.05):
    means, errors = estimates(noise)
    stops = errors <= precision / half_widths(stopping)
    stops[:, : FEWEST_FOR_PRECISION - 1], stops[:, -1] = False, True
    last = stops.argmax(1)
    runs = np.arange(RUNS)
    return means[runs, last], errors[runs, last] * half_widths(stopping, alpha)[last]


def miss_rate(means, halves):
    return float(np.mean(np.abs(means) > halves))


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("precision", [1.5, 0.8, 0.5, 0.4, 0.2])
def test_an_interval_covers_where_its_own_width_stopped_the_run(noise, precision):
    assert miss_rate(*at_the_stop(noise, Stopping.WIDTH, precision)) <= 0.05 + _SAMPLING_ERROR


@pytest.mark.full
@pytest.mark.parametrize("rounds", [8, 14, 30])
@pytest.mark.parametrize("precision", [0.8, 0.5, 0.3, 0.1])
def test_an_interval_covers_where_the_time_may_run_out_first(rounds, precision):
    values = np.random.default_rng(0).normal(0, 0.01, (RUNS, rounds))
    counts, covered = range(FEWEST_FOR_PRECISION, rounds + 1), 0
    means = np.transpose([values[:, :n].mean(1) for n in counts]).tolist()
    errors = np.transpose([values[:, :n].std(1, ddof=1) / n**0.5 for n in counts]).tolist()
    for run in zip(means, errors):
        for n, mean, error in zip(counts, *run):
            plain = Estimate(mean, error, n - 1)
            low, high = plain.stopped_by(Stopping.WIDTH, precision / 100).interval()
            if math.log(high / low) / 2 <= precision / 100:
                break
        covered += low <= 1 <= high
    assert covered / RUNS >= 0.95 - _SAMPLING_ERROR


def test_students_own_interval_would_not():
    assert miss_rate(*at_the_stop("normal", Stopping.COUNT, 0.5)) > 0.06


@pytest.mark.parametrize("precision", [1.5, 0.65, 0.5, 0.3])
def test_a_gate_that_is_put_on_such_a_run_later_holds(precision):
    means, halves = at_the_stop("normal", Stopping.WIDTH, precision, alpha=0.05 / 13)
    assert 13 * np.mean(means > halves) <= 0.05


@pytest.mark.parametrize("noise", ["normal", "heavy tails"])
def test_a_gated_runs_interval_covers_after_every_round_at_once(noise):
    means, halves = looks(noise, Stopping.VERDICT)
    misses = (np.abs(means) > halves)[:, FEWEST_FOR_A_GATE - 1 :]
    assert 0.005 < misses.any(axis=1).mean() <= 0.05


def test_students_own_interval_would_miss_at_some_round_in_a_third_of_runs():
    means, halves = looks("normal", Stopping.COUNT)
    assert (np.abs(means) > halves)[:, FEWEST_FOR_A_GATE - 1 :].any(axis=1).mean() > 0.3


@pytest.mark.parametrize("stopping", [Stopping.WIDTH, Stopping.VERDICT])
def test_the_rounds_foreseen_give_the_width_asked_for(stopping):
    rounds = Estimate(0, 0.05 / 8**0.5, 7, stopping).rounds_for(0.01)
    high = Estimate(0, 0.05 / rounds**0.5, rounds - 1, stopping).interval()[1]
    assert 0.0093 < math.log(high) <= 0.01
    assert Estimate(0, 0.05, 7, stopping).rounds_for(0) == math.inf


def rounds_to_pass(noise, spread, gap):
    """For each run, the first round whose interval is within a limit `gap` above the truth."""
    means, halves = looks(noise, Stopping.VERDICT, gate.ALPHA)
    within = spread * (means + halves) <= gap
    within[:, : FEWEST_FOR_A_GATE - 1] = False
    return np.where(within.any(axis=1), within.argmax(axis=1) + 1, np.inf)


@pytest.mark.parametrize("noise", NOISES)
def test_thirteen_unchanged_workloads_pass_a_gate_of_five_percent(noise):
    rounds = rounds_to_pass(noise, spread=0.06, gap=math.log(1.05))
    slowest = rounds[: RUNS - RUNS % 13].reshape(-1, 13).max(axis=1)
    assert np.mean(slowest <= 100) >= 0.95  # ten minutes, at 6 s a round


@pytest.mark.parametrize("noise", ["normal", "heavy tails"])
def test_work_that_is_just_over_the_limit_rarely_passes_at_any_round(noise):
    assert np.mean(rounds_to_pass(noise, spread=0.03, gap=-1e-9) < np.inf) <= 0.025
