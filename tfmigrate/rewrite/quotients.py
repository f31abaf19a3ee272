"""Divisions whose last bit matters. A graph multiplies by the reciprocal of a constant, which may be one bit off.

XLA does so for any divisor that it broadcasts, and for the count in a mean.
"""

from __future__ import annotations

import ast
import math
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.state import dataflow, exactness, lifetime, thresholds
from tfmigrate.analysis.state.answers import Site
from tfmigrate.analysis.state.exactness import Grain, Grains
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import hoist
from tfmigrate.rewrite.code import Part, code, library
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.semantics import catalog

_LABEL = "kept a division exact"
_UNFOLDED = "divide_no_nan"  # the graph optimiser leaves it alone
# What the optimiser can work out when it knows the shapes.
_OF_SHAPE = catalog.SHAPE_OPS | {"ones_like", "len"}
_SCALAR = frozenset({0})


@dataclass(frozen=True)
class Quotient:
    fact: facts.Fact
    dividend: ast.expr
    divisor: ast.expr | None  # None for a mean
    threshold: Site
    is_compiled: bool


def at(scene: Scene, fact: facts.Fact, is_compiled: bool) -> Quotient | None:
    """The division that this fact is, if a graph may get a bit wrong that the program can tell."""
    operands = _operands(fact, is_compiled)
    if operands is None:
        return None
    dividend, divisor = operands
    if not _may_be_inexact(scene, fact, dividend, divisor, is_compiled) or _is_repaired(
        scene, fact, is_compiled
    ):
        return None
    grains = Grains(scene)
    grain = grains.of(fact.module, dividend) or Grain.DATA
    is_summary = divisor is None or exactness.is_summary(scene.value(dividend))
    if grain is Grain.ROUGH:
        if is_summary or divisor is None or not is_compiled or not scene.value(divisor).only(Kind.TENSOR):
            return None
        grain = Grain.DATA  # however rough, a number over itself is 1, as in `x / tf.reduce_max(x)`
    site = (fact.module, fact.node)
    if _is_floored(fact):
        return Quotient(fact, dividend, divisor, site, True)
    threshold = thresholds.met_by(scene, grains, site, grain, is_summary)
    return Quotient(fact, dividend, divisor, threshold, is_compiled) if threshold else None


def rounded_by(scene: Scene, fact: facts.Fact) -> bool:
    """Whether this is a division that cannot be made exact under XLA, and has to be."""
    quotient = at(scene, fact, is_compiled=True)
    return quotient is not None and made_exact(scene, quotient) is None


def _operands(fact: facts.Fact, is_compiled: bool) -> tuple[ast.expr, ast.expr | None] | None:
    match fact, fact.node:
        case facts.Operation(), ast.BinOp(left, _, right) | ast.AugAssign(left, _, right):
            is_division = fact.operator == "Div" or (is_compiled and fact.operator == "FloorDiv")
            return (left, right) if is_division and any(value.is_tensor for value in fact.operands) else None
        case facts.Call(effect="op"), ast.Call(_, given, keywords) if not fact.receiver:
            word = fact.name.rpartition(".")[2]
            named = {keyword.arg: keyword.value for keyword in keywords}
            operands = [*given, *(named[key] for key in ("x", "y", "input_tensor", "data") if key in named)]
            if word in exactness.DIVISIONS or (is_compiled and word in (_UNFOLDED, "floordiv")):
                return (operands[0], operands[1]) if len(operands) > 1 else None
            return (operands[0], None) if is_compiled and word in exactness.MEANS and operands else None
    return None


def _is_floored(fact: facts.Fact) -> bool:
    return getattr(fact, "operator", "") == "FloorDiv" or getattr(fact, "name", "").endswith(".floordiv")


def _dtypes(scene: Scene, fact: facts.Fact, dividend: ast.expr, divisor: ast.expr | None) -> frozenset[str]:
    own = (
        fact.operands
        if isinstance(fact, facts.Operation)
        else map(scene.value, filter(None, (dividend, divisor)))
    )
    return next((value.dtypes for value in own if value.may_be(values.TENSORS) and value.dtypes), frozenset())


