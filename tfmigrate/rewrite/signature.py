"""Whether a function's calls are all in sight, so that its parameters can change."""

from __future__ import annotations

import ast

from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.program.scopes import Scope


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
