"""Peak memory on the CPU, against allocations whose sizes are known."""

import ctypes
import functools
import mmap
import queue
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from lanekit.devices.meter import Usage
from lanekit.devices.torch.meter import CudaMeter
from lanekit.worker.peak import PeakMemory
from support.accelerator import GPU, Awaited, accelerator
from support.checking import slice_small_operands
from support.comparing import X
from versus import Contender, check, compare

COUNT = 1 << 16
SIZE = 4 * COUNT  # of the argument and of the result, in bytes
pytestmark = pytest.mark.usefixtures("seeded")


def known_allocations(xp):
    """By name, a contender that doubles its argument, and its peak in results."""
    ones = functools.partial(xp.ones, dtype=xp.float32)
    space, table, out, cache = ones(3 * COUNT), ones(5 * COUNT), ones(COUNT), {}

    def temporary(x):
        scratch = ones(4 * COUNT)
        return x * (2 * scratch[0])

    def one_after_another(x):
        for _ in range(5):
            ones(3 * COUNT)
        return x + x

    def in_given_workspace(x):
        space[:COUNT] = x
        return space[:COUNT] + x

    def keeps_a_table(x):
        if "table" not in cache:
            cache["table"] = ones(6 * COUNT)
        return x * (2 * cache["table"][0])

    class Keeper:
        def __call__(self, x):
            self._last = x + x
            return self._last + 0

    @functools.cache
    def cached_space():
        return ones(2 * COUNT)

    def in_cached_workspace(x):
        cached_space()[:COUNT] = x
        return x + x

    class Plan:
        def __init__(self, x):
            self.packed, self.space = x + 0, ones(2 * COUNT)

    def planned(plan):
        plan.space[:COUNT] = plan.packed
        return plan.packed + plan.packed

    return {
        "result only": (lambda x: x + x, 1),
        "temporary": (temporary, 5),
        "temporaries in turn": (one_after_another, 3),
        "view of a larger result": (lambda x: xp.concatenate([x + x, x])[:COUNT], 3),
        "reused result": (lambda x: xp.add(x, x, out=out), 1),
        "workspace in a closure": (in_given_workspace, 4),
        "workspace in a cache": (in_cached_workspace, 3),
        "table from the first call": (keeps_a_table, 1),
        "last result in an attribute": (Keeper(), 2),
        "weights in a closure": (lambda x: x * (2 * table[0]), 1),
        "prepared argument": (Contender(xp.add, prepare=lambda x: (x + 0, x + 0)), 1),
        "workspace from prepare": (Contender(planned, prepare=Plan), 3),
    }


def peaks(time, contenders, args, reference=lambda x: x + x, **keywords):
    def costing(value):
        if isinstance(value, Contender):
            return Contender(costing(value.function), prepare=value.prepare)
        return time.costing(40, value)

    contenders = {name: costing(value) for name, value in contenders.items()}
    result = compare(contenders, args, reference=reference, seed=0, time_limit=0.01, **keywords)
    assert {entry.note for entry in result.values()} == {""}
    return {name: entry.peak_bytes for name, entry in result.items()}


@pytest.mark.parametrize("xp", [np, torch])
def test_known_allocations_are_found_to_within_five_percent(time, xp, capfd):
    table, x = known_allocations(xp), xp.asarray(np.linspace(1, 2, COUNT, dtype=np.float32))
    found = peaks(time, {name: function for name, (function, _) in table.items()}, (x,))
    known = {name: results * SIZE for name, (_, results) in table.items()}
    assert found == pytest.approx(known, rel=0.05)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("is_written", "results"), [(False, 1), (True, 4)])
def test_twins_get_one_figure_whatever_ran_them_before(time, is_written, results):
    def lazy():
        tables = {}

        def kernel(x):
            if not tables:
                tables[0] = np.linspace(2, 3, 3 * COUNT, dtype=np.float32)
            if is_written:
                tables[0][-COUNT:] = x
            return x * tables[0][0]

        return kernel

    x = np.linspace(1, 2, COUNT, dtype=np.float32)
    twins = {name: lazy() for name in ("new", "checked", "called")}
    check(twins["checked"], lambda x: x + x, (x,), seed=0)
    twins["called"](x)
    assert peaks(time, twins, (x,)) == pytest.approx(dict.fromkeys(twins, results * SIZE), rel=0.05)


@pytest.mark.parametrize(("xp", "peak"), [(torch, 5 * SIZE), (np, None)])
@pytest.mark.parametrize("value", [0, -np.inf])
def test_a_workspace_that_calls_clear_counts_or_gives_no_figure(time, xp, peak, value):
    space = xp.full((4 * COUNT,), value, dtype=xp.float32)

    def tidy(x):
        space[:COUNT] = x
        result = space[:COUNT] + x
        space[:] = value
        return result

    x = xp.asarray(np.linspace(1, 2, COUNT, dtype=np.float32))
    assert peaks(time, {"a": tidy}, (x,)) == {"a": peak and pytest.approx(peak, rel=0.05)}


