"""Give a function one more parameter, and each of its calls the argument."""

from __future__ import annotations

import ast
from collections.abc import Callable

from tfmigrate.analysis.program.module import Module, Scope, last_word
from tfmigrate.analysis.program.project import Project
from tfmigrate.rewrite.code import Keyword, Part
from tfmigrate.rewrite.edit import Draft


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


def pass_everywhere(
    draft: Draft,
    project: Project,
    function: Scope,
    name: str,
    argument: Callable[[Module, ast.Call], Part | None],
) -> bool:
    """False, with the draft untouched, if some call cannot give the argument."""
    node, calls = function.node, direct_calls(project, function)
    if not calls or not isinstance(node, ast.FunctionDef):
        return False
    given = [part for module, call in calls if (part := argument(module, call)) is not None]
    if len(given) < len(calls):
        return False
    draft.in_module(function.module).add_parameter(node, name)
    is_positional = not node.args.vararg and not node.args.defaults
    for (module, call), part in zip(calls, given, strict=True):
        by_position = is_positional and not call.keywords
        draft.in_module(module).add_argument(call, part if by_position else Keyword(name, part))
    return True
