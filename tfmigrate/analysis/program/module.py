"""One parsed file: its scopes, who binds each name, and where each name and attribute is used."""

from __future__ import annotations

import ast
import itertools
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from tfmigrate.errors import CannotProceed
from tfmigrate.results import Place
from tfmigrate.source import notebook
from tfmigrate.source.file import Source
from tfmigrate.source.lines import Line, Spot

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Loop = ast.For | ast.While
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
ScopeKind = Literal["module", "function", "class", "comprehension"]
_LEAVES = (ast.expr_context, ast.operator, ast.cmpop, ast.unaryop, ast.boolop)

MAX_NESTING = 200
_TOO_DEEP = f"it is nested too deeply; the limit is {MAX_NESTING} levels"


def parse(text: str) -> ast.Module:
    """Like `ast.parse`, but it also takes the syntax of later Pythons."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(text)
        except SyntaxError as error:
            # libcst takes half a second to import, and its parser overflows the stack on very deep code.
            if "too many" in error.msg or max(map(len, text.split("\n"))) > 20 * MAX_NESTING:
                raise
            from tfmigrate.analysis.program import newer_syntax

            if tree := newer_syntax.parse(text):
                return tree
            raise


def _too_deep(tree: ast.Module, line_starts: list[int]) -> ast.AST | None:
    """A chain of operators or of `elif`s counts as nesting. Each level takes a character, so short code is passed over."""

    def size(node: ast.AST) -> float:
        if not hasattr(node, "lineno"):
            return math.inf if node._fields else 0
        (first, start), (last, end) = position(node), end_position(node)
        return line_starts[last - 1] + end - line_starts[first - 1] - start

    level: list[ast.AST] = [tree]
    for depth in range(MAX_NESTING):
        children = (child for node in level for child in ast.iter_child_nodes(node))
        level = [child for child in children if size(child) >= MAX_NESTING - depth]
    return level[0] if level else None


@dataclass(eq=False)
class Scope:
    module: Module
    node: ast.AST
    kind: ScopeKind
    name: str
    qualname: str
    parent: Scope | None
    # Bindings made through `global` and `nonlocal` are listed with the scope that owns the name.
    bindings: dict[str, list[ast.AST]] = field(default_factory=dict)
    declared: dict[str, str] = field(default_factory=dict)

    @property
    def ref(self) -> str:
        """Identifies the scope across edits and re-parsing."""
        return f"{self.module.path}::{self.qualname}"

    @property
    def host(self) -> Scope:
        """The function, class or module that a comprehension runs in."""
        return self.parent.host if self.kind == "comprehension" and self.parent else self

    @property
    def owner_class(self) -> Scope | None:
        return (
            self.parent if self.kind == "function" and self.parent and self.parent.kind == "class" else None
        )

    @property
    def called_as(self) -> str:
        return self.owner_class.name if self.owner_class and self.name == "__init__" else self.name

    @property
    def body(self) -> list[ast.stmt]:
        body = getattr(self.node, "body", [])
        return body if isinstance(body, list) else []

    @property
    def parameters(self) -> list[ast.arg]:
        if not isinstance(self.node, Function):
            return []
        args = self.node.args
        return [a for a in (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg) if a]

    @property
    def decorators(self) -> list[ast.expr]:
        return list(getattr(self.node, "decorator_list", ()))

    def has_decorator(self, *names: str) -> bool:
        return any(last_word(d) in names for d in self.decorators)

    @property
    def receiver(self) -> str | None:
        """The name of `self` or `cls`, in a method."""
        if self.owner_class and self.parameters and not self.has_decorator("staticmethod"):
            return self.parameters[0].arg
        return None

    def lookup(self, name: str) -> Scope | None:
        """The scope that owns `name` as seen from here; None for a builtin or a star import."""
        scope: Scope | None = self
        if self.declared.get(name) == "global":
            scope = self.module.scope
        while scope:
            if name in scope.bindings and (scope is self or scope.kind != "class"):
                return scope
            scope = scope.parent
        return None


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
        try:
            tree = parse(self.text)
        except SyntaxError as error:
            place = self.source.place(error.lineno or 1, error.offset or 1)
            hint = " It looks like Python 2." if "Missing parentheses" in error.msg else ""
            raise CannotProceed(f"{place}: cannot parse it: {error.msg.rstrip('.?')}.{hint}") from error
        except (ValueError, RecursionError, MemoryError) as error:
            cause = "it holds a null byte" if "\0" in self.text else _TOO_DEEP
            raise CannotProceed(f"{self.path}:1: cannot parse it: {cause}.") from error
        if deep := _too_deep(tree, self._line_starts):
            raise CannotProceed(f"{self.source.place(position(deep)[0])}: cannot parse it: {_TOO_DEEP}.")
        return tree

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


def is_mangled(name: str) -> bool:
    """Within a class, Python puts the class's name in front of it."""
    return name.startswith("__") and not name.endswith("__")


def last_word(node: ast.AST | None) -> str:
    """Of a name or a dotted name; empty for anything else."""
    return getattr(node, "attr", None) or getattr(node, "id", "")


