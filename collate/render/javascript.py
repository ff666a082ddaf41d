"""Python's rules for winners and headlines, translated for the HTML page.

The page's filters can leave any set of workloads and contenders, so their verdicts cannot be
worked out in advance. It runs these modules instead of a second copy of their rules.

Only plain Python is translated, and other syntax raises. page/python.js has the built-ins. Beyond
that, use arithmetic and `==` only on numbers and text, `in` only on lists, no negative index, and
no keyword but `sorted`'s key. A class is an enum, or a dataclass without methods or defaults.
"""

import ast
import inspect
import json
from collections.abc import Iterable

from collate.analysis import losses, ranking, winner
from collate.render import headline
from lanekit.model import intervals

_OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Lt: "<", ast.LtE: "<=",
    ast.Gt: ">", ast.GtE: ">=", ast.Eq: "===", ast.NotEq: "!==", ast.Is: "===", ast.IsNot: "!==",
}  # fmt: skip


def shared_source() -> str:
    modules = map(inspect.getsource, (losses, winner, ranking, headline))
    return "\n".join([inspect.getsource(intervals.verdict), *modules])


def translate(source: str) -> str:
    return _block(ast.parse(source).body)


def _block(statements: list[ast.stmt]) -> str:
    return "\n".join(map(_statement, statements))


def _statement(node: ast.stmt) -> str:
    match node:
        case ast.Import() | ast.ImportFrom() | ast.Expr(ast.Constant()):
            return ""
        case ast.ClassDef(name, [], body=body) if all(map(_is_field_or_docstring, body)):
            fields = [_js(line.target) for line in body if isinstance(line, ast.AnnAssign)]
            return f"var {name} = dataclass({json.dumps(fields)});"
        case ast.ClassDef(name, [_, ast.Name("Enum")], body=body):
            members = (line for line in body if isinstance(line, ast.Assign))
            pairs = (f"{_js(member.targets[0])}: {_js(member.value)}" for member in members)
            return f"var {name} = {{ {', '.join(pairs)} }};"
        case ast.FunctionDef(name, ast.arguments(args=parameters, defaults=[]), body, []):
            return f"function {name}({_list(parameters)}) {{\n{_block(body)}\n}}"
        case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
            declared = "" if isinstance(target, ast.Subscript) else "var "
            return f"{declared}{_js(target)} = {_js(value)};"
        case ast.If(test, body, otherwise):
            return f"if (bool({_js(test)})) {{\n{_block(body)}\n}} else {{ {_block(otherwise)} }}"
        case ast.For(target, values, body, []):
            return f"for (var {_js(target)} of {_js(values)}) {{\n{_block(body)}\n}}"
        case ast.Return(ast.expr() as value):
            return f"return {_js(value)};"
        case ast.Expr(value):
            return f"{_js(value)};"
    raise NotImplementedError(f"the page cannot run this: {ast.unparse(node)}")


def _js(node: ast.AST) -> str:
    match node:
        case ast.Constant(value):
            return json.dumps(value)
        case ast.Name(name) | ast.arg(name):
            return name
        case ast.Attribute(owner, name):
            return f"{_js(owner)}.{name}"
        case ast.Subscript(owner, ast.Slice(ast.Constant(start), None, None)):
            return f"{_js(owner)}.slice({start!r})"
        case ast.Subscript(owner, ast.Name() | ast.Constant() as key):
            return f"{_js(owner)}[{_js(key)}]"
        case ast.List(items) | ast.Tuple(items):
            return f"[{_list(items)}]"
        case ast.Starred(items):
            return f"...{_js(items)}"
        case ast.Dict(keys, values) if all(keys):
            return f"({{ {', '.join(f'{_js(k)}: {_js(v)}' for k, v in zip(keys, values) if k)} }})"
        case ast.JoinedStr(parts):
            return f"[{_list(parts)}].join('')"
        case ast.FormattedValue(part, -1, None):
            return _js(part)
        case ast.Call(ast.Attribute(owner, name), arguments, []) if _js(owner) != "math":
            return f"METHODS.{name}({_list([owner, *arguments])})"
        case ast.Call(function, arguments, [] | [ast.keyword("key")] as keywords):
            return f"{_js(function)}({_list([*arguments, *(key.value for key in keywords)])})"
        case ast.Lambda(ast.arguments(args=parameters, defaults=[]), body):
            return f"(({_list(parameters)}) => {_js(body)})"
        case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops):
            text = f"$.push({_js(item)});"
            for loop in reversed(loops):
                tests = "".join(f"if (bool({_js(test)})) " for test in loop.ifs)
                text = f"for (const {_js(loop.target)} of {_js(loop.iter)}) {tests}{text}"
            return f"(($) => {{ {text} return $; }})([])"
        case ast.IfExp(test, chosen, otherwise):
            return f"(bool({_js(test)}) ? {_js(chosen)} : {_js(otherwise)})"
        case ast.BoolOp(operator, operands):
            return f"{type(operator).__name__}({', '.join(f'() => {_js(x)}' for x in operands)})"
        case ast.UnaryOp(ast.Not() | ast.USub() as operator, operand):
            return f"(!bool({_js(operand)}))" if type(operator) is ast.Not else f"(-{_js(operand)})"
        case ast.Compare(item, [ast.In() | ast.NotIn() as operator], [items]):
            return f"({'!' * (type(operator) is ast.NotIn)}{_js(items)}.includes({_js(item)}))"
        case ast.Compare(left, operators, rest):
            links = zip([left, *rest], operators, rest)
            return f"({' && '.join(f'{_js(a)} {_js(op)} {_js(b)}' for a, op, b in links)})"
        case ast.BinOp(left, operator, right):
            return f"({_js(left)} {_js(operator)} {_js(right)})"
        case _ if type(node) in _OPERATORS:
            return _OPERATORS[type(node)]
    raise NotImplementedError(f"the page cannot run this: {ast.dump(node)}")


def _is_field_or_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) or (isinstance(node, ast.AnnAssign) and not node.value)


def _list(nodes: Iterable[ast.AST]) -> str:
    return ", ".join(map(_js, nodes))