def test_a_copy_of_the_weights_excuses_no_workspace(time):
    layer, x = torch.nn.Linear(256, 256, bias=False).eval(), torch.rand(16, 256)
    packed, space = layer.weight.detach().T.contiguous(), torch.zeros(256, 256)

    def roomy(x):
        return torch.mm(x, packed, out=space[:16]).clone()

    assert peaks(time, {"a": roomy}, (x,), layer, fixed=["weights"]) == {"a": SIZE + x.nbytes}


def test_tensors_on_another_thread_give_no_figure(time):
    def temporary():
        return float(torch.ones(3 * COUNT)[0])

    def serve():
        while requests.get():
            answers.put(temporary())

    def started(x):
        (thread := threading.Thread(target=temporary)).start()
        return thread.join() or x + x

    requests, answers = queue.Queue(), queue.Queue()
    with ThreadPoolExecutor(2) as pool:
        contenders = {
            "started": started,
            "pool": lambda x: x * (2 * pool.submit(temporary).result()),
            "queue": lambda x: requests.put(True) or x * (2 * answers.get()),
            "alone": lambda x: x * (2 * temporary()),
        }
        pool.submit(serve)
        try:
            found = peaks(time, contenders, (torch.rand(COUNT),))
        finally:
            requests.put(False)
    assert found == {**dict.fromkeys(contenders), "alone": pytest.approx(3 * SIZE, rel=0.05)}


def test_an_update_in_place_holds_nothing(time):
    def double(x):
        return x.add_(x)

    assert peaks(time, {"a": double}, (torch.rand(COUNT),), double, inplace=[0])["a"] < 1000


def test_a_modules_weights_are_arguments(time):
    layer, x = torch.nn.Linear(256, 256).eval(), torch.rand(64, 256)
    assert peaks(time, {"a": layer}, (x,), layer) == {"a": 64 * 256 * 4}


def test_a_backward_pass_counts_what_its_forward_pass_saved(time):
    class Recomputing(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x.mul(2).sin_()

        @staticmethod
        def backward(context, upstream):
            return context.saved_tensors[0].mul(2).cos_().mul_(upstream).mul_(2)

    def plain(x):
        return x.mul(2).sin()

    def slow_backward(function):
        def forward(x):
            y = function(x)
            y.register_hook(lambda _: time.sleep(0.04))
            return y

        return forward

    contenders = {"saves": slow_backward(plain), "recomputes": slow_backward(Recomputing.apply)}
    found = peaks(time, contenders, (torch.rand(COUNT),), plain, backward=True)
    assert found == pytest.approx({"saves": 4 * SIZE, "recomputes": 2 * SIZE}, rel=0.05)


def test_memory_that_no_counter_sees_gives_no_figure(time):
    def mapped_result(x):
        return np.add(x, x, out=np.frombuffer(mmap.mmap(-1, SIZE), np.float32))

    def native(x):
        ctypes.memset(np.empty(8).ctypes.data, 0, 8)
        return x + x

    def two_allocators(x):
        return (torch.from_numpy(x + 0) * 2).numpy()

    contenders = {f.__name__: f for f in (mapped_result, native, two_allocators)}
    found = peaks(time, contenders, (np.linspace(1, 2, COUNT, dtype=np.float32),))
    assert found == dict.fromkeys(contenders)


def test_a_caller_who_traces_or_profiles_keeps_that_and_gets_no_figure(time):
    tracemalloc.start()
    try:
        np.ones(10**6)
        assert peaks(time, {"a": lambda x: x + x}, (X,)) == {"a": None}
        assert tracemalloc.get_traced_memory()[1] > 8 * 10**6
    finally:
        tracemalloc.stop()
    with torch.autograd.profiler.profile():
        assert peaks(time, {"a": lambda x: x + x}, (X,)) == {"a": None}
        assert torch.autograd._profiler_enabled()


def test_ctrl_c_during_the_measurement_leaves_no_counter_on(time):
    def interrupted(x):
        if tracemalloc.is_tracing():
            raise KeyboardInterrupt
        return x + x

    with pytest.raises(KeyboardInterrupt):
        peaks(time, {"a": interrupted}, (torch.rand(9),))
    assert not tracemalloc.is_tracing() and not torch.autograd._profiler_enabled()


def test_measuring_on_a_gpu_brings_back_no_array(time, monkeypatch):
    class Unrecorded(CudaMeter):  # this stand-in has no allocator
        def in_use(self, with_backward):
            return None

        def measure(self, call, look):
            look(result := call())
            return Usage(result.nbytes, result.nbytes)

    def measure(*args):
        before = gpu.downloaded.total() + gpu.uploaded.total()
        peak = usual(*args)
        moved.append(gpu.downloaded.total() + gpu.uploaded.total() - before)
        return peak

    usual, moved = PeakMemory.measure, []
    monkeypatch.setattr(PeakMemory, "measure", measure)
    monkeypatch.setattr(Awaited, "meter", lambda _: Unrecorded(GPU))
    slice_small_operands(monkeypatch, COUNT // 8)
    with accelerator(least_resident=2) as gpu:
        x, space, table = torch.rand(256, 256), torch.zeros(256, 256), torch.linspace(2, 3, COUNT)
        found = peaks(time, {"a": lambda x: space.copy_(x) * table[0]}, (x,))
    assert found == {"a": 2 * SIZE} and moved[0] < SIZE / 100
