"""A call of a library's function or class, by its dotted name."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import operators, values
from tfmigrate.analysis.interpreter.library import builtin_calls, by_name, dtypes, ops, traced
from tfmigrate.analysis.interpreter.library.call import LibraryCall, for_arguments
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments, Walker
from tfmigrate.semantics import catalog, models
from tfmigrate.semantics.kinds import Effect

# Calling the result is calling the first argument.
_WRAPPERS = ("tensorflow.function", "tensorflow.custom_gradient", "functools.partial")
# An edit writes these around a Python number, which then keeps its width in a graph.
_WIDE_NUMBERS = {"numpy.int64": Kind.INT, "numpy.float64": Kind.FLOAT}
_OWN_CONTAINERS = (
    "collections.Counter",
    "collections.defaultdict",
    "collections.deque",
    "collections.ChainMap",
)
# What these hand on, they need not look into.
_CARRIERS = ("collections", "contextlib", "copy", "dataclasses", "types", "typing", "builtins", "six")
# These give tuples of the items of so many of their arguments.
_OF_TUPLES = {"itertools.product": None, "itertools.combinations": 1, "itertools.permutations": 1}
# These also give back their arguments' items, perhaps through a function.
_HELPERS = ("tensorflow.nest.", "keras.tree.", "itertools.", "functools.", "copy.", "operator.", "_operator.")


def function(w: Walker, node: ast.AST, name: str, arguments: Arguments) -> Value:
    model = for_arguments(models.of_function(name, w.project.declared), arguments)
    call = LibraryCall(w, node, name, model, arguments)
    if name == catalog.CALLBACK and ops.is_from_an_edit(call):
        return ops.callback(call)
    if as_traced := traced.result(call):
        return as_traced
    if model.effect in ("op", "draw"):
        return ops.function(call)
    if name in _WIDE_NUMBERS and ops.is_from_an_edit(call) and call.given[0].only(values.NUMBERS):
        call.consume("python")
        number = values.of(_WIDE_NUMBERS[name], dtypes=frozenset({call.word}), origins=arguments.origins)
        return call.record(number.but(varies=call.given[0].varies), "pure")
    if name in _WRAPPERS and arguments.positional:
        return call.record(arguments.positional[0].but(fresh=True))
    if result := builtin_calls.result(call):
        return call.record(result)
    call.consume("format" if model.effect == "print" else "python")
    if model.returns is Kind.ARRAY:
        _consume_items(call)
    return call.record(by_name.every_field(call, _result(call)), _effect(call))


def _consume_items(call: LibraryCall) -> None:
    """NumPy reads the arrays in a list, where most Python only passes them on."""
    for key, value in call.arguments.each():
        if value.may_be(values.CONTAINERS):
            for leaf in value.leaves():
                call.w.use(call.source(key), leaf.but(origins=leaf.origins | value.origins), "python")


def _effect(call: LibraryCall) -> Effect:
    if call.model.effect == "create" and (catalog.is_stateless_layer(call.name) or _keeps_no_seed(call)):
        return "pure"
    if call.model.effect != "pure":
        return call.model.effect
    if call.writes_an_argument:
        return "mutate"
    needs_a_value = any(value.has_tensor for value in call.given) and not _takes_tensors(call)
    return "leave" if needs_a_value else "pure"


def _keeps_no_seed(call: LibraryCall) -> bool:
    """A dropout layer of Keras 2 draws from `tf.random`, where one of Keras 3 makes a variable for its seed."""
    is_unseeded = len(call.arguments.positional) < 2 and "seed" not in call.arguments.keywords
    return call.w.observations.has_keras_2_layer and catalog.is_random_layer(call.name) and is_unseeded


def _takes_tensors(call: LibraryCall) -> bool:
    package = call.name.partition(".")[0]
    if call.model.returns is Kind.ARRAY:
        return False
    if package in ("tensorflow", "keras") or call.name.startswith(_HELPERS):
        return True
    return package in _CARRIERS and bool(call.model.keeps or call.model.shares_items)


def _result(call: LibraryCall) -> Value:
    items = _items(call) if call.model.calls or _takes_tensors(call) else values.NOTHING
    applied = call.apply_functions(items)
    is_helper = call.name.startswith(_HELPERS) and call.model.effect == "pure"
    if is_helper and call.model.returns in (None, Kind.LIST, Kind.ITERATOR):
        return _handed_on(call, applied if applied.kinds else items)
    if forms := catalog.forms_after(call.name, frozenset()):
        return values.of(Kind.TENSOR, forms=forms)
    result = call.python_result(_by_model(call))
    if call.model.family:
        return result.but(kinds=frozenset({Kind.OBJECT}), refs=frozenset({call.name}))
    return result


def _items(call: LibraryCall) -> Value:
    """Any of the data that a call is given, at any depth."""
    data = [value for value in call.given if not value.only(Kind.FUNCTION, Kind.LIBRARY)]
    leaves = [leaf for value in data for leaf in value.leaves()]
    return values.join_all(operators.element(leaf) if leaf.only(Kind.RANGE) else leaf for leaf in leaves)


def _handed_on(call: LibraryCall, item: Value) -> Value:
    if call.name == "functools.reduce" or "operator." in call.name:
        return call.python_result(item)
    if call.name in _OF_TUPLES:
        sources = call.arguments.positional[: _OF_TUPLES[call.name]]
        item = values.container(Kind.TUPLE, values.join_all(map(operators.element, sources)))
    if call.model.returns is Kind.ITERATOR:
        is_own = all(map(builtin_calls.is_own_to_advance, call.given))
        return call.python_result(values.container(Kind.ITERATOR, item)).but(fresh=is_own)
    return call.python_result(values.container(Kind.LIST, item))


def _by_model(call: LibraryCall) -> Value:
    kind, first = call.model.returns or Kind.UNKNOWN, call.arguments.get(0)
    asked = dtypes.asked_for(call.arguments).dtypes
    if kind is Kind.ARRAY:
        return values.of(kind, dtypes=asked or dtypes.of_numpy(call.word, first))
    if kind is Kind.VARIABLE and first:
        return values.of(kind, dtypes=asked or dtypes.as_tensor(first))
    if kind in values.KERAS or call.name in _OWN_CONTAINERS:
        return values.of(kind, refs=frozenset({call.name}))
    return values.of(kind, dtypes=asked)
