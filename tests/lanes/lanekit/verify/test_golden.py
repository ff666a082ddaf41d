"""A later round's process is held to the outputs of one that passed every check."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from lanekit import Lane, kind
from lanekit.host.memo import forget
from lanekit.judge.derived import judge as derived
from lanekit.model.errors import WrongResult
from lanekit.model.turn import LATENCY, TurnRequest
from support.in_process import measurement_of

W = "scan_f32_64"
SLOW = 10**15


def scan(x):
    return np.cumsum(x, dtype=np.float32)


def play(function, golden=None, name=W, median_ns=SLOW):
    lane = Lane("test")
    lane.kernel(name.split("_")[0])(function)
    measurement = measurement_of(lane, name, ["--budget", "0.001"])
    measurement.prepare(0, golden)
    measurement.turn(TurnRequest(LATENCY, 3))
    return measurement.finish(median_ns), measurement.as_golden(median_ns)


def test_the_same_bits_need_no_reference_and_keep_their_error_figures(monkeypatch):
    first, golden = play(scan)
    monkeypatch.setattr(derived, "judge_outputs", None)
    later, again = play(scan, golden)
    assert "checked_against" not in first and later["checked_against"] == "earlier round"
    assert later["rel_l2_error"] == first["rel_l2_error"] and again == golden


def test_other_bits_that_are_right_get_every_check_and_set_a_new_precedent():
    _, golden = play(scan)
    fields, newer = play(lambda x: np.nextafter(scan(x), np.float32(9)), golden)
    assert "checked_against" not in fields and newer.on_timed_inputs != golden.on_timed_inputs


def wrong_from(call):
    calls = itertools.count(1)
    return lambda x: scan(x) + np.float32(next(calls) >= call)


def ignoring_later_inputs():
    first = []
    return lambda x: (first or first.append(scan(x)) or first)[0].copy()


def changing_its_input(x):
    result = scan(x)
    x[0] = 9
    return result


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrong_from(1),
        lambda: wrong_from(3),
        ignoring_later_inputs,
        lambda: changing_its_input,
    ],
)
def test_a_later_process_that_is_wrong_is_refused(make):
    _, golden = play(scan)
    with pytest.raises(WrongResult):
        play(make(), golden)


def test_a_later_process_that_is_much_faster_is_searched_for_a_cache(monkeypatch):
    _, golden = play(scan)
    searches = []
    monkeypatch.setattr("lanekit.verify.verifier.check_not_cached", lambda *_: searches.append(1))
    play(scan, golden, median_ns=SLOW * 9 // 10)
    assert not searches
    assert play(scan, golden, median_ns=SLOW // 2)[1] == replace(golden, median_ns=SLOW // 2)
    assert searches


def test_a_kernel_whose_last_bits_vary_has_no_golden_outputs():
    rng = np.random.default_rng(0)
    fields, golden = play(lambda x: np.nextafter(scan(x), rng.choice(np.float32([-9, 9]), 64)))
    assert golden is None and "rel_l2_error" in fields


def test_a_users_kind_runs_its_reference_later_only_to_search_for_a_cache(shared_memo):
    runs = []

    @kind(size="N", inputs={"x": "N"})
    def doubled(x):
        runs.append(1)
        return 2 * x

    first, golden = play(lambda x: x + x, name="doubled_f32_64")
    runs.clear()
    forget(shared_memo, "doubled_f32_64")
    later, _ = play(lambda x: x + x, golden, "doubled_f32_64")
    assert not runs and later["probes_checked"] == first["probes_checked"] > 0
    faster, _ = play(lambda x: x + x, golden, "doubled_f32_64", median_ns=SLOW // 2)
    # In the search for a cache, it builds its tables and is shown two of the new inputs.
    assert len(runs) == 3 and faster["checked_against"] == "earlier round"
    with pytest.raises(WrongResult):
        play(lambda x: x * np.float32(2.1), golden, "doubled_f32_64")


def test_a_later_variant_that_is_right_only_on_mild_inputs_is_refused():
    def softmax(lowest):
        def kernel(x):
            shifted = np.exp(np.maximum(x - x.max(-1, keepdims=True), lowest))
            return shifted / shifted.sum(-1, keepdims=True)

        return kernel

    _, golden = play(softmax(-np.inf), name="softmax_f32_64x64")
    with pytest.raises(WrongResult):
        play(softmax(-3), golden, "softmax_f32_64x64")


def normalising(lowest_peak=-np.inf, takes_masks=True):
    def kernel(x):
        x = x if takes_masks else np.where(np.isinf(x), 0, x)
        shifted = np.exp(x - np.maximum(x.max(-1, keepdims=True), lowest_peak))
        return shifted / shifted.sum(-1, keepdims=True)

    return kernel


@pytest.mark.parametrize("name", ["softmax_f32_8x64", "normalised_f32_8x64"])
def test_a_later_variant_meets_the_last_probes_too(name, shared_memo):
    kind(size="TxD", inputs={"x": "T,D"}, name="normalised")(lambda x: normalising()(x))
    _, golden = play(normalising(), name=name)
    assert play(normalising(), golden, name)[0]["checked_against"] == "earlier round"
    with pytest.raises(WrongResult):
        play(normalising(lowest_peak=-5e4), golden, name)
    limited, its_golden = play(normalising(takes_masks=False), golden, name)
    again, _ = play(normalising(takes_masks=False), its_golden, name)
    assert "no-masks" in str(limited["flags"]) and "no-masks" in str(again["flags"])
    assert limited["calls_checked"] >= 100 and "checked_against" in again


def test_probes_are_the_same_in_later_rounds_where_the_domain_is_narrow(shared_memo):

    @kind(size="N", inputs={"x": "N"})
    def arcsine(x):
        return np.arcsin(x)

    _, golden = play(np.arcsin, name="arcsine_f32_64")
    assert "checked_against" in play(np.arcsin, golden, "arcsine_f32_64")[0]
