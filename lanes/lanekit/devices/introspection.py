"""What a function's result depends on: its code, and the values and helpers that it uses."""

import ast
import contextlib
import dis
import functools
import gc
import inspect
import linecache
import sysconfig
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cache
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from lanekit.devices.arrays import FRAMEWORKS, dtype_of, is_array, to_host

_INSTALLED = ("/site-packages/", "/dist-packages/")
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice)
_MOST_HELD = 100_000  # objects; one of a library may lead to the whole process


def used_by(root: Any) -> Iterator[Any]:
    """`root`, and all that can be reached from it without entering a library."""
    seen: dict[int, Any] = {}
    home, waiting = _package_of(root), [root]
    while waiting:
        value = waiting.pop()
        if isinstance(value, _PLAIN):
            yield value
        elif id(value) not in seen:
            seen[id(value)] = value  # keep a reference, so that its id is not reused
            yield value
            waiting += reversed(_parts(value, home))


def held_by(root: Any) -> Iterator[Any]:
    """The arrays that `root` keeps alive, also inside caches and libraries' objects."""
    seen: dict[int, Any] = {}
    waiting = deque([root])  # the nearest first
    while waiting and len(seen) < _MOST_HELD:
        value = waiting.popleft()
        if type(value) not in _PLAIN and id(value) not in seen:
            seen[id(value)] = value
            if _is_an_array(value):
                yield value
            waiting += _referents(value)


def _is_an_array(value: Any) -> bool:
    with contextlib.suppress(Exception):  # a proxy may raise when it is asked for its class
        return is_array(value)
    return False


def _referents(value: Any) -> list[Any]:
    kind = type(value)
    if kind is FunctionType:
        if _is_users(value, ""):
            return [*_named_in(value, ""), vars(value)]
        return [value.__closure__, value.__defaults__, vars(value)]
    if issubclass(kind, type):
        return [dict(vars(base)) for base in value.__mro__ if _is_users(base, "")]
    module = str(getattr(kind, "__module__", ""))
    is_ours = module.partition(".")[0] in ("lanekit", "collate", "versus")
    if issubclass(kind, ModuleType | FrameType) or (is_ours and not module.endswith(".kernel")):
        return []
    if kind is dict and "__builtins__" in value:  # a module's globals
        return []
    if _is_an_array(value):
        return [getattr(value, "grad", None)] if getattr(value, "is_leaf", False) else []
    return gc.get_referents(value)


def definition_of(root: Any) -> str:
    """Text that identifies what `root` computes, regardless of its comments or its file."""
    home = _package_of(root)
    return "\n".join(_text_of(value, home) for value in used_by(root))


def code_of(root: Any) -> str:
    """Like `definition_of`, but without arrays' contents, which are arbitrary in a workspace."""
    home = _package_of(root)
    return "\n".join(
        f"{tuple(part.shape)} {part.dtype}" if is_array(part) else _text_of(part, home)
        for part in used_by(root)
    )


def _package_of(value: Any) -> str:
    """A function's package, which counts as user code even if installed, unless a framework."""
    package = str(getattr(value, "__module__", "")).partition(".")[0]
    return package if isinstance(value, FunctionType) and package not in FRAMEWORKS else ""


@cache
def _standard_library() -> str:
    return sysconfig.get_path("stdlib")


def _is_users(value: Any, home: str) -> bool:
    module = value if isinstance(value, ModuleType) else inspect.getmodule(value)
    if isinstance(value, FunctionType):
        file = value.__code__.co_filename
    else:
        file = vars(module).get("__file__", "") if module else ""
    if module and module.__name__.partition(".")[0] in (home, "__main__"):
        return True
    if not file or file.startswith((_standard_library(), "<frozen")):
        return False
    return not any(part in file for part in (*_INSTALLED, "/lanekit/"))


