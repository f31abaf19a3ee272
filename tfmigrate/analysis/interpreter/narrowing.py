"""Where a test has shown that a name or an attribute is not None, or is no tensor."""

from __future__ import annotations

import ast
from collections.abc import Callable

from tfmigrate.analysis.interpreter.values import TENSORS, Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import position

_PYTHONS = frozenset({"bool", "int", "float", "str", "list", "tuple", "dict"})
# Given a test, a subject and what the test gave: whether that rules some kinds out for the subject.
_Excludes = Callable[[ast.expr, ast.expr, bool], bool]


def narrowed(module: Module, node: ast.Name | ast.Attribute, value: Value) -> Value:
    for kinds, excludes in ((frozenset({Kind.NONE}), _excludes_none), (TENSORS, _excludes_tensors)):
        if value.kinds & kinds and value.kinds - kinds and _is_tested(module, node, excludes):
            value = value.but(kinds=value.kinds - kinds)
    return value


def _is_tested(module: Module, node: ast.expr, excludes: _Excludes) -> bool:
    inner: ast.AST = node
    for outer in (*module.enclosing(node), None):
        if isinstance(inner, ast.stmt):
            block = module.block(inner)
            for earlier in reversed(block[: block.index(inner)]):
                if excludes is _excludes_none and _ends_none(earlier, node):
                    return True
                if _stores(earlier, node):
                    return False
        if outer is None:
            break
        if _guards(outer, inner, node, excludes):
            return True
        if isinstance(outer, ast.For | ast.While) and _stores(outer, node):
            break
        inner = outer
    return False


def _guards(outer: ast.AST, inner: ast.AST, subject: ast.expr, excludes: _Excludes) -> bool:
    """`inner` runs only where a test of `outer` has ruled None, or a tensor, out."""
    match outer:
        case ast.If(test, body) if inner is not test:
            return _rules_out(test, subject, inner in body, excludes)
        case ast.IfExp(test, body) if inner is not test:
            return _rules_out(test, subject, inner is body, excludes)
        case ast.BoolOp(operator, parts):
            earlier = [part for part in parts if position(part) < position(inner)]
            return any(_rules_out(part, subject, isinstance(operator, ast.And), excludes) for part in earlier)
    return False


def _ends_none(statement: ast.stmt, subject: ast.expr) -> bool:
    """`if x is None:` leaves, or ends by giving `x` what a call makes."""
    if not isinstance(statement, ast.If) or statement.orelse:
        return False
    if not _rules_out(statement.test, subject, False, _excludes_none):
        return False
    match statement.body[-1]:
        case ast.Assign([target], ast.Call() | ast.List() | ast.Dict()):
            return _is_same(target, subject)
    return flow.leaves(statement.body)


def _rules_out(test: ast.expr, subject: ast.expr, holds: bool, excludes: _Excludes) -> bool:
    return any(excludes(part, subject, truth) for part, truth in flow.implied(test, holds))


def _excludes_none(test: ast.expr, subject: ast.expr, holds: bool) -> bool:
    match test:
        case ast.Compare(left, [ast.Is() | ast.IsNot() as operator], [ast.Constant(None)]):
            return isinstance(operator, ast.IsNot) == holds and _is_same(left, subject)
    return holds and _is_same(test, subject)


def _excludes_tensors(test: ast.expr, subject: ast.expr, holds: bool) -> bool:
    match test:
        case ast.Call(ast.Name("isinstance"), [asked, types]):
            names = {getattr(own, "id", None) for own in getattr(types, "elts", [types])}
            return holds and names <= _PYTHONS and _is_same(asked, subject)
    return False


def _stores(statement: ast.AST, subject: ast.expr) -> bool:
    targets = (node for node in flow.walk_own(statement) if isinstance(getattr(node, "ctx", None), ast.Store))
    return any(_is_same(target, subject) for target in targets)


def _is_same(a: ast.AST, b: ast.AST) -> bool:
    if isinstance(a, ast.Attribute) and isinstance(b, ast.Attribute):
        return a.attr == b.attr and _is_same(a.value, b.value)
    return isinstance(a, ast.Name) and isinstance(b, ast.Name) and a.id == b.id
