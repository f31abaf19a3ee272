"""Move the Python shell of a split function into the one loop that calls it, leaving its graph under its name."""

from __future__ import annotations

import ast
import builtins

from tfmigrate.analysis.interpreter.interpret import argument_for
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module, Scope
from tfmigrate.analysis.program.project import Project
from tfmigrate.rewrite import signature, text
from tfmigrate.rewrite.edit import Draft, Edit


def shell_into_loop(project: Project, shell: Scope, graph: Scope) -> Edit | None:
    module, calls = shell.module, signature.direct_calls(project, shell)
    if not calls or len(calls) > 1 or calls[0][0] is not module or shell.parent is not module.scope:
        return None
    call = calls[0][1]
    statement, caller = module.statement(call), module.scope_of(call)
    body = [s for s in shell.body if not flow.is_inert(s)]
    result = getattr(body.pop(), "value", None) if isinstance(body[-1], ast.Return) else None
    ending = _handed_back(module, statement, call, result)
    arguments = {p.arg: argument_for(shell, p, call) for p in shell.parameters}
    if ending is None or not all(arguments.values()) or shell.declared or any(map(flow.jumps, body)):
        return None
    given = {name: node for name, node in arguments.items() if node and getattr(node, "id", "") != name}
    own = (flow.binds(*body) | given.keys()) - (flow.binds(statement) if ending == [] else set())
    outer = flow.needs(shell.body) - arguments.keys()
    fits = (
        isinstance(module.parent(statement), ast.For)
        and all(text.owns_lines(module, s) for s in (statement, *shell.body))
        and list(given.values())
        == [n for n in (*call.args, *(k.value for k in call.keywords)) if n in given.values()]
        and not any(_is_taken(module, caller, name) for name in own)
        and all(caller.lookup(name) is shell.lookup(name) for name in outer)
        and not any(isinstance(n, ast.Lambda | ast.FunctionDef) for s in shell.body for n in ast.walk(s))
    )
    if not fits:
        return None

    draft, indent = Draft(), text.indent_of(module, statement)
    lines = [f"{indent}{name} = {text.standalone(module, node)}" for name, node in given.items()]
    lines += [line for s in body for line in text.shifted(module, s, indent)] + [indent + x for x in ending]
    draft.lines(
        module,
        statement.lineno,
        text.last_line(statement),
        [x.replace(graph.name, shell.name) for x in lines],
    )
    draft.lines(module, text.first_line(shell.node), text.first_line(graph.node) - 1, [])
    start = module.text.index(graph.name, module.span(graph.node)[0])
    draft.splice(module, start, start + len(graph.name), shell.name)
    if ast.get_docstring(shell.node) is not None:  # type: ignore[arg-type]
        line = text.comments_start(module, graph.body[0])
        draft.lines(
            module, line, line - 1, text.shifted(module, shell.body[0], text.indent_of(module, graph.body[0]))
        )
    return draft.edit(f"moved the Python of {shell.name} into its loop")


def _handed_back(
    module: Module, statement: ast.stmt, call: ast.Call, result: ast.expr | None
) -> list[str] | None:
    """What takes the place of the `return`."""
    if not isinstance(statement, ast.Expr | ast.Assign) or statement.value is not call:
        return None
    targets = [module.text_of(target) for target in getattr(statement, "targets", ())]
    if result is None or (isinstance(result, ast.Name) and targets in ([], [result.id])):
        return None if targets and result is None else []
    return [" = ".join([*targets, text.standalone(module, result)])]


def _is_taken(module: Module, caller: Scope, name: str) -> bool:
    """Binding it in the caller would change what some other code reads."""
    unbound = any(module.scope_of(node).lookup(name) is None for node in module.index.names.get(name, ()))
    return caller.lookup(name) is not None or hasattr(builtins, name) or unbound
