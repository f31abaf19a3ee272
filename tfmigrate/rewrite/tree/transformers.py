"""The two walks by which a tree is built: one fills a template's holes, and one copies the user's nodes."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import libcst as cst

from tfmigrate.rewrite.code import (
    Part,
    Template,
)
from tfmigrate.rewrite.tree import commas, definitions
from tfmigrate.rewrite.tree.context import Context, History, context_of, hole_in

if TYPE_CHECKING:
    from tfmigrate.rewrite.tree.building import Builder

# These hold nothing that can change, and are used again as they are.
_INERT = (
    cst.BaseParenthesizableWhitespace, cst.TrailingWhitespace, cst.EmptyLine, cst.Comma, cst.Dot, cst.AssignEqual,
    cst.BaseBinaryOp, cst.BaseCompOp, cst.LeftParen, cst.RightParen, cst.LeftSquareBracket, cst.RightSquareBracket,
)  # fmt: skip


class _Transformer(cst.CSTTransformer):
    """Knows the parent of the node that it is at, and the parent's field that holds it."""

    def __init__(self, builder: Builder, context: Context) -> None:
        self._builder, self._context = builder, context
        self._slots: list[tuple[cst.CSTNode | None, str]] = []

    def on_visit_attribute(self, node: cst.CSTNode, attribute: str) -> None:
        self._slots.append((node, attribute))

    def on_leave_attribute(self, original_node: cst.CSTNode, attribute: str) -> None:
        self._slots.pop()

    def _fitted(self, node: cst.BaseExpression) -> cst.BaseExpression:
        return self._builder.fitted(node, *self._slots[-1]) if self._slots else node


class Filler(_Transformer):
    """Copies a pattern, with its holes filled."""

    def on_visit(self, node: cst.CSTNode) -> bool:
        return not isinstance(node, (*_INERT, cst.IndentedBlock)) and self._listed(node) is None

    def _listed(self, node: cst.CSTNode) -> Part | None:
        """The part for a hole that is a whole item of a list, where it may stand for any number of items."""
        match node:
            case (
                cst.Arg(value=cst.Name(value=name), keyword=None, star="")
                | cst.Element(value=cst.Name(value=name))
                | cst.Param(name=cst.Name(value=name))
                | cst.NameItem(name=cst.Name(value=name))
                | cst.SubscriptElement(slice=cst.Index(value=cst.Name(value=name)))
            ):
                return hole_in(name, self._context)
        return None

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        builder, outer = self._builder, self._context.outer
        assert outer
        if isinstance(original_node, cst.IndentedBlock):
            return builder.block(original_node, self._context)
        if (listed := self._listed(original_node)) is not None:
            return self._items(original_node, listed if isinstance(listed, tuple) else (listed,), outer)
        if isinstance(updated_node, cst.Parameters) and (source := self._lambda(original_node)):
            return builder.lambda_parameters(source, outer)
        if isinstance(original_node, cst.Name):
            return self._name(updated_node, outer)
        return updated_node

    def _lambda(self, parameters: cst.Parameters) -> ast.Lambda | None:
        """A lambda in the place of parameters stands for its own."""
        listed = self._listed(parameters.params[0]) if parameters.params else None
        return listed if isinstance(listed, ast.Lambda) else None

    def _items(self, slot: cst.CSTNode, parts: Sequence[Part], context: Context) -> Any:
        builder = self._builder
        build = {
            cst.Arg: builder.argument,
            cst.Element: builder.element,
            cst.Param: builder.parameter,
            cst.NameItem: lambda part, _: cst.NameItem(cst.Name(str(part))),
            cst.SubscriptElement: builder.index,
        }[type(slot)]
        if isinstance(slot, cst.Param) and any(isinstance(part, ast.Lambda) for part in parts):
            return slot
        return cst.FlattenSentinel([build(part, context) for part in parts])

    def _name(self, name: cst.Name, outer: Context) -> cst.BaseExpression:
        if (part := hole_in(name.value, self._context)) is not None:
            return self._fitted(self._builder.expression(part, outer))
        is_variable = not self._slots or self._slots[-1][1] not in ("attr", "keyword")
        return (
            name.with_changes(value=self._context.spellings.get(name.value, name.value))
            if is_variable
            else name
        )


