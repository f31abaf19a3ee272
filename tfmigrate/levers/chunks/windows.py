"""The batches that a counting loop slices out of arrays, as in `x[i : i + size]`."""

from __future__ import annotations

import ast
import copy
from collections.abc import Mapping
from dataclasses import dataclass

from tfmigrate.analysis.program import flow


@dataclass(frozen=True)
class Windows:
    """Each slice has the same length in every iteration for which `end` is within its array."""

    end: str
    arrays: tuple[ast.expr, ...]
    parts: frozenset[ast.AST]  # the slices, and what their bounds are computed from


def of(loop: ast.For) -> Windows | None:
    counter, changing = ast.unparse(loop.target), flow.binds(loop)
    named: dict[str, ast.expr] = {}
    arrays: dict[str, ast.expr] = {}
    ends: set[str] = set()
    parts: set[ast.AST] = set()
    for statement in loop.body:
        if not isinstance(statement, ast.Assign):
            named = {name: value for name, value in named.items() if name not in flow.binds(statement)}
            continue
        for node in ast.walk(statement.value):
            match node:
                case ast.Subscript(array, ast.Slice(ast.expr() as lower, ast.expr() as upper, None) as cut):
                    end = _expanded(upper, named)
                    is_steady = _is_plain(array) and flow.reads(array).isdisjoint(changing)
                    if is_steady and _slides(_expanded(lower, named), end, counter, changing):
                        arrays[ast.unparse(array)] = array
                        ends.add(ast.unparse(end))
                        parts.update(ast.walk(cut))
        value = _expanded(statement.value, named)
        named = {name: old for name, old in named.items() if name not in flow.binds(statement)}
        match statement.targets:
            case [ast.Name(name)] if _is_arithmetic(value) and flow.reads(value) & changing == {counter}:
                named[name] = value
                parts.update(ast.walk(statement))
    return Windows(ends.pop(), tuple(arrays.values()), frozenset(parts)) if len(ends) == 1 else None


def _slides(lower: ast.expr, upper: ast.expr, counter: str, changing: set[str]) -> bool:
    """Both move up with the counter, a fixed distance apart."""
    for node in filter(_is_plain, ast.walk(upper)):
        size = ast.unparse(node)
        ends = {
            counter: [f"{counter} + {size}"],
            f"{counter} * {size}": [f"({counter} + 1) * {size}", f"{counter} * {size} + {size}"],
            f"{size} * {counter}": [f"{size} * ({counter} + 1)", f"{size} * {counter} + {size}"],
        }
        if ast.unparse(upper) in ends.get(ast.unparse(lower), ()) and flow.reads(node).isdisjoint(changing):
            return True
    return False


def _is_plain(node: ast.AST) -> bool:
    return (
        _is_plain(node.value)
        if isinstance(node, ast.Attribute)
        else isinstance(node, ast.Name | ast.Constant)
    )


def _is_arithmetic(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_arithmetic(node.left) and _is_arithmetic(node.right)
    return _is_plain(node)


def _expanded(node: ast.expr, named: Mapping[str, ast.expr]) -> ast.expr:
    if isinstance(node, ast.BinOp):
        node = copy.copy(node)
        node.left, node.right = _expanded(node.left, named), _expanded(node.right, named)
    return named.get(node.id, node) if isinstance(node, ast.Name) else node
