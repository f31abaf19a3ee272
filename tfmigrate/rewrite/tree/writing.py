"""Print the new tree, and hand each line and node the origin of what it was made from."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import libcst as cst

from tfmigrate.analysis.program.module import Module, statement_spot
from tfmigrate.analysis.program.nodes import position
from tfmigrate.rewrite import code
from tfmigrate.rewrite.edit import Change, Unwritable
from tfmigrate.rewrite.tree import habits
from tfmigrate.rewrite.tree.building import Builder, Layout
from tfmigrate.rewrite.tree.context import History
from tfmigrate.rewrite.tree.excerpt import Excerpt, Ranges, ranges_of
from tfmigrate.source.lines import Line, Spot

_ONE_A_LINE = 2


@dataclass(frozen=True)
class Written:
    module: Module
    successors: dict[ast.AST, list[ast.stmt]]
    made: dict[Change, list[ast.stmt]]


@dataclass(frozen=True)
class _Printed:
    lines: list[str]
    ranges: Ranges
    histories: Mapping[cst.CSTNode, History]


def rewritten(module: Module, changes: Sequence[Change]) -> Written:
    try:
        excerpt = _excerpt(module, changes)
        printed = _printed(excerpt, changes)
    except (cst.ParserSyntaxError, cst.CSTValidationError, RecursionError) as error:
        raise Unwritable(str(error)) from error
    return _Writer(excerpt, printed).written()


def _excerpt(module: Module, changes: Sequence[Change]) -> Excerpt:
    opened: set[ast.AST] = set()
    neighbours: set[ast.AST] = set()
    for change in changes:
        opened.update(module.ancestors(change.node))
        if change.how in ("before", "after"):
            neighbours.add(change.node)
        else:
            opened.update(ast.walk(change.node) if change.how == "replace" else [change.node])
        for part in code.parts_in(change.parts):
            if isinstance(part, code.Gap):
                neighbours.add(part.statement)
            elif isinstance(part, ast.AST):
                opened.update(ast.walk(part), module.ancestors(part))
    return Excerpt(module, opened, neighbours)


def _printed(excerpt: Excerpt, changes: Sequence[Change]) -> _Printed:
    """Built again until no comment is missing and no line that could be shorter is too long."""
    layout = Layout()
    comments = {node for node in excerpt.ranges if isinstance(node, cst.Comment)}
    while True:
        builder = Builder(excerpt, changes, layout)
        tree = builder.module()
        ranges = ranges_of(tree)
        histories = {node: history for node, history in builder.histories.items() if node in ranges}
        printed = _Printed(tree.code.split("\n")[:-1], ranges, histories)
        lost = {comment for comment in comments - layout.homeless if comment not in ranges}
        too_long = _too_long(printed, layout)
        if not lost and not too_long:
            return printed
        layout.homeless |= lost
        layout.spreading |= {template: layout.spreading.get(template, 0) + 1 for template in too_long}


def _too_long(printed: _Printed, layout: Layout) -> set[code.Template]:
    found = set()
    for node, history in printed.histories.items():
        if history.wrappable is None:
            continue
        level, place = layout.spreading.get(history.wrappable, 0), printed.ranges[node]
        line = printed.lines[min(place.start.line + level, place.end.line) - 1]
        if place.start.line == place.end.line:
            line = line[: place.end.column] + line[place.end.column :].partition("#")[0].rstrip()
        if level < _ONE_A_LINE and len(line) > habits.LINE_LIMIT:
            found.add(history.wrappable)
    return found


class _Writer:
    """Lines of the print and of the excerpt are counted from 1, as libcst does."""

    def __init__(self, excerpt: Excerpt, printed: _Printed) -> None:
        self._excerpt, self._printed, self._module = excerpt, printed, excerpt.module
        self._sources: dict[int, int] = {}  # the excerpt's line that a printed one was made from
        self._left_out: dict[int, range] = {}
        self._made_for: dict[int, Change] = {}
        self._origins: dict[int, dict[Spot, ast.AST]] = defaultdict(dict)
        self._disturbed: set[int] = set()  # printed lines on which some node is not where it was
        for node, history in reversed(list(printed.histories.items())):
            self._trace_back(node, history)
        for node in (node for node in printed.ranges if isinstance(node, cst.EmptyLine)):
            if node in excerpt.ranges:
                self._sources[printed.ranges[node].start.line] = excerpt.ranges[node].start.line

    def _trace_back(self, node: cst.CSTNode, history: History) -> None:
        excerpt, module, old = self._excerpt, self._module, history.copy_of
        start, end = self._printed.ranges[node].start, self._printed.ranges[node].end
        if history.change:
            self._made_for[start.line] = history.change
        if history.is_heir and history.replaces and (origin := module.origin(history.replaces)):
            self._origins[start.line][statement_spot(start.column)] = origin
            self._disturbed.add(start.line)
        if old is None:
            return
        if old in excerpt.left_out:
            self._left_out[start.line] = excerpt.left_out[old]
        self._sources.setdefault(start.line, excerpt.ranges[old].start.line)
        if isinstance(old, cst.BaseExpression):
            self._sources.setdefault(end.line, excerpt.ranges[old].end.line)
        known = excerpt.nodes.get(old)
        origin = known and module.origin(known)
        if known is None or origin is None:
            return
        if isinstance(known, ast.stmt):
            spot = statement_spot(start.column)
        elif history.has_swaps:
            return
        else:
            spot = (start.column, type(known), end.line - start.line, end.column)
        self._origins[start.line][spot] = origin
        if spot != module.spot(known):
            self._disturbed.add(start.line)

    def written(self) -> Written:
        rows: list[Line] = []
        numbers = {}  # of each printed line in the new module
        used: set[Line] = set()
        for number in range(1, len(self._printed.lines) + 1):
            numbers[number] = len(rows) + 1
            if number in self._left_out:
                rows += [self._module.rows[old - 1] for old in self._left_out[number]]
            else:
                rows.append(self._row(number, used, rows[-1].number if rows else 1))
                used.add(rows[-1])
        return self._with_successors(self._module.edited(rows), numbers)

    def _row(self, number: int, used: set[Line], previous: int) -> Line:
        excerpt, text = self._excerpt, self._printed.lines[number - 1]
        change = self._made_for.get(number)
        if number not in self._sources and number - 1 in self._sources and not change:
            # Inside a string, or between brackets, a line has no node of its own.
            following = self._sources[number - 1] + 1
            if following <= len(excerpt.numbers) and excerpt.printed[following - 1] == text:
                self._sources[number] = following
        if number in self._sources:
            source = self._sources[number]
            old = self._module.rows[excerpt.numbers[source - 1][0] - 1]
            if excerpt.printed[source - 1] == text and number not in self._disturbed and old not in used:
                return old
            return Line(text, old.number, self._origins[number])
        if change and self._made_for.get(number - 1) is not change:
            previous = self._module.rows[position(change.node)[0] - 1].number
        return Line(text, previous, self._origins[number], is_shared=bool(change and change.is_shared))

    def _with_successors(self, new: Module, numbers: Mapping[int, int]) -> Written:
        old, statements = self._module, _by_start(new)
        successors: dict[ast.AST, list[ast.stmt]] = defaultdict(list)
        made: dict[Change, list[ast.stmt]] = defaultdict(list)
        for node, history in self._printed.histories.items():
            start = self._printed.ranges[node].start
            is_statement = isinstance(node, cst.BaseSmallStatement | cst.BaseCompoundStatement)
            statement = statements.get((numbers[start.line], start.column))
            if not is_statement or statement is None or history.copy_of in self._excerpt.left_out:
                continue
            before = history.replaces or (history.copy_of and self._excerpt.nodes.get(history.copy_of))
            if before:
                successors[before].append(statement)
            if history.change:
                made[history.change].append(statement)
        new_numbers = {row: number for number, row in enumerate(new.rows, 1)}
        for (line, column), statement in _by_start(old).items():
            same = statements.get((new_numbers.get(old.rows[line - 1], 0), column))
            if same and statement not in successors:
                successors[statement] = [same]
        return Written(new, dict(successors), dict(made))


def _by_start(module: Module) -> dict[tuple[int, int], ast.stmt]:
    statements = (node for node in module.index.homes if isinstance(node, ast.stmt))
    return {(node.lineno, module.column(*position(node))): node for node in statements}
