"""What operators and iteration do to abstract values."""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import NUMBERS, TENSORS, Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments, Walker, grown

Operand = tuple[ast.AST, Value]
COMPARISONS = {"Eq", "NotEq", "Lt", "LtE", "Gt", "GtE"}
_ARITHMETIC = ("Add", "Sub", "Mult", "Div")
_FOLD: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add, "Sub": operator.sub, "Mult": operator.mul, "Div": operator.truediv,
    "FloorDiv": operator.floordiv, "Mod": operator.mod, "Eq": operator.eq, "NotEq": operator.ne,
    "Lt": operator.lt, "LtE": operator.le, "Gt": operator.gt, "GtE": operator.ge,
}  # fmt: skip
_SPECIAL = {"Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "MatMult": "matmul", "Pow": "pow"}
_BOOL = frozenset({"bool"})


def test(w: Walker, node: ast.expr) -> Value:
    value, seen = w.evaluate(node), w.observed(node)
    if seen and seen.only(Kind.BOOL) and value.only(Kind.BOOL, Kind.KERAS_VARIABLE) and not value.staged:
        # A switch such as `bias` gives way to the weight that it asks for, whose truth is an error eagerly too.
        value = value.but(kinds=seen.kinds)
    w.use(node, value, "test")
    return value


def tensor_from(operands: Sequence[Value], **details: Any) -> Value:
    """The result of an op, with the dtype of its tensor operands."""
    leaves = [leaf for value in operands for leaf in value.leaves()]
    tensors = [leaf for leaf in leaves if leaf.may_be(TENSORS)]
    tensors = tensors or [leaf for leaf in leaves if leaf.may_be(Kind.ARRAY)]
    all_guessed = bool(tensors) and all(leaf.guessed for leaf in tensors)
    inherited = {
        "like": next((leaf.like for leaf in tensors if leaf.like), None),
        "dtypes": next((leaf.dtypes for leaf in tensors if leaf.dtypes), frozenset()),
        "forms": frozenset().union(*(leaf.forms for leaf in leaves)),
        "dynamic": any(leaf.dynamic for leaf in leaves),
        "from_shape": any(leaf.from_shape for leaf in leaves),
        "guessed": all_guessed and "producer" not in details,
    }
    return values.of(Kind.TENSOR, **inherited | details)


def binary(w: Walker, node: ast.AST, name: str, left: Operand, right: Operand) -> Value:
    a, b = left[1], right[1]
    if not w.recording and not (a.kinds and b.kinds):
        return values.NOTHING
    if overloaded := _overloaded(w, node, name, a, b):
        return overloaded
    if a.only(Kind.STR) and name == "Mod":
        for leaf in b.leaves():
            w.use(right[0], leaf, "format")
        result = values.of(Kind.STR, origins=a.origins | b.origins)
    elif a.may_be(TENSORS) or b.may_be(TENSORS):
        result = _tensor_binary(w, node, name, left, right)
    else:
        result = _python_binary(w, name, left, right)
    result = _with_doubt(result, a, b)
    w.note(facts.Operation, node, name, (a, b), result)
    return result


def _overloaded(w: Walker, node: ast.AST, name: str, a: Value, b: Value) -> Value | None:
    if name not in _SPECIAL:
        return None
    if a.only(Kind.OBJECT):
        return w.call(node, method(w, a, f"__{_SPECIAL[name]}__"), Arguments([b]))
    if b.only(Kind.OBJECT) and (reflected := method(w, b, f"__r{_SPECIAL[name]}__")).refs:
        return w.call(node, reflected, Arguments([a]))
    return None


def _with_doubt(result: Value, a: Value, b: Value) -> Value:
    """An operator, unlike an op, may give an array or a symbolic tensor if it is given one."""
    if result.only(Kind.UNKNOWN):
        unknown = values.join_all(value for value in (a, b) if value.may_be(Kind.UNKNOWN))
        return result.but(doubtful=unknown.doubtful, external=unknown.external)
    deciding = [value for value in (a, b) if value.kinds & result.kinds]
    if not any(value.doubtful for value in deciding):
        return result
    return result.but(doubtful=True, callbacks=a.callbacks | b.callbacks)


def _tensor_binary(w: Walker, node: ast.AST, name: str, left: Operand, right: Operand) -> Value:
    a, b = left[1], right[1]
    for (operand, value), partner in ((left, b), (right, a)):
        w.use(operand, value, "operand" if partner.may_be(TENSORS) else "data", partner)
    w.work(node)
    # What the graph optimiser looks at: the constant, and the op that made the other operand.
    number = next((value for value in (a, b) if value.only(NUMBERS) and not value.staged), None)
    result = tensor_from([a, b], ranks=_ranks(a, b), producer=(name, number))
    if name in COMPARISONS:
        return result.but(dtypes=_BOOL, like=None)
    is_whole = bool(result.dtypes) and not any("float" in dtype for dtype in result.dtypes)
    if name == "Div" and is_whole:
        return result.but(dtypes=frozenset(), like=None)
    # A sum that starts at a Python zero is still a Python number if nothing is added to it.
    if a.may_be(NUMBERS) and b.may_be(NUMBERS):
        kinds = result.kinds | ((a.kinds | b.kinds) & NUMBERS)
        return result.but(kinds=kinds, origins=a.origins | b.origins, staged=a.staged or b.staged)
    return result


def _ranks(a: Value, b: Value) -> frozenset[int]:
    first, second = (frozenset({0}) if value.only(NUMBERS) else value.ranks for value in (a, b))
    return frozenset(max(x, y) for x in first for y in second)


def _python_binary(w: Walker, name: str, left: Operand, right: Operand) -> Value:
    a, b = left[1], right[1]
    for node, value in (left, right):
        w.use(node, value, "arithmetic" if name in _ARITHMETIC else "python")
    return (_folded(name, a, b) or _python_result(name, a, b)).but(
        origins=a.origins | b.origins,
        staged=a.staged or b.staged,
        dynamic=a.dynamic or b.dynamic,
        varies=(a.varies or b.varies) and name not in COMPARISONS,
    )


def _folded(name: str, a: Value, b: Value) -> Value | None:
    if not a.is_constant or not b.is_constant or name not in _FOLD:
        return None
    # Repeating a string could take any amount of memory.
    if name in COMPARISONS or (a.only(NUMBERS) and b.only(NUMBERS)):
        with contextlib.suppress(ArithmeticError, TypeError):
            return values.constant(_FOLD[name](a.constant, b.constant))
    return None


def _python_result(name: str, a: Value, b: Value) -> Value:
    kinds = a.kinds | b.kinds
    is_float = name == "Div" or Kind.FLOAT in kinds
    if Kind.ARRAY in kinds:
        dtypes = _BOOL if name in COMPARISONS else a.dtypes | b.dtypes
        if is_float and name not in COMPARISONS:
            dtypes = frozenset(dtype if "float" in dtype else "float64" for dtype in dtypes)
        return values.of(Kind.ARRAY, fresh=True, dtypes=dtypes, ranks=_ranks(a, b))
    if name in COMPARISONS:
        return values.UNKNOWN if a.may_be(Kind.UNKNOWN) and b.may_be(Kind.UNKNOWN) else values.of(Kind.BOOL)
    for value in (a, b):
        if value.may_be(values.CONTAINERS, Kind.STR, Kind.SHAPE):
            item = values.join(a.item or values.NOTHING, b.item or values.NOTHING)
            return Value(value.kinds, item=item if item.kinds else None, fresh=True)
    if kinds & {Kind.UNKNOWN, Kind.OBJECT}:
        return values.UNKNOWN
    return values.of(Kind.FLOAT if is_float else Kind.INT, dtypes=a.dtypes | b.dtypes)


def inherit(part: Value, whole: Value) -> Value:
    """A part comes from where the whole did, and belongs to the outside if the whole does."""
    if part.is_constant and whole.may_be(values.MUTABLE):
        part = part.but(constant=values.NOT_CONSTANT)
    if whole.doubtful and part.kinds:
        part = values.settled(part, values.DOUBTFUL)
    if whole.fresh:
        return part
    return part.but(origins=part.origins | whole.origins, varies=part.varies or whole.varies)


def element(value: Value) -> Value:
    """One item of whatever is indexed: of a dict, one of its values."""
    options = [inherit(value.item, value)] if value.item else []
    ranks = frozenset(rank - 1 for rank in value.ranks if rank)
    origins, doubtful = value.origins, value.doubtful
    if value.may_be(TENSORS) or (value.may_be(Kind.DATASET) and not value.item):
        options.append(tensor_from([value], ranks=ranks, doubtful=doubtful))
    if value.may_be(Kind.ARRAY):
        row = values.of(Kind.ARRAY, dtypes=value.dtypes, ranks=ranks, fresh=value.fresh)
        options.append(row.but(origins=origins, doubtful=doubtful))
    if value.may_be(Kind.RANGE, Kind.SHAPE):
        options.append(values.of(Kind.INT, origins=origins, dynamic=value.dynamic, varies=value.varies))
    if value.may_be(Kind.STR):
        options.append(values.of(Kind.STR, origins=origins))
    if options:
        return values.join_all(options)
    return values.NOTHING if value.items == () else values.unknown_part(value).but(origins=origins)


def iterated(value: Value) -> Value:
    """One item of whatever is iterated: of a dict, one of its keys."""
    if not value.may_be(Kind.DICT):
        return element(value)
    key = values.EXTERNAL.but(origins=value.origins)
    return key if value.only(Kind.DICT, Kind.NONE) else values.join(key, element(value))


def unpacked(value: Value, targets: Sequence[ast.expr]) -> list[tuple[ast.expr, Value]]:
    """What each target of `a, b = value` gets; a starred one gets any number of these."""
    is_starred = any(isinstance(target, ast.Starred) for target in targets)
    if value.items and len(value.items) == len(targets) and not is_starred:
        return [(target, inherit(item, value)) for target, item in zip(targets, value.items, strict=True)]
    return [(target, iterated(value)) for target in targets]


def named(value: Value, path: str) -> Value:
    """The value of an expression that also means it at the region's entry."""
    # An item may be missing at the entry, and Keras makes its variables on first use.
    is_at_hand = value.only(Kind.TENSOR, Kind.VARIABLE, Kind.ARRAY) and not _has_index(path)
    return value.but(path=path, like=path if is_at_hand else value.like)


def _has_index(path: str) -> bool:
    return not all(part.isidentifier() for part in path.split("."))


def method(w: Walker, holder: Value, name: str) -> Value:
    """A method, bound: the project's own for each class that defines it, and a library's for the others."""
    refs = set()
    for cls in w.project.classes(holder.refs):
        found = w.project.member(cls, name)
        if found and found[1] in found[0].module.index.opened_by:
            refs.add(found[0].module.index.opened_by[found[1]].ref)
    has_others = not refs or _may_be_foreign(holder)
    if holder.receiver:
        holder = holder.but(receiver=None, method="")  # or a loop could nest receivers without end
    return values.of(Kind.FUNCTION, refs=frozenset(refs), receiver=holder, method=name if has_others else "")


def _may_be_foreign(holder: Value) -> bool:
    if holder.doubtful and holder.may_be(Kind.UNKNOWN):
        return True
    return any("::" not in ref for ref in holder.refs)


def grow(w: Walker, holder: ast.AST, item: Value) -> None:
    """Note that a container now also holds `item`."""
    if not isinstance(holder, ast.Name | ast.Attribute | ast.Subscript):
        return
    if isinstance(holder, ast.Name) and holder.id in w.frame.names:
        before = w.frame.names[holder.id]
        if before.may_be(values.CONTAINERS):
            w.frame.names[holder.id] = grown(before, item)
    elif any(isinstance(part, ast.Call) for part in ast.walk(holder)):
        return
    else:
        with w.changed(recording=False):
            before = w.evaluate(holder)
    fill(w, before, item)


def fill(w: Walker, container: Value, item: Value) -> None:
    for place in container.made_at:
        held = values.container(Kind.LIST, values.join(item, w.added.get(place, values.NOTHING)))
        w.added[place] = held.item or values.NOTHING
