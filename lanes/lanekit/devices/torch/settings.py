"""PyTorch's process-wide switches that change what a kernel computes, or how fast."""

import contextlib
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from lanekit.host.source import package_version
from lanekit.model.digests import short_digest
from lanekit.model.lazy import deferred

torch = deferred("torch")

_CACHE = "TORCHINDUCTOR_CACHE_DIR"
_SWITCHES = (
    "get_num_threads", "get_num_interop_threads", "get_default_dtype", "get_default_device",
    "get_float32_matmul_precision", "is_grad_enabled", "is_inference_mode_enabled",
    "is_anomaly_enabled", "is_autocast_enabled", "is_autocast_cpu_enabled",
    "are_deterministic_algorithms_enabled",
    "_C._len_torch_function_stack", "_C._len_torch_dispatch_stack",
    "backends.fp32_precision", "backends.opt_einsum.enabled",
    "backends.mkldnn.enabled", "backends.mkldnn.deterministic",
    "backends.mkldnn.matmul.fp32_precision", "backends.mkldnn.conv.fp32_precision",
    "backends.cudnn.enabled", "backends.cudnn.benchmark", "backends.cudnn.deterministic",
    "backends.cudnn.allow_tf32", "backends.cudnn.conv.fp32_precision",
    "backends.cuda.matmul.fp32_precision", "backends.cuda.matmul.allow_fp16_accumulation",
    "backends.cuda.matmul.allow_fp16_reduced_precision_reduction",
    "backends.cuda.matmul.allow_bf16_reduced_precision_reduction",
    "backends.cuda.flash_sdp_enabled", "backends.cuda.mem_efficient_sdp_enabled",
    "backends.cuda.math_sdp_enabled", "backends.cuda.cudnn_sdp_enabled",
    "backends.cuda.preferred_blas_library",
)  # fmt: skip


class Switch(NamedTuple):
    """One that lets float32 products round their operands, unless it is off."""

    read: Callable[[], Any]
    write: Callable[[Any], None]
    off: object

    def is_on(self) -> bool:
        return self.read() not in (self.off, "none")


def product_switches() -> list[Switch]:
    """In the order in which to set them, since each may also set later ones."""

    def switch(owner: Any, name: str, off: object) -> Switch:
        return Switch(partial(getattr, owner, name), partial(setattr, owner, name), off)

    backends, has_cuda, switches = torch.backends, torch.cuda.is_initialized(), []
    with contextlib.suppress(RuntimeError):  # the caller has set the newer ones against these
        torch.get_float32_matmul_precision(), backends.cudnn.allow_tf32
        matmul = torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
        switches += [Switch(*matmul, "highest")]
        switches += [switch(backends.cudnn, "allow_tf32", False)] if has_cuda else []
    if hasattr(backends, "fp32_precision"):
        cudnn, mkldnn = backends.cudnn, backends.mkldnn
        owners = [backends, *([cudnn, cudnn.conv, cudnn.rnn] if has_cuda else [])]
        owners += [backends.cuda.matmul, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
        switches += [switch(owner, "fp32_precision", "ieee") for owner in owners]
    return switches


def restorer(switches: Sequence[Switch]) -> Callable[[], None]:
    """A function that puts them back as they are now."""
    values = [switch.read() for switch in switches]

    def restore() -> None:
        for switch, value in zip(switches, values):
            with contextlib.suppress(RuntimeError):  # it cannot be read while others disagree
                if switch.read() == value:
                    continue
            switch.write(value)

    return restore


@contextlib.contextmanager
def exact_products() -> Iterator[None]:
    """With float32 meaning float32."""
    switches = product_switches()
    with contextlib.ExitStack() as stack:
        if any(switch.is_on() for switch in switches):
            stack.callback(restorer(switches))
            for switch in filter(Switch.is_on, switches):
                switch.write(switch.off)
        yield


def keep_tuning_apart() -> None:
    """Give this build its own Inductor cache, as tuning is keyed only by GPU and Triton."""
    switches = {k: v for k, v in sorted(os.environ.items()) if k.startswith("TORCHINDUCTOR_")}
    base = switches.pop(_CACHE, None) or tempfile.gettempdir()
    build = (torch.version.__file__, torch.version.git_version, package_version("torch"), switches)
    digest = short_digest(repr((build, torch.get_num_threads())))
    os.environ[_CACHE] = os.path.join(base, f"torchinductor_{os.getuid()}_{digest}")


def process_settings() -> dict[str, object]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some are deprecated
        return {name: _value_of(name) for name in _SWITCHES}


def _value_of(name: str) -> object:
    try:
        value = attrgetter(name)(torch)
        return value() if callable(value) else value
    except (AttributeError, RuntimeError):  # this release lacks it, or two switches disagree
        return None
