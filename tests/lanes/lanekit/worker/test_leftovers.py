"""What one workload compiles or switches on does not reach the next."""

import itertools
import json
from pathlib import Path

import pytest
import torch

import versus
from lanekit import Lane
from lanekit.model.turn import LATENCY, TurnRequest
from lanekit.model.worker_messages import Check, Finish, Prepare, Release, Resolve
from support.in_process import local_worker
from support.programs import lane, write_lane

CPU = ["--device", "cpu", "--threads", str(torch.get_num_threads()), "--budget", "0.01"]
LENGTHS = [33, 34, 35, 36]


@pytest.fixture
def compiled():
    """Compiles a function, and notes in `lengths` the last length of what it was compiled for."""

    def backend(graph, inputs):
        (x,) = (node.meta["example_value"] for node in graph.graph.nodes if node.name == "l_x_")
        compile_.lengths.append(x.shape[-1] if type(x.shape[-1]) is int else "any")
        return graph

    def compile_(function, **settings):
        return torch.compile(function, backend=backend, **settings)

    compile_.lengths = []
    torch.compiler.reset()
    with torch._dynamo.config.patch(cache_size_limit=3):
        yield compile_
    torch.compiler.reset()


def softmax(x):
    return x.softmax(1)


def worker_for(setup, names):
    own = Lane("x", "torch")
    own.setup("softmax")(setup)
    worker = local_worker(own, CPU)
    return worker, worker.perform(Resolve(names)).specs


@pytest.mark.full
@pytest.mark.parametrize("dynamic", [False, None])
def test_a_lane_that_compiles_once_is_compiled_for_each_size(compiled, dynamic):
    kernel = compiled(softmax, dynamic=dynamic)
    worker, specs = worker_for(lambda job: kernel, [f"softmax_f32_2x{n}" for n in LENGTHS])
    for spec in specs:
        worker.perform(Check(spec, 0, 0))
        assert not worker.perform(Release()).retire
    assert compiled.lengths == LENGTHS


@pytest.mark.parametrize("dynamic", [False, None])
def test_check_compiles_for_each_size_and_leaves_room_for_the_callers(compiled, dynamic):
    kernel = compiled(softmax, dynamic=dynamic)
    first, *cases = ((torch.ones(2, n),) for n in LENGTHS)
    versus.check(kernel, softmax, first, cases=cases, seed=0)
    for n in (37, 38):
        versus.check(kernel, softmax, (torch.ones(2, n),), seed=0)
    kernel(torch.ones(2, 39))
    assert compiled.lengths == [*LENGTHS, 37, 38, 39]
    assert torch._dynamo.config.cache_size_limit == 3


def flags_in(fields):
    return [flag["name"] for flag in fields.get("flags", [])]


@pytest.mark.parametrize("warming", [False, True])
def test_a_recompile_is_flagged_unless_it_comes_in_the_warm_up(compiled, warming):
    modes = ["a"]
    kernel = compiled(lambda x: x.softmax(len(modes[0])))
    worker, (spec,) = worker_for(lambda job: kernel, ["softmax_f32_2x33"])
    worker.perform(Prepare(spec, 0))
    modes[0] = "b"
    worker.perform(TurnRequest(LATENCY, 2, warming=warming))
    worker.perform(TurnRequest(LATENCY, 2))
    assert len(compiled.lengths) == 2
    assert flags_in(worker.perform(Finish(10**15)).fields) == ([] if warming else ["recompiled"])


@pytest.mark.full
def test_compare_flags_the_contender_that_recompiles(compiled):
    calls, kernel = itertools.count(), compiled(lambda x: x.softmax(-1))
    steady = compiled(softmax)

    def restless(x):
        if next(calls) % 10 == 0:  # three rounds have more calls than that, under any load
            torch._dynamo.eval_frame.remove_from_cache(kernel.__wrapped__)
        return kernel(x)

    contenders = {"steady": steady, "restless": restless}
    result = versus.compare(contenders, (torch.ones(2, 33),), seed=0, time_limit=0.01)
    result.save("rows.jsonl")
    rows = map(json.loads, Path("rows.jsonl").read_text().splitlines())
    flagged = {row["system"] for row in rows if "recompiled" in flags_in(row)}
    assert flagged == {"restless"}


def test_a_set_up_that_configures_the_compiler_retires_its_worker(compiled):
    def setup(job):
        torch._dynamo.config.cache_size_limit = 5
        return softmax

    worker, (spec,) = worker_for(setup, ["softmax_f32_2x33"])
    worker.perform(Check(spec, 0, 0))
    assert worker.perform(Release()).retire


def test_a_switch_that_the_kernel_itself_sets_retires_its_worker():
    def kernel(x):
        torch.set_grad_enabled(False)
        return softmax(x)

    with torch.enable_grad():
        worker, (spec,) = worker_for(lambda job: kernel, ["softmax_f32_2x33"])
        worker.perform(Check(spec, 0, 0))
        assert worker.perform(Release()).retire


@pytest.mark.full
def test_the_next_workload_has_the_settings_of_the_top_level():
    body = """
        import torch
        torch.set_default_dtype(torch.float64)

        @lane.setup("reduce")
        def reduce(job):
            assert torch.get_default_dtype() == torch.float64
            assert (torch.get_float32_matmul_precision(), torch.get_num_threads()) == ("highest", 1)
            if job.dims == (2,):
                torch.set_default_dtype(torch.float16)
                torch.set_float32_matmul_precision("medium")
                torch.set_num_threads(2)
            return torch.sum
    """
    names = [f"reduce_f32_{n}" for n in (1, 2, 3)]
    script = write_lane(body, head='lane = Lane("x", "torch")')
    ran = lane(script, *names, "--device", "cpu", "--threads", "1", "--event-log", "events")
    assert ran.statuses == dict.fromkeys(names, "ok"), ran.err
    events = map(json.loads, Path("events").read_text().splitlines())
    first, second, third = (own["pid"] for own in events if own["phase"] == "set-up")
    assert first == second != third
