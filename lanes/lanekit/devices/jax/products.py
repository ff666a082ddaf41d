"""Which of JAX's float32 products round to TF32, or on a TPU to bfloat16."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax._src import core

from lanekit.devices.jax.precision import Intercepting
from lanekit.devices.products import ProductWatcher

_PRODUCTS = ("dot_general", "conv_general_dilated", "ragged_dot_general")
_TIERS = {"gpu": "tf32", "tpu": "bf16"}


def watcher() -> ProductWatcher | None:
    tier = _TIERS.get(jax.default_backend())
    return _Watcher(tier) if tier else None


class _Watcher(ProductWatcher):
    def __init__(self, tier: str) -> None:
        self.of_backend, self._precision = tier, jax.default_matmul_precision.value

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with (
            jax.default_matmul_precision(self._precision),
            jax.disable_jit(),
            core.take_current_trace() as parent,
            core.set_current_trace(_Twice(parent, self)),
        ):
            yield


class _Twice(Intercepting):
    def __init__(self, parent: Any, watcher: _Watcher) -> None:
        super().__init__(parent)
        self._watcher = watcher

    def evaluate(self, primitive: Any, args: Any, params: Any) -> Any:
        result, watcher = primitive.bind(*args, **params), self._watcher
        if primitive.name in _PRODUCTS and result.dtype == np.float32 and not watcher.tier:
            highest = (jax.lax.Precision.HIGHEST,) * 2
            exact = primitive.bind(*args, **{**params, "precision": highest})
            norms = (jax.numpy.linalg.norm(y.ravel()) for y in (result - exact, exact))
            watcher.note(float(jax.numpy.divide(*norms)), watcher.of_backend)
        return result
