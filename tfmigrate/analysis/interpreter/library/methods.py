"""A call of a method of a library's object, or of the object itself."""

from __future__ import annotations

import ast
from dataclasses import replace

from tfmigrate.analysis.interpreter import attributes, operators, values
from tfmigrate.analysis.interpreter.library import dtypes, ops, traced
from tfmigrate.analysis.interpreter.library.call import LibraryCall, follow_callbacks, for_arguments
from tfmigrate.analysis.interpreter.values import CONTAINERS, TENSORS, Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments, Walker
from tfmigrate.semantics import catalog, models
from tfmigrate.semantics.model import UNKNOWN, Model

# A value that may be one of these may have any method. For the other kinds, no model means no such method.
_OPEN_KINDS = frozenset({Kind.UNKNOWN, Kind.OBJECT, Kind.FUNCTION, Kind.CLASS, Kind.LIBRARY})
# Of the models of several kinds, the first of these effects counts.
_PRECEDENCE = ("draw", "op", "leave", "random", "next", "unknown", "eager", "create", "io", "mutate", "pure")


def method(w: Walker, node: ast.AST, receiver: Value, name: str, arguments: Arguments) -> Value:
    model = for_arguments(_model(w, receiver, name), arguments)
    return _by_effect(LibraryCall(w, node, f".{name}", model, arguments, receiver), receiver)


def unknown(w: Walker, node: ast.AST, name: str, receiver: Value | None, arguments: Arguments) -> Value:
    """Calling a value that is no function by name. Only a model of its class can say what that does."""
    if receiver and receiver.only(Kind.OBJECT):
        model = _model(w, receiver, "__call__")
        return _by_effect(LibraryCall(w, node, name, model, arguments, receiver), receiver)
    return _anything(LibraryCall(w, node, name, UNKNOWN, arguments, receiver))


def keras_call(w: Walker, node: ast.AST, callee: Value, arguments: Arguments) -> Value:
    model = _model(w, callee.but(kinds=callee.kinds & values.KERAS), "__call__")
    call = LibraryCall(w, node, "()", model, arguments, callee)
    call.consume("data")
    w.work(node, model.cost)
    given = values.join_all(leaf for _, value in arguments.each() for leaf in value.leaves())
    result = values.of(Kind.TENSOR, dynamic=given.dynamic and callee.may_be(Kind.LAYER), forms=given.forms)
    return call.record(ops.shaped_as_seen(call, result))


def _model(w: Walker, receiver: Value, name: str) -> Model:
    found = [
        model
        for kind in sorted(receiver.kinds)
        for model in _models_of_kind(w, receiver, kind, name)
        if model.is_known or kind in _OPEN_KINDS
    ]
    if not found:
        return UNKNOWN
    chosen = min(found, key=lambda model: (_PRECEDENCE.index(model.effect), -model.cost))
    alike = [model.xla_differences for model in found if model.effect == chosen.effect]
    return chosen if len(alike) == 1 else replace(chosen, xla_differences=frozenset().union(*alike))


def _models_of_kind(w: Walker, receiver: Value, kind: Kind, name: str) -> list[Model]:
    has_class = kind is Kind.OBJECT or kind in values.KERAS
    classes = sorted(receiver.refs) if has_class and receiver.refs else [""]
    return [models.of_method(kind, name, cls, w.project.declared) for cls in classes]


def _by_effect(call: LibraryCall, receiver: Value) -> Value:
    if as_traced := traced.result(call):
        return as_traced
    if not call.model.is_known:
        return _anything(call)
    if call.model.effect in ("op", "draw"):
        call.w.work(call.node, call.model.cost)
        result = _op(call, receiver)
        follow_callbacks(call.w, call.node)
        return call.record(result)
    if receiver.may_be(TENSORS) and call.model.effect == "pure":
        return _question(call, receiver)
    return _python(call, receiver)


def _anything(call: LibraryCall) -> Value:
    call.consume("python")
    return call.record(call.python_result(values.UNKNOWN).but(fresh=False))


def _question(call: LibraryCall, tensor: Value) -> Value:
    """What a tensor can say of itself without its value."""
    is_shape = call.model.returns is Kind.SHAPE
    return attributes.shape_of(call.w, call.node, tensor) if is_shape else values.NONE


def _op(call: LibraryCall, receiver: Value) -> Value:
    arguments, returns = call.arguments, call.model.returns
    if call.word.startswith("assign") and arguments.positional:
        call.w.use(call.source(0), arguments.positional[0], "operand", receiver)
        return receiver.but(path=None, origins=frozenset())
    if receiver.may_be(Kind.STRATEGY) and call.word == "run" and arguments.positional:
        return _on_replicas(call)
    _consume_in_op(call, receiver)
    call.apply_functions(values.TENSOR)
    if receiver.may_be(Kind.TAPE) and call.word in catalog.GRADIENTS:
        return _shaped_like(arguments.get(1, "sources") or values.TENSOR)
    if returns in (Kind.TAPE, Kind.TENSOR_ARRAY):
        return receiver.but(dynamic=any(value.dynamic for value in (receiver, *arguments.positional)))
    if returns is Kind.TUPLE:
        return values.container(Kind.TUPLE, values.of(Kind.VARIABLE))
    if returns is not None:
        return values.NONE if returns is Kind.NONE else values.of(returns)
    if call.model.changes_dtype:
        return ops.shaped_as_seen(call, _computed_by_object(call, receiver))
    forms = catalog.forms_after(call.name, receiver.forms)
    return ops.shaped_as_seen(call, operators.tensor_from([receiver], dynamic=receiver.dynamic, forms=forms))


