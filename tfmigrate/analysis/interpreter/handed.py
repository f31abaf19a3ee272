"""The project's code that Keras is given to call back, on any path, by what it is called back for.

A value remembers what its constructor was given. This finds the rest: what reaches an object after it is made, and
what another object calls, as an optimizer does the constraint of a layer's weight.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from weakref import WeakKeyDictionary

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Surroundings
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.semantics import models


class Role(Enum):
    RATE = auto()
    CONSTRAINT = auto()
    REGULARIZER = auto()
    INITIALIZER = auto()
    LOSS = auto()
    PART = auto()  # it runs when the layer that holds it is called


@dataclass(frozen=True)
class _Handover:
    role: Role
    given: ast.expr
    holder: ast.expr | None = None  # it counts only if this is one of Keras's objects


_ENDINGS = {
    "activity_regularizer": Role.PART,
    "learning_rate": Role.RATE,
    "constraint": Role.CONSTRAINT,
    "regularizer": Role.REGULARIZER,
    "initializer": Role.INITIALIZER,
}
_STORED_PARTS = ("activation", "activity_regularizer", "function", "fn")
_OF_MODULES: WeakKeyDictionary[Module, list[_Handover]] = WeakKeyDictionary()


def role_of(name: int | str) -> Role:
    """Of a parameter or an attribute of one of Keras's objects."""
    return next((role for ending, role in _ENDINGS.items() if str(name).endswith(ending)), Role.PART)


def code_in(value: Value) -> frozenset[str]:
    """The project's functions and classes that a library may run once it is given this value."""
    own = frozenset(ref for ref in value.refs if "::" in ref and not ref.endswith("::"))
    held = code_in(value.item) if value.item else frozenset()
    return own | held | value.callbacks


def code(analysis: Surroundings, home: Module, role: Role, user: Value | None = None) -> frozenset[str]:
    """With a `user`, only what is handed to an object that it may be, or may hold."""
    project, found = analysis.project, set[str]()
    for module in filter(project.parses, project.related(home)):
        if module not in _OF_MODULES:
            _OF_MODULES[module] = list(_handovers(project, module))
        for handover in (handover for handover in _OF_MODULES[module] if handover.role is role):
            given = code_in(analysis.value_of(module, handover.given))
            if given and (
                handover.holder is None or _may_reach(analysis.value_of(module, handover.holder), user)
            ):
                found |= given
    return frozenset(found)


def _may_reach(holder: Value, user: Value | None) -> bool:
    if not holder.may_be(values.KERAS):
        return False
    if user is None or not user.refs or not holder.refs:
        return user is None or user.may_be(holder.kinds & values.KERAS)
    own, other = ({ref.rpartition(".")[2] for ref in value.refs} for value in (user, holder))
    holds_layers = any("::" not in ref and models.of_function(ref).holds_layers for ref in user.refs)
    return bool(own & other) or (holds_layers and holder.may_be(Kind.LAYER))


def _handovers(project: Project, module: Module) -> Iterator[_Handover]:
    for node in module.index.homes:
        match node:
            case ast.keyword(str(name), given) if role_of(name) is not Role.PART:
                yield _Handover(role_of(name), given)
            case ast.Assign([ast.Attribute(holder, name)], given):
                if role_of(name) is not Role.PART or name in _STORED_PARTS:
                    yield from _stored(module, holder, name, given)
            case ast.Call():
                yield from _in_call(project, module, node)


def _stored(module: Module, holder: ast.expr, name: str, given: ast.expr) -> Iterator[_Handover]:
    # What a class keeps for its own methods is followed where they call it.
    if getattr(holder, "id", "") != module.scope_of(holder).host.receiver:
        yield _Handover(role_of(name), given, holder)


def _in_call(project: Project, module: Module, call: ast.Call) -> Iterator[_Handover]:
    named = {keyword.arg: keyword.value for keyword in call.keywords}
    parts = [*call.args, *(given for name, given in named.items() if role_of(name or "") is Role.PART)]
    match call.func:
        case ast.Attribute(holder, "compile"):
            losses = [*call.args[1:2], *filter(None, [named.get("loss")])]
            yield from (_Handover(Role.LOSS, given, holder) for given in losses)
        case ast.Attribute(holder, "add"):
            yield from (_Handover(Role.PART, given, holder) for given in parts)
        case ast.Attribute(ast.Call(ast.Name("super")), "__init__"):
            method = module.scope_of(call).host
            own = (name for name in module.index.names.get(method.receiver or "", ()))
            receiver = next((name for name in own if module.scope_of(name).host is method), None)
            yield from (_Handover(Role.PART, given, receiver) for given in parts if receiver)
        case function if (
            cls := project.scope(project.resolve(module, function) or "")
        ) and cls.kind == "class":
            yield from (
                _Handover(Role.PART, given, call)
                for given in _for_its_base(project, cls, call)
                if given in parts
            )
        case function if call.args and (name := project.resolve(module, function)) and "::" not in name:
            if models.of_function(name).returns is Kind.OPTIMIZER:
                yield _Handover(Role.RATE, call.args[0])


def _for_its_base(project: Project, cls: Scope, call: ast.Call) -> list[ast.expr]:
    """The arguments for which the project's own constructor, if the class has one, has no parameter by name."""
    own = project.method(cls, "__init__")
    given = getattr(own and own.node, "args", None)
    in_order = [parameter.arg for parameter in (*given.posonlyargs, *given.args)][1:] if given else []
    named = {*in_order, *(parameter.arg for parameter in (given.kwonlyargs if given else ()))}
    return [
        *call.args[len(in_order) :],
        *(keyword.value for keyword in call.keywords if keyword.arg not in named),
    ]
