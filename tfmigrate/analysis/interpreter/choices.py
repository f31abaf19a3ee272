"""Widen what a library was seen to return by what it would return for other arguments.

A run shows one entry of a table, one attribute of a `getattr` and one dtype of a setting.
"""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import attributes, handed, operators, values
from tfmigrate.analysis.interpreter.handed import Role
from tfmigrate.analysis.interpreter.library import by_name
from tfmigrate.analysis.interpreter.values import CALLABLES, CONTAINERS, Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments, Walker
from tfmigrate.analysis.program import loaders
from tfmigrate.analysis.program.project import canonical
from tfmigrate.analysis.program.scopes import Scope

_LOOK_UPS = ("get", "pop", "setdefault", "popleft")
_BY_NAME = ("builtins.eval", "importlib.import_module", "builtins.__import__", "pydoc.locate")
_BY_NAME_OR_ITSELF = tuple(
    f"keras.{family}.get"
    for family in ("activations", "constraints", "losses", "metrics", "optimizers", "regularizers")
)
_SYMBOLIC = ("keras.Input", "keras.layers.Input")
# Whatever a name picks from one of these is of the same sort as the one that was seen.
_ALIKE = ("keras.", "tensorflow.")
_FLOATS = frozenset({"float16", "float32", "float64"})
_SET_THE_DEFAULT_DTYPE = (
    "keras.backend.set_floatx",
    "keras.config.set_floatx",
    "keras.config.set_dtype_policy",
    "keras.mixed_precision.set_global_policy",
)
# Where these take a dtype, unless it is a keyword.
_DTYPE_POSITION = {
    "astype": 0, "cast": 1, "constant": 1, "convert_to_tensor": 1, "array": 1, "asarray": 1, "zeros": 1, "ones": 1,
}  # fmt: skip


def of_function(w: Walker, node: ast.AST, name: str, arguments: Arguments, result: Value) -> Value:
    given = [value for _, value in arguments.each()]
    if name == "builtins.getattr" and len(given) > 1:
        return _of_getattr(w, given[0], given[1], result)
    if name in _BY_NAME and given and not given[0].is_constant and w.observations:
        return _loaded(w, node) or values.settled(result, values.DOUBTFUL)
    if name == "keras.activations.get" and given and _is_a_name(given[0]) and not w.observed(node):
        result = attributes.of_name(w, by_name.STAND_INS["keras.activations"])
    if name in _BY_NAME_OR_ITSELF and given and (own := handed.code_in(given[0])):
        result = values.join(result, given[0].but(kinds=given[0].kinds & CALLABLES, refs=own))
    if name in _SYMBOLIC:
        return values.TENSOR.but(doubtful=True, forms=result.forms) if w.observations else result
    result = _with_dtypes(name.rpartition(".")[2], arguments, given, result)
    result = _with_callbacks(_called_with_it(arguments), _picked(given, result))
    return result if name.startswith("tensorflow.") else _with_doubt(given, result)


def _is_a_name(given: Value) -> bool:
    return given.only(Kind.STR, Kind.NONE, Kind.FUNCTION, Kind.LIBRARY) and not given.doubtful


def _loaded(w: Walker, node: ast.AST) -> Value | None:
    modules = [w.project.modules[path] for path in loaders.in_named_folder(node, w.project.modules)]
    refs = frozenset(own.scope.ref for own in modules if w.project.parses(own))
    return values.of(Kind.LIBRARY, refs=refs) if refs else None


def of_method(w: Walker, receiver: Value, name: str, arguments: Arguments, result: Value) -> Value:
    if receiver.may_be(CONTAINERS) and name in _LOOK_UPS:
        key = arguments.get(0) or values.UNKNOWN
        default = arguments.get(1) or values.NOTHING
        fallback = values.detached(default) if default.may_be(CALLABLES) else values.NOTHING
        return values.settled(values.join(result, fallback), values.known(under_key(receiver, key)))
    given = [receiver, *(value for _, value in arguments.each())]
    result = _with_dtypes(name, arguments, given, _picked(given, result))
    return of_unknown(receiver, result)


def of_keras_call(w: Walker, callee: Value, arguments: Arguments, result: Value) -> Value:
    given = [value for _, value in arguments.each()]
    if w.observations and any(w.project.calls_to(w.module, *_SET_THE_DEFAULT_DTYPE)):
        result = _with_floats(result, _FLOATS) if _is_default_dtype_chosen(w) else result
    if any(leaf.doubtful for value in given for leaf in value.leaves()):
        # A symbolic tensor remembers the layers that it went through, for the model that is made of it.
        result = _with_callbacks([callee, *given], result.but(doubtful=True))
    return result


def of_unknown(source: Value, result: Value) -> Value:
    """What an unknown thing gives is unknown for the same reason."""
    if source.doubtful:
        return (
            values.settled(result, values.DOUBTFUL)
            if source.may_be(Kind.UNKNOWN)
            else result.but(doubtful=True)
        )
    if result.only(Kind.UNKNOWN) and (source.external or source.guessed):
        return result.but(external=True)
    return result


def under_key(table: Value, key: Value) -> Value:
    """What a table may give for a key, beyond what it was seen to give."""
    if key.is_constant:
        item = dict(table.entries).get(key.constant, values.NOTHING)
    else:
        item = values.unvarying(values.detached(table.item or values.NOTHING))
    return values.join(item, values.DOUBTFUL) if table.doubtful else item


