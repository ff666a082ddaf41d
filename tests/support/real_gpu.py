"""For the tests in tests/gpu."""

import pytest

from lanekit.host.nvidia import NvidiaGpu, cuda_uuid

torch = pytest.importorskip("torch")
ON_A_GPU = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA or ROCm GPU"),
]


def only_on_nvidia():
    if torch.version.hip:
        pytest.skip("needs an NVIDIA GPU")


def only_if_shared():
    """For a test that starts a lane, in a process that has the GPU open."""
    if (gpu := NvidiaGpu.find(cuda_uuid(0))) and gpu.is_exclusive():
        pytest.skip("this GPU takes one process at a time")
