"""What operators, indexing and iteration do to abstract values."""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import NUMBERS, TENSORS, Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments, Walker

Operand = tuple[ast.AST, Value]
COMPARISONS = {"Eq", "NotEq", "Lt", "LtE", "Gt", "GtE"}
_FOLD: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add, "Sub": operator.sub, "Mult": operator.mul, "Div": operator.truediv,
    "FloorDiv": operator.floordiv, "Mod": operator.mod, "Eq": operator.eq, "NotEq": operator.ne,
    "Lt": operator.lt, "LtE": operator.le, "Gt": operator.gt, "GtE": operator.ge,
}  # fmt: skip
_SPECIAL = {"Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "MatMult": "matmul", "Pow": "pow"}


def test(w: Walker, node: ast.expr) -> Value:
    value = w.evaluate(node)
    w.use(node, value, "test")
    return value


def tensor_from(operands: Sequence[Value], **details: Any) -> Value:
    """The result of an op, with the dtype of its tensor operands."""
    leaves = [leaf for value in operands for leaf in value.leaves()]
    tensors = [leaf for leaf in leaves if leaf.may_be(TENSORS)] or [v for v in leaves if v.may_be(Kind.ARRAY)]
    typed = next((leaf for leaf in tensors if leaf.dtypes), values.NOTHING)
    inherited = {
        "like": next((leaf.like for leaf in tensors if leaf.like), None),
        "dtypes": typed.dtypes,
        "dynamic": any(leaf.dynamic for leaf in leaves),
        "from_shape": any(leaf.from_shape for leaf in leaves),
        "guessed": bool(tensors) and all(leaf.guessed for leaf in tensors) and "producer" not in details,
    }
    return values.of(Kind.TENSOR, **inherited | details)


def binary(w: Walker, node: ast.AST, name: str, left: Operand, right: Operand) -> Value:
    a, b = left[1], right[1]
    if a.only(Kind.STR) and name == "Mod":
        for leaf in b.leaves():
            w.use(right[0], leaf, "format")
        result = values.of(Kind.STR, origins=a.origins | b.origins)
    elif a.only(Kind.OBJECT) and name in _SPECIAL:
        return w.call(node, method(w, a, f"__{_SPECIAL[name]}__"), Arguments([b]))
    elif a.may_be(TENSORS) or b.may_be(TENSORS):
        result = _tensor_binary(w, node, name, left, right)
    else:
        result = _python_binary(w, name, left, right)
    w.note(facts.Operation, node, name, (a, b), result)
    return result


def _tensor_binary(w: Walker, node: ast.AST, name: str, left: Operand, right: Operand) -> Value:
    a, b = left[1], right[1]
    for (operand, value), partner in ((left, b), (right, a)):
        w.use(operand, value, "operand" if partner.may_be(TENSORS) else "data", partner)
    w.work(node)
    # What the graph optimiser looks at: the constant, and the op that made the other operand.
    number = next((v for v in (a, b) if v.only(NUMBERS) and not v.staged), None)
    result = tensor_from([a, b], ranks=_ranks(a, b), producer=(name, number))
    if name in COMPARISONS:
        return result.but(dtypes=frozenset({"bool"}), like=None)
    if name == "Div" and not any("float" in dtype for dtype in result.dtypes) and result.dtypes:
        return result.but(dtypes=frozenset(), like=None)
    # A sum that starts at a Python zero is still a Python number if nothing is added to it.
    if all(v.may_be(NUMBERS) for v in (a, b)):
        numbers = (a.kinds | b.kinds) & NUMBERS
        return result.but(
            kinds=result.kinds | numbers, origins=a.origins | b.origins, staged=a.staged or b.staged
        )
    return result


def _ranks(a: Value, b: Value) -> frozenset[int]:
    ranks = [frozenset({0}) if v.only(NUMBERS) else v.ranks for v in (a, b)]
    return frozenset(max(x, y) for x in ranks[0] for y in ranks[1])


def _python_binary(w: Walker, name: str, left: Operand, right: Operand) -> Value:
    a, b = left[1], right[1]
    for node, value in (left, right):
        w.use(node, value, "arithmetic" if name in ("Add", "Sub", "Mult", "Div") else "python")
    details: dict[str, Any] = {"origins": a.origins | b.origins, "staged": a.staged or b.staged}
    details["dynamic"] = a.dynamic or b.dynamic
    details["varies"] = (a.varies or b.varies) and name not in COMPARISONS
    if a.is_constant and b.is_constant and name in _FOLD and (a.only(NUMBERS) or name in COMPARISONS):
        with contextlib.suppress(ArithmeticError, TypeError):
            return values.constant(_FOLD[name](a.constant, b.constant)).but(**details)
    if a.may_be(Kind.ARRAY) or b.may_be(Kind.ARRAY):
        dtypes = frozenset({"bool"}) if name in COMPARISONS else a.dtypes | b.dtypes
        if name == "Div" or Kind.FLOAT in a.kinds | b.kinds:
            dtypes = frozenset(d if "float" in d else "float64" for d in dtypes)
        return values.of(Kind.ARRAY, fresh=True, dtypes=dtypes, ranks=_ranks(a, b), **details)
    if name in COMPARISONS:
        return values.of(
            Kind.UNKNOWN if a.may_be(Kind.UNKNOWN) and b.may_be(Kind.UNKNOWN) else Kind.BOOL, **details
        )
    for value in (a, b):
        if value.may_be(values.CONTAINERS, Kind.STR, Kind.SHAPE):
            item = values.join_all(v.item for v in (a, b) if v.item)
            return Value(value.kinds, item=item if item.kinds else None, fresh=True, **details)
    if a.may_be(Kind.UNKNOWN, Kind.OBJECT) or b.may_be(Kind.UNKNOWN, Kind.OBJECT):
        return values.of(Kind.UNKNOWN, **details)
    is_float = name == "Div" or a.may_be(Kind.FLOAT) or b.may_be(Kind.FLOAT)
    return values.of(Kind.FLOAT if is_float else Kind.INT, **details)


def inherit(part: Value, whole: Value) -> Value:
    """A part comes from where the whole did, and belongs to the outside if the whole does."""
    if whole.fresh and not part.origins:
        return part
    origins = part.origins if whole.fresh else part.origins | whole.origins
    return part.but(origins=origins, varies=part.varies or (whole.varies and not whole.fresh))


def element(value: Value) -> Value:
    """One item of whatever is iterated or indexed."""
    options = [inherit(value.item, value)] if value.item else []
    ranks = frozenset(rank - 1 for rank in value.ranks if rank)
    if value.may_be(TENSORS) or (value.may_be(Kind.DATASET) and not value.item):
        options.append(tensor_from([value], ranks=ranks))
    if value.may_be(Kind.ARRAY):
        options.append(
            values.of(Kind.ARRAY, dtypes=value.dtypes, ranks=ranks, origins=value.origins, fresh=value.fresh)
        )
    if value.may_be(Kind.RANGE, Kind.SHAPE):
        options.append(values.of(Kind.INT, origins=value.origins, dynamic=value.dynamic, varies=value.varies))
    if value.may_be(Kind.STR):
        options.append(values.of(Kind.STR, origins=value.origins))
    if not options and value.items == ():
        return values.NOTHING
    return values.join_all(options) if options else values.UNKNOWN.but(origins=value.origins)


def subscript(w: Walker, node: ast.Subscript) -> Value:
    base, index = w.evaluate(node.value), w.evaluate(node.slice)
    parts = [leaf for leaf in index.leaves() if not leaf.only(Kind.NONE)]
    is_slice = isinstance(node.slice, ast.Slice)
    if base.only(Kind.OBJECT) and any("::" in ref for ref in base.refs):
        return w.call(node, method(w, base, "__getitem__"), Arguments([index]))
    w.use(node.slice, index, "python")
    if base.may_be(TENSORS) and not base.item:
        w.work(node)
        w.use(node.value, base, "shape")
        sliced = any(isinstance(part, ast.Slice) for part in ast.walk(node.slice))
        masked = any(part.is_tensor and "bool" in part.dtypes for part in parts)
        dynamic = base.dynamic or masked or (sliced and any(part.is_tensor for part in parts))
        seen = w.observed(node)
        result = tensor_from([base], dynamic=dynamic, ranks=seen.ranks if seen else frozenset())
    elif base.may_be(Kind.ARRAY) or (is_slice and not base.may_be(Kind.UNKNOWN)):
        w.use(node.value, base, "python" if base.may_be(Kind.ARRAY) else "shape")
        seen = w.observed(node) or values.NOTHING
        result = base.but(
            items=None, constant=values.NOT_CONSTANT, path=None, ranks=seen.ranks, varies=seen.varies
        )
        result = result.but(fresh=base.fresh or not base.may_be(Kind.ARRAY))
    elif base.items and type(index.constant) is int and -len(base.items) <= index.constant < len(base.items):
        result = inherit(base.items[index.constant], base)
    else:
        result = element(base)
        seen = w.observed(node)
        if seen and (not base.fresh or result.may_be(Kind.UNKNOWN)):
            result = seen.but(origins=base.origins, dynamic=result.dynamic)
        if base.path and index.is_constant:
            result = named(result, f"{base.path}[{index.constant!r}]")
    if not result.is_tensor or not base.may_be(TENSORS):
        result = result.but(origins=result.origins | index.origins)
    w.note(facts.Operation, node, "Subscript", (base, index), result)
    return result


def named(value: Value, path: str) -> Value:
    """The value of an expression that also means it at the region's entry."""
    # An item may be missing at the entry, and Keras makes its variables on first use.
    is_at_hand = value.only(Kind.TENSOR, Kind.VARIABLE, Kind.ARRAY) and "[" not in path
    return value.but(path=path, like=path if is_at_hand else value.like)


def method(w: Walker, holder: Value, name: str) -> Value:
    """A method, bound: the project's own where the class defines it, or else a library's."""
    refs = set()
    for cls in filter(None, map(w.project.scope, holder.refs)):
        found = w.project.member(cls, name) if cls.kind == "class" else None
        if found and found[1] in found[0].module.index.opened_by:
            refs.add(found[0].module.index.opened_by[found[1]].ref)
    return values.of(Kind.FUNCTION, refs=frozenset(refs), receiver=holder, method="" if refs else name)


def grow(w: Walker, holder: ast.AST, item: Value) -> None:
    """Note that a local container now also holds `item`."""
    if (
        isinstance(holder, ast.Name)
        and (before := w.frame.names.get(holder.id))
        and before.may_be(values.CONTAINERS)
    ):
        grown = values.container(Kind.LIST, values.join(before.item or values.NOTHING, item))
        w.frame.names[holder.id] = before.but(
            item=grown.item, items=None, origins=before.origins | item.origins
        )
