"""Results and prepared arguments of libraries that `versus` has no framework for."""

import itertools
from functools import lru_cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from lanekit.devices.tinygrad import results
from lanekit.host.toolchain import find_clang
from support.checking import passes, refusal
from support.comparing import X, timed
from support.programs import lacking, need_module
from versus import BadReference, Contender, check, compare

pytestmark = pytest.mark.usefixtures("seeded")


class Lazy:
    """Made up. Like MLX's arrays, it does its work once, when it is first read."""

    def __init__(self, work):
        self.value = lru_cache(work)


class LazyArray(Lazy):
    def __array__(self, dtype=None, copy=None):
        return self.value().copy()


class LazyDlpack(Lazy):
    def __dlpack__(self, **keywords):
        return self.value().__dlpack__(**keywords)

    def __dlpack_device__(self):
        return 1, 0


class Both(LazyDlpack):
    def __array__(self, dtype=None, copy=None):
        raise AssertionError("this would have been a needless copy")


@pytest.fixture
def args():
    return torch.randn(4, 16), torch.randn(8, 16)


def race(time, args, **kernels):
    """Each is a function and its `prepare`."""
    contenders = {
        name: Contender(time.costing(50, function), prepare=prepare)
        for name, (function, prepare) in kernels.items()
    }
    contenders = {"torch": time.costing(50, F.linear), **contenders}
    return compare(contenders, args, reference=F.linear, seed=0, time_limit=0.01)


@pytest.mark.parametrize("kind", [LazyArray, LazyDlpack, Both])
def test_work_that_is_put_off_is_timed(time, kind):
    def lazy(x):
        return {"y": [kind(lambda: time.costing(30)(x))]}

    def nested(x):
        return {"y": [np.sin(x)]}

    contenders = {"eager": time.costing(10, nested), "lazy": lazy}
    result = timed(contenders, reference=nested, time_limit=0.01)
    assert result["lazy"].ratio == pytest.approx(3, rel=0.01)


def test_lazy_work_of_prepare_is_not_timed_and_a_cache_by_object_is_found(time):
    def prepare(x):
        return LazyArray(lambda: time.costing(90, np.copy)(x))

    def kernel(x):
        return LazyArray(lambda: time.costing(30)(np.asarray(x)))

    contenders = {
        "eager": time.costing(10),
        "lazy": Contender(kernel, prepare=prepare),
        "cached": Contender(time.costing(5, lru_cache(kernel)), prepare=prepare),
    }
    result = timed(contenders, time_limit=0.01)
    assert result["lazy"].ratio == pytest.approx(3, rel=0.01)
    assert "cache of answers" in result["cached"].note


def test_a_result_that_turns_lazy_after_its_checks_gets_no_time(time):
    calls = itertools.count()

    def kernel(x):
        return (
            time.costing(1)(x)
            if next(calls) < 499
            else time.costing(1, LazyArray)(lambda: np.sin(x))
        )

    assert "only after its first calls" in timed({"late": kernel})["late"].note


def test_a_tensor_subclass_that_could_put_off_its_work_is_still_refused(args):
    class Subclass(torch.Tensor):
        pass

    said = refusal(lambda x, w: F.linear(x, w).as_subclass(Subclass), F.linear, args)
    assert "gives Subclass as out, not a plain array" in said


def test_bf16_comes_through_dlpack(args):
    args = tuple(x.bfloat16() for x in args)
    assert passes(lambda x, w: LazyDlpack(lambda: F.linear(x, w)), F.linear, args)
    assert "wrong" in refusal(lambda x, w: LazyDlpack(lambda: F.linear(x, -w)), F.linear, args)


def test_an_error_in_lazy_work_is_reported():
    with pytest.raises(TypeError, match=r"reading a .*LazyDlpack raised ZeroDivisionError"):
        check(lambda x: LazyDlpack(lambda: 1 / 0), np.sin, (X,))


