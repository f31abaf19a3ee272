"""Give values to names, attributes and items."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts, operators, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Names, Walker, merge
from tfmigrate.analysis.program import flow


def assign(w: Walker, target: ast.expr, value: Value, source: ast.AST | None = None) -> None:
    match target:
        case ast.Name(name):
            if name in w.frame.scope.declared:
                w.note(facts.Write, target, None, value)
            w.frame.names[name] = value.but(partial=False) if value.partial else value
        case ast.Starred(inner):
            assign(w, inner, values.container(Kind.LIST, value))
        case ast.Tuple(parts) | ast.List(parts):
            if source and _is_one_tensor(w, source, value):
                w.use(source, value, "iterate")
            for part, item in operators.unpacked(value, parts):
                assign(w, part, item)
        case ast.Attribute(holder):
            w.note(facts.Write, target, w.evaluate(holder), value)
        case ast.Subscript(holder, index):
            container = w.evaluate(holder)
            w.use(index, w.evaluate(index), "python")
            operators.grow(w, holder, value)
            w.note(facts.Write, target, container, value)


def _is_one_tensor(w: Walker, source: ast.AST, value: Value) -> bool:
    """And not the several results of an op or a layer."""
    if not value.only(values.TENSORS) or value.guessed:
        return False
    return value.from_shape or (w.observed(source) or values.NOTHING).only(values.TENSORS)


def augment(w: Walker, node: ast.AugAssign) -> None:
    before, right = w.evaluate(node.target), w.evaluate(node.value)
    becomes_a_tensor = before.only(Kind.ARRAY) and before.fresh and right.is_tensor
    if before.may_be(values.MUTABLE) and not becomes_a_tensor:
        w.note(facts.Write, node.target, before, right)
    if before.may_be(Kind.LIST, Kind.DICT, Kind.SET) and right.item:
        operators.grow(w, node.target, right.item)
    result = operators.binary(w, node, type(node.op).__name__, (node.target, before), (node.value, right))
    assign(w, node.target, result.but(fresh=before.fresh, made_at=before.made_at))


def defined(w: Walker, node: ast.AST) -> Value:
    """The function that a `def` or a `lambda` makes."""
    ref = w.module.index.opened_by[node].ref
    return values.of(Kind.FUNCTION, refs=frozenset({ref}), closure=w.frame, fresh=True)


def may_have_skipped(w: Walker, before: Names) -> None:
    """The code since `before` need not have run, and with it any `:=`."""
    if before != w.frame.names:
        w.frame.names = merge(w.frame.names, before)


def staged(value: Value) -> Value:
    """AutoGraph turns the Python numbers that tensor control flow sets into tensors."""
    if value.items:
        return values.sequence(Kind.TUPLE, map(staged, value.items)).but(kinds=value.kinds, fresh=value.fresh)
    if value.may_be(values.NUMBERS, Kind.STR):
        return value.but(staged=True, constant=values.NOT_CONSTANT)
    return value


def stage(names: Names, changed: set[str]) -> None:
    for name in changed & names.keys():
        names[name] = staged(names[name])


def recall(w: Walker, node: ast.stmt, changed: set[str]) -> None:
    """Names that a branch or a loop changes may have been bound before the walk began."""
    missing = changed - w.frame.names.keys()
    if w.frame.whole or not missing:
        return
    for name in sorted(missing & flow.bound_before(w.module, node)):
        mentions = [part for part in flow.walk_own(node) if isinstance(part, ast.Name) and part.id == name]
        if name in flow.needs([node]):
            mentions = [part for part in mentions if isinstance(part.ctx, ast.Load)] or mentions
        if mentions:
            w.frame.names[name] = w.evaluate(mentions[0])
