"""What the vectorizer knows of single ops: how each treats a new first axis, its derivative and its dtype."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import spelling
from tfmigrate.levers.vectorize import lookups, meanings, numbers, shapes
from tfmigrate.levers.vectorize.meanings import Definition, Names, Row, Total
from tfmigrate.levers.vectorize.shapes import SCALAR, Batch
from tfmigrate.levers.vectorize.sheet import Sheet, Unsuitable
from tfmigrate.levers.vectorize.turns import Turns
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import Keyword, Part, Slice, attribute, code, library, path, swapped
from tfmigrate.semantics import catalog

_BROADCASTING = catalog.ELEMENTWISE | {
    "add", "subtract", "multiply", "divide", "pow", "maximum", "minimum", "squared_difference", "divide_no_nan",
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "logical_and", "logical_or", "atan2",
}  # fmt: skip
_BY_AXIS = catalog.REDUCTIONS - {"l2_loss"}
_WHOLE_NUMBER_ERRORS = ("FloorDiv", "Mod", "Pow")
_NO_DTYPE = "The dtype of {code} is not known."


@dataclass(frozen=True)
class Rule:
    """`write` takes the batches of the operands, and gives None where their ranks do not settle the result."""

    operands: list[ast.expr]
    write: Callable[[list[Batch]], Batch | None]


def rule_for(sheet: Sheet, node: ast.expr, names: Names, turns: Turns | None = None) -> Rule | None:
    """`turns` are given where a batch has a row for each of them."""
    match node:
        case ast.BinOp(left, operator, right) if not isinstance(operator, ast.MatMult):
            operands = [left, right]
        case ast.Compare(left, [operator], [right]) if type(operator) in numbers.COMPARISONS:
            operands = [left, right]
        case ast.UnaryOp(ast.USub() | ast.Invert(), operand):
            operands = [operand]
        case ast.Call(function, operands, []) if sheet.op(function) in _BROADCASTING or (
            sheet.op(function) == "where" and len(operands) == 3
        ):
            pass
        case ast.Call(function) if sheet.op(function) in _BY_AXIS:
            return _reduction(sheet, node, turns)
        case ast.Subscript(whole, index) if (at := flow.whole_number(index)) is not None:
            return Rule([whole], partial(_item, at)) if sheet.value(whole).only(values.TENSORS) else None
        case _:
            return None
    if not is_a_test(node) and not sheet.value(node).may_be(values.TENSORS) and meanings.varies(node, names):
        raise Unsuitable("{code} is computed in NumPy or in Python.", node)
    return Rule(operands, partial(_broadcast, node, operands))


def _broadcast(node: ast.expr, operands: list[ast.expr], batches: list[Batch]) -> Batch | None:
    if not any(batch.is_stacked for batch in batches) or not (found := shapes.aligned(batches)):
        return None
    return Batch(swapped(node, dict(zip(operands, found[0], strict=True)).get), found[1])


def _item(at: int, batches: list[Batch]) -> Batch | None:
    (rows,) = batches
    if not rows.is_stacked:
        return None
    return Batch(code("{rows}[{at}]", rows=rows.code, at=[Slice(), at]), rows.rank and rows.rank.shifted(-1))


def _reduction(sheet: Sheet, node: ast.Call, turns: Turns | None) -> Rule | None:
    word = sheet.op(node.func)
    parameters = ("tensor", "ord", "axis") if word == "norm" else ("input_tensor", "axis")
    given = spelling.arguments(node, *parameters) or {}
    axis = flow.whole_number(given["axis"]) if "axis" in given else None
    if not node.args or given.keys() - {parameters[0]} != (set() if axis is None else {"axis"}):
        return None

    def write(batches: list[Batch]) -> Batch | None:
        (rows,) = batches
        if not rows.is_stacked or rows.rank is None or rows.is_scalar:
            return None
        axes = rows.rank.later_axes() if axis is None else axis + (axis >= 0)
        rank = SCALAR if axis is None else rows.rank.shifted(-1)
        own = rows.code
        if word == "norm" and not isinstance(axes, int):
            # It takes one axis. A root of summed squares would not have its gradient at zero.
            if turns is None:
                return None
            own, axes = code("tf.reshape({rows}, [{count}, -1])", rows=own, count=turns.count), 1
        return Batch(code("{reduce}({given})", reduce=node.func, given=[own, Keyword("axis", axes)]), rank)

    return Rule([node.args[0]], write)


def is_a_test(node: ast.expr) -> bool:
    return isinstance(node, ast.Compare)


def behind_names(node: ast.expr, names: Names) -> tuple[ast.expr, Names]:
    match names.get(node.id) if isinstance(node, ast.Name) else None:
        case Definition(ast.expr() as value, earlier):
            return behind_names(value, earlier)
    return node, names


def is_linear(sheet: Sheet, node: ast.AST, names: Names) -> bool:
    """Its derivative is a constant, so a gradient of zero stays zero whatever its inputs are."""

    def is_number(part: ast.expr) -> bool:
        return type(sheet.value(part).constant) in (int, float)

    if not isinstance(node, ast.expr):
        return False
    if lookups.parts(sheet, node, names) or is_number(node):
        return True
    match node:
        case ast.Name(name) if isinstance(meaning := names.get(name), Definition):
            return is_linear(sheet, meaning.value, meaning.names)
        case ast.Name(name):
            return name not in names or isinstance(names[name], Row | Total)
        case ast.Attribute():
            return not meanings.varies(node, names)
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            return is_linear(sheet, left, names) and is_linear(sheet, right, names) and _are_own(node, names)
        case ast.BinOp(left, ast.Mult(), right) if is_number(left) or is_number(right):
            return is_linear(sheet, left, names) and is_linear(sheet, right, names)
        case ast.UnaryOp(ast.USub(), operand):
            return is_linear(sheet, operand, names)
    return False


def _are_own(node: ast.BinOp, names: Names) -> bool:
    """A shield goes around a name, and not around that name with a number added."""
    return all(meanings.varies(side, names) for side in (node.left, node.right))


def may_fail(sheet: Sheet, node: ast.expr, is_whole: bool) -> bool:
    """On some values: the op itself, or with `is_whole` any part of the expression."""
    inside = set(ast.walk(node)) if is_whole else {node}
    for fact in sheet.scene.walk.facts:
        if inside.isdisjoint((*fact.via, fact.node)):
            continue
        if isinstance(fact, facts.Call) and fact.effect == "op" and not fact.model.never_fails:
            word = fact.name.rpartition(".")[2]
            if word not in _BY_AXIS and not (word in _BROADCASTING and _is_of_floats(fact.args[0])):
                return True
        if isinstance(fact, facts.Operation) and _operation_may_fail(fact):
            return True
    return False


def _operation_may_fail(operation: facts.Operation) -> bool:
    if operation.operator == "Subscript":
        return operation.operands[1].has_tensor
    divisor = operation.operands[-1]
    if operation.operator in _WHOLE_NUMBER_ERRORS and divisor.is_tensor:
        return not _is_of_floats(divisor)
    is_python = not any(operand.is_tensor for operand in operation.operands)
    return is_python and operation.operator in ("Div", "FloorDiv", "Mod") and not divisor.is_constant


def _is_of_floats(value: values.Value) -> bool:
    return value.only(Kind.FLOAT) or (bool(value.dtypes) and value.dtypes <= catalog.FLOATS)


def shares_a_tensor(sheet: Sheet, node: ast.expr, names: Names) -> bool:
    """One with a gradient, which all turns use whole."""
    if lookups.parts(sheet, node, names):
        return False
    if not meanings.varies(node, names):
        return lookups.may_have_a_gradient(sheet, node) and sheet.value(node).holds(values.TENSORS)
    if isinstance(node, ast.Call) and not sheet.op(node.func):
        return True
    inner = [
        getattr(part, "value", part) if isinstance(part, ast.keyword) else part
        for part in ast.iter_child_nodes(node)
    ]
    return any(shares_a_tensor(sheet, part, names) for part in inner if isinstance(part, ast.expr))


def has_fixed_item(sheet: Sheet, node: ast.expr, names: Names | None = None) -> bool:
    return any(
        isinstance(part, ast.Subscript)
        and sheet.value(part.slice).only(Kind.INT)
        and sheet.value(part).has_tensor
        and not meanings.varies(part, names or {})
        for part in ast.walk(node)
    )


def dtype_taken_by(sheet: Sheet, number: ast.expr, names: Names) -> Part | None:
    """That of the tensor which a Python or NumPy number meets. None where an item of an array can keep its own."""
    parent, is_static = sheet.module.parent(number), numbers.is_static(sheet, number, names)
    match parent:
        case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]) | ast.AugAssign(left, _, right):
            partner: ast.expr = left if right is number else right
        case ast.Assign() if not is_static:
            return None
        case _:
            raise Unsuitable("{code} is used other than as a factor or a term.", number)
    own, other = sheet.value(number), sheet.value(partner)
    if other.only(values.TENSORS):
        return _dtype_of(sheet, partner, names)
    if isinstance(parent, ast.Compare) and not is_static:
        mine, theirs = (lookups.parts(sheet, *behind_names(side, names)) for side in (number, partner))
        is_of_one_array = mine and theirs and ast.dump(mine[0]) == ast.dump(theirs[0])
        is_alike = own.kinds == other.kinds and own.dtypes == other.dtypes and meanings.varies(partner, names)
        is_weak = type(other.constant) is int or (other.only(Kind.FLOAT) and own.dtypes == {"float64"})
        if is_of_one_array or (is_alike and (own.dtype or own.only(Kind.INT))) or is_weak:
            return None
    raise Unsuitable(_NO_DTYPE, partner)


def _dtype_of(sheet: Sheet, node: ast.expr, names: Names) -> Part:
    value = sheet.value(node)
    rows = [own.tensor for name in sorted(flow.reads(node)) if isinstance(own := names.get(name), Row)]
    if value.like and rows and sheet.value(rows[0]).like == value.like:
        return attribute(rows[0], "dtype")
    if value.like and sheet.scope is sheet.scene.region.scope:
        return attribute(path(value.like), "dtype")
    if value.dtype is None:
        raise Unsuitable(_NO_DTYPE, node)
    return library(value.dtype)


def idea(node: ast.expr) -> str:
    """For the name of its batch."""
    match node:
        case ast.Name() | ast.Attribute():
            return naming.label(node)
        case ast.Subscript(whole, index):
            at = naming.snake(ast.unparse(index).replace("-", " minus ").replace("+", " plus "))
            return f"{idea(whole)}_{at}"
        case ast.BinOp(_, ast.Sub()):
            return "differences"
    return "inputs"
