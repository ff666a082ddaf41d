"""PyTorch's process-wide switches that change what a kernel computes, or how fast."""

import os
import tempfile
import warnings
from operator import attrgetter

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
