"""Code that no run of the project can reach, since no call in it gives the setting that leads there."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers
from tfmigrate.analysis.state.answers import Site
from tfmigrate.analysis.state.literals import Literals, Open


def barrier(analysis: Analysis, module: Module, node: ast.AST) -> Site | None:
    """A test that never lets a run through to this node; None if one may get there."""
    found = _Search(analysis).barriers(module, node)
    return found[0] if found else None


class _Search:
    """Each answer is None for code that may run, and otherwise the tests that keep runs from it."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._literals = analysis, Literals(analysis)
        self._asked: set[Scope] = set()

    def barriers(self, module: Module, node: ast.AST) -> list[Site] | None:
        for test, holds in tests_before(module, node):
            if self._is_never(module, test, holds):
                return [(module, test)]
        return self._of_function(module.scope_of(node).host)

    def _is_never(self, module: Module, test: ast.expr, holds: bool) -> bool:
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                return self._is_never(module, operand, not holds)
            case ast.BoolOp(operator, parts):
                needs_all = isinstance(operator, ast.And) == holds
                return (any if needs_all else all)(self._is_never(module, part, holds) for part in parts)
        try:
            found = self._literals.of(module, test)
        except Open:
            return False
        return bool(found) and all(bool(value) != holds for value in found)

    def _of_function(self, function: Scope) -> list[Site] | None:
        """A method needs an instance, and any other function a call."""
        if function in self._asked:
            return []
        if function.kind != "function" or self._analysis.observations.of_function(function).runs:
            return None
        self._asked.add(function)
        found = self._of_ways_into(function)
        if found is None:
            self._asked.remove(function)  # or a second way through it would pass for closed
        return found

    def _of_ways_into(self, function: Scope) -> list[Site] | None:
        if function.owner_class and function.receiver and not function.has_decorator("classmethod"):
            if (found := self._of_class(function.owner_class)) is not None:
                return found
        known = callers.of(self._analysis, function)
        is_closed = known.are_known and not self._literals.has_other_makers(function)
        return self._of_all(known.called) if is_closed else None

    def _of_class(self, cls: Scope) -> list[Site] | None:
        project = self._analysis.project
        makers = [callers.of_class(project, own) for own in (cls, *project.subclasses(cls))]
        methods = callers.methods_of(project, [cls])
        is_open = any(own.passed for own in makers) or any(map(self._literals.has_other_makers, methods))
        return None if is_open else self._of_all([use for own in makers for use in own.called])

    def _of_all(self, uses: list[tuple[Module, ast.expr]]) -> list[Site] | None:
        found: list[Site] = []
        for use in uses:
            if (own := self.barriers(*use)) is None:
                return None
            found += own
        return found if uses else None


def tests_before(module: Module, node: ast.AST) -> Iterator[tuple[ast.expr, bool]]:
    """In its own function, each with what it has to give."""
    inner = node
    for outer in (*module.enclosing(node), None):
        if isinstance(inner, ast.stmt):
            block = module.block(inner)
            for earlier in (own for own in block[: block.index(inner)] if isinstance(own, ast.If)):
                sides = ((earlier.body, False), (earlier.orelse, True))
                yield from ((earlier.test, holds) for side, holds in sides if flow.leaves(side))
        match outer:
            case ast.If(test, body) if inner is not test:
                yield test, inner in body
            case ast.IfExp(test, chosen) if inner is not test:
                yield test, inner is chosen
        inner = outer or inner
