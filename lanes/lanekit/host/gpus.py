"""This machine's GPUs, whatever a framework makes of them."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lanekit.host import nvidia
from lanekit.host.cpu import cpu_name
from lanekit.host.files import read
from lanekit.host.nvidia import NvidiaGpu, cuda_uuid
from lanekit.model.errors import Unavailable

# What a measurement occupies: cards by PCI address, which no variable, cgroup or framework changes.
Hardware = frozenset[str]
MACHINE: Hardware = frozenset({"machine"})  # all of it, and so is any set that includes this

NVIDIA, AMD, APPLE = "NVIDIA", "AMD", "Apple"
_VISIBLE = {
    NVIDIA: ("CUDA_VISIBLE_DEVICES",),
    AMD: ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
}
# A GPU in exclusive-process mode, one that others have filled, and the lock of tinygrad's drivers.
_BUSY = re.compile(
    r"\bbusy\b|_IN_USE|acquire lock|out of memory|no.memory|allocation of .* failed", re.IGNORECASE
)
_PCI_ADDRESS = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}):([0-9a-f]{2})(\.\d)?", re.IGNORECASE)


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
    if not is_hidden(AMD) and has_amd_gpu(root):
        return InstalledGpu(AMD, "AMD GPU")
    name = cpu_name() if os.uname().sysname == "Darwin" else ""
    return InstalledGpu(APPLE, f"{name} GPU") if APPLE in name else None


def has_amd_gpu(root: Path = Path("/")) -> bool:
    nodes = root.glob("sys/class/kfd/kfd/topology/nodes/*/gpu_id")
    is_gpu = (read(node) not in ("", "0") for node in nodes)  # a CPU is a node too
    return (root / "dev/kfd").exists() and any(is_gpu)


def hardware_of(identity: str | None, cuda_cards: Callable[[], Mapping[str, str]]) -> Hardware:
    """The card of the device with this identity, or the whole machine if that is unknown.

    The partitions of a card share its power, its clocks and its link, so they count as the card.
    """
    if identity and identity.startswith("GPU-"):
        identity = cuda_cards().get(identity)
    if not (address := _PCI_ADDRESS.fullmatch(identity or "")):
        return MACHINE
    return frozenset({pci_address(*(int(part, 16) for part in address.groups()[:3]))})


def cuda_cards_under(environment: Mapping[str, str]) -> dict[str, str]:
    """`cuda_cards()` for another process. CUDA reads its variables only once in each."""
    return _cuda_cards_under(frozenset(environment.items()))


@cache
def _cuda_cards_under(variables: frozenset[tuple[str, str]]) -> dict[str, str]:
    command = [sys.executable, "-I", "-S", nvidia.__file__]
    try:
        done = subprocess.run(
            command, env=dict(variables), stdin=subprocess.DEVNULL, capture_output=True, timeout=20
        )
        return dict(json.loads(done.stdout.strip().rpartition(b"\n")[2]))
    except (OSError, subprocess.SubprocessError, ValueError):
        return {}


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
