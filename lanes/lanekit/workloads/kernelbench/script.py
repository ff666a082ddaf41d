"""A problem's or a solution's file, and the sizes that it sets at its top level."""

import ast
import importlib.util
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from lanekit.model.dtypes import DTYPES
from lanekit.model.lazy import deferred
from lanekit.model.trees import mapped

torch = deferred("torch")

_UNREADABLE = "{} cannot be read as Python ({}). Mend it, and save it as UTF-8"


class Script:
    """Read once, so that an edit cannot fall between a digest and a run."""

    def __init__(self, path: Path, dtype: str | None = None) -> None:
        self.path, self.dtype = path, dtype
        try:
            self.text = importlib.util.decode_source(path.read_bytes())
            self._tree = ast.parse(self.text, path.name)
        except (SyntaxError, ValueError) as error:
            raise ValueError(_UNREADABLE.format(path.name, error)) from None

    def names(self) -> list[str]:
        return list(dict.fromkeys(name for node in self._tree.body for name in _bound_by(node)))

    def plain_names(self) -> list[str]:
        """Those whose last value is written out, and not computed from another name."""
        plain: dict[str, bool] = {}
        for node in self._tree.body:
            parts = ast.walk(getattr(node, "value", None) or node)
            is_plain = not any(isinstance(part, ast.Name) for part in parts)
            plain |= dict.fromkeys(_bound_by(node), is_plain)
        return [name for name, is_plain in plain.items() if is_plain]

    def as_problem(self, settings: Mapping[str, Any]) -> ModuleType:
        """Its folder is on the path briefly, or a solution of its name could be taken for it."""
        sys.path.append(str(self.path.parent))
        try:
            module = self.run("versus_problem", settings)
        finally:
            sys.path.remove(str(self.path.parent))
        for name in ("get_inputs", "get_init_inputs") if self.dtype else ():
            setattr(module, name, partial(self._cast_result, getattr(module, name)))
        return module

    def cast(self, value: Any) -> Any:
        """A module, in place, or a floating-point tensor, in the dtype that was asked for."""
        if not self.dtype:
            return value
        dtype = getattr(torch, DTYPES[self.dtype].full_name)
        if isinstance(value, torch.nn.Module):
            value.to(dtype=dtype)  # a solution's own `to` may return nothing
        return value.to(dtype) if torch.is_tensor(value) and value.is_floating_point() else value

    def _cast_result(self, function: Callable[[], Any]) -> Any:
        return mapped(list(function()), self.cast)

    def run(
        self,
        module_name: str,
        settings: Mapping[str, Any],
        inherited: Mapping[str, Any] | None = None,
        only_where: Mapping[str, Any] | None = None,
    ) -> ModuleType:
        """Import the file, overriding each name in `settings` right after the file assigns it.

        With `only_where`, a name is overridden only if the file assigned the value given there.
        """
        body = []
        for node in self._tree.body:
            body.append(node)
            for name in filter(settings.__contains__, _bound_by(node)):
                change = f"{name} = {settings[name]!r}"
                if only_where is not None:
                    change = f"if repr({name}) == {repr(only_where[name])!r}: {change}"
                body += ast.parse(change).body
        code = compile(ast.Module(body, []), str(self.path), "exec", dont_inherit=True)
        # Triton and TorchScript find a function's source through its module.
        module = sys.modules[module_name] = ModuleType(module_name)
        vars(module).update(inherited or {}, __file__=str(self.path))
        exec(code, vars(module))
        return module


def _bound_by(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.Assign):
        targets = node.targets
    elif isinstance(node, ast.AnnAssign) and node.value:
        targets = [node.target]
    else:
        return []
    names = (part for target in targets for part in ast.walk(target) if isinstance(part, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]
