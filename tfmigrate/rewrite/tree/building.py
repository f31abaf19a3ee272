"""Build the new tree: the excerpt with its changes made, and templates with their holes filled."""

from __future__ import annotations

import ast
import textwrap
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeVar

import libcst as cst

from tfmigrate.rewrite import code as templates
from tfmigrate.rewrite.code import (
    Annotated,
    Blank,
    Comment,
    Gap,
    Inner,
    Keyword,
    Lines,
    Part,
    Quote,
    Slice,
    Template,
    Text,
    Verbatim,
)
from tfmigrate.rewrite.edit import Change, How, Unwritable
from tfmigrate.rewrite.tree import brackets, commas, habits
from tfmigrate.rewrite.tree.context import Context, History, context_of, hole_in, inside
from tfmigrate.rewrite.tree.excerpt import Excerpt, is_mark
from tfmigrate.rewrite.tree.transformers import Copier, Filler

Node = TypeVar("Node", bound=cst.CSTNode)
# What a block is made of, before the lines between statements are attached to them.
Piece = cst.BaseStatement | cst.EmptyLine | Blank


@dataclass
class Layout:
    """What is known only once the tree has been printed, and so is settled by building it again."""

    spreading: dict[Template, int] = field(default_factory=dict)  # 1: on a line of their own; 2: one a line
    homeless: set[cst.Comment] = field(default_factory=set)  # comments of replaced code


@cache
def _pattern(pattern: str) -> cst.Module:
    return cst.parse_module(templates.as_python(pattern) + "\n")


