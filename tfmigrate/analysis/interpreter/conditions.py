"""Comparisons, `not`, `and`, `or` and conditional expressions."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import assignment, facts, operators, values
from tfmigrate.analysis.interpreter.operators import Operand
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Walker

# A library may return None on another run where it returned a string, a number or an object on this one.
_NEVER_NONE = values.CONTAINERS | {Kind.FUNCTION, Kind.ARRAY, Kind.TAPE, Kind.TENSOR_ARRAY}


def negation(w: Walker, node: ast.UnaryOp) -> Value:
    value = operators.test(w, node.operand)
    result = values.of(Kind.BOOL, origins=value.origins, staged=value.is_tensor, from_shape=value.from_shape)
    w.note(facts.Operation, node, "Not", (value,), result)
    return result.but(constant=not value.constant) if value.is_constant else result


def compare(w: Walker, node: ast.Compare) -> Value:
    operands = [(part, w.evaluate(part)) for part in (node.left, *node.comparators)]
    results = []
    for operator, left, right in zip(node.ops, operands, operands[1:], strict=False):
        name = type(operator).__name__
        if name in operators.COMPARISONS:
            results.append(operators.binary(w, node, name, left, right))
        else:
            results.append(_identity_or_membership(w, node, name, left, right))
    return values.join_all(results)


def _identity_or_membership(w: Walker, node: ast.Compare, name: str, left: Operand, right: Operand) -> Value:
    a, b = left[1], right[1]
    result = values.of(Kind.BOOL, origins=a.origins | b.origins)
    if name in ("Is", "IsNot") and b.constant is None:
        is_passed = w.module.origin(node) is None and a.kinds and not a.may_be(Kind.NONE)
        is_none = False if is_passed and not (w.at_top and a.path) else _is_none(a)
        if is_none is not None:
            result = result.but(constant=is_none == (name == "Is"))
    else:
        w.use(left[0], a, "python")
        w.use(right[0], b, "python")
    w.note(facts.Operation, node, name, (a, b), result)
    return result


def _is_none(value: Value) -> bool | None:
    """None where another run could answer otherwise."""
    if value.is_constant:
        return value.constant is None
    if value.fresh and not value.doubtful and value.only(_NEVER_NONE):
        return False
    return None


def boolean(w: Walker, node: ast.BoolOp) -> Value:
    is_and = isinstance(node.op, ast.And)
    operands: list[Value] = []
    skipped = dict(w.frame.names)
    with w.changed(guards=w.guards):
        for part in node.values:
            value = w.evaluate(part)
            if not operands:
                skipped = dict(w.frame.names)
            if part is not node.values[-1]:
                w.use(part, value, "test")
                if value.is_constant and bool(value.constant) == is_and:
                    continue
                if not is_and and value.kinds - {Kind.NONE}:
                    value = value.but(kinds=value.kinds - {Kind.NONE})
            operands.append(value)
            if value.is_constant:
                break
            w.guards = (*w.guards, facts.Guard(node, value.is_tensor))
    assignment.may_have_skipped(w, skipped)
    result, last = values.join_all(operands), operands[-1]
    is_decided = last.is_constant and bool(last.constant) != is_and
    if is_decided and result.only(Kind.BOOL):
        result = result.but(constant=last.constant)
    w.note(facts.Operation, node, type(node.op).__name__, tuple(operands), result)
    return result


def choice(w: Walker, node: ast.IfExp) -> Value:
    test = operators.test(w, node.test)
    if test.is_constant:
        return w.evaluate(node.body if test.constant else node.orelse)
    before = dict(w.frame.names)
    with w.guarded(node, test.is_tensor):
        chosen, other = w.evaluate(node.body), w.evaluate(node.orelse)
    assignment.may_have_skipped(w, before)
    if _is_tensor_test(w, node):
        other = other.but(kinds=other.kinds - values.TENSORS)
    result = values.join(chosen, other)
    if test.is_tensor:
        w.note(facts.Branch, node, test, {"": (chosen, other)})
        return assignment.staged(result)
    return result if result.is_tensor else result.but(origins=result.origins | test.origins)


def _is_tensor_test(w: Walker, node: ast.IfExp) -> bool:
    """`… if tf.is_tensor(x) else x`."""
    match node.test:
        case ast.Call(check, [subject]) if w.project.resolve(w.module, check) == "tensorflow.is_tensor":
            return ast.dump(subject) == ast.dump(node.orelse)
    return False
