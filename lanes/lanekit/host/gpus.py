"""Whether this machine has a GPU, whatever a framework makes of it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from lanekit.host.cpu import cpu_name
from lanekit.host.files import read
from lanekit.host.nvidia import NvidiaGpu, cuda_uuid
from lanekit.model.errors import Unavailable

NVIDIA, AMD, APPLE = "NVIDIA", "AMD", "Apple"
_VISIBLE = {
    NVIDIA: ("CUDA_VISIBLE_DEVICES",),
    AMD: ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
}
# A GPU in exclusive-process mode, one that others have filled, and the lock of tinygrad's drivers.
_BUSY = re.compile(
    r"\bbusy\b|_IN_USE|acquire lock|out of memory|no.memory|allocation of .* failed", re.IGNORECASE
)


@dataclass(frozen=True)
class InstalledGpu:
    vendor: str
    name: str
    newest_cuda: tuple[int, int] | None = None  # that its driver can run


def installed_gpu(root: Path = Path("/")) -> InstalledGpu | None:
    """A GPU of this machine that the user has not hidden."""
    if not is_hidden(NVIDIA):
        if gpu := NvidiaGpu.find(0):
            return InstalledGpu(NVIDIA, gpu.name or "NVIDIA GPU", gpu.newest_cuda())
        # NVML fails after a driver's upgrade, and containers may lack it.
        if any(root.glob("dev/nvidia[0-9]*")) or cuda_uuid(0):
            return InstalledGpu(NVIDIA, "NVIDIA GPU")
    if not is_hidden(AMD) and (root / "dev/kfd").exists():
        nodes = root.glob("sys/class/kfd/kfd/topology/nodes/*/gpu_id")
        if any(read(node) not in ("", "0") for node in nodes):  # a CPU is a node too
            return InstalledGpu(AMD, "AMD GPU")
    name = cpu_name() if os.uname().sysname == "Darwin" else ""
    return InstalledGpu(APPLE, f"{name} GPU") if APPLE in name else None


def selection(vendor: str) -> tuple[str, str] | None:
    """The variable with which the user has chosen among this vendor's GPUs, and its value."""
    names = _VISIBLE.get(vendor, ())
    return next(((name, os.environ[name]) for name in names if name in os.environ), None)


def is_hidden(vendor: str) -> bool:
    chosen = selection(vendor)
    return chosen is not None and chosen[1].strip() in ("", "-1")


def pci_address(domain: int, bus: int, slot: int) -> str:
    return f"{domain:04x}:{bus:02x}:{slot:02x}"


def refuse_if_busy(framework: str, cause: str) -> None:
    """Never fall back from a busy GPU, or contenders for it would be timed on two devices."""
    if _BUSY.search(cause):
        raise Unavailable(
            f"{framework} cannot open the GPU, which is busy or locked ({cause[:300]}). "
            "End the program that holds it, or use --device cpu"
        ) from None


def cpu_warning(gpu_name: str, why: str) -> str:
    """`why` has the cause and the remedy."""
    return f"this measures the CPU, not the {gpu_name}: {why}. To mean the CPU, use --device cpu"
