"""What Python's builtins return on abstract values."""

from __future__ import annotations

import ast
from collections.abc import Callable

from tfmigrate.analysis.interpreter import attributes, operators, values
from tfmigrate.analysis.interpreter.library import by_name, ops
from tfmigrate.analysis.interpreter.library.call import LibraryCall
from tfmigrate.analysis.interpreter.values import TENSORS, Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments

_COLLECTIONS = {
    "list": Kind.LIST,
    "tuple": Kind.TUPLE,
    "set": Kind.SET,
    "frozenset": Kind.SET,
    "sorted": Kind.LIST,
    "reversed": Kind.ITERATOR,
    "iter": Kind.ITERATOR,
}
_SCALARS = ("int", "float", "bool", "str", "repr", "format", "range", "type", "round", "any", "all")
_PYTHONS = (
    "numpy.ndarray",
    *(f"builtins.{name}" for name in ("list", "tuple", "dict", "str", "int", "float")),
)
_NOT_DENSE = ("tensorflow.SparseTensor", "tensorflow.sparse.SparseTensor", "tensorflow.RaggedTensor")
_NO_TENSORS = tuple(
    f"keras.{part}." for part in ("layers", "models", "initializers", "regularizers", "losses")
)
_FORMATTING = ("str", "repr", "format")
_ITERATING = (*_COLLECTIONS, "zip", "enumerate", "map", "filter", "sum", "any", "all")
# A builtin leaves the work to these methods, where the project's class has them.
_SPECIAL_METHODS = {
    "len": ("__len__",),
    "int": ("__int__", "__index__"),
    "float": ("__float__",),
    "bool": ("__bool__", "__len__"),
    "abs": ("__abs__",),
    "round": ("__round__",),
    "str": ("__str__", "__repr__"),
    "repr": ("__repr__",),
    "format": ("__format__", "__str__", "__repr__"),
    "next": ("__next__",),
}


def result(call: LibraryCall) -> Value | None:
    """None leaves the call to the general treatment of library functions."""
    handler = _HANDLERS.get(call.word) if call.name == f"builtins.{call.word}" else None
    value = handler(call) if handler else None
    if value is None:
        return None
    call.consume(_role(call))
    origins = call.arguments.origins | _call_special_methods(call).origins
    if call.word == "float" and _first(call).may_be(TENSORS):
        origins |= {call.node}
    if value.only(TENSORS) or (call.word == "len" and _first(call).may_be(TENSORS, Kind.ARRAY)):
        return value
    return value.but(origins=value.origins | origins)


def is_own_to_advance(value: Value) -> bool:
    """Wrapping an iterator from outside does not make it ours to advance."""
    return value.fresh or not value.may_be(Kind.ITERATOR, Kind.DATASET, Kind.OBJECT)


def _first(call: LibraryCall) -> Value:
    return call.arguments.get(0) or values.NOTHING


def _is_over_items(call: LibraryCall) -> bool:
    return call.word in _ITERATING or (call.word in ("min", "max") and len(call.arguments.positional) == 1)


def _role(call: LibraryCall) -> str:
    if call.word == "len":
        return "shape"
    if call.word in _FORMATTING:
        return "format"
    return "iterate" if _is_over_items(call) else "python"


def _call_special_methods(call: LibraryCall) -> Value:
    for name in _SPECIAL_METHODS.get(call.word, ()):
        own = operators.method(call.w, _first(call), name)
        if own.refs and not _first(call).may_be(Kind.CLASS):
            return call.w.call(call.node, own, Arguments())
    return values.NOTHING


def _length(call: LibraryCall) -> Value:
    first = _first(call)
    is_dynamic = first.may_be(TENSORS) and attributes.shape_of(call.w, call.node, first).dynamic
    return values.of(Kind.INT, dynamic=is_dynamic)


def _scalar(call: LibraryCall) -> Value:
    given, text = call.arguments.positional, _first(call).constant
    if call.word == "float" and isinstance(text, str) and text in ("inf", "+inf", "-inf", "nan"):
        return values.constant(float(text))
    if call.word == "int" and ops.is_from_an_edit(call) and _first(call).producer[:1] == ("count_nonzero",):
        # AutoGraph casts it, and so it is in a graph what the counter that it replaces would be.
        return values.of(Kind.INT, staged=True, producer=_first(call).producer)
    kind = call.model.returns or (Kind.INT if len(given) == 1 else Kind.FLOAT)
    varies = kind is not Kind.BOOL and any(value.varies or value.is_tensor for value in given)
    return values.of(kind, varies=varies)


