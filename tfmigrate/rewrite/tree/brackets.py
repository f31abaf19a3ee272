"""Whether an expression needs brackets in the place where it is put."""

from __future__ import annotations

import libcst as cst

(
    _LOOSE, _TUPLE, _LAMBDA, _CHOICE, _OR, _AND, _NOT, _COMPARISON, _BIT_OR, _BIT_XOR, _BIT_AND, _SHIFT, _SUM,
    _PRODUCT, _SIGN, _POWER, _NUMBER, _ATOM,
) = range(18)  # fmt: skip

_OPERATORS: dict[type, int] = {
    cst.Or: _OR,
    cst.And: _AND,
    cst.Not: _NOT,
    cst.BitOr: _BIT_OR,
    cst.BitXor: _BIT_XOR,
    cst.BitAnd: _BIT_AND,
    cst.Power: _POWER,
    **dict.fromkeys((cst.LeftShift, cst.RightShift), _SHIFT),
    **dict.fromkeys((cst.Add, cst.Subtract), _SUM),
    **dict.fromkeys((cst.Multiply, cst.Divide, cst.FloorDivide, cst.Modulo, cst.MatrixMultiply), _PRODUCT),
    **dict.fromkeys((cst.Plus, cst.Minus, cst.BitInvert), _SIGN),
}
_EXPRESSIONS: dict[type, int] = {
    **dict.fromkeys((cst.Yield, cst.NamedExpr, cst.GeneratorExp), _LOOSE),
    cst.Tuple: _TUPLE,
    cst.Lambda: _LAMBDA,
    cst.IfExp: _CHOICE,
    cst.Comparison: _COMPARISON,
    **dict.fromkeys((cst.Await, cst.Integer), _NUMBER),
}
_PARENTS: dict[type, int] = {
    **dict.fromkeys((cst.Assign, cst.AssignTarget, cst.AugAssign, cst.Return, cst.Expr, cst.For), _TUPLE),
    **dict.fromkeys((cst.IfExp, cst.CompFor, cst.CompIf, cst.FormattedStringExpression), _OR),
    **dict.fromkeys((cst.Comparison, cst.ComparisonTarget, cst.StarredElement), _BIT_OR),
    **dict.fromkeys((cst.Attribute, cst.Subscript, cst.Call, cst.Await), _ATOM),
}
_Operation = cst.BinaryOperation | cst.BooleanOperation | cst.UnaryOperation


def is_atom(node: cst.BaseExpression) -> bool:
    return _strength(node) == _ATOM


def are_needed(node: cst.BaseExpression, parent: cst.CSTNode | None, field: str) -> bool:
    return not node.lpar and _strength(node) < _least_strength(parent, field)


def _strength(node: cst.CSTNode) -> int:
    if isinstance(node, _Operation):
        return _OPERATORS[type(node.operator)]
    return _EXPRESSIONS.get(type(node), _ATOM)


def _least_strength(parent: cst.CSTNode | None, field: str) -> int:
    if not isinstance(parent, _Operation):
        return _PARENTS.get(type(parent), _LAMBDA)
    own = _strength(parent)
    if own == _POWER:
        return own + 1 if field == "left" else _SIGN
    return own + 1 if field == "right" else own
