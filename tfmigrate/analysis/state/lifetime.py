"""Whether a name means the same object for the whole life of the program."""

from __future__ import annotations

import ast
from pathlib import PurePosixPath

from tfmigrate.analysis.interpreter.interpret import Analysis, argument_for
from tfmigrate.analysis.program.module import Loop, Module, Scope

_MAX_DEPTH = 5


def is_one_object(analysis: Analysis, module: Module, node: ast.AST) -> bool:
    sources = _sources(analysis, module, node, 0)
    return sources is not None and len(sources) == 1


def is_public(analysis: Analysis, function: Scope) -> bool:
    """It is called from outside its package, so the callers in the project are only a sample of its callers."""
    folders = reversed(PurePosixPath(function.module.path).parents)
    package = next((f for f in folders if (f / "__init__.py").as_posix() in analysis.project.modules), None)
    if package is None or function.kind != "function":
        return False
    callers = (PurePosixPath(caller.path) for caller, _ in analysis.call_sites(function))
    return not all(caller.is_relative_to(package) for caller in callers)


def _sources(analysis: Analysis, module: Module, node: ast.AST | None, depth: int) -> set[ast.AST] | None:
    """The bindings that make the object, each of which runs once; None if there is no telling."""
    if not isinstance(node, ast.Name) or depth > _MAX_DEPTH:
        return None
    owner = module.scope_of(node).lookup(node.id)
    if owner is None or len(owner.bindings[node.id]) != 1:
        return None
    (binding,) = owner.bindings[node.id]
    if not isinstance(binding, ast.arg):
        return {binding} if _runs_once(analysis, owner.module, binding, depth) else None
    calls = analysis.call_sites(owner)
    found = [
        _sources(analysis, caller, argument_for(owner, binding, call), depth + 1) for caller, call in calls
    ]
    return set().union(*filter(None, found)) if None not in found else None


def _runs_once(analysis: Analysis, module: Module, node: ast.AST, depth: int) -> bool:
    scope: Scope = module.scope_of(node).host
    if depth > _MAX_DEPTH or any(isinstance(outer, Loop) for outer in module.enclosing(node)):
        return False
    if scope.kind != "function":
        return True
    uses = analysis.project.references(scope)
    return len(uses) == 1 and _runs_once(analysis, *uses[0], depth + 1)
