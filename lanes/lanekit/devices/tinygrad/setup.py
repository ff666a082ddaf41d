"""Choosing and opening a tinygrad device. tinygrad reads its settings once, on import."""

import os
import re
from typing import Any

from lanekit.devices.base import DeviceInfo
from lanekit.devices.tinygrad import choice
from lanekit.devices.tinygrad.caches import keep_results_apart
from lanekit.host.cpu import cpu_name
from lanekit.host.files import cache_folder
from lanekit.host.gpus import refuse_if_busy
from lanekit.host.nvidia import NvidiaGpu
from lanekit.host.toolchain import find_clang
from lanekit.model.digests import short_digest
from lanekit.model.errors import Unavailable
from lanekit.model.lazy import Array, deferred, np

tinygrad = deferred("tinygrad")
helpers = deferred("tinygrad.helpers")
runtime = deferred("tinygrad.device")

_NO_CLANG = "tinygrad's CPU device needs clang: install clang, or without root: pip install ziglang"
_TYPES = {"NV": "cuda", "AMD": "amd", "HIP": "amd"}
# These switches change kernels or launches, but are not among tinygrad's context variables.
_SWITCHES = re.compile(
    r"HCQ2|THREADS|MV|JITBEAM|IGNORE_JIT_FIRST_BEAM|NOLOCALS|ALIGNED|ALLOW_HALF8|SUM_DTYPE|LLVMOPT"
    r"|GRAPH_ONE_KERNEL|AMD_AQL|(BEAM|MV|REDUCEOP_SPLIT)_\w+"
)
_NOT_SWITCHES = ("DEV", "BEAM", "CPU_COUNT", "NUM_CPU_THREADS")  # recorded in other fields


def open_device(asked: str, threads: int, beam: int | None = None) -> tuple[Any, DeviceInfo]:
    request, index = _request(asked)
    is_users_cache = "CACHEDB" in os.environ
    compiler = _configure(request, threads, beam)
    try:
        if request:
            device = tinygrad.Device[f"{tinygrad.Device.DEFAULT.split(':')[0]}:{index or 0}"]
            warnings: list[str] = []
        else:
            device, warnings = choice.best_device()
        renderer = type(device.renderer).__name__
    except Unavailable:
        raise
    except Exception as error:
        refuse_if_busy("tinygrad", choice.cause_of(error))
        if compiler is None and request in ("", "CPU"):
            raise Unavailable(_NO_CLANG) from None
        raise Unavailable(
            f"tinygrad cannot open device {request or 'CPU'} ({choice.cause_of(error)[:300]}). "
            "Install its driver, or use --device cpu"
        ) from None
    backend = choice.backend_of(device)
    if hasattr(getattr(helpers, "DEV", None), "target") and not request:
        helpers.DEV.value = backend  # tensors that a kernel makes itself belong there too
    if "Clang" in renderer and compiler is None:
        raise Unavailable(_NO_CLANG)

    identity = choice.identity_of(device)
    gpu = NvidiaGpu.find(identity) if backend in ("CUDA", "NV") else None
    on_cpu = backend == "CPU" or choice.is_cpu_opencl(device)
    settings = {**_switches(), "backend": request or backend, "beam": helpers.BEAM.value}
    info = DeviceInfo(
        name=_name(device, backend, gpu),
        type="cpu" if on_cpu else _TYPES.get(backend, backend.lower()),
        threads=_threads(device, backend, threads) if on_cpu else None,
        driver=gpu.driver if gpu else getattr(device, "driver_version", None),
        detail=f"TinyJit on {backend}, {renderer}",
        versions={"clang": compiler} if compiler and "Clang" in renderer else {},
        settings=settings,
        simulated="MOCK" in request.upper()
        or backend in ("NULL", "PYTHON")
        or "MOCKGPU" in os.environ,
        identity=identity,
        warnings=[*warnings, *choice.ignored_selection(device)],
    )
    keep_results_apart(info, is_users_cache)
    return device, info


def _switches() -> dict[str, object]:
    """The tinygrad switches that are set in the environment."""
    variables = {*getattr(helpers.ContextVar, "_cache", ())} - {*_NOT_SWITCHES}
    return {k: v for k, v in os.environ.items() if k in variables or _SWITCHES.fullmatch(k)}


def will_search(beam: int | None) -> bool:
    return bool(beam) or any(os.environ.get(name, "0") != "0" for name in ("BEAM", "JITBEAM"))


def _request(device: str) -> tuple[str, int]:
    """tinygrad's DEV for `--device`, which is empty if it may choose, and a device index."""
    if device == "auto":
        return os.environ.get("DEV", ""), 0
    name, _, rest = device.partition(":")
    if rest.isdigit():
        return name.upper(), int(rest)
    return f"{name.upper()}:{rest}".rstrip(":"), 0


def _configure(request: str, threads: int, beam: int | None) -> str | None:
    """Set the environment, and return the version of the clang that tinygrad will find."""
    if request:
        os.environ["DEV"] = request
    if beam is not None:
        os.environ["BEAM"] = str(beam)
    for name in ("CPU_COUNT", "NUM_CPU_THREADS", "POCL_MAX_PTHREAD_COUNT"):
        os.environ[name] = str(threads)
    clang = find_clang(os.environ.get("CC"))
    if clang:
        os.environ["CC"] = clang[0]
    if clang and request.split(":")[0] in ("", "CPU"):
        # tinygrad's cache does not tell compilers apart, and its helper processes fill it too.
        digest = short_digest(clang[1])
        os.environ.setdefault("CACHEDB", str(cache_folder() / f"tinygrad-{digest}.db"))
    elif not os.access(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~"), os.W_OK):
        os.environ.setdefault("CACHEDB", str(cache_folder() / "tinygrad.db"))
    return clang[1] if clang else None


def _name(device: Any, backend: str, gpu: NvidiaGpu | None) -> str:
    if gpu and gpu.name:
        return gpu.name
    if backend in ("CPU", "METAL"):
        return cpu_name() + (" GPU" if backend == "METAL" else "")
    return getattr(device, "device_name", "") or f"{backend} {getattr(device, 'arch', '')}".strip()


def _threads(device: Any, backend: str, asked: int) -> int:
    """Only a CPU device with a task queue spreads a kernel over threads; 0.14 has none."""
    threaded = hasattr(device, "tasks") and getattr(device.renderer, "has_threads", False)
    return asked if backend != "CPU" or threaded else 1


def copy_in(buffer: Any, host: Array) -> None:
    """Overwrite a tinygrad Buffer. Do nothing if `host` is only a view of part of it."""
    data = np.require(host, requirements=("C", "W")).reshape(-1).view(np.uint8).data
    if len(data) == buffer.nbytes:
        device = tinygrad.Device[buffer.device]
        device.synchronize()
        buffer.ensure_allocated().allocator._copyin(buffer._buf, data)
        device.synchronize()
