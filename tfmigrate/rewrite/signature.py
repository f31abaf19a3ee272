"""Give a function one more parameter, and each of its calls the argument."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING

from tfmigrate.analysis.program.module import Module, Scope
from tfmigrate.analysis.program.project import Project
from tfmigrate.rewrite.edit import Draft

if TYPE_CHECKING:
    import libcst


def direct_calls(project: Project, function: Scope) -> list[tuple[Module, ast.Call]] | None:
    """Every call, if the function is only ever called by name and with its arguments spelled out."""
    if function.owner_class or function.decorators or not isinstance(function.node, ast.FunctionDef):
        return None
    calls = []
    for module, node in project.references(function):
        call = module.parent(node)
        if not isinstance(call, ast.Call) or call.func is not node:
            return None
        if any(isinstance(a, ast.Starred | ast.GeneratorExp) for a in call.args) or not all(
            k.arg for k in call.keywords
        ):
            return None
        calls.append((module, call))
    return calls


def add_parameter(draft: Draft, function: Scope, name: str, default: str | None = None) -> bool:
    """Returns whether calls may give it by position."""
    # It takes half a second to import, and most commands never change a parameter list.
    import libcst as cst

    tight = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
    module, node = function.module, function.node
    assert isinstance(node, ast.FunctionDef)
    start, end = module.span(node)[0], module.span(node.body[0])[0]
    opening = module.text.index("(", start)
    header = next(
        h
        for at in range(opening, end)
        if module.text[at] == ")" and (h := _parsed(module.text[opening : at + 1]))
    )
    definition, length = header
    old = definition.params
    new = (
        cst.Param(cst.Name(name), equal=tight, default=cst.parse_expression(default))
        if default
        else cst.Param(cst.Name(name))
    )
    by_position = not node.args.vararg and (default is not None or not node.args.defaults)
    if by_position:
        parameters = old.with_changes(params=[*old.params, new])
    else:
        parameters = old.with_changes(kwonly_params=[*old.kwonly_params, new])
    code = cst.Module([]).code_for_node(definition.with_changes(params=parameters))
    draft.splice(module, opening, opening + length, code.removeprefix("def f").removesuffix(": pass\n"))
    return by_position


def _parsed(brackets: str) -> tuple[libcst.FunctionDef, int] | None:
    import libcst as cst

    try:
        return cst.ensure_type(cst.parse_statement(f"def f{brackets}: pass\n"), cst.FunctionDef), len(
            brackets
        )
    except cst.ParserSyntaxError:
        return None


def pass_everywhere(
    draft: Draft,
    project: Project,
    function: Scope,
    name: str,
    argument: Callable[[Module, ast.Call], str | None],
) -> bool:
    """False, with the draft untouched, if some call cannot give the argument."""
    calls = direct_calls(project, function)
    texts = [argument(module, call) for module, call in calls or ()]
    if not calls or None in texts:
        return False
    by_position = add_parameter(draft, function, name)
    for (module, call), given in zip(calls, texts, strict=True):
        add_argument(
            draft, module, call, f"{given}" if by_position and not call.keywords else f"{name}={given}"
        )
    return True


def add_argument(draft: Draft, module: Module, call: ast.Call, argument: str) -> None:
    written = [*call.args, *call.keywords]
    closing = module.span(call)[1] - 1
    ends_with_comma = bool(written) and "," in module.text[max(module.span(w)[1] for w in written) : closing]
    draft.splice(module, closing, closing, f"{', ' if written and not ends_with_comma else ''}{argument}")
