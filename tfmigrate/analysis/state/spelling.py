"""See through the ways of writing one thing: keywords, the order of a comparison, and a name that is set just once."""

from __future__ import annotations

import ast

from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import position
from tfmigrate.analysis.state import lifetime

_MIRRORED: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.Eq: ast.Eq, ast.NotEq: ast.NotEq, ast.Lt: ast.Gt, ast.Gt: ast.Lt, ast.LtE: ast.GtE, ast.GtE: ast.LtE,
}  # fmt: skip


def arguments(call: ast.Call, *parameters: str) -> dict[str, ast.expr] | None:
    """By the names of a library function's parameters. None if there are more than it has, or some are unpacked."""
    is_unpacked = any(isinstance(given, ast.Starred) for given in call.args) or not all(
        k.arg for k in call.keywords
    )
    if is_unpacked or len(call.args) > len(parameters):
        return None
    return dict(zip(parameters, call.args, strict=False)) | {str(k.arg): k.value for k in call.keywords}


def in_order(call: ast.AST, *parameters: str) -> list[ast.expr] | None:
    """The arguments of a call that gives just these, by position or by keyword."""
    given = arguments(call, *parameters) if isinstance(call, ast.Call) else None
    return [given[name] for name in parameters] if given and given.keys() == set(parameters) else None


def comparisons(node: ast.AST, operator: type[ast.cmpop]) -> list[tuple[ast.expr, ast.expr]]:
    """Each way of reading a comparison as `left <operator> right`."""
    match node:
        case ast.Compare(left, [own], [right]):
            return [(left, right)] * isinstance(own, operator) + [(right, left)] * (
                _MIRRORED.get(type(own)) is operator
            )
    return []


def size(module: Module, node: ast.expr) -> tuple[ast.Name, int] | None:
    """The tensor and the axis of `x.shape[axis]` or `len(x)`, or of a name for one."""
    match meaning(module, node):
        case ast.Subscript(ast.Attribute(ast.Name() as tensor, "shape"), axis):
            number = flow.whole_number(axis)
            return None if number is None else (tensor, number)
        case ast.Call(ast.Name("len"), [ast.Name() as tensor], []) if not module.scope_of(node).lookup("len"):
            return tensor, 0
    return None


def meaning(module: Module, node: ast.expr) -> ast.expr:
    """What a local name stands for, where computing that again at the name would give the same."""
    scope = module.scope_of(node).host
    if (
        not isinstance(node, ast.Name)
        or scope.lookup(node.id) is not scope
        or len(scope.bindings[node.id]) != 1
    ):
        return node
    (binding,) = scope.bindings[node.id]
    given = lifetime.assigned(module, binding)
    if given is None or not flow.dominates(module, module.statement(binding), module.statement(node)):
        return node
    later = (other for name in flow.reads(given) for other in scope.bindings.get(name, ()))
    return node if any(position(other) > position(binding) for other in later) else meaning(module, given)
