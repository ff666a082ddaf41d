"""Builds a solution with other weights, so that a constructor that repacks them sees those."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lanekit.devices.torch.modules import watching_calls
from lanekit.devices.torch.tensors import torch


@dataclass(frozen=True)
class _Registered:
    """A parameter or buffer. `path` is empty if the finished module does not keep it."""

    path: str
    name: str
    tensor: Any


# Tests of whether a solution's tensor is a problem's weight of the same size, most reliable first.
_MATCHERS: list[Callable[[_Registered, _Registered], bool]] = [
    lambda new, weight: new.path == weight.path,
    lambda new, weight: new.name == weight.name and _holds(new.tensor, weight.tensor),
    lambda new, weight: _is_alike(new.tensor, weight.tensor),
    lambda new, weight: _holds(new.tensor, weight.tensor),
]


class Builder:
    """Random weights are recognised by value, and uniform ones by their order of registration."""

    def __init__(self, build: Callable[[], Any], weights: Mapping[str, Any]) -> None:
        self._build = build
        self._given = {name: tensor.detach() for name, tensor in weights.items()}
        self._uniform = [
            _Registered(name, name.rpartition(".")[2], tensor)
            for name, tensor in weights.items()
            if tensor.min() == tensor.max()
        ]
        self._places: dict[str, int] | None = None  # each uniform weight's index in that order

    def build(self) -> Any:
        with _registrations(lambda tensor: None) as registered:
            module = self._build()
        if self._places is None:
            self._places = self._find_places(module, registered)
        return module

    def build_around(self, changed: Mapping[str, Any]) -> Any:
        """Build it, overwriting each tensor as soon as it holds one of the changed weights."""
        if self._places is None:
            self.build()
        places = self._places or {}
        uniform = {weight.path for weight in self._uniform}

        def offer(tensor: Any) -> None:
            for name, values in changed.items() if torch.is_tensor(tensor) else ():
                place = places.get(name, len(registered))
                is_there = place < len(registered) and _shares_memory(tensor, registered[place][1])
                if (is_there or name not in uniform) and _holds(tensor, self._given[name]):
                    tensor.detach().copy_(values.reshape(tensor.shape))

        with _registrations(offer) as registered, watching_calls(lambda _, result: offer(result)):
            return self._build()

    def _find_places(self, module: Any, registered: list[tuple[str, Any]]) -> dict[str, int]:
        kept = [*module.named_parameters(), *module.named_buffers()]
        paths = {id(tensor): path for path, tensor in kept}
        left = {
            place: _Registered(paths.get(id(tensor), ""), name, tensor)
            for place, (name, tensor) in enumerate(registered)
        }
        places: dict[str, int] = {}
        for matches in _MATCHERS:
            for original in (weight for weight in self._uniform if weight.path not in places):
                for place, new in left.items():
                    if new.tensor.numel() == original.tensor.numel() and matches(new, original):
                        places[original.path] = place
                        del left[place]
                        break
        return places


def _is_dense(tensor: Any) -> bool:
    is_plain = tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_quantized)
    return is_plain and not torch.nn.parameter.is_lazy(tensor)


def _holds(tensor: Any, given: Any) -> bool:
    if not _is_dense(tensor) or (tensor.numel(), tensor.dtype) != (given.numel(), given.dtype):
        return False
    return bool(torch.equal(tensor.detach().to(given.device).reshape(given.shape), given))


def _is_alike(tensor: Any, given: Any) -> bool:
    return type(tensor) is type(given) and _holds(tensor, given)


def _shares_memory(tensor: Any, other: Any) -> bool:
    return _is_dense(tensor) and _is_dense(other) and tensor.data_ptr() == other.data_ptr()


@contextlib.contextmanager
def _registrations(notify: Callable[[Any], None]) -> Iterator[list[tuple[str, Any]]]:
    """The name and tensor of each parameter and buffer that any module is given, in order."""
    registered: list[tuple[str, Any]] = []

    def hook(module: Any, name: str, tensor: Any) -> None:
        if tensor is not None and _is_dense(tensor):
            registered.append((name, tensor))
            notify(tensor)

    hooks = torch.nn.modules.module
    with (
        hooks.register_module_parameter_registration_hook(hook),
        hooks.register_module_buffer_registration_hook(hook),
    ):
        yield registered