class Builder:
    def __init__(self, excerpt: Excerpt, changes: Sequence[Change], layout: Layout) -> None:
        self.excerpt, self._layout = excerpt, layout
        self.histories: dict[cst.CSTNode, History] = {}
        self.swap_count = 0
        self._unit = habits.indent_unit(excerpt.module)
        self._homeless = set(layout.homeless)
        self._changes: dict[cst.CSTNode, list[Change]] = defaultdict(list)
        for change in sorted(changes, key=lambda change: not change.is_shared):
            self._changes[excerpt.tree_of(change.node)].append(change)
        parts = [part for change in changes for part in templates.parts_in(change.parts)]
        self._moved = {part for part in parts if isinstance(part, ast.stmt)}
        self._moved_gaps = {part.statement for part in parts if isinstance(part, Gap)}

    def module(self) -> cst.Module:
        old = self.excerpt.tree
        body, rest = self._joined(
            [piece for statement in old.body for piece in self._old(statement, Context())]
        )
        return old.with_changes(header=(), body=body, footer=[*rest, *old.footer], default_indent=self._unit)

    def history(self, node: cst.CSTNode) -> History:
        return self.histories.setdefault(node, History())

    def changed(self, node: Node, **fields: Any) -> Node:
        new = node.with_changes(**fields)
        if node in self.histories:
            self.histories[new] = self.histories.pop(node)
        return new

    def changes_of(self, tree: cst.CSTNode, *hows: How) -> list[Change]:
        return [change for change in self._changes.get(tree, ()) if change.how in hows]

    # Expressions

    def expression(self, part: Part, context: Context) -> cst.BaseExpression:
        match part:
            case str():
                return cst.Name(part)
            case int():
                return cst.parse_expression(repr(part))
            case Text(value):
                return cst.SimpleString(habits.literal(self.excerpt.module, value))
            case Verbatim(source):
                written = cst.parse_expression(f"({source})")
                return written.with_changes(lpar=written.lpar[1:], rpar=written.rpar[:-1])
            case Inner() if context.inner:
                return context.inner
            case (single,):
                return self.expression(single, context)
            case tuple():
                return cst.Tuple([self.element(item, context) for item in part], lpar=(), rpar=())
            case Template():
                line = cst.ensure_type(_pattern(part.pattern).body[0], cst.SimpleStatementLine)
                filled = cst.ensure_type(line.body[0], cst.Expr).value
                return self.spread(self._copy(filled, inside(part, context)), part)
            case Quote(ast.expr() as node, _) | (ast.expr() as node):
                return self._quoted(node, self._with_swaps(part, context))
        raise Unwritable(f"{type(part).__name__} is no expression")

    def _with_swaps(self, part: Part, context: Context) -> Context:
        swaps = part.swaps if isinstance(part, Quote) else ()
        return replace(context, holes=None, swaps={self.excerpt.tree_of(old): new for old, new in swaps})

    def _quoted(self, node: ast.expr, context: Context) -> cst.BaseExpression:
        tree = self.excerpt.tree_of(node)
        copy = cst.ensure_type(self._copy(tree, context, is_quoted=True), cst.BaseExpression)  # type: ignore[type-abstract]
        if habits.leans_on_brackets(self.excerpt.module, node):
            return copy if copy.lpar else self._bracketed(copy)
        has_own_brackets = isinstance(copy, cst.Tuple | cst.GeneratorExp)
        return copy if has_own_brackets else self.changed(copy, lpar=(), rpar=())

    def _bracketed(self, node: cst.BaseExpression) -> cst.BaseExpression:
        return self.changed(node, lpar=[cst.LeftParen()], rpar=[cst.RightParen()])

    def fitted(
        self, node: cst.BaseExpression, parent: cst.CSTNode | None, slot: str = ""
    ) -> cst.BaseExpression:
        return self._bracketed(node) if brackets.are_needed(node, parent, slot) else node

    def element(self, part: Part, context: Context) -> cst.Element:
        return cst.Element(self.fitted(self.expression(part, context), None))

    def argument(self, part: Part, context: Context) -> cst.Arg:
        if isinstance(part, ast.keyword):
            part = Keyword(part.arg, part.value)
        if not isinstance(part, Keyword):
            return cst.Arg(self.element(part, context).value)
        value = self.element(part.value, context).value
        if part.name is None:
            return cst.Arg(value, star="**")
        return cst.Arg(value, cst.Name(part.name), commas.TIGHT_EQUAL)

    def parameter(self, part: Part, context: Context) -> cst.Param:
        if isinstance(part, Keyword) and part.name:
            default = self.element(part.value, context).value
            return cst.Param(cst.Name(part.name), equal=commas.TIGHT_EQUAL, default=default)
        if isinstance(part, Annotated):
            return cst.Param(cst.Name(part.name), cst.Annotation(self.expression(part.value, context)))
        return cst.Param(cst.Name(str(part)))

    def index(self, part: Part, context: Context) -> cst.SubscriptElement:
        if not isinstance(part, Slice):
            return cst.SubscriptElement(cst.Index(self.element(part, context).value))
        upper = None if part.upper is None else self.element(part.upper, context).value
        return cst.SubscriptElement(cst.Slice(None, upper))

    def lambda_parameters(self, part: ast.Lambda, context: Context) -> cst.Parameters:
        written = cst.ensure_type(self.excerpt.tree_of(part), cst.Lambda)
        return self._copy(written.params, self._with_swaps(part, context))

    def in_place_of(self, old: cst.BaseExpression, new: cst.BaseExpression) -> cst.BaseExpression:
        """The old brackets stay, unless they are around an atom, on one line, and clear of any word."""
        if not old.lpar or new.lpar:
            return new
        (line, start), (last_line, end) = (
            self.excerpt.span(old.lpar[0])[0],
            self.excerpt.span(old.rpar[-1])[1],
        )
        text = f" {self.excerpt.module.lines[line - 1]} "
        if (
            brackets.is_atom(new)
            and line == last_line
            and not (text[start].isalpha() or text[end + 1].isalpha())
        ):
            return new
        return self.changed(new, lpar=old.lpar, rpar=old.rpar)

    def is_on_one_line(self, tree: cst.CSTNode) -> bool:
        start, end = self.excerpt.span(tree)
        return start[0] == end[0]

    def spread(self, node: Node, template: Template) -> Node:
        if not template.wraps:
            return node
        self.history(node).wrappable = template
        level, opening = self._layout.spreading.get(template, 0), commas.line_break(self._unit)
        if level and isinstance(node, cst.Call) and node.args:
            arguments = commas.spread(node.args, self._unit, level > 1)
            return self.changed(node, whitespace_before_args=opening, args=arguments)
        if level and isinstance(node, cst.FunctionDef) and node.params.params:
            parameters = cst.Parameters(commas.spread(node.params.params, self._unit, level > 1))
            return self.changed(node, whitespace_before_params=opening, params=parameters)
        return node

    def _copy(self, tree: Node, context: Context, is_quoted: bool = False) -> Node:
        copier = (
            Filler(self, context) if context.holes is not None else Copier(self, context, tree, is_quoted)
        )
        return tree.visit(copier)  # type: ignore[return-value]

    # Statements

    def statements(self, part: Part, context: Context) -> list[Piece]:
        match part:
            case tuple():
                return [piece for item in part for piece in self.statements(item, context)]
            case Blank():
                return [part]
            case Comment(words):
                lines = textwrap.wrap(words, habits.COMMENT_LIMIT, break_long_words=False)
                return [cst.EmptyLine(comment=cst.Comment(f"# {line}")) for line in lines]
            case Lines(source):
                return [*cst.parse_module(f"{source}\n").body]
            case Gap(statement):
                return [*self.excerpt.lead(statement)[0]]
            case Template():
                own = inside(part, context)
                return [p for line in _pattern(part.pattern).body for p in self._filled(line, own, part)]
            case Quote(ast.stmt() as node, _) | (ast.stmt() as node):
                return [*self.excerpt.lead(node)[1], *self._own(node, self._with_swaps(part, context))]
        return [cst.SimpleStatementLine([cst.Expr(self.expression(part, context))])]

    def _filled(
        self, line: cst.BaseStatement, context: Context, template: Template | None = None
    ) -> list[Piece]:
        match line:
            case cst.SimpleStatementLine(body=[cst.Expr(value=cst.Name(value=name))]) if context.outer:
                if (part := hole_in(name, context)) is not None:
                    return self.statements(part, context.outer)
            case cst.SimpleStatementLine(body=[cst.Expr()]) if template and template.wraps and context.outer:
                return [cst.SimpleStatementLine([cst.Expr(self.expression(template, context.outer))])]
        copy = self._copy(line, context)
        return [self.spread(copy, template) if template else copy]

    def _own(self, statement: ast.AST, context: Context) -> list[Piece]:
        """One of the user's statements on lines of its own, less what stands above it."""
        tree = self.excerpt.tree_of(statement)
        if tree in context.swaps:
            return self._instead(statement, self.statements(context.swaps[tree], context))
        copy = self._copy(tree, context)
        if isinstance(copy, cst.BaseSmallStatement):
            alone = self.changed(copy, semicolon=cst.MaybeSentinel.DEFAULT)
            copy = cst.SimpleStatementLine([alone], trailing_whitespace=self.excerpt.line_end(statement))
        assert isinstance(copy, cst.BaseStatement)
        return [*self._rehoused(tree), self.changed(copy, leading_lines=())]

    def _instead(self, statement: ast.AST, pieces: list[Piece]) -> list[Piece]:
        """New statements take over the comments of the one that they replace."""
        written = [index for index, piece in enumerate(pieces) if isinstance(piece, cst.BaseStatement)]
        for index in written:
            history = self.history(_head(pieces[index]))
            history.replaces, history.is_heir = statement, index == written[0]
        end = self.excerpt.line_end(statement)
        last = pieces[written[-1]] if written else None
        above = self._rehoused(self.excerpt.tree_of(statement))
        if end.comment and isinstance(last, cst.SimpleStatementLine) and not last.trailing_whitespace.comment:
            pieces[written[-1]] = self.changed(last, trailing_whitespace=end)
        elif end.comment:
            above.append(cst.EmptyLine(comment=end.comment))
        return [*above, *pieces]

    def _rehoused(self, tree: cst.CSTNode) -> list[Piece]:
        """Lines for the comments inside `tree` that would otherwise be lost."""
        if isinstance(tree, cst.Comment) and tree in self._homeless:
            self._homeless.remove(tree)
            return [cst.EmptyLine(comment=tree)]
        return [line for child in tree.children for line in self._rehoused(child)] if self._homeless else []

    def _old(self, tree: cst.BaseStatement | cst.SimpleStatementSuite, context: Context) -> list[Piece]:
        """A line, or a compound statement, of the excerpt, with what the changes put around it or in its place."""
        members = (
            tree.body if isinstance(tree, cst.SimpleStatementLine | cst.SimpleStatementSuite) else [tree]
        )
        statements = [self.excerpt.nodes[member] for member in members]
        if not isinstance(tree, cst.SimpleStatementLine) or self.is_disturbed(members, context):
            return [piece for statement in statements for piece in self._in_place(statement, context)]
        gap, comments = self.excerpt.lead(statements[0])
        copy = self._copy(tree, context).with_changes(leading_lines=())
        kept_gap = [] if statements[0] in self._moved_gaps else gap
        return [*kept_gap, *comments, *self._rehoused(tree), copy]

    def is_disturbed(self, members: Collection[cst.CSTNode], context: Context) -> bool:
        return any(self.changes_of(m, "replace", "before", "after") or m in context.swaps for m in members)

    def _in_place(self, statement: ast.AST, context: Context) -> list[Piece]:
        tree = self.excerpt.tree_of(statement)
        gap, comments = self.excerpt.lead(statement)
        pieces: list[Piece] = [] if statement in self._moved_gaps else [*gap]
        above = [piece for change in self.changes_of(tree, "before") for piece in self._written(change)]
        replacements = self.changes_of(tree, "replace")
        is_gone = bool(replacements) and not replacements[0].parts and not above
        if is_gone and pieces and not any(line.comment for line in gap):
            pieces = [Blank(len(gap))]  # so that two gaps do not add up
        if replacements and statement in self._moved:
            pieces += [*above, *self._written(replacements[0])]
        elif replacements:
            pieces += [*above, *comments, *self._instead(statement, self._written(replacements[0]))]
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            pieces += [*comments, *above, *self._own(statement, context)]  # they are about the file
        else:
            pieces += [*above, *comments, *self._own(statement, context)]
        return pieces + [
            piece for change in self.changes_of(tree, "after") for piece in self._written(change)
        ]

    def _written(self, change: Change) -> list[Piece]:
        pieces = self.statements(change.parts, context_of(change))
        for piece in pieces:
            if isinstance(piece, cst.BaseStatement):
                self.history(_head(piece)).change = change
        return pieces

    def block(
        self, old: cst.IndentedBlock | cst.SimpleStatementSuite | cst.If, context: Context
    ) -> cst.IndentedBlock:
        if not isinstance(old, cst.IndentedBlock):
            body, rest = self._joined(self._old(old, context))
            return cst.IndentedBlock(body, footer=rest)
        build = self._old if context.holes is None else self._filled
        body, rest = self._joined([piece for statement in old.body for piece in build(statement, context)])
        indent = None if context.holes is not None else old.indent or self.excerpt.tree.default_indent
        return old.with_changes(body=body, footer=[*rest, *old.footer], indent=indent)

    def _joined(self, pieces: Sequence[Piece]) -> tuple[list[cst.BaseStatement], list[cst.EmptyLine]]:
        """The statements with the lines above them, and the comments that are left at the end."""
        body: list[cst.BaseStatement] = []
        above: list[cst.EmptyLine] = []
        blanks = 0
        for piece in pieces:
            if isinstance(piece, Blank):
                blanks = max(blanks, piece.count)
                continue
            if not isinstance(piece, cst.EmptyLine) or piece.comment:
                is_cell_end = isinstance(piece, cst.EmptyLine) and is_mark(piece)
                above += _missing_blanks(above, 0 if is_cell_end else blanks, is_first=not body)
                blanks = 0
            if isinstance(piece, cst.EmptyLine):
                above.append(piece)
                continue
            if not body and self.history(_head(piece)).change:
                above = _without_leading_blanks(above)
            body.append(self.changed(piece, leading_lines=above) if above else piece)
            above = []
        while above and not above[-1].comment:
            above.pop()
        return body, above


def _head(piece: Piece) -> cst.CSTNode:
    """The node that starts where `ast` says that the statement does."""
    assert not isinstance(piece, Blank)
    return piece.body[0] if isinstance(piece, cst.SimpleStatementLine) else piece


def _missing_blanks(above: Sequence[cst.EmptyLine], count: int, is_first: bool) -> list[cst.EmptyLine]:
    if (is_first and not above) or (above and is_mark(above[-1])):
        return []
    present = len(above) - len(_without_leading_blanks(above[::-1]))
    return [cst.EmptyLine(indent=False) for _ in range(count - present)]


def _without_leading_blanks(lines: Sequence[cst.EmptyLine]) -> list[cst.EmptyLine]:
    first = next((index for index, line in enumerate(lines) if line.comment), len(lines))
    return list(lines[first:])
