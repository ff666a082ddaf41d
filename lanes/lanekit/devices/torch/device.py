"""PyTorch tensors on CUDA, ROCm, MPS or the CPU."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from lanekit.devices.base import Device, DeviceInfo
from lanekit.devices.host_meter import HostMeter
from lanekit.devices.meter import Meter
from lanekit.devices.torch.bridge import BridgeDevice
from lanekit.devices.torch.choice import choose
from lanekit.devices.torch.cuda_timer import CudaTimer, graphed
from lanekit.devices.torch.guards import guarded_copy
from lanekit.devices.torch.meter import CudaMeter
from lanekit.devices.torch.profiler import TorchProfiler
from lanekit.devices.torch.settings import keep_tuning_apart
from lanekit.devices.torch.tensors import TorchTensors, from_host, torch
from lanekit.host.cpu import cpu_name
from lanekit.host.files import read
from lanekit.host.gpus import pci_address
from lanekit.host.nvidia import NvidiaGpu, cuda_uuid
from lanekit.model.errors import Unavailable
from lanekit.model.lazy import Array
from lanekit.model.problems import TORCHS_MATH

_UNKNOWN_CACHE_BYTES = 256 << 20  # AMD's Infinity Cache lies beyond the L2 that PyTorch reports
_SPARE_SHARE = 1 / 64  # of the free memory; a smaller cache is in no one's way


class TorchDevice(TorchTensors):
    requires: ClassVar[tuple[str, ...]] = ("torch",)
    install = "pip install torch numpy"
    profiler: TorchProfiler
    _eviction_buffer: Any = None

    @classmethod
    def add_options(cls, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--mode",
            choices=("eager", "compile", "graph"),
            default="eager",
            help="run as written, under torch.compile, or as a CUDA graph (default: eager)",
        )
        parser.add_argument(
            "--math",
            choices=("f32", "tf32", "bf16", TORCHS_MATH),
            default="f32",
            help="the precision that f32 kernels may round to; on a GPU, torch's own stop at tf32. "
            f"{TORCHS_MATH} leaves its switches alone, as KernelBench does (default: f32)",
        )

    @classmethod
    def for_options(cls, options: Namespace) -> type[Device]:
        return BridgeDevice if options.device == "tiny" else cls

    @classmethod
    def default_timeout_s(cls, options: Namespace) -> float:
        return 300.0 if options.mode == "compile" else 60.0

    def __init__(self, options: Namespace) -> None:
        super().__init__(options)
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler announces itself
        self.target, warnings = choose(options.device)
        self._mode, self.is_cold = options.mode, options.cache == "cold"
        self._cuda = self.has_timer = self.target.type == "cuda"
        if self._mode == "graph" and not self._cuda:
            refusal = "--mode graph needs a CUDA or ROCm GPU; use --mode eager or compile"
            raise Unavailable(". As it is, ".join([refusal, *warnings]))
        torch.set_num_threads(options.threads)
        keep_tuning_apart()
        first_vector_call()
        if options.math != TORCHS_MATH:
            self.math = options.math
            _set_math(options.math)
        self.asynchronous = self.target.type != "cpu"
        if self._cuda:
            self.timer = CudaTimer(torch.cuda, self._evict_if_cold, not torch.version.hip)
        self.profiling_lingers = self._cuda  # CUPTI stays attached, and slows every launch
        self.profiler = TorchProfiler(self.target.type if self.asynchronous else None)
        info = replace(self._describe(), detail=f"{self._mode}, math {options.math}")
        self.info = replace(info, warnings=[*warnings, *info.warnings])
        self.release()

    def _describe(self) -> DeviceInfo:
        versions = {"torch_commit": str(torch.version.git_version)}
        if self.target.type == "cpu":
            return DeviceInfo(cpu_name(), "cpu", torch.get_num_threads(), None, versions=versions)
        if self.target.type == "mps":
            return DeviceInfo(f"{cpu_name()} GPU", "metal", None, None, versions=versions)
        if torch.version.hip:
            versions["rocm"] = str(torch.version.hip)
            identity, driver = _pci_address(self.target), read("/sys/module/amdgpu/version") or None
        else:
            versions["cuda"], identity = str(torch.version.cuda), cuda_uuid(self.target.index)
            driver = gpu.driver if (gpu := NvidiaGpu.find(identity)) else None
        cudnn, warnings = _cudnn_version()
        versions |= {"cudnn": str(cudnn)} if cudnn else {}
        name = torch.cuda.get_device_name(self.target)
        return DeviceInfo(
            name, "cuda", None, driver, versions=versions, identity=identity, warnings=warnings
        )

    @property
    def needs_orderly_exit(self) -> bool:
        return False  # these GPUs' drivers are in the kernel, and clean up after any exit

    def bind(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Callable[..., Any]:
        if self._mode == "compile":
            self.profiler.expect_compile()
            function = torch.compile(function, dynamic=False)
        return graphed(torch.cuda, function, arguments) if self._mode == "graph" else function

    def waits_for(self, place: Any) -> bool:
        return place in self._awaited if self._cuda else super().waits_for(place)

    def _evict_if_cold(self) -> None:
        if self.is_cold:
            self.evict_cache()

    def peer(self) -> Any:
        if not self._cuda or torch.cuda.device_count() < 2:
            return super().peer()
        other = torch.device("cuda", int(self.target.index == 0))

        def both() -> None:
            torch.cuda.synchronize(self.target)
            torch.cuda.synchronize(other)

        self._awaited = [self.target, other]
        self.synchronize = both  # type: ignore[method-assign]
        return other

    def upload_to_peer(self, host: Array, dtype: str) -> Any:
        return guarded_copy(from_host(host, dtype), dtype, self.peer())

    def is_on_peer(self, buffer: Any) -> bool:
        return bool(buffer.device != self.target)

    def address(self, buffer: Any) -> int | None:
        return int(buffer.data_ptr()) if isinstance(buffer, torch.Tensor) else None

    def evict_cache(self) -> bool:
        if not self._cuda:
            return super().evict_cache()
        if self._eviction_buffer is None:
            l2_bytes = getattr(torch.cuda.get_device_properties(self.target), "L2_cache_size", 0)
            is_unknown = torch.version.hip or not l2_bytes
            size = 2 * max(l2_bytes, _UNKNOWN_CACHE_BYTES if is_unknown else 0)
            self._eviction_buffer = torch.ones(size // 4, dtype=torch.float32, device=self.target)
        self._eviction_buffer.sum()  # a read leaves no dirty lines for the kernel to write back
        self.synchronize()
        return True

    def free_bytes(self) -> int | None:
        return int(torch.cuda.mem_get_info(self.target)[0]) if self._cuda else None

    def meter(self) -> Meter | None:
        if self.target.type == "cpu":
            return HostMeter(self.is_callers)
        return CudaMeter(self.target) if self._cuda and len(self._awaited) == 1 else None

    def release_spare_memory(self) -> bool:
        if not self._cuda:
            return False
        cached = torch.cuda.memory_reserved(self.target) - torch.cuda.memory_allocated(self.target)
        if is_large := bool(cached > _SPARE_SHARE * (self.free_bytes() or 0)):
            torch.cuda.empty_cache()
        return is_large

    def release(self) -> None:
        self._awaited = [self.target]  # the GPUs that `synchronize` waits for
        super().release()
        if self.asynchronous:
            backend = torch.cuda if self._cuda else torch.mps
            backend.empty_cache()
            self.synchronize = backend.synchronize  # type: ignore[method-assign]


def first_vector_call() -> None:
    """Call MKL once on one thread. In 2024.2, racing first calls may pick a less exact routine.

    https://github.com/pytorch/pytorch/issues/188792
    """
    torch.ones(1, device="cpu").tanh()


def _pci_address(device: Any) -> str | None:
    gpu = torch.cuda.get_device_properties(device)
    if not hasattr(gpu, "pci_bus_id"):  # in older releases
        return None
    return pci_address(gpu.pci_domain_id, gpu.pci_bus_id, gpu.pci_device_id)


def _cudnn_version() -> tuple[int | str | None, list[str]]:
    """The version if it has cuDNN, and warnings. Most kernels do without cuDNN."""
    try:
        return torch.backends.cudnn.version(), []
    except RuntimeError as error:
        return "unusable", [f"convolutions and attention may fail: {error}"]


def _set_math(tier: str) -> None:
    # These older switches work in every release, and mixing them with `fp32_precision` raises.
    torch.set_float32_matmul_precision({"f32": "highest", "tf32": "high", "bf16": "medium"}[tier])
    torch.backends.cudnn.allow_tf32 = tier != "f32"
    # bf16 and f16 workloads accumulate in float32.
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
