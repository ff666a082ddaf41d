"""The rules that the page shares with Python. The tests in page/ run them in a browser."""

import ast
import re

import pytest

from collate.render.javascript import shared_source, translate
from support.programs import ROOT

PAGE = ROOT / "collate/render/page"


def test_the_page_defines_all_that_the_shared_rules_call():
    """A name that is missing would fail only when a filter first reached its branch."""
    used, defined = set(), set()
    for node in ast.walk(ast.parse(shared_source())):
        match node:
            case ast.Name(name, ast.Load()) | ast.Call(ast.Attribute(attr=name)):
                used.add(name)
            case ast.Name(name) | ast.arg(name) | ast.FunctionDef(name) | ast.ClassDef(name):
                defined.add(name)
    translated = set(re.findall(r"\w+", translate(shared_source())))  # without the annotations
    provided = re.findall(r"\w+(?= = |: |, \w+ \} = | \} = )", (PAGE / "python.js").read_text())
    provided += re.findall(r"const (\w+)", (PAGE / "shared.js").read_text())
    assert used & translated <= defined | set(provided)


@pytest.mark.parametrize(
    "source",
    [
        "x = items[-1]",
        "x = items[1:3]",
        "x = a // b",
        "x = f'{ratio:.3f}'",
        "x = sorted(items, reverse=True)",
        "x = {a, b}",
        "x += 1",
        "def f(x=1): return x",
        "class A:\n  x: int = 1",
        "class A:\n  def f(self): return 1",
    ],
)
def test_python_that_would_mean_something_else_there_is_refused(source):
    with pytest.raises(NotImplementedError, match="the page cannot run this"):
        translate(source)
