"""The part of a file that an edit concerns, as libcst's tree.

Every other statement is left out, with a `pass` in its place. So an edit costs the same in a long file as in a short
one, and what libcst cannot write back byte for byte never goes through it.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import end_position, first_line, own_expressions, position
from tfmigrate.rewrite.edit import Unwritable
from tfmigrate.rewrite.tree import habits
from tfmigrate.source import notebook

Point = tuple[int, int]  # a line of the module, and a column in characters
Ranges = Mapping[cst.CSTNode, CodeRange]
# How Jupytext, nbconvert, editors and Databricks start or end a cell in a script.
_SCRIPT_CELL = re.compile(r"# ?%%|# [+-]$|# \+ |# In\[|# <(code|markdown)cell>|# COMMAND -")
_STATEMENTS = (cst.BaseSmallStatement, cst.BaseCompoundStatement)


def ranges_of(tree: cst.Module) -> Ranges:
    return MetadataWrapper(tree, unsafe_skip_copy=True).resolve(PositionProvider)


def is_mark(line: cst.EmptyLine) -> bool:
    """A comment that belongs to its place, and not to the statement below."""
    comment = line.comment.value if line.comment else ""
    return notebook.is_mark(comment) or comment.startswith("#!") or bool(_SCRIPT_CELL.match(comment))


class Excerpt:
    """`opened` statements are read, but not those inside them. `neighbours` get a `pass` of their own."""

    def __init__(self, module: Module, opened: Collection[ast.AST], neighbours: Collection[ast.AST]) -> None:
        self.module = module
        self._opened, self._neighbours = opened, neighbours
        self._shown: list[ast.stmt] = []
        self._runs: dict[int, list[ast.stmt]] = {}  # of statements that are left out, by their first line
        self._choose(module.tree.body)
        # For each line of the excerpt, the lines of the module that it stands for.
        self.numbers: list[range] = []
        text = "".join(f"{line}\n" for line in self._lines())
        self.tree = cst.parse_module(text)
        self.ranges = ranges_of(self.tree)
        self.printed = self.tree.code.split("\n")
        if len(self.printed) != len(self.numbers) + 1:
            raise Unwritable("libcst does not keep its lines")

        self._trees: dict[ast.AST, cst.CSTNode] = {}
        self.nodes: dict[cst.CSTNode, ast.AST] = {}
        self.left_out: dict[cst.CSTNode, range] = {}
        self._holders: dict[cst.CSTNode, cst.SimpleStatementLine | cst.SimpleStatementSuite] = {}
        self._pair_nodes()

    def _choose(self, block: Sequence[ast.stmt]) -> None:
        run: list[ast.stmt] = []
        for statement in block:
            if statement in self._opened or not habits.owns_lines(self.module, statement):
                run = []
                self._shown.append(statement)
                for inner in _blocks(statement):
                    self._choose(inner)
            elif run and statement not in self._neighbours and run[-1] not in self._neighbours:
                run.append(statement)
            else:
                run = self._runs[first_line(statement)] = [statement]

    def _lines(self) -> Iterator[str]:
        number = 1
        while number < len(self.module.lines):
            last = number
            if run := self._runs.get(number):
                last = self._end_of(run[-1])
                yield f"{habits.indent_of(self.module, run[0])}pass"
            else:
                yield self.module.lines[number - 1]
            self.numbers.append(range(number, last + 1))
            number = last + 1

    def _end_of(self, statement: ast.stmt) -> int:
        """With the comments that end its block. Under a `pass` that is indented less, libcst can lose one."""
        last, depth = end_position(statement)[0], len(habits.indent_of(self.module, statement))
        for number, line in enumerate(self.module.lines[last:], last + 1):
            text = line.lstrip()
            if text and (not text.startswith("#") or len(line) - len(text) <= depth):
                break
            last = number if text else last
        return last

    def _pair_nodes(self) -> None:
        statements: dict[Point, cst.CSTNode] = {}
        expressions: dict[tuple[Point, Point], cst.CSTNode] = {}
        for tree in self.ranges:
            if isinstance(tree, cst.SimpleStatementLine | cst.SimpleStatementSuite):
                self._holders.update(dict.fromkeys(tree.body, tree))
            elif isinstance(tree, _STATEMENTS):
                statements[self.span(tree)[0]] = tree
            elif isinstance(tree, cst.BaseExpression):
                expressions[self.span(tree)] = tree
        for (line, _), tree in statements.items():
            if run := self._runs.get(line):
                self._pair(run[0], tree)
                self.left_out[tree] = self.numbers[self.ranges[tree].start.line - 1]
        for statement in self._shown:
            self._pair(statement, statements.get(self._point(position(statement))))
            for node in own_expressions(statement):
                self._pair(node, expressions.get(self._span_of(node)))

    def _pair(self, node: ast.AST, tree: cst.CSTNode | None) -> None:
        if tree is not None:
            self._trees[node] = tree
            self.nodes.setdefault(tree, node)

    def _point(self, place: tuple[int, int]) -> Point:
        return place[0], self.module.column(*place)

    def _span_of(self, node: ast.AST) -> tuple[Point, Point]:
        return self._point(position(node)), self._point(end_position(node))

    def span(self, tree: cst.CSTNode) -> tuple[Point, Point]:
        start, end = self.ranges[tree].start, self.ranges[tree].end
        return (self.numbers[start.line - 1][0], start.column), (self.numbers[end.line - 1][0], end.column)

    def tree_of(self, node: ast.AST) -> cst.CSTNode:
        if node in self._trees:
            return self._trees[node]
        # `ast` counts the brackets of these as theirs, and libcst does not.
        kind = {ast.Tuple: cst.Tuple, ast.GeneratorExp: cst.GeneratorExp}.get(type(node), ())
        start, end = self._span_of(node)
        spans = {tree: self.span(tree) for tree in self.ranges if isinstance(tree, kind)}
        inside = [tree for tree, (first, last) in spans.items() if start <= first and last <= end]
        if not inside:
            raise Unwritable(f"libcst has no node for this {type(node).__name__}")
        return inside[-1]  # a node is listed after those inside it

    def lead(self, statement: ast.AST) -> tuple[list[cst.EmptyLine], list[cst.EmptyLine]]:
        """The lines above a statement: the gap, and then the comments that belong to it."""
        tree = self.tree_of(statement)
        holder = self._holders.get(tree, tree)
        if tree in self._holders and self._holders[tree].body[0] is not tree:
            return [], []
        lines = list(getattr(holder, "leading_lines", ()))
        if holder is self.tree.body[0]:
            lines = [*self.tree.header, *lines]
        start = len(lines)
        while start and lines[start - 1].comment and not is_mark(lines[start - 1]):
            start -= 1
        return lines[:start], lines[start:]

    def line_end(self, statement: ast.AST) -> cst.TrailingWhitespace:
        """What follows a simple statement on its line."""
        tree = self.tree_of(statement)
        is_last = tree in self._holders and self._holders[tree].body[-1] is tree
        return self._holders[tree].trailing_whitespace if is_last else cst.TrailingWhitespace()


def _blocks(statement: ast.stmt) -> Iterable[list[ast.stmt]]:
    holders = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    return [getattr(holder, name, []) for holder in holders for name in ("body", "orelse", "finalbody")]
