"""Python's arithmetic on a loop's indices, for all turns at once. NumPy keeps it exact, and does it while tracing."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import reduce

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.levers.vectorize import meanings
from tfmigrate.levers.vectorize.meanings import Choice, Definition, Index, Meaning, Names, Position
from tfmigrate.levers.vectorize.sheet import Sheet, Unsuitable
from tfmigrate.rewrite.code import Part, code, swapped

_TWINS = {
    ("builtins.abs", 1): "np.abs({given})",
    ("builtins.min", 2): "np.minimum({given})",
    ("builtins.max", 2): "np.maximum({given})",
    ("builtins.float", 1): "np.asarray({given}, float)",
}
COMPARISONS = {
    ast.Eq: "{a} == {b}", ast.NotEq: "{a} != {b}", ast.Lt: "{a} < {b}", ast.LtE: "{a} <= {b}",
    ast.Gt: "{a} > {b}", ast.GtE: "{a} >= {b}",
}  # fmt: skip


def is_static(sheet: Sheet, node: ast.expr, names: Names) -> bool:
    """It differs from turn to turn, and is known while tracing."""
    return meanings.reads_only_indices(node, names) and not _has_data(sheet, node, names)


def _has_data(sheet: Sheet, node: ast.AST, names: Names) -> bool:
    if isinstance(node, ast.Name) and node.id in names:
        return _holds_data(sheet, names[node.id])
    if isinstance(node, ast.expr) and not meanings.varies(node, names):
        return not sheet.value(node).only(values.NUMBERS) or sheet.value(node).staged
    inner = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    parts = (part for part in inner if isinstance(part, ast.expr))
    return sheet.value(node).has_tensor or any(_has_data(sheet, part, names) for part in parts)


def _holds_data(sheet: Sheet, meaning: Meaning) -> bool:
    match meaning:
        case Definition(value, names):
            return _has_data(sheet, value, names)
        case Choice(test, names, sides):
            return _has_data(sheet, test, names) or any(_holds_data(sheet, side) for side in sides)
    return not isinstance(meaning, Index | Position)


def joined(pattern: str, parts: list[Part]) -> Part:
    return reduce(lambda a, b: code(pattern, a=a, b=b), parts)


class Numbers:
    """`array` gives all the values of one index."""

    def __init__(self, sheet: Sheet, array: Callable[[Index], Part]) -> None:
        self._sheet, self._array = sheet, array

    def of(self, node: ast.expr, names: Names, as_floats: bool = False) -> Part:
        if not meanings.varies(node, names):
            return meanings.spelled_out(node, names)
        match node:
            case ast.Name(name):
                return self._of_meaning(names[name], node, as_floats)
            case ast.BinOp(left, operator, right):
                # NumPy's whole numbers overflow, and have no negative powers.
                is_power = isinstance(operator, ast.Pow)
                sides = {side: self.of(side, names, as_floats or is_power) for side in (left, right)}
                return swapped(node, sides.get)
            case ast.UnaryOp(ast.USub() | ast.UAdd(), operand):
                return swapped(node, {operand: self.of(operand, names, as_floats)}.get)
            case ast.IfExp(test, body, orelse):
                return self._chosen(test, names, [self.of(side, names, as_floats) for side in (body, orelse)])
            case ast.Call(function, given, []) if twin := _TWINS.get(
                (self._sheet.called(function), len(given))
            ):
                return code(twin, given=[self.of(own, names, as_floats) for own in given])
        raise Unsuitable("{code} needs each index as a Python number.", node)

    def test(self, node: ast.expr, names: Names) -> Part:
        if not meanings.varies(node, names):
            return code("np.bool_({test})", test=meanings.spelled_out(node, names))
        match node:
            case ast.Compare(left, operators, rest) if all(type(own) in COMPARISONS for own in operators):
                sides = [self.of(side, names) for side in (left, *rest)]
                pairs = zip(operators, sides, sides[1:], strict=False)
                return joined("{a} & {b}", [code(COMPARISONS[type(own)], a=a, b=b) for own, a, b in pairs])
            case ast.BoolOp(operator, tests) if not any(map(_divides_by_a_name, tests[1:])):
                pattern = "{a} & {b}" if isinstance(operator, ast.And) else "{a} | {b}"
                return joined(pattern, [self.test(own, names) for own in tests])
            case ast.UnaryOp(ast.Not(), operand):
                return self.opposite(operand, names)
            case ast.Name(name) if isinstance(own := names[name], Definition) and isinstance(
                own.value, ast.expr
            ):
                return self.test(own.value, own.names)
        return code("{number} != 0", number=self.of(node, names))

    def opposite(self, node: ast.expr, names: Names) -> Part:
        match node:
            case ast.Compare(left, [ast.Eq()], [right]):
                return code("{a} != {b}", a=self.of(left, names), b=self.of(right, names))
        return code("~{test}", test=self.test(node, names))

    def _of_meaning(self, meaning: Meaning, reader: ast.expr, as_floats: bool) -> Part:
        match meaning:
            case Index():
                return (
                    code("{own}.astype(float)", own=self._array(meaning))
                    if as_floats
                    else self._array(meaning)
                )
            case Position(index, start):
                return code("{own} + {start}", own=self._of_meaning(index, reader, as_floats), start=start)
            case Definition(ast.expr() as value, names):
                return self.of(value, names, as_floats)
            case Choice(test, names, sides):
                return self._chosen(
                    test, names, [self._of_meaning(side, reader, as_floats) for side in sides]
                )
        raise Unsuitable("{code} needs each index as a Python number.", reader)

    def _chosen(self, test: ast.expr, names: Names, sides: list[Part]) -> Part:
        return code("np.where({test}, {sides})", test=self.test(test, names), sides=sides)


def is_whole(sheet: Sheet, node: ast.expr, names: Names) -> bool:
    """A whole number that NumPy would compute as one too."""
    if any(isinstance(part, ast.Pow) for part in ast.walk(node)) and meanings.varies(node, names):
        return False
    own = (names[name] for name in flow.reads(node) & names.keys())
    definitions = [meaning for meaning in own if isinstance(meaning, Definition)]
    return sheet.value(node).only(Kind.INT) and all(
        isinstance(meaning.value, ast.expr) and is_whole(sheet, meaning.value, meaning.names)
        for meaning in definitions
    )


def _divides_by_a_name(node: ast.expr) -> bool:
    """An earlier test may be what keeps that from being zero."""
    return any(
        isinstance(part, ast.BinOp)
        and isinstance(part.op, ast.Div | ast.FloorDiv | ast.Mod)
        and not isinstance(part.right, ast.Constant)
        for part in ast.walk(node)
    )
