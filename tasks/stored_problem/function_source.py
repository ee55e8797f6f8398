"""One function's own code, cut out of its file, without comments, docstrings or text literals."""

from __future__ import annotations

import ast
import copy
import dis
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

Definition = ast.FunctionDef | ast.Lambda
_parsed = lru_cache(32)(ast.parse)


def definition_of(code: CodeType, file_text: str) -> Definition | None:
    """Less its decorators, annotations and defaults, which were evaluated when the file ran."""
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
    found.decorator_list, found.args.defaults = [], []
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
