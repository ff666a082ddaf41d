"""A thread count that the user sets is the one that runs."""

import pytest

from collate import load
from lanekit import Lane
from lanekit.authoring.lane import definition_of
from lanekit.host.threads import POOL_VARIABLES, check_exported_threads, threads_set_for
from lanekit.model.errors import UsageError
from support.programs import lane, versus, write_lane

OMP, MKL, BLAS = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"
W = "reduce_f32_9"
# It fails unless its pools have the size that it is told, and that its rows then state.
CHECKS_POOLS = f"""
@lane.setup("reduce")
def reduce(job):
    assert {{os.environ[name] for name in {POOL_VARIABLES}}} == {{str(job.options.threads)}}
    return lambda x: x.sum()
"""


@pytest.fixture
def export(monkeypatch):
    for name in POOL_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    return lambda env: [monkeypatch.setenv(*pair) for pair in env.items()]


@pytest.mark.parametrize(
    ("env", "options", "count"),
    [
        ({OMP: "3"}, [], 3),
        ({BLAS: "5"}, [], 5),
        ({OMP: "7,2"}, [], 7),
        ({OMP: "3", BLAS: "1"}, [], 3),
        ({OMP: "", MKL: "0", BLAS: "3"}, [], 3),
        ({OMP: "3"}, ["--threads", "5"], 5),
    ],
)
def test_the_environment_applies_unless_the_option_is_given(export, env, options, count):
    export(env)
    assert definition_of(Lane("x")).configure(options).settings.threads == count


def test_exported_counts_that_differ_are_never_passed_over(export, capfd):
    export({MKL: "4", BLAS: "1"})
    with pytest.raises(UsageError, match=f"{MKL}=4 but {BLAS}=1; choose with --threads"):
        check_exported_threads()
    export({OMP: "4"})
    check_exported_threads()
    assert f"{OMP}=4 sets every thread pool, in place of {BLAS}=1\n" in capfd.readouterr().err


def test_a_contenders_counts_must_agree():
    assert threads_set_for("a", {MKL: "3", OMP: "3"}, 3, 3) == 3
    assert threads_set_for("a", {"BEAM": "2"}, None, None) is None
    for conflict in (
        ({OMP: "1", MKL: "2"}, 0, 0),
        ({OMP: "1"}, 2, 0),
        ({BLAS: "1"}, 0, 2),
        ({}, 1, 2),
    ):
        with pytest.raises(UsageError, match="conflicting thread counts"):
            threads_set_for("a", *conflict)
    with pytest.raises(UsageError, match="no thread count"):
        threads_set_for("a", {OMP: "many"}, None, None)


def test_a_sweep_runs_on_the_threads_that_it_names():
    write_lane(CHECKS_POOLS)
    words = ["run", "mine.py", "-w", W, "--sweep", f"{OMP}=1,2", "--rounds", 1, "--budget", 0.01]
    refused = versus(*words, "--out", "out", "--threads", 2)
    assert refused.status == 2 and f"{OMP}=1 and the run's --threads 2" in refused.err
    assert versus(*words, "--out", "out", env={BLAS: "3"}).status == 0
    assert [column.threads for column in load("out").columns] == [1, 2]


def test_a_lane_alone_takes_the_exported_count():
    ran = lane(write_lane(CHECKS_POOLS), W, env={MKL: "3"})
    assert (ran.meta["threads"], ran.statuses) == (3, {W: "ok"})
