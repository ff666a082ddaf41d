"""The process-wide state of torch.compile, which a kernel on any device may use.

Nothing here imports Dynamo, which takes seconds. Until something else has, there is no state.
"""

import contextlib
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

from lanekit.model.undo import Undo

_FRAMES = "torch._dynamo.convert_frame"
_CONFIGS = ("torch._dynamo.config", "torch._inductor.config")
_LIMITS = ("cache_size_limit", "accumulated_cache_size_limit")  # names that every release knows


def compilations() -> int:
    """A count that changes with each compilation."""
    if (frames := sys.modules.get(_FRAMES)) is None:
        return 0
    # `unique_graphs` misses compilations without a graph, and the frame counter restarts on reset.
    graphs = sys.modules["torch._dynamo.utils"].counters.get("stats", {}).get("unique_graphs", 0)
    return int(graphs + sum(getattr(frames, "FRAME_COMPILE_COUNTER", {}).values()))


def has_graph_pool() -> bool:
    """Whether compiled functions keep their tensors in the one pool that CUDA graphs share."""
    trees = sys.modules.get("torch._inductor.cudagraph_trees")
    containers = getattr(getattr(trees, "local", None), "tree_manager_containers", {})
    return any(container.tree_manager is not None for container in containers.values())


def configuration() -> list[str]:
    """What differs from the defaults. Compiling may change this too."""
    texts = (sys.modules[name].codegen_config() for name in _CONFIGS if name in sys.modules)
    return [text for text in texts if text]


def forget() -> None:
    """Reset Dynamo, or it would compile a second size as dynamic, and a ninth not at all."""
    if _FRAMES in sys.modules:
        sys.modules["torch._dynamo"].reset()


@contextlib.contextmanager
def earlier_sizes_set_aside() -> Iterator[None]:
    """Like `forget`, but temporary, for a caller's process whose compiled code must be kept."""
    if _FRAMES not in sys.modules:
        yield
        return
    config, before = sys.modules[_CONFIGS[0]], _versions()
    used = max(before.values(), default=0)
    limits = {name: getattr(config, name) + used for name in _LIMITS}
    pgo: Any = sys.modules.get("torch._dynamo.pgo")
    try:
        with config.patch(limits), contextlib.ExitStack() as stack:
            if hasattr(pgo, "_CODE_STATE"):  # the sizes seen so far; older releases hide them
                stack.callback(setattr, pgo, "_CODE_STATE", pgo._CODE_STATE)
                pgo._CODE_STATE = None
            yield
    finally:
        for code, count in _versions().items():
            # Don't let our compilations use up the limit, or the caller's next size runs eagerly.
            if count > before.get(code, 0) and count >= config.cache_size_limit:
                sys.modules["torch._dynamo.eval_frame"].reset_code(code)


@contextlib.contextmanager
def nothing_compiled() -> Iterator[None]:
    """A compiled function runs eagerly on arguments that none of its graphs takes.

    A graph for each layout would take seconds, use up the limit, and make later strides dynamic.
    """
    stance = getattr(sys.modules.get("torch._dynamo.eval_frame"), "_stance", None)
    if stance is None:  # an older release has no stances, and compiles
        with earlier_sizes_set_aside():
            yield
    elif stance.stance == "force_eager":
        yield
    else:
        with sys.modules["torch"].compiler.set_stance("eager_on_recompile"):
            yield


def keep_settings(undo: Undo) -> None:
    """Save the Dynamo settings that a check changes, so that `undo` restores them."""
    undo.keep_attributes(sys.modules.get(_CONFIGS[0]), *_LIMITS)
    undo.keep_attributes(sys.modules.get("torch._functorch.config"), "donated_buffer")
    undo.keep_attributes(sys.modules.get("torch._dynamo.eval_frame"), "_stance")
    undo.keep_attributes(sys.modules.get("torch._dynamo.pgo"), "_CODE_STATE")


def _versions() -> dict[CodeType, int]:
    """How many compiled versions each function has."""
    entries_of = sys.modules["torch._dynamo.eval_frame"]._debug_get_cache_entry_list
    codes = (reference() for reference in sys.modules[_FRAMES].input_codes.seen)
    return {code: len(entries_of(code)) for code in codes if code}