def _parts(value: Any, home: str) -> list[Any]:
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, Mapping):
        return [part for pair in value.items() for part in pair]
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, ModuleType) or is_array(value):
        return []
    if isinstance(value, FunctionType) and _is_users(value, home):
        return _named_in(value, home)
    if isinstance(value, type):
        methods = (vars(base).values() for base in value.__mro__ if _is_users(base, home))
        functions = (getattr(item, "__func__", item) for items in methods for item in items)
        return [function for function in functions if isinstance(function, FunctionType)]
    attributes = getattr(value, "__dict__", {})
    if "__wrapped__" in attributes:  # set by a decorator or by torch.compile
        return [attributes["__wrapped__"]]
    if _is_users(type(value), home) or type(value).__name__.endswith("Namespace"):
        return [type(value), {k: v for k, v in attributes.items() if not k.startswith("_")}]
    return []


def _named_in(function: FunctionType, home: str) -> list[Any]:
    names = list(dict.fromkeys(_names(function.__code__)))
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # the cell is not assigned yet
            values.append(cell.cell_contents)
    for module in [v for v in values if isinstance(v, ModuleType) and _is_users(v, home)]:
        values += [vars(module)[name] for name in names if name in vars(module)]
    return [*values, function.__defaults__, function.__kwdefaults__]


def _names(code: CodeType) -> list[str]:
    """Sorted, because their order differs between versions of Python."""
    inner = (name for c in code.co_consts if isinstance(c, CodeType) for name in _names(c))
    return sorted({*code.co_names, *inner})


def _text_of(value: Any, home: str) -> str:
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, FunctionType) and _is_users(value, home):
        return _statements_of(value.__code__)
    if is_array(value):
        content = zlib.crc32(to_host(value).tobytes()) if dtype_of(value) else ""
        return f"{tuple(value.shape)} {value.dtype} {content}"
    if isinstance(value, set | frozenset):
        return repr(sorted(item for item in map(repr, value) if " at 0x" not in item))
    if isinstance(value, ModuleType) or callable(value):
        return str(getattr(value, "__name__", type(value).__name__))
    is_value = type(value).__module__.partition(".")[0] in FRAMEWORKS  # a scalar or a dtype
    return str(value) if is_value and " at 0x" not in str(value) else type(value).__name__


class _Targets(ast.NodeTransformer):
    """Turns tuple targets into lists, as only Python 3.10 unparses `a, b = ...` in brackets."""

    def visit_Tuple(self, node: ast.Tuple) -> ast.AST:
        self.generic_visit(node)
        return ast.List(node.elts, node.ctx) if isinstance(node.ctx, ast.Store) else node


def _statements_of(code: CodeType) -> str:
    """Its parameters and statements, or where there is no source, its bytecode."""
    try:
        nodes = ast.walk(_Targets().visit(ast.parse("".join(linecache.getlines(code.co_filename)))))
    except (SyntaxError, ValueError):
        nodes = iter(())
    texts = []
    for node in nodes:
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
            texts.append(ast.unparse(node))
        elif isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            if first == code.co_firstlineno:
                body = node.body[ast.get_docstring(node) is not None :]
                texts += [*code.co_varnames[: code.co_argcount], *map(ast.unparse, body)]
    # Versions of Python differ in their spaces.
    return "".join(" ".join(texts).split(" ")) or _bytecode_of(code)


def _bytecode_of(code: CodeType) -> str:
    constants = [_bytecode_of(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
    return f"{code.co_code.hex()} {code.co_names} {constants}"


def packages_of(function: Any) -> set[str]:
    """The top-level packages that `function` refers to."""
    names = (
        value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        for value in used_by(function)
    )
    return {str(name).partition(".")[0] for name in names if name}


def imported_inside(root: Any) -> set[str]:
    """The modules that its own functions import when they run."""
    home = _package_of(root)
    codes = [
        f.__code__ for f in used_by(root) if isinstance(f, FunctionType) and _is_users(f, home)
    ]
    steps = (step for code in codes for step in dis.get_instructions(code))
    return {step.argval for step in steps if step.opname == "IMPORT_NAME"}


def frameworks_of(function: Any) -> set[str]:
    """The frameworks that `function` refers to."""
    return packages_of(function) & set(FRAMEWORKS)