def test_a_reference_or_its_arguments_cannot_be_of_another_library():
    def lazy(x):
        return LazyArray(lambda: np.sin(x))

    with pytest.raises(BadReference, match=r"LazyArray. A reference must be plain NumPy"):
        check(np.sin, lazy, (X,))
    own = Contender(np.sin, prepare=lazy, reference=np.sin)
    with pytest.raises(BadReference, match=r"probes cannot change the .*LazyArray in args\[0\]"):
        check(own, np.sin, (X,))


def session_for(w):
    need_module("onnxruntime")
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    node = helper.make_node("Gemm", ["x", "w"], ["y"], transB=1)
    graph = helper.make_graph([node], "linear", [x], [y], [numpy_helper.from_array(w.numpy(), "w")])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def test_onnx_runtime_races_torch(time, args):
    session_for(args[1])
    from onnxruntime import OrtValue

    def run(x, session):
        return session.run(None, {"x": x})[0]

    def run_on_values(x, session):
        return session.run_with_ort_values(None, {"x": x})[0]

    def as_values(x, w):
        return OrtValue.ortvalue_from_numpy(x.contiguous().numpy()), session_for(w)

    def writes(x, session):
        y = run_on_values(x, session)
        x.update_inplace(np.zeros(x.shape(), np.float32))
        return y

    result = race(
        time,
        args,
        plain=(run, lambda x, w: (x.numpy(), session_for(w))),
        values=(run_on_values, as_values),
        stale=(run, lambda x, w: (x.numpy(), session_for(args[1]))),
        writes=(writes, as_values),
    )
    assert [x.status for x in result.values()] == ["ok", "ok", "ok", "failed", "failed"]
    assert result["values"].ratio and "input 'prepared args[0]'" in result["writes"].note


@pytest.fixture
def tinygrad(monkeypatch):
    need_module("tinygrad")
    monkeypatch.setenv("CC", (find_clang() or lacking("clang"))[0])
    import tinygrad

    with tinygrad.Context(DEV="CPU"):
        yield tinygrad


@pytest.mark.full
def test_tinygrad_races_torch(time, args, tinygrad, monkeypatch):
    def prepare(x, w):
        return tinygrad.Tensor(x.numpy()), tinygrad.Tensor(w.numpy())

    def lazy(x, w):
        return x @ w.T

    # To this clock, a millisecond passes for each of tinygrad's operations.
    counters, now_ns = tinygrad.GlobalCounters, time.now_ns
    clock = type(compare.__globals__["_CLOCK"])(
        lambda: now_ns() + 100_000 * counters.global_ops, time.sleep
    )
    monkeypatch.setattr("versus.functions.compare._CLOCK", clock)
    result = race(
        time,
        args,
        lazy=(lazy, prepare),
        jit=(tinygrad.TinyJit(lambda x, w: lazy(x, w).realize()), prepare),
        cached=(lru_cache(lambda x, w: lazy(x, w).realize()), prepare),
        wrong=(lambda x, w: lazy(x, w).relu(), prepare),
    )
    assert [x.status for x in result.values()] == ["ok", "ok", "ok", "failed", "failed"]
    assert result["lazy"].ratio == pytest.approx(result["jit"].ratio, rel=0.01)
    assert result["lazy"].ratio > 2


@pytest.mark.full
def test_tinygrad_gives_bf16_views_and_several_results(tinygrad):
    def prepare(x):
        return tinygrad.Tensor(x.float().numpy()).cast(tinygrad.dtypes.bfloat16)

    def kernel(x):
        return x.T, x, x > 0

    assert passes(Contender(kernel, prepare=prepare), kernel, (torch.randn(3, 5).bfloat16(),))


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"])
def test_tinygrad_gives_every_fp8_format(tinygrad, dtype):
    codes = np.arange(8, 120, dtype=np.uint8)  # tinygrad's own cast flushes subnormal ones
    tensor = tinygrad.Tensor(codes).bitcast(getattr(tinygrad.dtypes, f"fp8{dtype}"))
    stored, named = results.to_host(tensor.contiguous().realize())
    assert named == dtype and np.array_equal(stored, codes)
