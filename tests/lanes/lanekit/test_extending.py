"""The three recipes of docs/architecture.md, each followed with a made-up addition."""

import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from lanekit import Kernel, Lane
from lanekit.devices import arrays
from lanekit.kinds.catalogue import KINDS
from lanekit.kinds.registry import Registry
from lanekit.model.errors import NotMeasured, Status
from lanekit.model.worker_messages import Check, Resolve
from lanekit.workloads import registry
from lanekit.workloads.base import Source
from lanekit.workloads.builtin.source import BuiltinWorkload
from lanekit.workloads.call import Call
from support.checking import passes, refusal, spare_repeats
from support.in_process import local_worker
from support.programs import ROOT, run


class SumsByName(Source):
    """`numpy:NAME` is NumPy's function of that name, held to be a sum."""

    def claims(self, name):
        return name.startswith("numpy:")

    def resolve(self, name):
        self.function = getattr(np, name.removeprefix("numpy:"))
        return replace(Registry(KINDS).resolve("reduce_f32_64"), name=name)

    def set_up(self, spec):
        call = Call(spec, Kernel(self.function), self.context.device, self.context.phases)
        return BuiltinWorkload(call, "f32", Registry(KINDS)["reduce"])


class Boxed:
    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype


class BoxedArrays(arrays.Arrays):
    title, is_immutable = "Boxed", True

    def holds(self, value):
        return isinstance(value, Boxed)

    def from_host(self, host, dtype):
        return Boxed(host.copy())

    def to_host(self, array):
        return array.values


@pytest.fixture
def importable(monkeypatch):
    monkeypatch.setitem(sys.modules, "made_up", SimpleNamespace(**globals()))


def test_a_source_is_one_class_and_one_line(importable, monkeypatch):
    monkeypatch.setattr(registry, "SOURCES", ["made_up:SumsByName", *registry.SOURCES])
    worker = local_worker(Lane("test"))
    (spec,) = worker.perform(Resolve(["numpy:sum"])).specs
    assert worker.perform(Check(spec, seed=0, repeat=0)).fields["calls_checked"] >= 100
    (spec,) = worker.perform(Resolve(["numpy:max"])).specs
    with pytest.raises(NotMeasured) as raised:
        worker.perform(Check(spec, seed=0, repeat=0))
    assert raised.value.status is Status.FAILED


def test_a_frameworks_arrays_are_one_class_and_one_line(importable, monkeypatch):
    spare_repeats(monkeypatch)
    monkeypatch.setitem(arrays.FRAMEWORKS, "made_up", "made_up:BoxedArrays")

    def boxed(function):
        return lambda x: Boxed(function(x.values))

    args = (Boxed(np.random.default_rng(0).random((4, 9), np.float32)),)
    assert passes(boxed(lambda x: x + x), boxed(lambda x: 2 * x), args)
    assert "on the probe" in refusal(boxed(lambda x: x + abs(x)), boxed(lambda x: 2 * x), args)


USES_U16 = """
import numpy as np, versus
table, labels = np.random.default_rng(0).random(9, np.float32), np.uint16([8, 0, 3])
versus.check(lambda t, i: (t[i], i), lambda t, i: (np.take(t, i), i), (table, labels), seed=0)
try:
    versus.check(lambda t, i: (t[i], i + 1), lambda t, i: (t[i], i), (table, labels), seed=0)
except versus.WrongResult as wrong:
    print(wrong)
"""


def test_a_dtype_is_one_line(tmp_path):
    """uint16 is also what bf16 is stored in, so nothing may tell the two by their storage."""
    shutil.copytree(ROOT / "lanes/lanekit", tmp_path / "lanekit")
    table, line = tmp_path / "lanekit/model/dtypes.py", '    Dtype("u8", "uint8", 1),\n'
    table.write_text(table.read_text().replace(line, line + '    Dtype("u16", "uint16", 2),\n'))
    assert "in out[1]" in run(sys.executable, "-c", USES_U16).out
