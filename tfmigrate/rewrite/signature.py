"""Whether a function's calls are all in sight, so that its parameters can change."""

from __future__ import annotations

import ast

from tfmigrate.analysis.program.module import Module, Scope, last_word
from tfmigrate.analysis.program.project import Project


def direct_calls(project: Project, function: Scope) -> list[tuple[Module, ast.Call]] | None:
    """Every call, if the function is only ever called by name and with its arguments spelled out."""
    if function.owner_class or function.decorators or not isinstance(function.node, ast.FunctionDef):
        return None
    calls = []
    for module, node in project.references(function):
        call = module.parent(node)
        if not isinstance(call, ast.Call) or call.func is not node or not _is_spelled_out(call):
            return None
        calls.append((module, call))
    return calls


def _is_spelled_out(call: ast.Call) -> bool:
    if any(isinstance(argument, ast.Starred | ast.GeneratorExp) for argument in call.args):
        return False
    return all(keyword.arg for keyword in call.keywords)


def takes_another_keyword(project: Project, function: Scope, call: ast.Call) -> bool:
    """The call goes straight to this very function: neither Keras nor an overriding method can come between."""
    if not isinstance(function.node, ast.FunctionDef) or function.node.args.kwarg:
        return False
    if function.name == "call" or function.name not in (last_word(call.func), "__call__"):
        return False
    subclasses = project.subclasses(function.owner_class) if function.owner_class else []
    is_overridden = any(function.name in subclass.bindings for subclass in subclasses)
    return not is_overridden and all(keyword.arg for keyword in call.keywords)
