"""Moving values in and out of JAX's arrays."""

import sys
from typing import Any

from lanekit.model.errors import BadReference
from lanekit.model.lazy import Array, deferred, np

jax = deferred("jax")
WITHOUT_X64 = {"i64": "i32", "u64": "u32"}


def is_jax(value: object) -> bool:
    return "jax" in sys.modules and isinstance(value, jax.Array)


def to_jax(host: Array, place: Any = None) -> Any:
    """A copy, for on a CPU the array might otherwise be the host's own memory."""
    values = np.array(host)
    narrow = values.view(jax.numpy.bfloat16) if values.dtype == np.uint16 else values
    return jax.device_put(narrow, place).block_until_ready()


def has_x64() -> bool:
    """Whether a JAX has been imported that can run a reference in float64."""
    return hasattr(sys.modules.get("jax"), "enable_x64")


def require_x64() -> None:
    if not hasattr(jax, "enable_x64"):
        raise BadReference(f"jax {jax.__version__} is too old for a reference; pip install -U jax")


def to_jax_reference(host: Array, place: Any = None) -> Any:
    """float64 stays so, whatever the process has set. A TPU has none."""
    if host.dtype != np.float64:
        return to_jax(host, place)
    require_x64()
    with jax.enable_x64(True):
        return to_jax(host, jax.devices("cpu")[0] if jax.default_backend() == "tpu" else place)


def from_jax(array: Any) -> Array:
    """A copy, in the form that `encode` gives."""
    values = np.array(array, order="C")
    return values.view(np.uint16) if values.dtype == jax.numpy.bfloat16 else values
