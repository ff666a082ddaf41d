"""Which of tinygrad's devices to open, and which piece of hardware that is."""

from typing import Any

from lanekit.host import gpus
from lanekit.host.nvidia import cuda_uuid, uuid_text
from lanekit.model.lazy import deferred

tinygrad = deferred("tinygrad")

_ACCELERATORS = ("METAL", "AMD", "NV", "CUDA", "QCOM", "CL")  # in tinygrad's own order
_USUAL_BACKEND = {gpus.NVIDIA: "CUDA", gpus.AMD: "AMD", gpus.APPLE: "METAL"}
# These back ends bypass the vendor's runtime, and so ignore its environment variables.
_OWN_DRIVERS = {"NV": gpus.NVIDIA, "AMD": gpus.AMD}
_CPU_OPENCL = ("pthread", "cpu-")  # how PoCL's device names begin


def best_device() -> tuple[Any, list[str]]:
    """The device, and warnings."""
    causes = {}
    for backend in filter(_may_choose, _ACCELERATORS):
        try:
            device = tinygrad.Device[backend]
            if device.renderer and not is_cpu_opencl(device):
                break
        except Exception as error:
            causes[backend] = cause_of(error)
            gpus.refuse_if_busy("tinygrad", causes[backend])
    else:
        device = tinygrad.Device["CPU"]
    gpu = gpus.installed_gpu() if backend_of(device) in ("CL", "CPU") else None
    if gpu is None:
        return device, []
    backend = _USUAL_BACKEND[gpu.vendor]
    why = (
        f"tinygrad cannot open {backend} ({causes.get(backend, '')[:200]}). "
        "Install or update its driver and compiler"
    )
    if backend_of(device) == "CL":
        return device, [f"this measures an OpenCL device, for {why}, or use --device cl"]
    return device, [gpus.cpu_warning(gpu.name, why)]


def _may_choose(backend: str) -> bool:
    if backend == "NV":  # CUDA comes next, and takes the GPU that the user chose
        return gpus.selection(gpus.NVIDIA) is None
    return not (backend == "AMD" and gpus.is_hidden(gpus.AMD))


def ignored_selection(device: Any) -> list[str]:
    """A warning if the user chose a GPU in a way that this device knows nothing of."""
    backend = backend_of(device)
    chosen = gpus.selection(_OWN_DRIVERS.get(backend, ""))
    if chosen is None or chosen[1].split(",")[0] == str(index_of(device)):
        return []
    return [
        f"tinygrad's {backend} device ignores {'='.join(chosen)}, and has taken GPU "
        f"{index_of(device)}. Choose with --device {backend.lower()}:N"
    ]


def cause_of(error: BaseException) -> str:
    """tinygrad tries several ways to open a device, and raises a group of all their errors."""
    if inner := getattr(error, "exceptions", None):
        return "; ".join(dict.fromkeys(map(cause_of, inner)))
    return str(error).strip().partition("\n")[0] or type(error).__name__


def backend_of(device: Any) -> str:
    return str(device.device.partition(":")[0])


def index_of(device: Any) -> int:
    return int(device.device.partition(":")[2] or 0)


def is_cpu_opencl(device: Any) -> bool:
    return str(getattr(device, "device_name", "")).startswith(_CPU_OPENCL)


def identity_of(device: Any) -> str | None:
    """The device's identity, in the form that the torch device gives for the same GPU."""
    if backend_of(device) == "CUDA":
        return cuda_uuid(index_of(device))
    interface: Any = getattr(device, "iface", None)
    if hasattr(interface, "gpu_uuid"):
        return uuid_text(bytes(interface.gpu_uuid.uuid))
    if hasattr(interface, "pci_dev"):
        return str(getattr(interface.pci_dev, "pcibus", "")).partition(".")[0] or None
    if "location_id" in (properties := getattr(interface, "props", {})):
        bus, function = divmod(properties["location_id"], 256)
        return gpus.pci_address(properties.get("domain", 0), bus, function >> 3)
    return None
