"""The caller's process and modules stay as they were: with threads, and after Ctrl-C."""

import contextlib
import gc
import itertools
import random
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils import _python_dispatch

import versus
from lanekit.devices.torch.borrowing import modules_used
from lanekit.host import float_mode
from lanekit.host.clock import Clock
from lanekit.model.undo import Undo
from versus.functions import session

# Where state is changed or put back. A point among all lines would seldom be in one of these.
DELICATE = (
    "contextlib", "session.py", "undo.py", "arrays.py", "borrowing.py", "precision.py",
    "quiet.py", "float_mode.py", "dynamo.py", "_python_dispatch.py", "grad_mode.py", "stateless.py",
    "_named_member_accessor.py", "overrides.py",
)  # fmt: skip


def model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout())


def state_of(module=None):
    tensors = module.state_dict(keep_vars=True).values() if module else ()
    dynamo = sys.modules.get("torch._dynamo")
    return {
        "tensors": [(id(x), x.data_ptr(), x.dtype, x.requires_grad, x.tolist()) for x in tensors],
        "training": module and [part.training for part in module.modules()],
        "product": (torch.ones(1) * 2).dtype,
        "modes": (
            torch._C._len_torch_dispatch_stack(),
            _python_dispatch.is_in_torch_dispatch_mode(),
        ),
        "function modes": torch.overrides._get_current_function_mode_stack(),
        "grad": (torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        "matmul": torch.get_float32_matmul_precision(),
        "dynamo": dynamo and (dynamo.config.cache_size_limit, dynamo.eval_frame._stance),
        "random": (torch.get_rng_state().tolist(), np.random.get_state()[2], random.getstate()),
        "numpy": (np.geterr(), np.arange, np.linspace),
        "warnings": list(warnings.filters),
        "subnormal": float(np.float32(1e-40) * np.float32(1)),
        "collecting": gc.isenabled(),
    }


def is_lock_free():
    def take():
        return session._lock.acquire(blocking=False) and not session._lock.release()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(take).result()


def traced(call, stop_at=None):
    """List the delicate lines that `call` runs. Raise KeyboardInterrupt at one, or at the nth."""
    lines = []

    def on_line(frame, event, _):
        if event == "line":
            lines.append((frame.f_code.co_filename, frame.f_lineno))
            if stop_at in (lines[-1], len(lines)):
                raise KeyboardInterrupt
        return on_line

    before = sys.gettrace()
    sys.settrace(lambda frame, *_: on_line if is_delicate(frame.f_code.co_filename) else None)
    try:
        call()
    finally:
        sys.settrace(before)
    return lines


def is_delicate(file):
    return any(name in file for name in DELICATE)


def interrupt_everywhere(call, state, count):
    call()  # which imports whatever it needs
    before, lines, interrupted = state(), sorted(set(traced(call))), 0
    gc.freeze()  # or each interruption would go through all that the first call imported
    for line in random.Random(0).sample(lines, min(count, len(lines))):
        try:
            traced(call, line)
        except KeyboardInterrupt:
            interrupted += 1
            assert state() == before and is_lock_free(), line
        gc.collect()
        assert state() == before, line
    assert interrupted > min(count, len(lines)) / 2
    call()


@pytest.fixture
def unusual_settings():
    with float_mode.FloatMode(), np.errstate(over="raise"):
        torch.set_flush_denormal(True)
        torch.set_float32_matmul_precision("high")
        yield
        torch.set_float32_matmul_precision("highest")


COUNTS = [12, pytest.param(150, marks=pytest.mark.full)]


@pytest.mark.parametrize("count", COUNTS)
def test_ctrl_c_in_a_check_leaves_all_as_it_was(unusual_settings, count):
    module, x = model(), torch.randn(3, 4)
    with torch.inference_mode():
        call = partial(versus.check, module, module, (x,), seed=0)
        interrupt_everywhere(call, partial(state_of, module), count)


@pytest.mark.parametrize("count", COUNTS)
def test_ctrl_c_in_a_backward_check_of_a_closure_leaves_all_as_it_was(count):
    module, x = model().eval(), torch.randn(3, 4)

    def forward(x):
        return module(x)

    call = partial(versus.check, forward, forward, (x,), backward=True, seed=0)
    interrupt_everywhere(call, partial(state_of, module), count // 2)


@pytest.mark.parametrize("callers_mode", [contextlib.nullcontext, partial(torch.device, "cpu")])
def test_ctrl_c_is_heard_at_every_step_of_the_search_for_a_closures_modules(callers_mode):
    module, x = torch.nn.LayerNorm(4), torch.randn(3, 4)
    find = partial(modules_used, lambda x: module(x), lambda: (x,))

    def search(stop_at=None):
        return session.in_session([module], False, lambda _: traced(find, stop_at))

    with callers_mode():
        search()
        before = state_of(module)
        for step, line in enumerate(search(), 1):
            with pytest.raises(KeyboardInterrupt):
                search(step)
            assert state_of(module) == before, line


def test_ctrl_c_in_a_comparison_leaves_all_as_it_was(monkeypatch):
    clock = Clock(partial(next, itertools.count(0, 100_000)))  # a busy machine makes fewer calls
    monkeypatch.setattr("versus.functions.compare._CLOCK", clock)
    module, x = model(), torch.randn(3, 4)
    before, calls = state_of(module), iter(range(300, -1, -1))

    def kernel(x):
        if not next(calls):
            torch.set_default_dtype(torch.float64)
            raise KeyboardInterrupt
        return module(x)

    with pytest.raises(KeyboardInterrupt):
        versus.compare({"module": module, "kernel": kernel}, (x,))
    assert state_of(module) == before and is_lock_free()


@pytest.mark.full
def test_ctrl_c_leaves_jax_as_it_was():
    jax = pytest.importorskip("jax")
    x = jax.numpy.linspace(-1, 1, 8)

    def state():
        config = jax.config
        return (x * 2).dtype, config.jax_enable_x64, config.jax_disable_jit, state_of()

    call = partial(versus.check, jax.numpy.tanh, jax.numpy.tanh, (x,), seed=0)
    interrupt_everywhere(call, state, 60)


def test_threads_may_check_one_module():
    module, x = model(), torch.randn(3, 4)
    versus.check(module, module, (x,))
    before, interval = state_of(module), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(lambda _: versus.check(module, module, (x,)), range(3)))
    finally:
        sys.setswitchinterval(interval)
    assert all(result.probes for result in results) and state_of(module) == before


def test_another_thread_keeps_its_warnings_and_its_precision():
    seen = set()

    def bystander():
        with pytest.raises(UserWarning):
            warnings.warn("heard", stacklevel=1)
        seen.add(((torch.ones(1) * 2).dtype, type(np.arange(2.0))))

    def reference(x):
        warnings.warn("not heard", stacklevel=1)
        thread = threading.Thread(target=bystander)
        thread.start(), thread.join()
        return x * 2

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        versus.check(lambda x: x + x, reference, (torch.randn(4),))
    assert seen == {(torch.float32, np.ndarray)}


def test_a_kernel_that_draws_random_numbers_does_not_use_up_the_callers(monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: 1)  # earlier tests may have left some

    def kernel(x):
        return x * 2 + 0 * (torch.rand(1) + np.random.rand() + random.random())

    x = torch.randn(4)
    before = state_of()["random"]
    versus.check(kernel, lambda x: x + x, (x,))
    assert state_of()["random"] == before


def test_a_kernel_may_call_check():
    checked = []

    def kernel(x):
        checked or checked.append(versus.check(np.abs, np.abs, (np.linspace(-1, 1, 8),)))
        return x * 2

    assert versus.check(kernel, lambda x: x + x, (torch.randn(4),)).probes and checked[0].probes


def test_undo_runs_every_step_although_one_is_interrupted_and_one_fails():
    done, interrupts = [], [KeyboardInterrupt, KeyboardInterrupt]

    def interrupted():
        if interrupts:
            raise interrupts.pop()
        done.append("second")

    with pytest.raises(KeyboardInterrupt):
        Undo([lambda: done.append("first"), lambda: 1 / 0, interrupted]).run()
    assert done == ["second", "first"]