def _may_be_inexact(
    scene: Scene, fact: facts.Fact, dividend: ast.expr, divisor: ast.expr | None, is_compiled: bool
) -> bool:
    dtypes = _dtypes(scene, fact, dividend, divisor)
    if divisor is None or _is_floored(fact):
        if dtypes and dtypes.isdisjoint(catalog.FLOATS):
            return False  # whole numbers all the way
    if divisor is None:
        return True
    number = scene.value(divisor)
    if number.is_constant and number.only(values.NUMBERS):
        return not _is_a_power_of_two(number)
    may_be_broadcast = is_compiled and scene.value(dividend).ranks != _SCALAR
    return may_be_broadcast or _may_be_folded(scene, fact.module, divisor, set())


def _is_a_power_of_two(number: Value) -> bool:
    """Such a factor, and its reciprocal, change no digit."""
    return number.is_constant and abs(math.frexp(number.constant)[0]) in (0.5, 0)


def is_regrouped(scene: Scene, operation: facts.Operation, tensor: Value, number: Value) -> bool:
    """Whether a share, on its way to a threshold, meets two numbers that a graph would round once, and not twice.

    The optimiser joins two terms, or two factors. XLA also fuses a product with a sum.
    """
    earlier, other = (*tensor.producer, None, None)[:2]
    if earlier not in ("Add", "Sub", "Mult") or not other or not number.only(values.NUMBERS):
        return False
    factors = [own for name, own in ((earlier, other), (operation.operator, number)) if name == "Mult"]
    is_fused = earlier == "Mult" and scene.setting.aim.compiled
    if (len(factors) == 1 and not is_fused) or any(map(_is_a_power_of_two, factors)):
        return False
    grains, site = Grains(scene), (operation.module, operation.node)
    if grains.of(*site) is not Grain.SHARE:
        return False
    return thresholds.met_by(scene, grains, site, Grain.SHARE, is_summary=True) is not None


def _may_be_folded(scene: Scene, module: Module, node: ast.AST, seen: set[ast.AST]) -> bool:
    """It may be worked out from numbers and shapes alone. A tensor from outside the graph is no constant in it."""
    value = scene.value(node)
    if node in seen or node not in scene.walk.values or value.only(values.VARIABLES):
        return node in seen
    if not value.only(Kind.TENSOR) or value.from_shape:
        return True
    seen = seen | {node}
    match node:
        case ast.Call(function) if last_word(function) in _OF_SHAPE:
            return True
        case ast.Call() if any(call.node is node for call in scene.walk.calls("draw")):
            return False
        case ast.Call(_, given) if not dataflow.callees(scene, module, node):
            return all(_may_be_folded(scene, module, argument, seen) for argument in given)
        case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]):
            return all(_may_be_folded(scene, module, side, seen) for side in (left, right))
        case ast.Name() | ast.Attribute() if value.path:
            return False
        case ast.Name():
            bindings = module.scope_of(node).bindings.get(node.id, [])
            sources = [lifetime.assigned(module, one) for one in flow.reaching(module, node, bindings)]
            return not sources or any(not own or _may_be_folded(scene, module, own, seen) for own in sources)
        case ast.Subscript(inner) | ast.UnaryOp(_, inner):
            return _may_be_folded(scene, module, inner, seen)
    return True


def _is_repaired(scene: Scene, fact: facts.Fact, is_compiled: bool) -> bool:
    """It is rounded from 64 bits to 32 at once, which hides the bit, or only stands in for a division by zero."""
    outer = fact.module.parent(fact.node)
    if not isinstance(outer, ast.Call | ast.IfExp):
        return False
    if isinstance(outer, ast.Call) and last_word(outer.func) == "cast":
        operands = fact.operands if isinstance(fact, facts.Operation) else getattr(fact, "args", ())
        return any(value.dtype == "float64" for value in operands) and scene.value(outer).dtype == "float32"
    sides = outer.args[1:] if isinstance(outer, ast.Call) else [outer.body, outer.orelse]
    is_fallback = sides[1:] == [fact.node] and last_word(getattr(sides[0], "func", None)) == _UNFOLDED
    return is_fallback and not is_compiled


