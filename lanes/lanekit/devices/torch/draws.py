"""Noticing that torch code draws random numbers."""

from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lanekit.model.undo import Undo


class Draws(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Watches this thread alone. `undo` rewinds the generators that it drew from."""

    def __init__(self, undo: Undo) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._undo, self.has_drawn = undo, False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled under this, and importing Dynamo takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        # Attention has that tag even without dropout, so the generators decide.
        given = [x for x in (*args, *kwargs.values()) if isinstance(x, torch.Generator)]
        generators = given or [torch.default_generator, *torch.cuda.default_generators]
        states = [generator.get_state() for generator in generators]
        result = func(*args, **kwargs)
        for generator, state in zip(generators, states):
            if not torch.equal(generator.get_state(), state):
                self.has_drawn = True
                self._undo.append(partial(generator.set_state, state))
        return result
