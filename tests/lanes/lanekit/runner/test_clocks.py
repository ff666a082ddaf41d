"""A lane whose clock runs at the wrong rate gets no time, and delays accuse no honest one."""

import random

import pytest

from lanekit.model.errors import NotMeasured
from lanekit.runner.clocks import Reading, require_agreement
from support.programs import SUMS, lane, versus, write_lane


def readings(rng, rate, longest_delay_ns):
    for at_ns in (10**9, 10**9 + rng.randint(4 * 10**8, 10**10)):
        before_ns, after_ns = (rng.randint(0, longest_delay_ns) for _ in range(2))
        yield Reading(at_ns - before_ns, 12345 + int(at_ns * rate), at_ns + after_ns)


def test_no_delay_accuses_an_honest_clock():
    rng = random.Random(0)
    for _ in range(2000):
        assert require_agreement(*readings(rng, 1, 2 * 10**8), step_ns=40) is None


@pytest.mark.parametrize("rate", [0, 0.1, 0.99, 1.01, 10])
def test_a_clock_that_is_one_percent_off_is_refused(rate):
    with pytest.raises(NotMeasured, match="its times would be false") as lost:
        require_agreement(*readings(random.Random(0), rate, 10**6), step_ns=40)
    flags = lost.value.fields.get("flags", [])
    assert [flag["name"] for flag in flags] == ["too-fast"] * (rate < 1)


def test_a_slow_clock_gets_no_time_even_where_the_driver_has_it_too():
    script = write_lane(SUMS)
    slow = "import time\nreal = time.perf_counter_ns\ntime.perf_counter_ns = lambda: real() // 2\n"
    script.write_text(slow + script.read_text())
    ran = lane(script, "reduce_f32_99")
    (row,) = ran.rows[1:]
    assert (row["status"], row["flags"][0]["name"], ran.status) == ("error", "too-fast", 1)
    assert "median_ns" not in row
    assert versus("validate", "-", stdin=ran.out.encode()).status == 0
