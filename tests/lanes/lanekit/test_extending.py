"""The three recipes of docs/architecture.md, each followed with a made-up addition."""

import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from lanekit.devices import arrays
from support.checking import passes, refusal, spare_repeats
from support.programs import ROOT, VERSUS, lane, run, write_lane

SUMS_BY_NAME = """
from dataclasses import replace
import numpy as np
from lanekit import Kernel
from lanekit.workloads.base import Source
from lanekit.workloads.builtin.source import BuiltinWorkload
from lanekit.workloads.call import Call

class SumsByName(Source):
    @classmethod
    def recognises(cls, name):
        return name.startswith("numpy:")

    def resolve(self, name):
        return replace(self.context.lane.definition.kinds.resolve("reduce_f32_64"), name=name)

    def set_up(self, spec):
        kernel = Kernel(getattr(np, spec.name.removeprefix("numpy:")))
        call = Call(spec, kernel, self.context.device, self.context.phases)
        return BuiltinWorkload(call, "f32", self.context.lane.definition.kinds["reduce"])
"""


def add_line(path, after, line):
    """To a copy of lanekit in the current folder, which programs started here then import."""
    shutil.copytree(ROOT / "lanes/lanekit", "lanekit")
    file = Path("lanekit", path)
    file.write_text(file.read_text().replace(after, f"{after}\n{line}"))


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


def test_a_source_is_one_module_and_one_line():
    add_line("workloads/registry.py", "SOURCES = [", '"lanekit.workloads.sums:SumsByName",')
    Path("lanekit/workloads/sums.py").write_text(SUMS_BY_NAME)
    script = write_lane("")
    checked = run(*VERSUS, "check", script, "-w", "numpy:sum,numpy:max", "--edges")
    assert "1 right, 1 wrong." in checked.out
    assert lane(script, "numpy:sum").statuses == {"numpy:sum": "ok"}


def test_a_frameworks_arrays_are_one_class_and_one_line(monkeypatch):
    spare_repeats(monkeypatch)
    monkeypatch.setitem(sys.modules, "made_up", SimpleNamespace(BoxedArrays=BoxedArrays))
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


def test_a_dtype_is_one_line():
    """uint16 is also what bf16 is stored in, so nothing may tell the two by their storage."""
    add_line("model/dtypes.py", 'Dtype("u8", "uint8", 1),', 'Dtype("u16", "uint16", 2),')
    assert "in out[1]" in run(sys.executable, "-c", USES_U16).out
