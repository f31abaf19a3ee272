"""Follow a call to every callee that it may have: the project's own functions and classes, or a library's."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import called_back, choices, facts, library, operators, signatures, values
from tfmigrate.analysis.interpreter.called_back import kind_of_instance as kind_of_instance
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments, Frame, Walker
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.program.scopes import Scope

MAX_DEPTH = 20
GRAPH_DECORATOR = "tensorflow.function"
WITHOUT_AUTOGRAPH = "tensorflow.autograph.experimental.do_not_convert"
_CACHES = ("functools.lru_cache", "functools.cache", "functools.cached_property")
_TRANSPARENT = (
    GRAPH_DECORATOR, "builtins.staticmethod", "builtins.classmethod", "builtins.property", "functools.wraps",
    "abc.abstractmethod", "typing.override", "typing.final", "tensorflow.custom_gradient",
    "tensorflow.Module.with_name_scope", "keras.utils.register_keras_serializable", WITHOUT_AUTOGRAPH,
)  # fmt: skip
# Each logs one warning, in the first call, which a trace does too.
_DEPRECATIONS = "tensorflow.python.util.deprecation.deprecated"
_ACCESSORS = ("setter", "getter", "deleter")  # of a property
_PLAIN_LAYERS = ("keras.Layer", "keras.layers.Layer")
_MAKERS = ("__init__", "build")
_SETTINGS = values.NUMBERS | {Kind.STR, Kind.NONE}
_INSTANCES = values.KERAS | {Kind.OBJECT}
_FUNCTIONS = frozenset({Kind.FUNCTION, Kind.LIBRARY, Kind.CLASS, Kind.DTYPE})


def call(w: Walker, node: ast.AST, callee: Value, arguments: Arguments) -> Value:
    if not callee.kinds and not w.recording:
        return values.NOTHING
    results = []
    if callee.method and callee.receiver:
        results.append(_library_method(w, node, callee.receiver, callee.method, arguments))
    if callee.may_be(_INSTANCES):
        results.append(_call_instance(w, node, callee, arguments))
    for ref in sorted(callee.refs):
        if _is_function(w.project, callee, ref):
            results.append(_call_named(w, node, ref, callee, arguments))
    is_unresolved = not results and not callee.only(Kind.NONE)
    if is_unresolved or callee.may_be(Kind.UNKNOWN):
        results.append(_unknown(w, node, "()", callee, arguments))
    return values.join_all(results)


def _is_function(project: Project, callee: Value, ref: str) -> bool:
    """An instance's references name its class, which the call does not call."""
    if not callee.may_be(_INSTANCES):
        return True
    if not callee.may_be(_FUNCTIONS):
        return False
    if scope := project.scope(ref):
        return scope.kind == "function" or callee.may_be(Kind.CLASS)
    return not ref.rpartition(".")[2][:1].isupper()


def _call_named(w: Walker, node: ast.AST, ref: str, callee: Value, arguments: Arguments) -> Value:
    scope = w.project.scope(ref)
    if scope is None:
        result = library.function(w, node, ref, arguments)
        return choices.of_function(w, node, ref, arguments, result)
    if scope.kind == "class":
        return _construct(w, node, scope, arguments)
    if scope.kind == "module":
        return _unknown(w, node, "()", callee, arguments)
    return enter(w, node, scope, callee, arguments)


def _unknown(w: Walker, node: ast.AST, name: str, callee: Value, arguments: Arguments) -> Value:
    return choices.of_unknown(callee, library.unknown(w, node, name, callee, arguments))


def _library_method(w: Walker, node: ast.AST, receiver: Value, name: str, arguments: Arguments) -> Value:
    if not receiver.kinds and not w.recording:
        return values.NOTHING
    result = library.method(w, node, receiver, name, arguments)
    result = choices.of_method(w, receiver, name, arguments, result)
    called_back.by_method(w, node, receiver, name)
    if receiver.doubtful and receiver.may_be(Kind.UNKNOWN) and not receiver.only(Kind.UNKNOWN):
        return values.join(result, _unknown(w, node, f".{name}", receiver, arguments))
    return result