def _consume_in_op(call: LibraryCall, receiver: Value) -> None:
    if not receiver.may_be(Kind.OBJECT):
        call.consume("data")
        return
    # An object reads a number as a size or a setting, or gives it the dtype of its own tensors.
    for key, value in call.arguments.each():
        is_number = all(leaf.only(values.NUMBERS) and not leaf.staged for leaf in value.leaves())
        call.w.use(call.source(key), value, "python" if is_number else "data")


def _computed_by_object(call: LibraryCall, receiver: Value) -> Value:
    leaves = [leaf for value in (receiver, *call.given) for leaf in value.leaves()]
    return values.of(Kind.TENSOR, dynamic=any(leaf.dynamic for leaf in leaves))


def _on_replicas(call: LibraryCall) -> Value:
    given = call.arguments.get(1, "args") or values.sequence(Kind.TUPLE, [])
    spread = None if given.items is not None else operators.element(given)
    call.w.work(call.node, 3)
    return call.w.call(call.node, call.arguments.positional[0], Arguments(given.items or (), spread=spread))


def _shaped_like(sources: Value) -> Value:
    if sources.items is not None and sources.only(CONTAINERS):
        return values.sequence(Kind.LIST, map(_shaped_like, sources.items)).but(kinds=sources.kinds)
    if sources.may_be(CONTAINERS):
        gradient = _shaped_like(sources.item or values.TENSOR)
        return values.container(Kind.LIST, gradient).but(kinds=sources.kinds)
    return operators.tensor_from([sources], ranks=sources.ranks, guessed=False)


def _python(call: LibraryCall, receiver: Value) -> Value:
    node, effect = call.node, call.model.effect
    holder = node.func.value if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else node
    call.w.use(holder, receiver, "python")
    if effect == "mutate":
        _grow(call, holder)
    if effect != "mutate" or not receiver.fresh:
        call.consume("format" if call.word == "format" else "python")
    if call.model.calls:
        call.apply_functions(operators.element(receiver))
    if effect == "pure" and call.writes_an_argument:
        effect = "mutate"
    if receiver.may_be(CONTAINERS, Kind.SHAPE):
        return call.record(_of_container(call, receiver), effect)
    return call.record(call.python_result(_by_model(call, receiver)), effect)


def _grow(call: LibraryCall, holder: ast.AST) -> None:
    for key, value in call.arguments.each():
        is_place = key == 0 and len(call.arguments.positional) == 2  # an index or a key
        if key in call.model.shares_items or (call.model.may_share_items(key) and not call.model.stores):
            operators.grow(call.w, holder, operators.element(value))
        elif call.model.may_store(key) and not is_place:
            operators.grow(call.w, holder, value)
            if holder is call.node and call.receiver:  # a method that was handed on
                operators.fill(call.w, call.receiver, value)


def _of_container(call: LibraryCall, receiver: Value) -> Value:
    item = operators.element(receiver)
    if call.word == "get":
        # Even if no item is known, there may be one, so the default is never the only answer.
        item = values.join(values.known(item), call.arguments.get(1) or values.NONE)
        item = item.but(constant=values.NOT_CONSTANT)
    if call.word in ("get", "pop", "popleft", "setdefault"):
        return item if receiver.fresh else call.python_result(item).but(fresh=False)
    origins = call.arguments.origins | receiver.origins
    return _new_container(call, receiver, item).but(origins=origins, dynamic=receiver.dynamic)


def _new_container(call: LibraryCall, receiver: Value, item: Value) -> Value:
    key = values.of(Kind.STR, Kind.INT)
    views = {"keys": key, "values": item, "items": values.sequence(Kind.TUPLE, [key, item])}
    if call.word in views:
        return values.container(Kind.VIEW, views[call.word])
    if call.word == "copy":
        return receiver.but(fresh=True, path=None)
    return _by_model(call, receiver).but(fresh=call.word == "as_list")


def _by_model(call: LibraryCall, receiver: Value) -> Value:
    kind, effect = call.model.returns or Kind.UNKNOWN, call.model.effect
    asked = dtypes.asked_for(call.arguments).dtypes
    if effect == "next":
        return operators.element(receiver)
    if effect == "leave":
        return values.of(kind, dtypes=receiver.dtypes, ranks=receiver.ranks)
    if kind is Kind.ARRAY:
        chosen = dtypes.of_numpy(call.word, None) if effect == "random" else receiver.dtypes
        return values.of(kind, dtypes=asked or chosen)
    if kind is Kind.LIST:
        return values.container(kind, values.of(Kind.STR if receiver.may_be(Kind.STR) else Kind.FLOAT))
    return values.NONE if kind is Kind.NONE else values.of(kind)
