"""What names and holes stand for where a node is being built, and what is remembered of it afterwards."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field

import libcst as cst

from tfmigrate.rewrite import code as templates
from tfmigrate.rewrite.code import (
    Part,
    Template,
)
from tfmigrate.rewrite.edit import Change


@dataclass
class History:
    """Where a node of the new tree came from."""

    copy_of: cst.CSTNode | None = None
    has_swaps: bool = False  # so it need not have the value that it had
    change: Change | None = None  # that wrote this statement
    replaces: ast.AST | None = None
    is_heir: bool = False  # the first statement in the place of `replaces`
    wrappable: Template | None = None


@dataclass(frozen=True)
class Context:
    spellings: Mapping[str, str] = field(default_factory=dict)
    holes: Mapping[str, Part] | None = None  # None in the user's own code
    outer: Context | None = None  # in which the holes' parts are built
    swaps: Mapping[cst.CSTNode, Part] = field(default_factory=dict)
    inner: cst.BaseExpression | None = None


def context_of(change: Change, inner: cst.BaseExpression | None = None) -> Context:
    return Context(dict(change.spellings), inner=inner)


def inside(template: Template, context: Context) -> Context:
    return Context(context.spellings, dict(template.holes), context)


def hole_in(name: str, context: Context) -> Part | None:
    is_hole = context.holes is not None and name.startswith(templates.HOLE)
    return (context.holes or {})[name.removeprefix(templates.HOLE)] if is_hole else None