def _call_instance(w: Walker, node: ast.AST, callee: Value, arguments: Arguments) -> Value:
    instance = callee.but(kinds=callee.kinds & _INSTANCES)
    own = operators.method(w, instance, "__call__")
    results = [call(w, node, own.but(method=""), arguments)] if own.refs else []
    others = frozenset(ref for ref in callee.refs if not _has_own_call(w.project, callee, ref))
    if results and not others:
        return results[0]
    instance = instance.but(refs=others)
    if instance.may_be(values.KERAS):
        results.append(_call_keras(w, node, instance, arguments))
    if instance.may_be(Kind.OBJECT) and not (own.refs and instance.may_be(values.KERAS)):
        results.append(_unknown(w, node, "()", instance, arguments))
    return values.join_all(results)


def _has_own_call(project: Project, callee: Value, ref: str) -> bool:
    """Or is no instance at all, and so is followed as a function."""
    scope = project.scope(ref)
    if scope and scope.kind == "class":
        return project.member(scope, "__call__") is not None
    return _is_function(project, callee, ref)


def _call_keras(w: Walker, node: ast.AST, callee: Value, arguments: Arguments) -> Value:
    result = choices.of_keras_call(w, callee, arguments, library.keras_call(w, node, callee, arguments))
    inner = operators.method(w, callee, "update_state" if callee.only(Kind.METRIC) else "call")
    is_settled = not w.recording and bool(w.observed(node)) and result.only(Kind.TENSOR)
    if inner.refs and not is_settled:
        followed = call(w, node, inner.but(method=""), _as_keras_passes(arguments))
        if callee.only(Kind.LAYER) and followed.kinds:
            result = values.join(followed, result) if inner.method else followed
    library.follow_callbacks(w, node)
    called_back.by_call(w, node, callee)
    return result


def _as_keras_passes(arguments: Arguments) -> Arguments:
    """Keras converts NumPy inputs, and fills in `training` and `mask` itself."""
    converted = [values.TENSOR if value.only(Kind.ARRAY) else value for value in arguments.positional]
    spread = arguments.spread or values.of(Kind.BOOL, Kind.NONE)
    return Arguments(converted, arguments.keywords, {}, spread, is_from_keras=arguments.spread is None)


def _construct(w: Walker, node: ast.AST, cls: Scope, arguments: Arguments) -> Value:
    kind, refs = kind_of_instance(w.project, cls), frozenset({cls.ref})
    given = [value for _, value in arguments.each()]
    if "typing.NamedTuple" in w.project.bases(cls):
        return values.sequence(Kind.TUPLE, given).but(refs=refs)
    seen = w.observed(node)
    if seen and seen.only(values.CONTAINERS):
        kind = min(seen.kinds)  # the class derives from one
    held = values.container(kind, values.join_all(given) if given else None).item
    instance = values.of(kind, refs=refs, fresh=True, item=held)
    initialiser = operators.method(w, instance, "__init__")
    if kind in values.KERAS:
        is_plain = _holds_only_settings(w.project, cls) and all(value.only(_SETTINGS) for value in given)
        for key, value in arguments.each() if is_plain else ():
            w.use(arguments.nodes.get(key, node), value, "python")
        w.note(facts.Call, node, cls.name, "pure" if is_plain else "create", None, (), {}, instance)
    elif initialiser.refs and w.recording:
        call(w, node, initialiser, arguments)
    return instance


def _holds_only_settings(project: Project, layer: Scope) -> bool:
    """Making and building it calls nothing but Keras's plain `Layer`, so a new one does what an old one does."""
    bases = project.bases(layer)
    if any(isinstance(base, str) and base not in _PLAIN_LAYERS for base in bases):
        return False
    makers = [project.method(base, name) for base in bases if isinstance(base, Scope) for name in _MAKERS]
    return all(_keeps_to_itself(maker) for maker in makers if maker)


def _keeps_to_itself(method: Scope) -> bool:
    """It calls only its base's method, and names only its own variables."""
    for node in (node for statement in method.body for node in ast.walk(statement)):
        if isinstance(node, ast.Call) and last_word(node.func) not in ("super", *_MAKERS):
            return False
        if isinstance(node, ast.Name) and node.id != "super" and method.lookup(node.id) is not method:
            user = method.module.parent(node)
            if last_word(getattr(user, "func", None)) != "super":
                return False
    return True


def decorator_names(w: Walker, function: Scope) -> list[str]:
    names = []
    for decorator in function.decorators:
        maker = decorator.func if isinstance(decorator, ast.Call) else decorator
        names.append(w.project.resolve(function.module, maker) or "?")
    return names


