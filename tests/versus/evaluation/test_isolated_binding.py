"""Values that are sliced, or resident on a GPU, on their way to a kernel's process and back."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from lanekit.devices.torch.resident import ResidentTensor
from lanekit.model.errors import WrongResult
from lanekit.model.resident import on_host
from lanekit.model.sliced import any_resident, in_slices, rows_of, spans_of
from lanekit.verify.array_file import ArrayFile
from lanekit.verify.binding import Binding
from lanekit.verify.isolated import IsolatedBinding
from support.accelerator import accelerator

VALUES = np.arange(35, dtype="f4").reshape(7, 5)


@pytest.fixture
def ends(tmp_path):
    (path := tmp_path / "arrays").touch()
    with contextlib.closing(ArrayFile(path)) as one, contextlib.closing(ArrayFile(path)) as other:
        yield one, other


@pytest.mark.parametrize("rows", [0, 3])
def test_results_go_where_the_inputs_are(ends, rows, monkeypatch):
    monkeypatch.setattr(Binding, "__init__", lambda *_: None)  # it needs no workload here
    binding, (judges, kernels) = IsolatedBinding(None, None, None), ends
    binding.spec, binding.was_interpreted = SimpleNamespace(outputs=[VALUES]), False

    def channel(method):
        return judges.unpacked(kernels.packed([2 * received]))

    channel.state, binding.channel = {"call_ns": 1, "was_cold": 0, "was_interpreted": 0}, channel
    with accelerator():
        x = ResidentTensor(torch.tensor(VALUES))
        inputs = (in_slices(x, rows) if rows else x,)
        (received,) = kernels.unpacked(judges.packed(inputs))
        binding.expect_like(inputs)
        (y,) = binding.read_held()
        assert rows_of(y) == rows
        assert all(any_resident([y[span]]) for span in spans_of(y))
        assert (np.concatenate([on_host(y[span]) for span in spans_of(y)]) == 2 * VALUES).all()
        received = received.T
        with pytest.raises(WrongResult, match="shapes"):
            binding.read_held()


@pytest.mark.parametrize("array", [["O", [1]], ["f4", [10**12]], ["f4", [9]], ["f4", [-1]]])
def test_a_forged_array_is_refused(ends, array):
    ends[0].most_bytes = 1000
    with pytest.raises(ValueError, match=r"no result|cut short|negative"):
        ends[0].unpacked({"array": array})