def made_exact(scene: Scene, quotient: Quotient) -> Edit | None:
    fact, dividend, divisor = quotient.fact, quotient.dividend, quotient.divisor
    dtypes, draft = _dtypes(scene, fact, dividend, divisor), Draft(fact.module)
    if _is_floored(fact) or (isinstance(fact.node, ast.AugAssign) and not isinstance(dividend, ast.Name)):
        return None
    is_compiled = quotient.is_compiled
    if divisor is None:
        if dtypes != {"float32"} or not getattr(fact, "name", "").startswith("tensorflow."):
            return None
        draft.replace(dividend, _wide(scene, fact.module, dividend))
        return draft.wrap(fact.node, "tf.cast({inner}, tf.float32)").edit(_LABEL)
    if dtypes == {"float32"} and (is_compiled or not _is_nonzero(scene, fact.module, divisor)):
        x, y = (_wide(scene, fact.module, operand) for operand in (dividend, divisor))
        is_unfolded = getattr(fact, "name", "").endswith(_UNFOLDED)
        wide = code("tf.math.divide_no_nan({x}, {y})" if is_unfolded else "{x} / {y}", x=x, y=y)
        new: Part | None = code("tf.cast({wide}, tf.float32)", wide=wide)
    else:
        new = None if is_compiled else _unfolded(scene, quotient, divisor, dtypes, draft)
    if new is None:
        return None
    if isinstance(fact.node, ast.AugAssign):
        new = code("{name} = {new}", name=last_word(dividend), new=new)
    return draft.replace(fact.node, new).edit(_LABEL)


def _is_nonzero(scene: Scene, module: Module, divisor: ast.expr) -> bool:
    number = scene.region.analysis.value_of(module, divisor)
    return number.is_constant and bool(number.constant)


def _wide(scene: Scene, module: Module, node: ast.expr) -> Part:
    """In 64 bits, with the value that it has in 32."""
    value = scene.value(node)
    match node:
        case ast.Call(function, [inner, _], []) if (
            scene.project.resolve(module, function) == "tensorflow.cast"
        ):
            whole = scene.value(inner)
            if whole.only(Kind.INT) or (whole.dtypes and whole.dtypes.isdisjoint(catalog.FLOATS)):
                return code("tf.cast({x}, tf.float64)", x=inner)
        case ast.Constant(int() | float() as number) if number == int(number):
            return node
    if value.only(Kind.INT) and not value.staged:
        return node
    if value.only(values.TENSORS):
        return code("tf.cast({x}, tf.float64)", x=node)
    return code("tf.cast(tf.cast({x}, tf.float32), tf.float64)", x=node)


def _unfolded(
    scene: Scene, quotient: Quotient, divisor: ast.expr, dtypes: frozenset[str], draft: Draft
) -> Part | None:
    """`divide_no_nan` is a plain division of floats, unless the divisor is zero."""
    fact, operands = quotient.fact, [quotient.dividend, divisor]
    is_whole = bool(dtypes) and dtypes <= {"int32", "int64"}
    if not is_whole and not dtypes <= catalog.FLOATS:
        return None
    is_nonzero = _is_nonzero(scene, fact.module, divisor)
    named: list[Part | None] = [
        node if is_nonzero else hoist.named_first(scene, fact, draft, node, idea)
        for node, idea in zip(operands, ("part", "whole"), strict=True)
    ]
    if named[0] is None or named[1] is None:
        return None
    plain = {"x": named[0], "y": named[1]}
    x, y = (
        code("tf.cast({x}, {dtype})", x=part, dtype=library("float64"))
        if is_whole and scene.value(node).is_tensor
        else part
        for node, part in zip(operands, plain.values(), strict=True)
    )
    exact = code("tf.math.divide_no_nan({x}, {y})", x=x, y=y)
    if is_nonzero:
        return exact
    if scene.value(divisor).only(values.NUMBERS):
        return code("{exact} if {y} else {x} / {y}", exact=exact, **plain)
    return code("tf.where({y} != 0, {exact}, {x} / {y})", exact=exact, **plain)