def enter(w: Walker, node: ast.AST, function: Scope, callee: Value, arguments: Arguments) -> Value:
    problem = _obstacle(w, function, arguments)
    w.note(facts.Enter, node, function, problem)
    if w.budget.expressions < w.budget.reserve:
        return _passed_over(w, node, arguments)
    if problem in ("recursion", "too deep"):
        return _not_followed(w, node, problem)
    names = signatures.bind(w, node, function, callee, arguments)
    frame = Frame(function, names, _closure(function, callee), depth=len(w.guards))
    if problem == "generator":
        return _generator(w, node, frame)
    is_graph = GRAPH_DECORATOR in decorator_names(w, function)
    if is_graph:
        w.work(node)
    with w.changed(in_graph=w.in_graph or is_graph):
        result = _result(w, node, frame)
    if is_graph and result.only(values.NUMBERS, Kind.ARRAY):
        return values.TENSOR
    seen = w.observed(node)
    if seen and result.may_be(Kind.UNKNOWN):
        return values.settled(result, seen.but(origins=result.origins))
    return result


def _result(w: Walker, node: ast.AST, frame: Frame) -> Value:
    """A survey follows like calls only once for a statement, or two calls at each level would double its time."""
    given = list(frame.names.values())
    if not w.analysis.is_survey or frame.closure or any(value.made_at for value in given):
        _run(w, node, frame)
        return values.join_all(frame.returns)
    is_staged = any(guard.staged for guard in w.guards)
    where = (w.top, is_staged, w.in_graph, w.taped) if w.recording else None
    key = (frame.scope, where, *((values.detached(value), value.path, value.constant) for value in given))
    if key in w.followed:
        w.work(node, w.followed[key][1])
    else:
        before = w.weight
        _run(w, node, frame)
        w.followed[key] = values.join_all(frame.returns), w.weight - before
    return w.followed[key][0]


def _passed_over(w: Walker, node: ast.AST, arguments: Arguments) -> Value:
    """A survey that has spent its effort takes a call on tensors for one more op."""
    if not any(value.has_tensor for _, value in arguments.each()):
        return values.EXTERNAL
    w.work(node)
    return values.TENSOR.but(guessed=True)


def _not_followed(w: Walker, node: ast.AST, problem: str) -> Value:
    seen = w.observed(node)
    # The calls around a recursive one give what its other branches return.
    if problem == "recursion" or not w.observations:
        return seen or values.UNKNOWN
    return values.widened(seen or values.NOTHING, values.DOUBTFUL)


def _closure(function: Scope, callee: Value) -> Frame | None:
    frame: Frame | None = callee.closure
    return frame if frame and frame.scope is (function.parent or function).host else None


def _run(w: Walker, node: ast.AST, frame: Frame) -> None:
    function = frame.scope
    with w.changed(frame=frame, guards=w.guards, via=(*w.via, node), stack=(*w.stack, function)):
        if isinstance(function.node, ast.Lambda):
            frame.returns.append(w.evaluate(function.node.body))
        elif w.run(function.body):
            frame.returns.append(values.NONE)


def _generator(w: Walker, node: ast.AST, frame: Frame) -> Value:
    """It stays in Python, so only what it yields is of interest."""
    if w.observations:
        with w.changed(recording=False):
            _run(w, node, frame)
    item = values.detached(values.join_all(frame.yields))
    return values.container(Kind.ITERATOR, item if item.kinds else None)


def _obstacle(w: Walker, function: Scope, arguments: Arguments) -> str | None:
    # A layer is often nested in another of its own class, and a helper is given a function that uses the helper.
    takes_code = any(value.only(Kind.FUNCTION, Kind.LIBRARY) for _, value in arguments.each())
    allowed = 2 if takes_code or function.name in ("call", "__call__") else 1
    if w.stack.count(function) >= allowed:
        return "recursion"
    if len(w.stack) >= MAX_DEPTH:
        return "too deep"
    if flow.suspends(function.node):
        return "generator"
    names = decorator_names(w, function)
    if any(name in _CACHES for name in names):
        return "cache"
    pairs = zip(function.decorators, names, strict=True)
    others = [name for node, name in pairs if getattr(node, "attr", "") not in _ACCESSORS]
    are_known = all(name in _TRANSPARENT or name.startswith(_DEPRECATIONS) for name in others)
    return None if are_known else "decorator"