def root_name(node: ast.AST) -> str:
    """The name at the start of a chain of attributes, items and calls."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", "")


def own_expressions(statement: ast.AST) -> Iterator[ast.expr]:
    """Outer ones first, and none of the statements inside it."""
    for child in ast.iter_child_nodes(statement):
        if isinstance(child, ast.expr):
            yield child
        if not isinstance(child, ast.stmt):
            yield from own_expressions(child)


def position(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 1), getattr(node, "col_offset", 0)


def first_line(statement: ast.AST) -> int:
    """That of its first decorator, if it has one."""
    return min(position(node)[0] for node in (statement, *getattr(statement, "decorator_list", ())))


def end_position(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "end_lineno", 1), getattr(node, "end_col_offset", 0)


class Index:
    """Built in one pass, without recursion."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self.root = Scope(module, module.tree, "module", "<module>", "", None)
        self.homes: dict[ast.AST, tuple[ast.AST, Scope]] = {}
        self.scopes: dict[str, Scope] = {"": self.root}
        self.opened_by: dict[ast.AST, Scope] = {module.tree: self.root}
        self.names: dict[str, list[ast.Name]] = defaultdict(list)
        self.attributes: dict[str, list[ast.Attribute]] = defaultdict(list)
        self.imports: list[ast.Import | ast.ImportFrom] = []
        self.loops: list[Loop] = []
        self.stored_attributes: list[ast.Attribute] = []
        bound: list[tuple[Scope, str, ast.AST]] = []
        stack: list[tuple[ast.AST, ast.AST, Scope]] = [
            (n, module.tree, self.root) for n in module.tree.body[::-1]
        ]
        while stack:
            node, parent, scope = stack.pop()
            self.homes[node] = (parent, scope)
            if type(node) is ast.Name:
                self.names[node.id].append(node)
                if type(node.ctx) is not ast.Load:
                    bound.append((scope.host if type(parent) is ast.NamedExpr else scope, node.id, node))
            elif type(node) is ast.Attribute:
                self.attributes[node.attr].append(node)
                if type(node.ctx) is not ast.Load:
                    self.stored_attributes.append(node)
                stack.append((node.value, node, scope))
            elif type(node) is not ast.Constant:
                stack += reversed(self._children(node, parent, scope, bound))
        self._assign_owners(bound)

    def _children(
        self, node: ast.AST, parent: ast.AST, scope: Scope, bound: list[tuple[Scope, str, ast.AST]]
    ) -> list[tuple[ast.AST, ast.AST, Scope]]:
        children: list[ast.AST] = []
        for name in node._fields:
            value = getattr(node, name, None)
            for child in value if type(value) is list else (value,):
                if isinstance(child, ast.AST) and not isinstance(child, _LEAVES):
                    children.append(child)
        if isinstance(node, Function | ast.ClassDef | Comprehension):
            inner = self._open(node, parent, scope)
            if not isinstance(node, ast.Lambda | Comprehension):
                bound.append((scope, node.name, node))
            bound += [(inner, parameter.arg, parameter) for parameter in inner.parameters]
            body = getattr(node, "body", children)
            inside = set(body) if isinstance(body, list) else {body}
            return [(child, node, inner if child in inside else scope) for child in children]
        if isinstance(node, ast.comprehension) and scope.parent and node is getattr(parent, "generators")[0]:  # noqa: B009
            return [(child, node, scope.parent if child is node.iter else scope) for child in children]
        if isinstance(node, ast.Import | ast.ImportFrom):
            self.imports.append(node)
            bound += [(scope, (a.asname or a.name).partition(".")[0], a) for a in node.names]
        elif isinstance(node, ast.Global | ast.Nonlocal):
            scope.declared.update(dict.fromkeys(node.names, type(node).__name__.lower()))
        elif isinstance(node, Loop):
            self.loops.append(node)
        elif isinstance(node, ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
            bound.append((scope, node.name, node))
        return [(child, node, scope) for child in children]

    def _open(self, node: ast.AST, parent: ast.AST, outer: Scope) -> Scope:
        kind: ScopeKind = "comprehension"
        name = getattr(node, "name", "<comprehension>")
        if isinstance(node, ast.Lambda):
            # Named after its variable, so that it stays the same scope when it becomes a `def`.
            target = parent.targets[0] if isinstance(parent, ast.Assign) else None
            kind, name = "function", getattr(target, "id", "<lambda>")
        elif not isinstance(node, Comprehension):
            kind = "class" if isinstance(node, ast.ClassDef) else "function"
        base = f"{outer.host.qualname}.{name}".lstrip(".")
        qualname, number = base, 1
        while kind != "comprehension" and qualname in self.scopes:
            number += 1
            qualname = f"{base}#{number}"
        scope = self.opened_by[node] = Scope(self._module, node, kind, name, qualname, outer)
        if kind != "comprehension":
            self.scopes[qualname] = scope
        return scope

    def _assign_owners(self, bound: list[tuple[Scope, str, ast.AST]]) -> None:
        for scope, name, node in bound:
            if name not in scope.declared or scope is self.root:
                scope.bindings.setdefault(name, []).append(node)
        for scope, name, node in bound:
            if name in scope.declared and scope is not self.root:
                owner = scope.lookup(name) if scope.declared[name] == "nonlocal" else None
                (owner or self.root).bindings.setdefault(name, []).append(node)
