"""Which device `--device` means to PyTorch, and why it cannot use a GPU that is there."""

import warnings
from typing import Any

from lanekit.host import gpus
from lanekit.model.errors import Unavailable
from lanekit.model.lazy import deferred

torch = deferred("torch")

_NAMES = {"metal": "mps", "rocm": "cuda", "hip": "cuda"}
_NO_CODE = ("no kernel image", "invalid device function")  # as CUDA and HIP put it
_REMEDY = (
    "Install a build for it (pytorch.org/get-started), "
    "or use a Python that has one, as in `make versus PYTHON=...`"
)


def choose(request: str) -> tuple[Any, list[str]]:
    """The device, and warnings."""
    counts, complaint = _device_counts()
    name, _, number = request.lower().partition(":")
    name, is_auto = _NAMES.get(name, name), name == "auto"
    if name in ("auto", "cuda") and not counts["cuda"]:
        gpus.refuse_if_busy("torch", complaint)
    present = [backend for backend, count in counts.items() if count]
    name = present[0] if is_auto else name
    if not (number or "0").isdigit() or (index := int(number or 0)) >= counts.get(name, 0):
        gpu = gpus.installed_gpu() if counts.get(name) == 0 and present == ["cpu"] else None
        why = f"; {_why_unused(gpu, complaint)}" if gpu else ""
        if name == "cuda" and not (gpu or torch.version.cuda or torch.version.hip):
            why = "; for a GPU, install a build for it (pytorch.org/get-started)"
        raise Unavailable(
            f"torch {torch.__version__} has no device {request!r} here. "
            f"Use --device {' or '.join(present)}{why}"
        )
    if name == "cuda":
        return _gpu_that_runs_kernels(torch.device(name, index), is_auto)
    if is_auto and name == "cpu" and (gpu := gpus.installed_gpu()):
        return torch.device(name), [gpus.cpu_warning(gpu.name, _why_unused(gpu, complaint))]
    return torch.device(name), []


def _device_counts() -> tuple[dict[str, int], str]:
    """Device counts by type, best type first, and any warning that torch gave."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        counts = {
            "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
            "mps": int(torch.backends.mps.is_available()),
            "cpu": 1,
        }
    return counts, " ".join(str(caught[0].message).split()) if caught else ""


def _gpu_that_runs_kernels(device: Any, is_auto: bool) -> tuple[Any, list[str]]:
    """torch counts GPUs that are busy, and those that this build has no code for."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they repeat the error at length
            torch.cuda.set_device(device)
            torch.ones(1, device=device)
            torch.cuda.synchronize()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        gpus.refuse_if_busy("torch", cause)
        if not any(words in cause for words in _NO_CODE):
            raise Unavailable(
                f"torch cannot open {device} ({cause}). Check its driver, or use --device cpu"
            ) from None
        name = torch.cuda.get_device_name(device)
        why = f"torch {torch.__version__} has no code for that GPU. {_REMEDY}"
        if not is_auto:
            raise Unavailable(f"cannot use the {name}: {why}") from None
        return torch.device("cpu"), [gpus.cpu_warning(name, why)]
    return device, []


def _why_unused(gpu: gpus.InstalledGpu, complaint: str) -> str:
    build = f"torch {torch.__version__}"
    if gpu.vendor == gpus.APPLE:
        return f"{build} has no MPS here. Use an arm64 Python and a recent macOS"
    if gpu.vendor == gpus.AMD and not torch.version.hip:
        return f"{build} is not built for ROCm. {_REMEDY}"
    if gpu.vendor == gpus.NVIDIA and not torch.version.cuda:
        return f"{build} is not built for CUDA. {_REMEDY}"
    if gpu.newest_cuda and gpu.newest_cuda[0] < int(torch.version.cuda.partition(".")[0]):
        newest = ".".join(map(str, gpu.newest_cuda))
        return (
            f"{build} needs CUDA {torch.version.cuda}, and the driver stops at {newest}. {_REMEDY}"
        )
    said = f" ({complaint[:200]})" if complaint else ""
    return f"{build} finds no GPU{said}. Check the driver, and your access to its files in /dev"
