"""The rows that samples become, and their flags."""

import pytest

from lanekit.model.errors import one_line
from lanekit.model.flags import flags_for, flags_that_count
from lanekit.model.outcome import Outcome
from lanekit.model.row_builder import RowBuilder
from lanekit.model.series import Series
from lanekit.model.statistics import quantiles
from lanekit.model.turn import KERNEL, Turn
from support.rows import BUILT_IN


def test_quantiles_use_the_prescribed_indices():
    assert quantiles(list(range(20))[::-1]) == (2, 10, 18)
    assert quantiles([7]) == (7, 7, 7)


def series_of(samples, throttling=(), **counters):
    series = Series()
    counters = {"wall_ns": sum(samples), **counters}
    series.add(Turn(samples, counters, list(throttling), len(samples)))
    return series


STEADY = [10**7] * 30


@pytest.mark.parametrize(
    ("series", "names"),
    [
        (series_of(STEADY), []),
        (series_of([10**7, 2 * 10**7, 10**7] * 10), ["spread"]),
        (series_of(list(range(10**7, 12 * 10**6, 10**5))), ["drift"]),
        (series_of(STEADY, waited_ns=10**8), ["preempted"]),
        (series_of(STEADY, stolen_ns=10**8), ["steal"]),
        (series_of(STEADY, faults=10**5), ["page-faults"]),
        (series_of(STEADY, throttling=["power cap"]), ["throttled"]),
        (series_of([90] * 30), ["clock-floor"]),
    ],
)
def test_each_fault_raises_its_flag_with_a_remedy(series, names):
    flags = flags_for(series, 40, device_timer=False)
    assert [flag["name"] for flag in flags] == names
    assert all(flag["cause"] and flag["remedy"] for flag in flags)


def rows_of(**measured):
    series = {f"{name}_ns": own for name, own in measured.items()}
    rows = RowBuilder({"system": "x", "clock_floor_ns": 40}).measured_rows(
        BUILT_IN.find("scan_f32_9"), Outcome(series)
    )
    return {row["metric"]: row for row in rows}


@pytest.mark.parametrize(
    ("kernel_ns", "timer", "shown"), [(9 * 10**6, "device", 9 * 10**6), (10**5, "wall", 10**7)]
)
def test_a_device_time_that_misses_the_work_gives_way_to_wall_time(kernel_ns, timer, shown):
    row = rows_of(
        latency=series_of(STEADY),
        kernel=series_of([kernel_ns] * 9),
        dispatch=series_of([10**4] * 9),
    )[KERNEL]
    assert (row["timer"], row["median_ns"]) == (timer, shown)
    assert [flag["name"] for flag in row["flags"]] == ["timer-gap"] * (timer == "wall")


def test_no_remedy_recommends_versus_run_inside_versus_run():
    series = series_of([10**7, 2 * 10**7, 10**7] * 10, stolen_ns=10**8)
    for paired in (False, True):
        flags = flags_for(series, 40, device_timer=False, paired=paired)
        assert ["with `versus run`" in flag["remedy"] for flag in flags] == [not paired] * 2


def test_noise_counts_from_half_of_the_runs_and_a_suspect_timer_from_one():
    assert flags_that_count([("spread", "too-fast", "theirs"), ("drift",), ("drift",)]) == (
        "too-fast",
        "drift",
    )


@pytest.mark.parametrize(("floor_ns", "names"), [(500, []), (None, []), (2500, ["clock-floor"])])
def test_a_device_time_is_flagged_against_its_timers_own_floor(floor_ns, names):
    flags = flags_for(series_of([20_000] * 30), floor_ns, device_timer=True)
    assert [flag["name"] for flag in flags] == names


@pytest.mark.parametrize(
    "latency", [series_of([10**6, *[3 * 10**6] * 29]), series_of(STEADY, waited_ns=27 * 10**7)]
)
def test_a_slow_spell_during_the_latency_is_no_timer_gap(latency):
    kernel, dispatch = series_of([10**6] * 9), series_of([10**4] * 9)
    assert rows_of(latency=latency, kernel=kernel, dispatch=dispatch)[KERNEL]["timer"] == "device"


@pytest.mark.parametrize(("first_mhz", "names"), [(1900, []), (345, ["clock-moved"])])
def test_a_row_has_the_gpus_clock_and_says_if_it_moved(first_mhz, names):
    latency = Series()
    for clock_mhz in (first_mhz, 1980, 1980):
        latency.add(Turn(STEADY, clock_mhz=clock_mhz))
    row = rows_of(latency=latency)[KERNEL]
    assert (row["clock_mhz"], [flag["name"] for flag in row["flags"]]) == (1980, names)


def test_a_long_build_log_is_cut_to_its_errors():
    log = f"c++ {'-isystem /usr/include ' * 60}\nmain.cpp:3:9: error: no such name\nninja: stopped"
    assert one_line(RuntimeError(log)) == "RuntimeError: main.cpp:3:9: error: no such name"


def test_waiting_is_told_as_a_share_of_the_time_that_threads_ran():
    series = series_of(STEADY, waited_ns=2 * 10**8, cpu_ns=10**8)
    (found,) = flags_for(series, 40, device_timer=False)
    assert found["cause"] == "threads waited for a core 200% as long as they ran"
