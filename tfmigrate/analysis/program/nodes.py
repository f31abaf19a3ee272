"""What a node of `ast` tells by itself: its kind, its name and where it stands."""

from __future__ import annotations

import ast
from collections.abc import Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Loop = ast.For | ast.While
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def is_mangled(name: str) -> bool:
    """Within a class, Python puts the class's name in front of it."""
    return name.startswith("__") and not name.endswith("__")


def last_word(node: ast.AST | None) -> str:
    """Of a name or a dotted name; empty for anything else."""
    return getattr(node, "attr", None) or getattr(node, "id", "")


def root_name(node: ast.AST) -> str:
    """The name at the start of a chain of attributes, items and calls."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", "")


def own_expressions(statement: ast.AST) -> Iterator[ast.expr]:
    """Outer ones first, and none of the statements inside it."""
    for child in ast.iter_child_nodes(statement):
        if isinstance(child, ast.expr):
            yield child
        if not isinstance(child, ast.stmt):
            yield from own_expressions(child)


def position(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 1), getattr(node, "col_offset", 0)


def first_line(statement: ast.AST) -> int:
    """That of its first decorator, if it has one."""
    return min(position(node)[0] for node in (statement, *getattr(statement, "decorator_list", ())))


def end_position(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "end_lineno", 1), getattr(node, "end_col_offset", 0)
