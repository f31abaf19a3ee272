"""The value of a parameter, from every call in the project."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import fields, guesses, operators, signatures, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Surroundings
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project, Use, call_of
from tfmigrate.analysis.program.scopes import Scope

# Where no edit rests on it, a sample of the callers will do.
_SAMPLED_CALLS = 40


def call_sites(analysis: Surroundings, function: Scope) -> list[tuple[Module, ast.Call]]:
    """Direct calls. A method's are matched by name, less those on an object known to be something else."""
    project, cls = analysis.project, function.owner_class
    if not analysis.can_seek(function.module, function.called_as):
        return []
    if cls and function.name == "__init__":
        references = list(_constructions(project, cls, function))
    else:
        references = [use for use in project.references(function) if _may_mean(analysis, use, cls)]
    return [(module, call) for module, node in references if (call := call_of(module, node))]


def _may_mean(analysis: Surroundings, use: Use, cls: Scope | None) -> bool:
    module, node = use
    if cls is None or not isinstance(node, ast.Attribute) or not call_of(module, node):
        return True
    holder = analysis.value_of(module, node.value)
    if not holder.kinds or holder.may_be(Kind.UNKNOWN):
        return True
    return fields.may_be_instance(analysis.project, holder, cls)


def _constructions(project: Project, cls: Scope, initialiser: Scope) -> Iterator[Use]:
    """Mentions of the class, of the subclasses that inherit its `__init__`, and of `super().__init__`."""
    yield from project.references(cls)
    for child in project.subclasses(cls):
        if project.member(child, "__init__") == (cls, initialiser.node):
            yield from project.references(child)
            continue
        parents = [base for base in project.bases(child)[1:] if isinstance(base, Scope)]
        if next((base for base in parents if "__init__" in base.bindings), None) is not cls:
            continue
        module = child.module
        for node in module.index.attributes.get("__init__", ()):
            if isinstance(node.value, ast.Call) and module.scope_of(node).host.owner_class is child:
                yield module, node


def passed(analysis: Surroundings, function: Scope, parameter: ast.arg, seen: Value | None) -> Value:
    if signatures.is_starred(function, parameter):
        return values.EXTERNAL
    options = list(_options(analysis, function, parameter))
    if not options:
        return _without_callers(analysis, function, parameter, seen)
    value = values.detached(values.join_all(options))
    if not guesses.are_allowed(analysis.observations) and any(_hand_overs(analysis, function)):
        return values.join(value, values.EXTERNAL)
    if seen is None:
        return value
    if seen.only(values.DATA) and _is_handed_on_unrun(analysis, function):
        value = values.join(value, values.DOUBTFUL)
    return values.unvarying(value)


def _options(analysis: Surroundings, function: Scope, parameter: ast.arg) -> Iterator[Value]:
    sites = analysis.call_sites(function)
    if not analysis.observations and guesses.are_allowed(analysis.observations):
        sites = sites[:_SAMPLED_CALLS]
    default = signatures.default_of(function, parameter)
    for module, call in sites:
        value = _given(analysis, function, parameter, module, call)
        if value is None:
            yield analysis.value_of(function.module, default) if default else values.EXTERNAL
        elif analysis.observations and not analysis.observations.ran(module, call):
            yield values.unseen(value)
        else:
            yield value
    for module, call in signatures.partial_applications(analysis, function):
        bound = ast.Call(call.args[0], call.args[1:], call.keywords)
        if value := _given(analysis, function, parameter, module, bound):
            yield values.unseen(value) if analysis.is_unrun(module, call) else value


def _given(
    analysis: Surroundings, function: Scope, parameter: ast.arg, module: Module, call: ast.Call
) -> Value | None:
    """None if the call may leave the parameter to its default."""
    if argument := signatures.argument_for(function, parameter, call):
        return analysis.value_of(module, argument)
    slots = signatures.slots(function)
    for index, argument in enumerate(call.args):
        if isinstance(argument, ast.Starred) and parameter in slots[index:]:
            spread, place = analysis.value_of(module, argument.value), slots.index(parameter) - index
            if spread.items is not None and argument is call.args[-1]:
                return spread.items[place] if place < len(spread.items) else None
            return _code_in(operators.element(spread))
    for keyword in call.keywords:
        if keyword.arg is None:
            return dict(analysis.value_of(module, keyword.value).entries).get(parameter.arg)
    return None


def _code_in(item: Value) -> Value | None:
    """Of a mixed bag of arguments, only what is in doubt is held against each parameter."""
    return values.DOUBTFUL if item.doubtful else item if len(item.kinds) == 1 else None


def _without_callers(
    analysis: Surroundings, function: Scope, parameter: ast.arg, seen: Value | None
) -> Value:
    default = signatures.default_of(function, parameter)
    if seen or default is None or not guesses.are_allowed(analysis.observations):
        return values.EXTERNAL
    if guesses.from_uses(analysis.project, function, parameter.arg):
        return values.EXTERNAL
    return values.detached(analysis.value_of(function.module, default))


def _is_handed_on_unrun(analysis: Surroundings, function: Scope) -> bool:
    """Code that did not run gives the function to other code, which may call it with anything."""
    return any(analysis.is_unrun(module, node) for module, node in _hand_overs(analysis, function))


def _hand_overs(analysis: Surroundings, function: Scope) -> Iterator[Use]:
    for module, node in () if function.owner_class else analysis.project.references(function):
        if isinstance(module.parent(node), ast.Call | ast.keyword) and not call_of(module, node):
            yield module, node
