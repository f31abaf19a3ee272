"""The expressions that a value may come from: for every caller, and not merely in the run that was seen."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter.interpret import Analysis, argument_for
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers, lifetime

# None stands for a value that no expression of the project's spells out.
Definition = tuple[Module, ast.AST | None]


def of(analysis: Analysis, module: Module, node: ast.AST) -> list[Definition] | None:
    """One step back from a name, or from a call of one of the project's functions. None for anything else."""
    if isinstance(node, ast.Name):
        return _of_name(analysis, module, node) or [(module, None)]
    if not isinstance(node, ast.Call):
        return None
    function = analysis.project.scope(analysis.project.resolve(module, node.func) or "")
    return (_of_result(function) or [(module, None)]) if function else None


def _of_name(analysis: Analysis, module: Module, node: ast.Name) -> list[Definition]:
    scope = module.scope_of(node)
    owner = scope.lookup(node.id)
    if owner is None or analysis.set_elsewhere(owner, node.id):
        return []
    bindings = owner.bindings[node.id]
    if owner is scope and owner.kind == "function" and node.id not in flow.shared(module, owner):
        bindings = flow.reaching(module, node, bindings)
    found: list[Definition] = []
    for binding in bindings:
        if isinstance(binding, ast.arg):
            found += _of_parameter(analysis, owner, binding) or [(module, None)]
        else:
            found.append((module, lifetime.assigned(module, binding)))
    return found


def _of_parameter(analysis: Analysis, function: Scope, parameter: ast.arg) -> list[Definition]:
    found = callers.of(analysis, function)
    if not found.are_known or function.owner_class or lifetime.is_public(analysis, function):
        return []
    calls = [(module, callers.call_of(module, use)) for module, use in found.called]
    return [(module, call and argument_for(function, parameter, call)) for module, call in calls]


def _of_result(function: Scope) -> list[Definition]:
    if not isinstance(function.node, ast.FunctionDef) or function.decorators or flow.suspends(function.node):
        return []
    results = (jump for statement in function.body for jump in flow.jumps(statement))
    return [(function.module, getattr(result, "value", None)) for result in results]


def makers(analysis: Analysis, module: Module, node: ast.AST) -> list[Definition]:
    """As far back as names and the project's calls lead."""
    pending: list[Definition] = [(module, node)]
    seen, found = {node}, []
    for home, source in pending:
        earlier = source and of(analysis, home, source)
        if earlier is None:
            found.append((home, source))
        for definition in earlier or ():
            if definition[1] is None or definition[1] not in seen:
                pending.append(definition)
                seen.add(definition[1] or node)
    return found or [(module, None)]
