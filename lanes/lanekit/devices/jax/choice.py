"""Which device `--device` means to JAX, and what the meta row says of it."""

import os
import re
from typing import Any

from lanekit.devices.base import DeviceInfo
from lanekit.devices.jax.arrays import jax
from lanekit.host.cpu import cpu_name
from lanekit.host.gpus import AMD, NVIDIA, InstalledGpu, cpu_warning, installed_gpu, refuse_if_busy
from lanekit.host.nvidia import NvidiaGpu, cuda_uuid
from lanekit.host.source import package_version
from lanekit.model.errors import Unavailable

_SWITCHES = re.compile(r"XLA_\w+|JAX_\w+|LIBTPU_INIT_ARGS")


def choose(request: str) -> tuple[Any, list[str]]:
    """The device, and warnings."""
    name, _, number = request.lower().partition(":")
    if name == "cpu":  # so that no accelerator is opened
        jax.config.update("jax_platforms", "cpu")
    try:
        best = jax.local_devices()
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        refuse_if_busy("JAX", cause)
        raise Unavailable(f"JAX cannot open its device ({cause}). Try --device cpu") from None
    try:
        devices = best if name == "auto" else jax.local_devices(backend=name)
        device = devices[int(number or 0)]
    except (RuntimeError, ValueError, IndexError):
        present = " or ".join(dict.fromkeys([best[0].platform, "cpu"]))
        raise Unavailable(
            f"jax {jax.__version__} has no device {request!r} here. Use --device {present}"
        ) from None
    if name == "auto" and device.platform == "cpu" and (gpu := installed_gpu()):
        why = f"jax {jax.__version__} finds no GPU. {plugin_hint(gpu)}"
        return device, [cpu_warning(gpu.name, why)]
    return device, []


def plugin_hint(gpu: InstalledGpu) -> str:
    if gpu.vendor == AMD:
        return "Install its plugin, as with: pip install 'jax[rocm7-local]'"
    if gpu.vendor != NVIDIA:
        return "It has no plugin of its own for this one"
    # Two CUDA versions of cuDNN would overwrite each other's files, and so break torch.
    installed = (n for n in (13, 12) if package_version(f"nvidia-cudnn-cu{n}")[0])
    major = next(installed, 12 if gpu.newest_cuda and gpu.newest_cuda[0] < 13 else 13)
    return f"Install its plugin, as with: pip install 'jax[cuda{major}]'"


def describe(device: Any, threads: int | None, detail: str = "") -> DeviceInfo:
    versions = {"jaxlib": package_version("jaxlib")[0] or "unknown"}
    settings = {
        name: value
        for name, value in sorted(os.environ.items())
        if _SWITCHES.fullmatch(name) and not name.endswith("_DIR")
    }
    if device.platform == "cpu":
        return DeviceInfo(cpu_name(), "cpu", threads, None, detail, versions, settings)
    runtime = versions["xla_runtime"] = " ".join(device.client.platform_version.split())
    identity = cuda_uuid(device.local_hardware_id) if "cuda" in runtime.lower() else None
    gpu = NvidiaGpu.find(identity) if identity else None
    return DeviceInfo(
        device.device_kind,
        "cuda" if device.platform == "gpu" else device.platform,  # torch also calls ROCm cuda
        driver=gpu.driver if gpu else None,
        detail=detail,
        versions=versions,
        settings=settings,
        identity=identity,
    )
