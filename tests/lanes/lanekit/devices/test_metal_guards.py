"""Guard regions on MPS, where torch copies a tensor that has a storage offset before it works."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from lanekit.devices.arrays import framework_of
from lanekit.devices.guards import Place, stray_write
from lanekit.devices.torch.guards import can_guard_start, guarded_copy
from lanekit.model.undo import Undo

VALUES = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(autouse=True)
def _as_on_metal(monkeypatch):
    def on_metal(place):
        return can_guard_start(SimpleNamespace(type="mps"))

    for module in ("guards", "arrays"):
        monkeypatch.setattr(f"lanekit.devices.torch.{module}.can_guard_start", on_metal)


def write_past(tensor):
    tensor.as_strided((13,), (1,))[12] = 0


def test_a_lanes_tensor_has_no_offset_and_its_end_is_guarded():
    tensor = guarded_copy(torch.from_numpy(VALUES), "f32", torch.device("cpu"))
    assert tensor.storage_offset() == 0 and tensor.tolist() == VALUES.tolist()
    assert stray_write(tensor) is None
    write_past(tensor)
    assert stray_write(tensor) == "up to 4 bytes past its end"


@pytest.mark.parametrize("offset", [0, 4])
def test_an_arguments_copy_has_an_offset_only_if_the_argument_has(offset):
    given = torch.zeros(16)[offset:][:12].view(3, 4)
    copy = framework_of(given).argument_copy(given)
    tensor = copy.upload(VALUES, "f32")
    assert bool(tensor.storage_offset()) == bool(offset) and tensor.tolist() == VALUES.tolist()
    with Undo() as undo:
        copy.overwrite(Place.BEFORE, np.int32(1), undo)
    assert copy.stray_write(tensor) is None
    write_past(tensor)
    assert copy.stray_write(tensor) == "up to 4 bytes past its end"
