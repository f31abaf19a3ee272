"""What Python's builtins return on abstract values."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import attributes, operators, values
from tfmigrate.analysis.interpreter.values import TENSORS, Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments, Walker

_SCALARS = {
    "int": Kind.INT, "float": Kind.FLOAT, "bool": Kind.BOOL, "str": Kind.STR, "repr": Kind.STR, "format": Kind.STR,
    "isinstance": Kind.BOOL, "issubclass": Kind.BOOL, "hasattr": Kind.BOOL, "callable": Kind.BOOL,
    "any": Kind.BOOL, "all": Kind.BOOL, "range": Kind.RANGE, "type": Kind.CLASS, "round": Kind.FLOAT,
}  # fmt: skip
_COLLECTIONS = {
    "list": Kind.LIST, "tuple": Kind.TUPLE, "set": Kind.SET, "frozenset": Kind.SET, "sorted": Kind.LIST,
    "reversed": Kind.ITERATOR, "iter": Kind.ITERATOR,
}  # fmt: skip


def call(w: Walker, node: ast.AST, name: str, arguments: Arguments) -> Value | None:
    """None leaves the call to the general treatment of library functions."""
    given = list(arguments.positional)
    first = given[0] if given else values.NOTHING
    result = _result(w, node, name, arguments, given, first)
    if result is None:
        return None
    iterates = name in _COLLECTIONS or name in ("zip", "enumerate", "map", "filter", "sum", "any", "all")
    iterates = iterates or (name in ("min", "max") and len(given) == 1)
    for key, value in arguments.each():
        role = "shape" if name == "len" else "iterate" if iterates else "python"
        w.use(arguments.nodes.get(key, node), value, "format" if name in ("str", "repr", "format") else role)
    if result.only(TENSORS) or (name == "len" and first.may_be(TENSORS, Kind.ARRAY)):
        return result
    return result.but(origins=result.origins | arguments.origins)


def _result(
    w: Walker, node: ast.AST, name: str, arguments: Arguments, given: list[Value], first: Value
) -> Value | None:
    if name == "len":
        if first.may_be(TENSORS):
            return values.of(Kind.INT, dynamic=attributes.shape_of(w, node, first).dynamic)
        return values.of(Kind.INT)
    if name == "float" and isinstance(first.constant, str) and first.constant.lstrip("+-") in ("inf", "nan"):
        return values.constant(float(first.constant))
    if name in _SCALARS:
        kind = Kind.INT if name == "round" and len(given) == 1 else _SCALARS[name]
        return values.of(kind, varies=kind is not Kind.BOOL and any(v.varies or v.is_tensor for v in given))
    if name in _COLLECTIONS:
        item = operators.element(first) if given else values.NOTHING
        return values.container(_COLLECTIONS[name], item if item.kinds else None).but(fresh=_own(first))
    if name in ("zip", "enumerate"):
        parts = [operators.element(value) for value in (given if name == "zip" else given[:1])]
        parts = [values.of(Kind.INT), *parts] if name == "enumerate" else parts
        item = (
            values.sequence(Kind.TUPLE, parts)
            if not arguments.spread
            else values.container(Kind.TUPLE, operators.element(arguments.spread))
        )
        return values.container(Kind.ITERATOR, item).but(fresh=all(map(_own, given)))
    if name in ("map", "filter") and len(given) > 1:
        items = [operators.element(value) for value in given[1:]]
        with w.guarded(node, repeats=True):
            mapped = w.call(node, first, Arguments(items))
        if mapped.only(Kind.ITERATOR):  # what the workload showed at this node is the map, and not its items
            mapped = values.UNKNOWN.but(origins=mapped.origins, fresh=True)
        return values.container(Kind.ITERATOR, mapped if name == "map" else items[0])
    if name == "dict":
        pair = operators.element(first) if given else values.NOTHING
        items = [*arguments.keywords.values(), pair.items[1] if pair.items and len(pair.items) == 2 else pair]
        item = values.join_all(items)
        return values.container(Kind.DICT, item if item.kinds else None)
    if name in ("sum", "min", "max", "abs", "pow"):
        return _arithmetic(w, node, name, given)
    if name == "next":
        return (w.observed(node) or operators.element(first)).but(origins=frozenset({node}))
    if name == "super":
        return _super(w)
    return None


def _own(value: Value) -> bool:
    """Wrapping an iterator from outside does not make it ours to advance."""
    return value.fresh or not value.may_be(Kind.ITERATOR, Kind.DATASET, Kind.OBJECT)


def _arithmetic(w: Walker, node: ast.AST, name: str, given: list[Value]) -> Value:
    over_items = name == "sum" or (name in ("min", "max") and len(given) == 1)
    operands = [operators.element(given[0]), *given[1:]] if over_items and given else given
    joined = values.join_all(operands)
    if not joined.may_be(TENSORS):
        return Value(
            joined.kinds or frozenset({Kind.INT}),
            dtypes=joined.dtypes,
            staged=joined.staged,
            varies=joined.varies,
        )
    w.work(node)
    result = operators.tensor_from(operands, ranks=joined.ranks)
    # The sum of nothing is a Python zero.
    return result.but(kinds=result.kinds | {Kind.INT}) if name == "sum" and len(given) == 1 else result


def _super(w: Walker) -> Value:
    """Stands for `self`, seen as an instance of the parent classes."""
    function = w.frame.scope
    if not function.owner_class or not function.receiver:
        return values.UNKNOWN
    instance = w.frame.names.get(function.receiver) or w.analysis.value_of_parameter(
        function, function.parameters[0]
    )
    parents = w.project.bases(function.owner_class)[1:2]
    return instance.but(refs=frozenset(base if isinstance(base, str) else base.ref for base in parents))
