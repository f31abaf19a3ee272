"""One file of the project, as the user has it or as edited: its text, its tree, and the places in both."""

from __future__ import annotations

import ast
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from tfmigrate.analysis.program import parsing
from tfmigrate.analysis.program.nodes import (
    end_position,
    position,
)
from tfmigrate.analysis.program.scopes import Index, Scope
from tfmigrate.results import Place
from tfmigrate.source import notebook
from tfmigrate.source.file import Source
from tfmigrate.source.lines import Line, Spot


class Module:
    def __init__(self, source: Source) -> None:
        self.source, self.path, self.text = source, source.path, source.text
        self.lines = self.text.split("\n")
        self._lookups: dict[str, bool] = {}
        self.original = self  # the file as the user has it

    def edited(self, rows: Sequence[Line]) -> Module:
        module = Module(self.source)
        module.original, module.rows = self.original, tuple(rows)
        module.lines = [*(row.text for row in rows), ""]
        module.text = "\n".join(module.lines)
        return module

    @cached_property
    def rows(self) -> tuple[Line, ...]:
        """The lines, each with where it came from."""
        return tuple(Line(text, number) for number, text in enumerate(self.lines[:-1], 1))

    @property
    def raw(self) -> bytes:
        """What the file would hold."""
        return self.source.raw if self.original is self else self.source.encode(self.rows)

    def origin(self, node: ast.AST) -> ast.AST | None:
        """The user's own statement or expression that this one still is, however edits have moved it."""
        if self.original is self:
            return node
        if not isinstance(node, ast.stmt | ast.expr):
            return None
        if node not in self._origins:
            row, spot = self.rows[node.lineno - 1], self.spot(node)
            known = self.original._by_spot[row.number] if row.origins is None else row.origins
            self._origins[node] = known.get(spot)
        return self._origins[node]

    @cached_property
    def _origins(self) -> dict[ast.AST, ast.AST | None]:
        return {}

    @cached_property
    def _by_spot(self) -> dict[int, dict[Spot, ast.AST]]:
        found: dict[int, dict[Spot, ast.AST]] = defaultdict(dict)
        for node in self.index.homes:
            if isinstance(node, ast.stmt | ast.expr):
                found[node.lineno][self.spot(node)] = node
        return found

    def spot(self, node: ast.AST) -> Spot:
        start, end = position(node), end_position(node)
        if isinstance(node, ast.stmt):
            return statement_spot(self.column(*start))
        return self.column(*start), type(node), end[0] - start[0], self.column(*end)

    @cached_property
    def tree(self) -> ast.Module:
        return parsing.tree_of(self.source, self.text, self._line_starts)

    @cached_property
    def index(self) -> Index:
        return Index(self)

    @cached_property
    def words(self) -> set[str]:
        return set(re.findall(r"\w+", self.text))

    def mentions(self, word: str) -> bool:
        return word in self.words

    def may_look_up(self, word: str) -> bool:
        """False only if the word is neither an attribute nor imported, which can be told without parsing."""
        if word not in self._lookups:
            pattern = rf"(?:\.[\s\\]*|\bimport\b[\w ,\t\\]*(?:\([^)]*|\\\n.*)?\b){word}\b"
            self._lookups[word] = word in self.text and bool(re.search(pattern, self.text))
        return self._lookups[word]

    @property
    def is_test(self) -> bool:
        name = self.path.rpartition("/")[2]
        return name.startswith("test_") or name.endswith("_test.py") or name == "conftest.py"

    def is_sourceless(self, node: ast.AST) -> bool:
        return self.source.is_notebook and notebook.is_sourceless(self.lines, position(node)[0])

    def holds_magic(self, statement: ast.AST) -> bool:
        """Some line of it is one that IPython reads, and has to stay where it is."""
        lines = self.lines[position(statement)[0] - 1 : end_position(statement)[0]]
        return self.source.is_notebook and any(map(notebook.is_mark, lines))

    @property
    def scope(self) -> Scope:
        return self.index.root

    def parent(self, node: ast.AST) -> ast.AST | None:
        return self.index.homes[node][0] if node in self.index.homes else None

    def scope_of(self, node: ast.AST) -> Scope:
        """The scope in which `node` is evaluated. For a `def`, that is the one around it."""
        return self.index.homes[node][1] if node in self.index.homes else self.scope

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while (parent := self.parent(node)) is not None:
            yield parent
            node = parent

    def enclosing(self, node: ast.AST) -> Iterator[ast.AST]:
        """Ancestors within the same function."""
        stop = self.scope_of(node).host.node
        for ancestor in self.ancestors(node):
            if ancestor is stop:
                return
            yield ancestor

    def statement(self, node: ast.AST) -> ast.stmt:
        return next(n for n in (node, *self.ancestors(node)) if isinstance(n, ast.stmt))

    def block(self, statement: ast.stmt) -> list[ast.stmt]:
        parent = self.parent(statement)
        blocks = (getattr(parent, name, None) for name in ("body", "orelse", "finalbody"))
        return next(block for block in blocks if isinstance(block, list) and statement in block)

    def contains(self, outer: ast.AST, node: ast.AST) -> bool:
        return outer is node or any(ancestor is outer for ancestor in self.ancestors(node))

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *itertools.accumulate(len(line) + 1 for line in self.lines)]

    def column(self, line: int, column: int) -> int:
        """In characters, from one that `ast` gives in UTF-8 bytes."""
        if column and not self.lines[line - 1].isascii():
            return len(self.lines[line - 1].encode()[:column].decode(errors="ignore"))
        return column

    def offset(self, line: int, column: int = 0) -> int:
        """A position in `text`."""
        return self._line_starts[line - 1] + self.column(line, column)

    def span(self, node: ast.AST) -> tuple[int, int]:
        start, end = position(node), end_position(node)
        return self.offset(*start), self.offset(*end)

    def text_of(self, node: ast.AST) -> str:
        start, end = self.span(node)
        return self.text[start:end]

    def brief(self, node: ast.AST) -> str:
        """The node's text, cut to fit in a message."""
        return _cut(self.text_of(node))

    def as_written(self, node: ast.AST) -> str:
        """Like `brief`, but in the user's own words: for code that an edit has made, the line that it was made for."""
        if origin := self.origin(node):
            return self.original.brief(origin)
        return _cut(self.original.lines[self.rows[position(node)[0] - 1].number - 1])

    def place(self, node: ast.AST) -> Place:
        """In the user's own file."""
        origin = self.origin(node)
        line, column = position(origin or node)
        if origin:
            return self.source.place(line, self.original.column(line, column) + 1)
        return self.place_of_line(line, self.column(line, column) + 1)

    def place_of_line(self, line: int, column: int = 1) -> Place:
        number = self.rows[min(line, len(self.rows)) - 1].number if self.original is not self else line
        return self.source.place(number, column)


def statement_spot(column: int) -> Spot:
    """A statement is known by its start alone, since edits inside it move its end."""
    return column, ast.stmt, 0, 0


def _cut(code: str) -> str:
    text = " ".join(code.partition("\n")[0].split())
    return text if len(text) <= 60 else text[:57] + "..."
