"""Match the arguments of a call with the parameters of one of the project's functions."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments, Names, Surroundings, Walker
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Function
from tfmigrate.analysis.program.scopes import Scope


def _spec(function: Scope) -> ast.arguments:
    assert isinstance(function.node, Function)
    return function.node.args


def _positional(function: Scope) -> list[ast.arg]:
    spec = _spec(function)
    return [*spec.posonlyargs, *spec.args]


def slots(function: Scope) -> list[ast.arg]:
    """The parameters that a caller fills by position."""
    return _positional(function)[1:] if function.receiver else _positional(function)


def is_starred(function: Scope, parameter: ast.arg) -> bool:
    spec = _spec(function)
    return parameter is spec.vararg or parameter is spec.kwarg


def default_of(function: Scope, parameter: ast.arg) -> ast.expr | None:
    spec = _spec(function)
    defaults: dict[ast.arg, ast.expr | None] = dict(zip(spec.kwonlyargs, spec.kw_defaults, strict=True))
    defaults.update(zip(reversed(_positional(function)), reversed(spec.defaults), strict=False))
    return defaults.get(parameter)


def argument_for(function: Scope, parameter: ast.arg, call: ast.Call) -> ast.expr | None:
    """The expression that a direct call gives a parameter."""
    for keyword in call.keywords:
        if keyword.arg == parameter.arg:
            return keyword.value
    for slot, argument in zip(slots(function), call.args, strict=False):
        if isinstance(argument, ast.Starred):
            return None
        if slot is parameter:
            return argument
    return None


def partial_applications(analysis: Surroundings, function: Scope) -> list[tuple[Module, ast.Call]]:
    """Each `functools.partial(function, …)`."""
    project = analysis.project
    if not analysis.can_seek(function.module, function.name) or project.is_rare(
        function.module, "partial", 0
    ):
        return []
    found = []
    for module, node in project.references(function):
        call = module.parent(node)
        if isinstance(call, ast.Call) and call.args[:1] == [node]:
            if project.resolve(module, call.func) == "functools.partial":
                found.append((module, call))
    return found


def bind(w: Walker, node: ast.AST, function: Scope, callee: Value, arguments: Arguments) -> Names:
    """The names with which a call starts."""
    spec, own_slots = _spec(function), _positional(function)
    applications = [] if _is_by_name(node, function) else partial_applications(w.analysis, function)
    positional = _receiver(w, function, callee) + _after_partial(w, function, applications, arguments)
    named = [*own_slots, *spec.kwonlyargs]
    declared = {parameter.arg for parameter in named}
    names = {parameter.arg: value for parameter, value in zip(own_slots, positional, strict=False)}
    names |= {name: value for name, value in arguments.keywords.items() if name in declared}
    for parameter in named:
        if parameter.arg in names:
            continue
        is_left_alone = arguments.is_from_keras and not _may_come_from_keras(w, parameter.arg)
        names[parameter.arg] = _left_out(w, function, parameter, None if is_left_alone else arguments.spread)
        if applications:
            anywhere = w.analysis.value_of_parameter(function, parameter)
            names[parameter.arg] = values.join(anywhere, values.known(names[parameter.arg]))
    if spec.vararg:
        names[spec.vararg.arg] = _rest(positional[len(own_slots) :], arguments.spread)
    if spec.kwarg:
        extra = [value for name, value in arguments.keywords.items() if name not in declared]
        names[spec.kwarg.arg] = values.container(Kind.DICT, values.join_all(extra) if extra else None)
    return names


def _may_come_from_keras(w: Walker, name: str) -> bool:
    """Keras 3 can be told to hand further arguments down, as it does `training`."""
    return name.endswith(("training", "mask")) or w.module.mentions("_register_call_context_args")


def _is_by_name(node: ast.AST, function: Scope) -> bool:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
            return name == function.name
    return False


def _receiver(w: Walker, function: Scope, callee: Value) -> list[Value]:
    if not function.receiver or not callee.receiver:
        return []
    if function.has_decorator("classmethod"):
        return [callee.receiver.but(kinds=frozenset({Kind.CLASS}))]
    return [] if callee.receiver.only(Kind.CLASS) else [_having(w, function, callee.receiver)]


def _having(w: Walker, method: Scope, receiver: Value) -> Value:
    """Of the classes that a receiver may have, only those with this method can have called it."""
    if len(receiver.refs) < 2:
        return receiver
    own = {cls.ref for cls in w.project.classes(receiver.refs) if method.owner_class in w.project.bases(cls)}
    return receiver.but(refs=receiver.refs & own or receiver.refs)


def _after_partial(
    w: Walker, function: Scope, applications: list[tuple[Module, ast.Call]], arguments: Arguments
) -> list[Value]:
    """The positional arguments, after those that a `partial` may have put before them."""
    counts = {len(call.args) - 1 for _, call in applications}
    if not any(counts):
        return list(arguments.positional)
    anywhere = [w.analysis.value_of_parameter(function, slot) for slot in slots(function)]
    if len(counts) == 1:
        return [*anywhere[: counts.pop()], *arguments.positional]
    return [values.join_all([value, *arguments.positional]) for value in anywhere]


def _left_out(w: Walker, function: Scope, parameter: ast.arg, spread: Value | None) -> Value:
    default = default_of(function, parameter)
    value = w.analysis.value_of(function.module, default) if default else values.NOTHING
    if default and not spread:
        return value
    seen = w.observations.at(function.module, parameter)
    given = seen or spread or values.UNKNOWN
    if seen and spread and seen.may_be(values.CALLABLES) and spread.may_be(Kind.FUNCTION, Kind.LIBRARY):
        given = values.join(seen, spread)
    return values.join(value, given).but(constant=values.NOT_CONSTANT, fresh=False)


def _rest(given: list[Value], spread: Value | None) -> Value:
    if spread is None:
        return values.sequence(Kind.TUPLE, given)
    return values.container(Kind.TUPLE, values.join_all([*given, spread]))
