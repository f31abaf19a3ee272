"""Follow a call: into the project's own functions and classes, or out to a library."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts, library, operators, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments, Frame, Walker
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Function, Scope
from tfmigrate.semantics import catalog

MAX_DEPTH = 20
GRAPH_DECORATOR = "tensorflow.function"
_CACHES = ("functools.lru_cache", "functools.cache", "functools.cached_property")
_TRANSPARENT = (
    GRAPH_DECORATOR, "builtins.staticmethod", "builtins.classmethod", "builtins.property", "functools.wraps",
    "abc.abstractmethod", "typing.override", "typing.final", "tensorflow.custom_gradient",
    "tensorflow.Module.with_name_scope", "keras.utils.register_keras_serializable",
)  # fmt: skip


def call(w: Walker, node: ast.AST, callee: Value, arguments: Arguments) -> Value:
    if callee.method and callee.receiver:
        return library.method(w, node, callee.receiver, callee.method, arguments)
    if callee.may_be(values.KERAS, Kind.OBJECT):
        return _call_object(w, node, callee, arguments)
    results = []
    for ref in sorted(callee.refs):
        scope = w.project.scope(ref)
        if scope is None:
            results.append(library.function(w, node, ref, arguments))
        elif scope.kind == "class":
            results.append(_construct(w, node, scope, arguments))
        else:
            results.append(enter(w, node, scope, callee, arguments))
    if not results and not callee.only(Kind.NONE) or callee.may_be(Kind.UNKNOWN):
        results.append(library.unknown(w, node, "()", callee, arguments))
    return values.join_all(results)


def _call_object(w: Walker, node: ast.AST, callee: Value, arguments: Arguments) -> Value:
    own = operators.method(w, callee, "__call__")
    if own.refs:
        return call(w, node, own, arguments)
    if not callee.may_be(values.KERAS):
        return library.unknown(w, node, "()", callee, arguments)
    result = library.keras_call(w, node, callee, arguments)
    inner = operators.method(w, callee, "update_state" if callee.only(Kind.METRIC) else "call")
    if inner.refs:
        # Keras converts NumPy inputs, and fills in `training` and `mask` itself.
        converted = [values.TENSOR if v.only(Kind.ARRAY) else v for v in arguments.positional]
        spread = arguments.spread or values.of(Kind.BOOL, Kind.NONE)
        followed = call(w, node, inner, Arguments(converted, arguments.keywords, {}, spread))
        result = followed if callee.only(Kind.LAYER) and followed.kinds else result
    library.follow_callbacks(w, node)
    return result


def kind_of_instance(w: Walker, cls: Scope) -> Kind:
    bases = [base for base in w.project.bases(cls) if isinstance(base, str)]
    made = [catalog.kind_made_by(base) for base in bases]
    return next((kind for kind in made if kind in values.KERAS), Kind.OBJECT)


def _construct(w: Walker, node: ast.AST, cls: Scope, arguments: Arguments) -> Value:
    kind = kind_of_instance(w, cls)
    given = [value for _, value in arguments.each()]
    if "typing.NamedTuple" in w.project.bases(cls):
        return values.sequence(Kind.TUPLE, given).but(refs=frozenset({cls.ref}))
    instance = values.of(
        kind, refs=frozenset({cls.ref}), fresh=True, item=values.join_all(given) if given else None
    )
    if kind is not Kind.OBJECT:
        w.note(facts.Call, node, cls.name, "create", None, (), {}, instance)
    elif (initialiser := operators.method(w, instance, "__init__")).refs:
        call(w, node, initialiser, arguments)
    return instance


def decorator_names(w: Walker, function: Scope) -> list[str]:
    return [
        w.project.resolve(function.module, d.func if isinstance(d, ast.Call) else d) or "?"
        for d in function.decorators
    ]


def enter(w: Walker, node: ast.AST, function: Scope, callee: Value, arguments: Arguments) -> Value:
    assert isinstance(function.node, Function)
    problem = _obstacle(w, function)
    w.note(facts.Enter, node, function, problem)
    if problem in ("recursion", "too deep", "generator") or (not w.recording and len(w.stack) > 6):
        return (
            values.of(Kind.ITERATOR, fresh=True)
            if problem == "generator"
            else w.observed(node) or values.UNKNOWN
        )
    closure = (
        callee.closure
        if callee.closure and callee.closure.scope is (function.parent or function).host
        else None
    )
    frame = Frame(function, _bind(w, function, callee, arguments), closure, depth=len(w.guards))
    is_graph = GRAPH_DECORATOR in decorator_names(w, function)
    if is_graph:
        w.work(node)
    state = {"via": (*w.via, node), "stack": (*w.stack, function), "in_graph": w.in_graph or is_graph}
    with w.changed(frame=frame, guards=w.guards, **state):
        if isinstance(function.node, ast.Lambda):
            return w.evaluate(function.node.body)
        if w.run(function.body):
            frame.returns.append(values.NONE)
    result = values.join_all(frame.returns)
    if is_graph and result.only(values.NUMBERS, Kind.ARRAY):
        return values.TENSOR
    if result.may_be(Kind.UNKNOWN) and (seen := w.observed(node)):
        return values.join(values.known(result), seen.but(origins=result.origins))
    return result


def _obstacle(w: Walker, function: Scope) -> str | None:
    if w.stack.count(function) >= (2 if function.name in ("call", "__call__") else 1):
        return "recursion"
    is_far = w.analysis.is_quick and (len(w.stack) >= 2 or function.module is not w.module)
    if is_far or len(w.stack) >= MAX_DEPTH:
        return "too deep"
    if flow.suspends(function.node):
        return "generator"
    names = decorator_names(w, function)
    if any(name in _CACHES for name in names):
        return "cache"
    return "decorator" if any(name not in _TRANSPARENT for name in names) else None


def _bind(w: Walker, function: Scope, callee: Value, arguments: Arguments) -> dict[str, Value]:
    assert isinstance(function.node, Function)
    spec = function.node.args
    positional = list(arguments.positional)
    if function.receiver and callee.receiver:
        if function.has_decorator("classmethod"):
            positional.insert(0, callee.receiver.but(kinds=frozenset({Kind.CLASS})))
        elif not callee.receiver.only(Kind.CLASS):
            positional.insert(0, callee.receiver)
    slots = [*spec.posonlyargs, *spec.args]
    names = {parameter.arg: value for parameter, value in zip(slots, positional, strict=False)}
    declared = {parameter.arg for parameter in (*slots, *spec.kwonlyargs)}
    names.update({name: value for name, value in arguments.keywords.items() if name in declared})
    for parameter in (*slots, *spec.kwonlyargs):
        if parameter.arg in names:
            continue
        default = default_of(function, parameter)
        value = w.analysis.value_of(function.module, default) if default else values.NOTHING
        if arguments.spread or not default:
            seen = w.observations.at(function.module, parameter)
            value = values.join(value, seen or arguments.spread or values.UNKNOWN).but(
                constant=values.NOT_CONSTANT
            )
        names[parameter.arg] = value.but(fresh=False)
    if spec.vararg:
        rest = positional[len(slots) :]
        exact = values.sequence(Kind.TUPLE, rest)
        names[spec.vararg.arg] = (
            values.container(Kind.TUPLE, values.join_all([*rest, arguments.spread]))
            if arguments.spread
            else exact
        )
    if spec.kwarg:
        extra = [value for name, value in arguments.keywords.items() if name not in declared]
        names[spec.kwarg.arg] = values.container(Kind.DICT, values.join_all(extra) if extra else None)
    return names


def default_of(function: Scope, parameter: ast.arg) -> ast.expr | None:
    assert isinstance(function.node, Function)
    spec = function.node.args
    slots = [*spec.posonlyargs, *spec.args]
    defaults = dict(zip(reversed(slots), reversed(spec.defaults), strict=False))
    return defaults.get(parameter) or dict(zip(spec.kwonlyargs, spec.kw_defaults, strict=True)).get(parameter)
