"""Divisions whose last bit matters. A graph multiplies by the reciprocal of a constant, which may be one bit off."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module, last_word
from tfmigrate.analysis.state import lifetime
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.semantics import catalog

_ROUNDINGS = ("floor", "ceil", "round", "rint")
_STEPWISE = ("FloorDiv", "Mod", "Eq", "NotEq", "Lt", "LtE", "Gt", "GtE")
_DIVISIONS = ("divide", "truediv", "realdiv", "divide_no_nan")

# The division, its dividend and its divisor.
Quotient = tuple[ast.expr, ast.expr, ast.expr]


def rounded_by(scene: Scene, fact: facts.Fact) -> list[Quotient]:
    """The divisions by a constant that reach a rounding or a comparison through nothing but plain numbers."""
    found = (
        quotient for node in _stepwise_operands(fact) for quotient in _in(scene, fact.module, node, set())
    )
    return [quotient for quotient in found if _is_inexact(scene, quotient)]


def _stepwise_operands(fact: facts.Fact) -> list[ast.expr]:
    match fact, fact.node:
        case facts.Call(effect="op"), ast.Call(_, [operand, *_]):
            word = fact.name.rpartition(".")[2]
            is_truncated = word == "cast" and any("int" in dtype for dtype in fact.result.dtypes)
            return [operand] if word in _ROUNDINGS or is_truncated else []
        case facts.Operation(), ast.BinOp(left, _, right) | ast.Compare(left, _, [right]):
            is_against_a_number = any(value.only(values.NUMBERS) for value in fact.operands)
            if any(value.constant == 0 for value in fact.operands) and not _is_a_sum(fact):
                return []  # the last bit cannot change a sign
            return [left, right] if fact.operator in _STEPWISE and is_against_a_number else []
    return []


def _is_a_sum(operation: facts.Operation) -> bool:
    return any(
        value.producer[:1] in (("Add",), ("Sub",)) and value.producer[1] for value in operation.operands
    )


def _in(scene: Scene, module: Module, node: ast.expr | None, seen: set[ast.AST]) -> Iterator[Quotient]:
    if node is None or node in seen or not scene.value(node).may_be(values.TENSORS):
        return
    seen.add(node)
    match node:
        case ast.BinOp(left, operator, right):
            if isinstance(operator, ast.Div):
                yield node, left, right
            for side, other in ((left, right), (right, left)):
                if scene.value(other).only(values.NUMBERS):
                    yield from _in(scene, module, side, seen)
        case ast.IfExp(_, usual):
            yield from _in(scene, module, usual, seen)
        case ast.Call(function, [left, right], []) if last_word(function) in _DIVISIONS:
            yield node, left, right
        case ast.Name(name) if (owner := module.scope_of(node).lookup(name)) is module.scope_of(node).host:
            for binding in flow.reaching(module, node, owner.bindings[name]):
                yield from _in(scene, module, lifetime.assigned(module, binding), seen)


def _is_inexact(scene: Scene, quotient: Quotient) -> bool:
    """A power of two has an exact reciprocal. A sum or a norm is not exact to its last bit anyway."""
    _, dividend, divisor = quotient
    number = scene.value(divisor)
    if any(word in catalog.REDUCTIONS for word in scene.value(dividend).producer[:1]):
        return False
    if number.is_constant and number.only(values.NUMBERS):
        return abs(math.frexp(number.constant)[0]) not in (0.5, 0)
    return number.only(values.NUMBERS) and not number.varies
