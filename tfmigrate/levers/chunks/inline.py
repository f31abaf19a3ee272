"""Move the Python shell of a split function into the one loop that calls it, leaving its graph under its name."""

from __future__ import annotations

import ast
import builtins

from tfmigrate.analysis.interpreter.interpret import argument_for
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.rewrite import signature
from tfmigrate.rewrite.code import Part, assign, swapped
from tfmigrate.rewrite.edit import Draft, Edit


def shell_into_loop(project: Project, shell: Scope, graph: Scope) -> Edit | None:
    module, call = shell.module, _only_call(project, shell)
    if call is None or shell.declared:
        return None
    statement = module.statement(call)
    body = [inner for inner in shell.body if not flow.is_inert(inner)]
    result = getattr(body.pop(), "value", None) if isinstance(body[-1], ast.Return) else None
    given = _given(shell, call)
    if given is None or any(map(flow.jumps, body)):
        return None

    def renamed(node: ast.AST) -> Part:
        return swapped(node, lambda part: shell.name if getattr(part, "id", "") == graph.name else None)

    ending = _handed_back(statement, call, result, None if result is None else renamed(result))
    if ending is None:
        return None
    own = flow.binds(*body) | given.keys()
    if not _names_fit(shell, module.scope_of(call), own - flow.binds(statement)):
        return None
    draft = Draft(module)
    draft.replace(
        statement, *(assign(name, node) for name, node in given.items()), *map(renamed, body), *ending
    )
    draft.replace(shell.node, graph.node).remove(graph.node).rename(graph.node, shell.name)
    if isinstance(shell.node, ast.FunctionDef) and ast.get_docstring(shell.node) is not None:
        draft.before(graph.body[0], shell.body[0])
    return draft.edit(f"moved the Python of {shell.name} into its loop")


def _only_call(project: Project, shell: Scope) -> ast.Call | None:
    """The one call of a top-level function, if that is in a `for` loop of the same file."""
    module = shell.module
    match signature.direct_calls(project, shell):
        case [(caller, call)] if caller is module and shell.parent is module.scope:
            return call if isinstance(module.parent(module.statement(call)), ast.For) else None
    return None


def _given(shell: Scope, call: ast.Call) -> dict[str, ast.expr] | None:
    """The arguments that are not named as their parameters are, if assigning them in turn keeps their order."""
    given = {}
    for parameter in shell.parameters:
        argument = argument_for(shell, parameter, call)
        if argument is None:
            return None
        if getattr(argument, "id", "") != parameter.arg:
            given[parameter.arg] = argument
    written = [*call.args, *(keyword.value for keyword in call.keywords)]
    is_in_order = list(given.values()) == [node for node in written if node in given.values()]
    return given if is_in_order else None


def _handed_back(
    statement: ast.stmt, call: ast.Call, result: ast.expr | None, new: Part | None
) -> list[Part] | None:
    """What takes the place of the `return`."""
    match statement:
        case ast.Expr(value) if value is call:
            return [] if new is None or isinstance(result, ast.Name) else [new]
        case ast.Assign([target], value) if value is call and new is not None:
            is_same_name = result is not None and ast.unparse(target) == ast.unparse(result)
            return [] if is_same_name else [assign(target, new)]
    return None


def _names_fit(shell: Scope, caller: Scope, own: set[str]) -> bool:
    """In the caller, the shell's names mean what they did, and disturb nothing."""
    if any(isinstance(node, ast.Lambda | ast.FunctionDef) for s in shell.body for node in ast.walk(s)):
        return False
    if any(_is_taken(shell.module, caller, name) for name in own):
        return False
    outer = flow.needs(shell.body) - {parameter.arg for parameter in shell.parameters}
    return all(caller.lookup(name) is shell.lookup(name) for name in outer)


def _is_taken(module: Module, caller: Scope, name: str) -> bool:
    """Binding it in the caller would change what some other code reads."""
    is_unbound = any(module.scope_of(node).lookup(name) is None for node in module.index.names.get(name, ()))
    return caller.lookup(name) is not None or hasattr(builtins, name) or is_unbound
