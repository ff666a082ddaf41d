"""Arguments and results that are nested in tuples, lists, dicts and JAX's own pytrees."""

import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lanekit.model.errors import UsageError, WrongResult

_DEEPEST = 100  # which leaves room on Python's stack for `mapped`
_FLATTEN = "Put the arrays in a flat tuple, list or dict"


class BadNesting(UsageError):
    """Raised for containers that contain themselves, or are too deep to walk."""


class Named(dict[str, Any]):
    """Results whose keys are their full names, with no path added."""


def leaves(tree: Any, path: str, outer: tuple[int, ...] = ()) -> dict[str, Any]:
    """The items that are not containers or None, by path, such as out[0]['mean']."""
    outer = _entered(tree, path, outer)
    if pytrees := _pytrees_with(tree):
        return _pytree_leaves(pytrees, tree, path, outer)
    if not isinstance(tree, tuple | list | Mapping):
        return {} if tree is None else {path: tree}
    by_path: dict[str, Any] = {}
    for key, item in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
        name = str(key) if isinstance(tree, Named) else f"{path}[{key!r}]"
        by_path |= leaves(item, name, outer)
    return by_path


def _pytree_leaves(pytrees: Any, tree: Any, path: str, outer: tuple[int, ...]) -> dict[str, Any]:
    """Flatten one level at a time, since JAX would follow a cycle until the stack overflows."""
    if pytrees.all_leaves([tree]):
        return {path: tree}
    by_path: dict[str, Any] = {}
    visits = itertools.count()  # the first is to `tree` itself
    for keys, item in pytrees.tree_flatten_with_path(tree, lambda _: next(visits) > 0)[0]:
        name = path + pytrees.keystr(keys)
        by_path |= _pytree_leaves(pytrees, item, name, _entered(item, name, outer))
    return by_path


def _entered(tree: Any, path: str, outer: tuple[int, ...]) -> tuple[int, ...]:
    """`outer`, the ids of the containers around `tree`, with that of `tree`."""
    if id(tree) in outer:
        raise BadNesting(f"{path} leads back to a container that holds it. {_FLATTEN}")
    if len(outer) > _DEEPEST:
        raise BadNesting(f"{path[:40]}... is nested more than {_DEEPEST} deep. {_FLATTEN}")
    return (*outer, id(tree))


def mapped(tree: Any, change: Callable[[Any], Any]) -> Any:
    """The same nest with each leaf changed. A container in which nothing changes is kept."""
    if pytrees := _pytrees_with(tree):
        return pytrees.tree_map(change, tree)
    if not isinstance(tree, tuple | list | Mapping):
        return tree if tree is None else change(tree)
    before = list(tree.values() if isinstance(tree, Mapping) else tree)
    after = [mapped(item, change) for item in before]
    if all(new is old for new, old in zip(after, before)):
        return tree
    if isinstance(tree, Mapping):
        return dict(zip(tree, after))
    return tree._make(after) if hasattr(tree, "_make") else type(tree)(after)


def _pytrees_with(tree: Any) -> Any:
    """jax.tree_util, if `tree` is of a class that was registered there, as a Flax model's is."""
    pytrees = sys.modules.get("jax.tree_util")
    if pytrees is None or tree is None or isinstance(tree, tuple | list | dict):
        return None
    return None if pytrees.all_leaves([tree]) else pytrees


def by_name(result: Any, names: Sequence[str]) -> list[Any] | None:
    """The outputs of a result, in the order of `names`. None if it is nested in another way.

    Names are paths, or else plain words, for which a tuple in their order or a dict will do.
    """
    try:
        by_path = leaves(result, "out")
    except BadNesting as error:
        raise WrongResult(f"the result cannot be judged: {error}") from None
    if by_path.keys() == set(names):
        return [by_path[name] for name in names]
    if not all(name.isidentifier() for name in names):
        return None
    if isinstance(result, Mapping) and result.keys() == set(names):
        return [result[name] for name in names]
    if len(names) == 1:
        return [result]
    return list(result) if isinstance(result, tuple | list) and len(result) == len(names) else None