def _picked(given: list[Value], result: Value) -> Value:
    """A call that returned one of the functions or objects in a container may return any of the others."""
    if not result.only(CALLABLES, Kind.NONE):
        return result
    for value in given:
        if value.may_be(CONTAINERS, Kind.ITERATOR) and value.item and value.item.refs & result.refs:
            result = values.settled(result, values.known(under_key(value, values.UNKNOWN)))
    return result


def _of_getattr(w: Walker, holder: Value, name: Value, result: Value) -> Value:
    if not w.observations:
        return result
    if result.only(Kind.UNKNOWN):
        return result.but(external=True) if _is_settings(holder) else result
    if not result.may_be(CALLABLES):
        return result
    if isinstance(name.constant, str):
        return values.join(result, _member(w, holder, name.constant))
    options = [result]
    for ref in sorted(holder.refs):
        if scope := w.project.scope(ref):
            members = (_member(w, holder, member) for member in _member_names(w, scope))
            options += [member for member in members if _is_alike(member, result)]
        elif holder.may_be(Kind.LIBRARY) and not f"{ref}.".startswith(_ALIKE):
            options.append(values.DOUBTFUL)
    if holder.may_be(Kind.UNKNOWN):
        options.append(values.DOUBTFUL)
    return values.join_all(options)


def _is_settings(holder: Value) -> bool:
    """A library's plain object, such as the one that argparse fills."""
    return holder.external or (holder.only(Kind.OBJECT) and not any("::" in ref for ref in holder.refs))


def _member_names(w: Walker, scope: Scope) -> list[str]:
    if scope.kind == "module":
        return sorted(scope.bindings.keys() - {"*"})
    family = [base for base in w.project.bases(scope) if isinstance(base, Scope)]
    names = {name for cls in family for name in cls.bindings}
    for cls in family:
        stores = cls.module.index.stored_attributes
        names |= {node.attr for node in stores if cls.module.scope_of(node).host.owner_class is cls}
    # The method that chooses does not choose itself.
    callers = {function.name for function in (*w.stack, w.frame.scope)}
    return sorted(name for name in names - callers if not name.startswith("__"))


def _member(w: Walker, holder: Value, name: str) -> Value:
    options = []
    for ref in sorted(holder.refs):
        scope = w.project.scope(ref)
        if scope and scope.kind == "module":
            options.append(w.analysis.value_of_global(scope, name, None))
        elif scope is None and holder.only(Kind.LIBRARY):
            options.append(attributes.of_name(w, canonical(f"{ref}.{name}")))
    bound = operators.method(w, holder, name)
    if bound.refs:
        options.append(bound)
    options.append(w.analysis.value_of_attribute(w.module, holder, name))
    return values.known(values.join_all(options))


def _is_alike(member: Value, seen: Value) -> bool:
    """A name that picked a function is not expected to pick a class or a module."""
    if member.only(Kind.LIBRARY) and seen.may_be(Kind.FUNCTION):
        return any("." in ref and "::" not in ref for ref in member.refs)
    return bool(member.kinds & seen.kinds & CALLABLES)


def _with_doubt(given: list[Value], result: Value) -> Value:
    if result.only(values.TENSORS, CONTAINERS) and any(value.doubtful and value.is_tensor for value in given):
        return result.but(doubtful=True)
    return result


def _with_callbacks(given: list[Value], result: Value) -> Value:
    is_symbolic = result.doubtful and result.may_be(Kind.TENSOR)
    if not is_symbolic and not result.may_be(values.KERAS):
        return result
    return result.but(callbacks=result.callbacks.union(*map(handed.code_in, given)))


def _called_with_it(arguments: Arguments) -> list[Value]:
    """Less a weight's initializer, regularizer and constraint, which run at other times."""
    own = [value for key, value in arguments.each() if handed.role_of(key) in (Role.PART, Role.RATE)]
    return [*own, arguments.spread] if arguments.spread else own


def _with_dtypes(name: str, arguments: Arguments, given: list[Value], result: Value) -> Value:
    if not result.may_be(values.TENSORS, Kind.ARRAY):
        return result
    chosen = arguments.get(_DTYPE_POSITION.get(name, -1), "dtype")
    if chosen is None or chosen.only(Kind.NONE):
        inherited = [leaf.dtypes & _FLOATS for value in given for leaf in value.leaves()]
        return _with_floats(result, frozenset().union(*(dtypes for dtypes in inherited if len(dtypes) > 1)))
    if chosen.may_be(Kind.STR) and not chosen.is_constant:
        return _with_floats(result, _FLOATS)
    return _with_floats(result, chosen.dtypes & _FLOATS if len(chosen.dtypes) > 1 else frozenset())


def _with_floats(result: Value, dtypes: frozenset[str]) -> Value:
    return result.but(dtypes=result.dtypes | dtypes) if dtypes and result.dtypes & _FLOATS else result


def _is_default_dtype_chosen(w: Walker) -> bool:
    for module, call in w.project.calls_to(w.module, *_SET_THE_DEFAULT_DTYPE):
        is_conditional = any(isinstance(outer, ast.If) for outer in module.enclosing(call))
        if is_conditional or not w.observations.ran(module, call):
            return True
        if not all(w.analysis.value_of(module, argument).is_constant for argument in call.args):
            return True
    return False