class Copier(_Transformer):
    """Copies the user's code, with the changes and swaps that fall inside it."""

    def __init__(self, builder: Builder, context: Context, root: cst.CSTNode, is_quoted: bool) -> None:
        super().__init__(builder, context)
        self._quoted = root if is_quoted else None  # what takes its place is no part of it
        self._swap_counts: list[int] = []

    def on_visit(self, node: cst.CSTNode) -> bool:
        if isinstance(node, _INERT):
            return False
        self._swap_counts.append(self._builder.swap_count)
        is_replaced = isinstance(node, cst.BaseExpression) and self._replacement(node) is not None
        return not is_replaced and not self._is_block(node)

    def _replacement(self, node: cst.CSTNode) -> tuple[Part, Context] | None:
        if node is self._quoted:
            return None
        if node in self._context.swaps:
            return self._context.swaps[node], self._context
        changes = [change for change in self._builder.changes_of(node, "replace") if change.parts]
        return (changes[0].parts[0], context_of(changes[0])) if changes else None

    def _is_block(self, node: cst.CSTNode) -> bool:
        """A body on its header's line, or an `elif`, becomes a block once a statement has to go next to it."""
        if isinstance(node, cst.SimpleStatementSuite):
            return self._builder.is_disturbed(node.body, self._context)
        if isinstance(node, cst.If) and self._slots and self._slots[-1][1] == "orelse":
            return self._builder.is_disturbed([node], self._context)
        return isinstance(node, cst.IndentedBlock)

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if isinstance(original_node, _INERT):
            return updated_node
        builder, swaps_before = self._builder, self._swap_counts.pop()
        if self._is_block(original_node):
            block = builder.block(original_node, self._context)
            return cst.Else(block) if isinstance(original_node, cst.If) else block
        if isinstance(original_node, cst.BaseExpression):
            return self._expression(original_node, updated_node, swaps_before)
        builder.history(updated_node).copy_of = original_node
        if isinstance(original_node, cst.FunctionDef):
            return self._function(original_node, updated_node)
        return updated_node

    def _expression(
        self, old: cst.BaseExpression, new: cst.BaseExpression, swaps_before: int
    ) -> cst.BaseExpression:
        builder = self._builder
        if replacement := self._replacement(old):
            builder.swap_count += old in self._context.swaps
            new = builder.in_place_of(old, builder.expression(*replacement))
        else:
            builder.histories[new] = History(copy_of=old, has_swaps=builder.swap_count > swaps_before)
        for change in builder.changes_of(old, "argument"):
            call = cst.ensure_type(new, cst.Call)
            argument = builder.argument(change.parts[0], context_of(change))
            # A generator may go without brackets only while it is the one argument.
            given = [arg.with_changes(value=builder.fitted(arg.value, None)) for arg in call.args]
            new = builder.changed(call, args=commas.appended(given, argument, call.whitespace_before_args))
        if (added := builder.changes_of(old, "argument")) and builder.is_on_one_line(old):
            new = builder.spread(new, Template(f"{builder.excerpt.span(old)} {len(added)}", wraps=True))
        wraps = builder.changes_of(old, "wrap")
        for change in wraps:
            bare = builder.changed(new, lpar=(), rpar=())
            new = builder.in_place_of(old, builder.expression(change.parts[0], context_of(change, bare)))
        return self._fitted(new) if replacement or wraps else new

    def _function(self, old: cst.FunctionDef, new: cst.FunctionDef) -> cst.FunctionDef:
        builder = self._builder
        for index in reversed(range(len(old.decorators))):
            if any(
                not change.parts for change in builder.changes_of(old.decorators[index].decorator, "replace")
            ):
                new = builder.changed(new, **definitions.without_decorator(new, index))
        for change in builder.changes_of(old, "decorate", "parameter", "rename"):
            (part,), context = change.parts, context_of(change)
            if change.how == "decorate":
                new = builder.changed(
                    new, **definitions.with_decorator(new, builder.expression(part, context))
                )
            elif change.how == "parameter":
                new = builder.changed(
                    new, **definitions.with_parameter(new, builder.parameter(part, context))
                )
            else:
                new = builder.changed(new, name=builder.expression(part, context))
        return new
