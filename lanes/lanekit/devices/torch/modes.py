"""The mode that a module is checked in, and the buffers that it updates there.

A module keeps its mode unless it draws random numbers in it. Then it is put into eval mode, but for
the parts that keep running statistics. That rule gives modules of different structure the same
meaning. If one flag governs both dropout and statistics in any of them, all go into eval mode.
"""

import contextlib
import pickle
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from lanekit.devices.arrays import framework_named, is_operand
from lanekit.devices.torch.modules import attributes_kept, module_of, modules_in, weights_of
from lanekit.devices.torch.tensors import torch
from lanekit.host.quiet import quietly
from lanekit.model.fatal import suppress_unless_fatal
from lanekit.model.lazy import deferred, np
from lanekit.model.undo import Undo

_draws = deferred("lanekit.devices.torch.draws")
Arguments = Callable[[], Sequence[Any]]  # makes a fresh copy for each run
_EVAL = "training", False


@dataclass(frozen=True)
class Mode:
    # The parts, of the reference and of kernels, that keep their mode. None if all do.
    kept: Sequence[Any] | None = None
    state: Sequence[str] = ()  # the reference's buffers that a call may update
    # Those of them that a kernel need not update, with their values after one call.
    counts: Mapping[str, int] = field(default_factory=dict)
    note: str | None = None  # says where eval mode was forced
    backward: bool = False

    @contextlib.contextmanager
    def applied_to(self, parts: Iterable[Any]) -> Iterator[None]:
        kept = set(map(id, self.kept or ()))
        with Undo() as undo:
            for part in () if self.kept is None else parts:
                if part.training and id(part) not in kept:
                    # cuDNN's RNNs have no backward pass in eval mode, which only stops dropout.
                    switch = ("dropout", 0.0) if self.backward and _is_rnn(part) else _EVAL
                    undo.keep_attributes(part, switch[0])
                    setattr(part, *switch)
            yield


@dataclass(frozen=True)
class _Run:
    is_random: bool
    updated: set[int]  # the ids of the parts whose own buffers changed
    counts: Mapping[int, int]  # by the id of a norm's count of batches, its new value


def _is_rnn(part: Any) -> bool:
    """One of torch's own, since another `forward` may read the mode too."""
    nn = torch.nn
    return type(part).forward in (nn.RNN.forward, nn.LSTM.forward, nn.GRU.forward)


def mode_for(reference: Any, kernels: Sequence[Any], arguments: Arguments, backward: bool) -> Mode:
    """Found by running them. Statistics are kept beside dropout only for known `kernels`."""
    module = module_of(reference)
    if module is None or not any(part.training for part in module.modules()):
        return Mode()
    given = _run(reference, arguments, Mode())
    if given.is_random:  # a first call may have initialised something
        given = _run(reference, arguments, Mode())
    names = {id(tensor): name for name, tensor in weights_of(module).items()}
    owned = {id(x) for p in module.modules() if id(p) in given.updated for x in p.buffers(False)}
    state = [name for key, name in names.items() if key in owned]
    counts = {name: given.counts[key] for key, name in names.items() if key in given.counts}
    if not given.is_random:
        return Mode(None, state, counts)
    note = "The module is random in training mode, so it ran in eval mode"
    if state and kernels:
        needed = [_needed_to_update(side, arguments) for side in (reference, *kernels)]
        if None not in needed:
            kept = [part for parts in needed for part in parts or ()]
            kinds = dict.fromkeys(type(part).__name__ for part in needed[0] or ())
            return Mode(
                kept, state, counts, f"{note}, but for each {' and '.join(kinds)}.", backward
            )
    return Mode((), note=f"{note}.", backward=backward)


def _needed_to_update(function: Any, arguments: Arguments) -> list[Any] | None:
    """The parts that must be training for its buffers to be updated. None if those are random."""
    if not any(part.training for part in parts_of(function)):
        return []
    updated = _run(function, arguments, Mode()).updated
    needed = [part for part in parts_of(function) if updated & set(map(id, part.modules()))]
    for kind in dict.fromkeys(map(type, needed)):
        others = [part for part in needed if type(part) is not kind]
        if _run(function, arguments, Mode(others)).updated == updated:
            needed = others
    return None if _run(function, arguments, Mode(needed)).is_random else needed


def parts_of(function: Any) -> list[Any]:
    module = module_of(function)
    return modules_in([function, module])


def _run(function: Any, arguments: Arguments, mode: Mode) -> _Run:
    """Watch the generators, since two results may well be equal if a layer is rarely dropped."""
    parts = parts_of(function)
    with Undo() as undo, attributes_kept(parts), mode.applied_to(parts):
        held = [(p, *named) for p in parts for named in p.named_buffers(recurse=False)]
        before = [(part, name, x, x.data) for part, name, x in held if is_operand(x)]
        for *_, buffer, old in before:
            undo.append(partial(setattr, buffer, "data", old))
            buffer.data = old.clone()
        states, draws = _other_generators(), _draws.Draws(undo)
        with (
            suppress_unless_fatal("a module"),  # the checks report it
            quietly(),
            framework_named("torch").precision(wide=False),
            draws,
        ):
            function(*arguments())
        updated, counts = set(), {}
        for part, name, buffer, old in before:
            if _differs(getattr(part, name, None), old):
                updated.add(id(part))
                # A norm reads its count only if it has no momentum.
                if name == "num_batches_tracked" and getattr(part, "momentum", None) is not None:
                    counts[id(buffer)] = int(getattr(part, name))
        return _Run(draws.has_drawn or _other_generators() != states, updated, counts)


def _differs(now: Any, before: Any) -> bool:
    """A buffer that changes its form is a cache, and no statistic."""
    if not torch.is_tensor(now) or (now.shape, now.dtype) != (before.shape, before.dtype):
        return False
    return not bool(((now == before) | (now.isnan() & before.isnan())).all())


def _other_generators() -> bytes:
    return pickle.dumps([random.getstate(), np.random.get_state()])


def mismatch(kernel: Any, reference: Any, mode: Mode) -> str | None:
    """A hint, if they run in different modes and that may matter."""
    sides = [[p for p in parts_of(side) if _reads_mode(p)] for side in (kernel, reference)]
    with replace(mode, backward=False).applied_to(sides[0] + sides[1]):
        in_kernel, in_reference = ({part.training for part in parts} for parts in sides)
    if True in in_kernel and True not in in_reference:
        other = ", and the reference is in eval mode" if in_reference else ""
        return f"The kernel is in training mode, as a new module is{other}; try its .eval()."
    if mode.kept is None and in_reference and in_kernel and in_kernel != in_reference:
        return (
            "The reference has parts in training mode, as a new module does, and the kernel's "
            "modes differ; call .train() or .eval() on both."
        )
    return None


def _reads_mode(part: Any) -> bool:
    """Whether a method of its class names `training`."""
    kinds = (kind for kind in type(part).__mro__ if kind is not torch.nn.Module)
    codes = (getattr(method, "__code__", None) for kind in kinds for method in vars(kind).values())
    return any("training" in code.co_names for code in codes if code)
