"""Evaluate expressions on abstract values."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from tfmigrate.analysis.interpreter import (
    assignment,
    attributes,
    called_back,
    conditions,
    facts,
    indexing,
    loops,
    names,
    narrowing,
    operators,
    values,
)
from tfmigrate.analysis.interpreter.values import NUMBERS, Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments, Walker

_DISPLAYS = {ast.List: Kind.LIST, ast.Tuple: Kind.TUPLE, ast.Set: Kind.SET}


def evaluate(w: Walker, node: ast.expr) -> Value:
    match node:
        case ast.Name():
            return narrowing.narrowed(w.module, node, names.read(w, node))
        case ast.Constant():
            return values.constant(node.value)
        case ast.Attribute():
            value = attributes.read(w, node)
            called_back.by_attribute(w, node)
            return narrowing.narrowed(w.module, node, value)
        case ast.Call():
            callee = w.evaluate(node.func)
            return w.call(node, callee, _arguments(w, node))
        case ast.Subscript():
            return indexing.subscript(w, node)
        case ast.BinOp(left, operator, right):
            first, second = (left, w.evaluate(left)), (right, w.evaluate(right))
            return operators.binary(w, node, type(operator).__name__, first, second)
        case ast.UnaryOp(ast.Not()):
            return conditions.negation(w, node)
        case ast.UnaryOp():
            return _unary(w, node)
        case ast.Compare():
            return conditions.compare(w, node)
        case ast.BoolOp():
            return conditions.boolean(w, node)
        case ast.IfExp():
            return conditions.choice(w, node)
        case ast.List(parts) | ast.Tuple(parts) | ast.Set(parts):
            return _display(w, _DISPLAYS[type(node)], parts)
        case ast.Dict():
            return _dict(w, node)
        case ast.Slice(lower, upper, stride):
            return _display(w, Kind.TUPLE, list(filter(None, (lower, upper, stride))))
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return loops.comprehension(w, node)
        case ast.JoinedStr(parts):
            return values.of(Kind.STR, origins=_display(w, Kind.LIST, parts).origins)
        case ast.FormattedValue():
            return _formatted(w, node)
        case ast.Lambda():
            return assignment.defined(w, node)
        case ast.NamedExpr(target, inner):
            value = w.evaluate(inner)
            assignment.assign(w, target, value)
            w.note(facts.Syntax, node, value)
            return value
        case ast.Starred(inner):
            return w.evaluate(inner)
    return _suspension(w, node)


def _suspension(w: Walker, node: ast.expr) -> Value:
    """`yield`, `await`, and whatever a later Python adds."""
    inner = [w.evaluate(child) for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    if isinstance(node, ast.Yield):
        w.frame.yields += inner or [values.NONE]
    elif isinstance(node, ast.YieldFrom):
        w.frame.yields.append(operators.iterated(inner[0]))
    w.note(facts.Syntax, node)
    return values.UNKNOWN


def _arguments(w: Walker, node: ast.Call) -> Arguments:
    positional: list[Value] = []
    keywords: dict[str, Value] = {}
    spread: list[Value] = []
    nodes: dict[int | str, ast.AST] = {}
    for argument in node.args:
        value = w.evaluate(argument)
        if not isinstance(argument, ast.Starred):
            nodes[len(positional)] = argument
            positional.append(value)
        elif value.items is not None:
            positional += [operators.inherit(item, value) for item in value.items]
        else:
            spread.append(operators.iterated(value))
    for keyword in node.keywords:
        value = w.evaluate(keyword.value)
        if keyword.arg:
            keywords[keyword.arg], nodes[keyword.arg] = value, keyword.value
        else:
            spread.append(value.item or values.unknown_part(value))
    return Arguments(positional, keywords, nodes, values.join_all(spread) if spread else None)


def _unary(w: Walker, node: ast.UnaryOp) -> Value:
    value = w.evaluate(node.operand)
    if value.may_be(values.TENSORS):
        w.work(node)
        return operators.tensor_from(
            [value], ranks=value.ranks, producer=("USub", None), doubtful=value.doubtful
        )
    w.use(node.operand, value, "arithmetic")
    if value.is_constant and value.only(NUMBERS) and isinstance(node.op, ast.USub):
        return value.but(constant=-value.constant, path=None)
    return value.but(constant=values.NOT_CONSTANT, path=None)


def _display(w: Walker, kind: Kind, parts: Sequence[ast.expr]) -> Value:
    items = [w.evaluate(part) for part in parts]
    if not any(isinstance(part, ast.Starred) for part in parts):
        display = values.sequence(kind, items)
        return values.with_entries(display, enumerate(items)) if kind is Kind.LIST else display
    for index, part in enumerate(parts):
        if isinstance(part, ast.Starred):
            items[index] = operators.iterated(items[index])
    return values.container(kind, values.join_all(items))


def _dict(w: Walker, node: ast.Dict) -> Value:
    items: list[Value] = []
    entries: list[tuple[object, Value]] = []
    for key_node, value_node in zip(node.keys, node.values, strict=True):
        key = w.evaluate(key_node) if key_node else None
        value = w.evaluate(value_node)
        if key is None:
            items.append(operators.element(value))
            entries += value.entries
            continue
        items.append(value)
        if key.is_constant:
            entries.append((key.constant, value))
    item = values.join_all(items)
    return values.with_entries(values.container(Kind.DICT, item if item.kinds else None), entries)


def _formatted(w: Walker, node: ast.FormattedValue) -> Value:
    value = w.evaluate(node.value)
    w.use(node.value, value, "format")
    spec = w.evaluate(node.format_spec) if node.format_spec else values.NOTHING
    return values.of(Kind.STR, origins=value.origins | spec.origins)
