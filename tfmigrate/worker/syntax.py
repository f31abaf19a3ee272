"""The pieces of syntax that probes are made of."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

PROBE_NAME = "__tfmigrate__"


def probe_call(method: str, *args: Any) -> ast.Call:
    """The expression `__tfmigrate__.method(*args)`."""
    function = ast.Attribute(ast.Name(PROBE_NAME, ast.Load()), method, ast.Load())
    return ast.Call(function, [arg if isinstance(arg, ast.expr) else ast.Constant(arg) for arg in args], [])


def within(context: ast.expr, body: list[ast.stmt]) -> ast.stmt:
    return at(ast.With([ast.withitem(context)], body), body[0])


def break_unless(test: ast.expr, anchor: ast.stmt) -> ast.stmt:
    return at(ast.If(ast.UnaryOp(ast.Not(), test), [ast.Break()], []), anchor)


def at(statement: ast.stmt, anchor: ast.stmt) -> ast.stmt:
    ast.copy_location(statement, anchor)
    return statement


def blocks(tree: ast.AST) -> Iterator[list[ast.stmt]]:
    for node in list(ast.walk(tree)):
        for field in ("body", "orelse", "finalbody"):
            block = getattr(node, field, None)
            if isinstance(block, list) and block:
                yield block
