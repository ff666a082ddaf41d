"""Seeing the torch calls that some code makes."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from lanekit.devices.torch.tensors import torch


def watching_calls(notify: Callable[[Any, Any], object]) -> AbstractContextManager[Any]:
    """In this thread, `notify` gets each call's arguments and its result."""

    class Watching(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = func(*args, **(kwargs or {}))
            notify((args, kwargs), result)
            return result

    return Watching()