def _question(call: LibraryCall) -> Value:
    """What an op has just made is none of Python's own types, and cannot be called, whatever the run.

    A list or a tuple that the region writes out is one.
    """
    first, answer = _first(call), _scalar(call)
    if first.doubtful or not isinstance(call.node, ast.Call):
        return answer
    asked = [own for node in call.node.args[1:] for own in getattr(node, "elts", [node])]
    names = {call.w.project.resolve(call.w.module, own) or "" for own in asked}
    if first.only(Kind.TENSOR) and first.producer:
        others = _PYTHONS if first.forms else (*_PYTHONS, *_NOT_DENSE)
        return (
            answer.but(constant=False)
            if all(own in others or own.startswith(_NO_TENSORS) for own in names)
            else answer
        )
    is_written_out = first.fresh and first.items is not None and not first.refs and not first.path
    if (
        is_written_out
        and (first.only(Kind.TUPLE) or first.only(Kind.LIST))
        and f"builtins.{min(first.kinds)}" in names
    ):
        return answer.but(constant=True)
    return answer


def _collection(call: LibraryCall) -> Value:
    first = _first(call)
    item = operators.element(first) if call.arguments.positional else values.NOTHING
    call.apply_functions(item)
    collection = values.container(_COLLECTIONS[call.word], item if item.kinds else None)
    return collection.but(fresh=is_own_to_advance(first))


def _tuples(call: LibraryCall) -> Value:
    given, spread = call.arguments.positional, call.arguments.spread
    if spread:
        item = values.container(Kind.TUPLE, operators.element(spread))
    elif call.word == "enumerate":
        item = values.sequence(Kind.TUPLE, [values.of(Kind.INT), *map(operators.element, given[:1])])
    else:
        item = values.sequence(Kind.TUPLE, map(operators.element, given))
    return values.container(Kind.ITERATOR, item).but(fresh=all(map(is_own_to_advance, given)))


def _mapped(call: LibraryCall) -> Value | None:
    items = [operators.element(value) for value in call.arguments.positional[1:]]
    if not items:
        return None
    with call.w.guarded(call.node, repeats=True):
        mapped = call.w.call(call.node, _first(call), Arguments(items))
    if mapped.only(Kind.ITERATOR):  # what the workload showed at this node is the map, and not its items
        mapped = values.UNKNOWN.but(origins=mapped.origins, fresh=True)
    return values.container(Kind.ITERATOR, mapped if call.word == "map" else items[0])


def _dictionary(call: LibraryCall) -> Value:
    pair = operators.element(_first(call)) if call.arguments.positional else values.NOTHING
    second = pair.items[1] if pair.items and len(pair.items) == 2 else pair
    item = values.join_all([*call.arguments.keywords.values(), second])
    return values.container(Kind.DICT, item if item.kinds else None)


def _arithmetic(call: LibraryCall) -> Value:
    given = call.arguments.positional
    operands = [operators.element(given[0]), *given[1:]] if given and _is_over_items(call) else given
    joined = values.join_all(operands)
    call.apply_functions(joined)
    if not joined.may_be(TENSORS):
        kinds = joined.kinds or frozenset({Kind.INT})
        return Value(kinds, dtypes=joined.dtypes, staged=joined.staged, varies=joined.varies)
    call.w.work(call.node)
    tensor = operators.tensor_from(operands, ranks=joined.ranks)
    # The sum of nothing is a Python zero.
    return tensor.but(kinds=tensor.kinds | {Kind.INT}) if call.word == "sum" and len(given) == 1 else tensor


def _next(call: LibraryCall) -> Value:
    return (call.observed or operators.element(_first(call))).but(origins=frozenset({call.node}))


def _super(call: LibraryCall) -> Value:
    """Stands for `self`, seen as an instance of the parent classes."""
    w = call.w
    function = w.frame.scope
    if not function.owner_class or not function.receiver:
        return values.UNKNOWN
    bound = w.frame.names.get(function.receiver)
    instance = bound or w.analysis.value_of_parameter(function, function.parameters[0])
    parents = w.project.bases(function.owner_class)[1:2]
    return instance.but(refs=frozenset(base if isinstance(base, str) else base.ref for base in parents))


_HANDLERS: dict[str, Callable[[LibraryCall], Value | None]] = {
    **dict.fromkeys((*_SCALARS, "issubclass"), _scalar),
    **dict.fromkeys(("isinstance", "callable"), _question),
    **dict.fromkeys(_COLLECTIONS, _collection),
    **dict.fromkeys(("zip", "enumerate"), _tuples),
    **dict.fromkeys(("map", "filter"), _mapped),
    **dict.fromkeys(("sum", "min", "max", "abs", "pow"), _arithmetic),
    "dict": _dictionary,
    "getattr": by_name.get,
    "hasattr": by_name.has,
    "len": _length,
    "next": _next,
    "super": _super,
}
