"""One function's own code, cut out of its file, without comments, docstrings or text literals."""

from __future__ import annotations

import ast
import copy
import dis
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import CodeType, LazyImportType, ModuleType
from typing import Any

from socc.tasks.masking import is_secret_name

Definition = ast.FunctionDef | ast.Lambda
_parsed = lru_cache(32)(ast.parse)


def definition_of(code: CodeType, file_text: str) -> Definition | None:
    """Less its decorators, types and defaults, which were evaluated when the file ran."""
    spans = [
        ((line, column), (last_line, last_column))
        for line, last_line, column, last_column in code.co_positions()
        if line and last_line and column is not None and last_column and (line, column) != (last_line, 0)
    ]
    found: Any = None
    for node in ast.walk(_parsed(file_text)):  # outer ones first
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            found = node if first_line == code.co_firstlineno else found
        elif isinstance(node, ast.Lambda) and (code.co_name, code.co_firstlineno) == (
            "<lambda>",
            node.lineno,
        ):
            body: Any = node.body
            begin, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
            found = node if any(begin <= a and b <= end for a, b in spans) and _holds(node, spans) else found
    if found is None:
        return None
    found = copy.deepcopy(found)
    found.decorator_list, found.type_params, found.args.defaults = [], [], []
    found.args.kw_defaults = [None] * len(found.args.kwonlyargs)
    for part in ast.walk(found):
        if isinstance(part, ast.arg):
            part.annotation = None
        elif isinstance(part, ast.FunctionDef):
            part.returns = None
            part.body = [line for line in part.body if not _is_comment(line)] or [ast.Pass()]
    result: Definition = found
    return result


def _holds(node: Any, spans: list[Any]) -> bool:
    begin, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return all(begin <= first and last <= end for first, last in spans)


def _is_comment(line: ast.stmt) -> bool:
    return isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)


class LiftTexts(ast.NodeTransformer):
    """Puts a name in the place of each text literal."""

    def __init__(self, name_for: Callable[[str], str]) -> None:
        self.name_for = name_for

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if isinstance(node.value, bytes):
            text = ast.Name(self.name_for(node.value.decode("latin-1")))
            return ast.Call(ast.Attribute(text, "encode"), [ast.Constant("latin-1")], [])
        return ast.Name(self.name_for(node.value)) if isinstance(node.value, str) else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        node.values = [
            ast.FormattedValue(self.visit(part), -1) if isinstance(part, ast.Constant) else self.visit(part)
            for part in node.values
        ]
        return node

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        return node  # a name there would be a capture


def referent(node: ast.AST, namespace: Mapping[str, Any]) -> Any:
    """What a name such as scipy.special.ndtr stands for, as far as it leads through modules; else None."""
    with suppress(Exception):
        match node:
            case ast.Name(name):
                found = namespace.get(name)
                return found.resolve() if type(found) is LazyImportType else found
            case ast.Attribute(owner, name) if isinstance(module := referent(owner, namespace), ModuleType):
                return getattr(module, name)
    return None


def secret_literals(tree: ast.AST, namespace: Mapping[str, Any]) -> Iterator[str]:
    """The texts that the code spells under a name such as `password`."""
    for node in ast.walk(tree):
        for name, value in _bindings(node, namespace):
            if value and is_secret_name(name):
                yield from _literals(value)


def _bindings(node: ast.AST, namespace: Mapping[str, Any]) -> Iterator[tuple[object, ast.AST | None]]:
    """Each name that the node gives to an expression."""
    match node:
        case ast.keyword(name, value):
            yield name, value
        case ast.Assign(targets, value):
            yield from (pair for target in targets for pair in _assigned(target, value))
        case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr():
            yield from _assigned(node.target, node.value)
        case ast.Compare(left, _, [right]):
            yield from (
                (_name(one), other)
                for one, other in ((left, right), (right, left))
                if not isinstance(one, ast.Constant)
            )
        case ast.Dict(keys, values):
            yield from zip(map(_name, keys), values, strict=True)
        case ast.arguments():
            yield from zip(
                (at.arg for at in reversed(node.posonlyargs + node.args)),
                reversed(node.defaults),
                strict=False,
            )
            yield from zip((at.arg for at in node.kwonlyargs), node.kw_defaults, strict=True)
        case ast.Call(function, arguments):
            with suppress(TypeError, ValueError):  # it has no signature, or is unknown until the code runs
                yield from zip(
                    inspect.signature(referent(function, namespace)).parameters, arguments, strict=False
                )
            if len(arguments) == 2 and isinstance(arguments[0], ast.Constant):  # as in get("password", "…")
                yield arguments[0].value, arguments[1]


def _assigned(target: ast.AST, value: ast.AST | None) -> Iterator[tuple[object, ast.AST | None]]:
    if isinstance(target, ast.Tuple | ast.List):
        items = getattr(value, "elts", [])
        for number, part in enumerate(target.elts):
            yield from _assigned(part, items[number] if len(items) == len(target.elts) else value)
    else:
        yield _name(target), value


def _name(node: ast.AST | None) -> object:
    match node:
        case ast.Name(name) | ast.Attribute(_, name):
            return name
        case ast.Constant(key) | ast.Subscript(_, ast.Constant(key)):
            return key
    return None


def _literals(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes) and node.value:
        yield node.value.decode("latin-1") if isinstance(node.value, bytes) else node.value
    for part in [node.value] if isinstance(node, ast.Subscript) else ast.iter_child_nodes(node):
        yield from _literals(part)


def global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from global_names(inner)


def imports(tree: ast.AST) -> set[str]:
    """The top-level packages that the code imports; "" for its own."""
    names = [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)):
        names.append("" if node.level else node.module or "")
    return {name.partition(".")[0] for name in names}
