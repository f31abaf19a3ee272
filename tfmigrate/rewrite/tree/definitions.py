"""The fields of a `def` that change when it gains or loses a decorator or a parameter."""

from __future__ import annotations

import libcst as cst

from tfmigrate.rewrite.tree import commas

Fields = dict[str, object]


def with_decorator(function: cst.FunctionDef, decorator: cst.BaseExpression) -> Fields:
    return {"decorators": [*function.decorators, cst.Decorator(decorator)]}


def without_decorator(function: cst.FunctionDef, index: int) -> Fields:
    """A comment beside it, which may be a mark for tfmigrate or a linter, moves to the `def`."""
    decorators = list(function.decorators)
    line_end, body = decorators.pop(index).trailing_whitespace, function.body
    if line_end.comment and isinstance(body, cst.IndentedBlock) and not body.header.comment:
        body = body.with_changes(header=line_end)
    return {"decorators": decorators, "body": body}


def with_parameter(function: cst.FunctionDef, new: cst.Param) -> Fields:
    old, opening = function.params, function.whitespace_before_params
    follows_default = any(parameter.default for parameter in (*old.posonly_params, *old.params))
    is_positional = not isinstance(old.star_arg, cst.Param) and (new.default or not follows_default)
    if is_positional:
        return {"params": old.with_changes(params=commas.appended(old.params, new, opening))}
    return {"params": old.with_changes(kwonly_params=commas.appended(old.kwonly_params, new, opening))}
