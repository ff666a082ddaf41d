"""As much of pytest as the GPU tests use, since PyTorch's images lack it. cases.py runs them."""

import contextlib
import importlib
import math
import os
import pkgutil
import re
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock


class Skipped(BaseException):
    pass


def skip(reason="", **_):
    raise Skipped(reason)


def fail(reason=""):
    raise AssertionError(reason)


def importorskip(name, **_):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        raise Skipped(f"needs {name}") from None


@dataclass
class Mark:
    name: str
    args: tuple = ()
    keywords: dict = field(default_factory=dict)

    def __call__(self, *args, **keywords):
        if len(args) == 1 and callable(test := args[0]) and not keywords:
            test.pytestmark = [*getattr(test, "pytestmark", ()), self]
            return test
        return Mark(self.name, args, keywords)


_MARKS = ("parametrize", "skipif", "filterwarnings", "gpu")
mark = SimpleNamespace(**{name: Mark(name) for name in _MARKS})


class param:
    def __init__(self, *values, marks=(), id=None):
        self.values, self.marks = values, [marks] if isinstance(marks, Mark) else marks


def fixture(function=None, *, scope="function", autouse=False):
    """Whatever its scope, it is made anew for each test."""
    if function is None:
        return lambda function: fixture(function, autouse=autouse)
    function.is_autouse = autouse
    return function


@contextlib.contextmanager
def raises(kind, match=""):
    caught = SimpleNamespace()
    try:
        yield caught
    except kind as error:
        caught.value = error
        assert re.search(match, str(error)), f"{str(error)!r} does not match {match!r}"
    else:
        fail(f"did not raise {kind}")


@dataclass(eq=False)
class approx:
    """Of one number."""

    expected: float
    rel: float | None = None
    abs: float | None = None

    def __eq__(self, other):
        rel = self.rel if self.rel is not None else 1e-6 if self.abs is None else 0
        margin = max(rel * math.fabs(self.expected), self.abs or 1e-12)
        return other is not None and math.fabs(other - self.expected) <= margin


class MonkeyPatch(contextlib.ExitStack):
    @classmethod
    def context(cls):
        return cls()

    def setattr(self, *arguments):
        if isinstance(arguments[0], str):
            owner, _, name = arguments[0].rpartition(".")
            arguments = pkgutil.resolve_name(owner), name, arguments[1]
        self.enter_context(mock.patch.object(*arguments))

    def setitem(self, mapping, key, value):
        self.delitem(mapping, key)
        mapping[key] = value

    def delitem(self, mapping, key, raising=False):
        if key in mapping:
            self.callback(mapping.__setitem__, key, mapping.pop(key))
        else:
            self.callback(mapping.pop, key, None)

    def setenv(self, name, value):
        self.setitem(os.environ, name, value)

    def delenv(self, name, raising=False):
        self.delitem(os.environ, name)

    def chdir(self, folder):
        self.callback(os.chdir, os.getcwd())
        os.chdir(folder)
