"""Which weights probes may change: a solution that keeps a copy would not see the change."""

import sys
from typing import Any

from lanekit.automatic.arrays import is_array
from lanekit.automatic.source import used_by
from lanekit.calls.modules import counterparts, is_module, weights_of
from lanekit.devices.torch.tensors import torch


def weights_to_probe(kernel: Any, model: Any) -> set[str]:
    """By the names of the problem's `model`."""
    shared, theirs = counterparts(kernel, model), weights_of(model)
    if _may_keep_a_copy(kernel, shared) or _may_keep_a_copy(model, theirs):
        return set()
    # It may hold a single number as a float. Any other weight that it lacks, it has packed out of
    # sight, or else it counts on the ones or zeros that the weight starts as.
    lacking = {name: own for name, own in theirs.items() if name not in shared and own.numel() > 1}
    is_scripted = any(isinstance(part, torch.jit.ScriptModule) for part in kernel.modules())
    if lacking and (is_scripted or any(own.min() != own.max() for own in lacking.values())):
        return set()
    return {*shared, *lacking}


def _may_keep_a_copy(module: Any, weights: dict[str, Any]) -> bool:
    if getattr(sys.modules.get("torch._inductor.config"), "freezing", False):
        return True
    holders = [own for part in module.modules() for own in (part, *type(part).__mro__)]
    holders = [own for own in holders if is_module(own) or not own.__module__.startswith("torch")]
    roots = [value for own in (*holders, *weights.values()) for value in vars(own).values()]
    known = set(map(id, weights.values()))
    for value in used_by([*roots, *module.parameters(), *module.buffers()]):
        is_cache = hasattr(type(value), "cache_info") and value.cache_info().currsize
        if is_cache or (is_array(value) and id(value) not in known and _may_be_a_weight(value)):
            return True
    return False


def _may_be_a_weight(array: Any) -> bool:
    """A batch norm's count of batches is no copy of anything. Packed bytes may be."""
    return bool(array.ndim or "float" in str(array.dtype))
