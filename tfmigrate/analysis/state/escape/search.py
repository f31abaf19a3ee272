"""The three searches: for writes to a container's contents, to an object's attributes, and to a module's globals."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state.escape import sources, uses, variables
from tfmigrate.analysis.state.escape.path import Path
from tfmigrate.analysis.state.escape.trail import Findings, Trail

MAX_LEADS = 4_000
_SURVEY_LEADS = 150
_STEPS = {"onward": uses.onward, "bind": uses.bind, "back": sources.back, "source": sources.source}
_FOUND: WeakKeyDictionary[Analysis, dict[Hashable, Findings]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Search:
    """With `wants_proof`, only writes that surely reach the object are sought, which takes far less."""

    analysis: Analysis
    wants_proof: bool = False

    def contents(self, module: Module, node: ast.AST, keys: tuple[str, ...] = ()) -> Findings:
        """What can change the value of `node` in place: its item under `keys`, and all that this holds."""
        question = (_identity(self.analysis, module, node), keys)
        return self._run(question, False, lambda trail: trail.follow("back", module, node, Path(inner=keys)))

    def attributes(self, module: Module, node: ast.AST) -> Findings:
        """What can set an attribute or an item of the value of `node`."""
        question = _identity(self.analysis, module, node)
        return self._run(question, True, lambda trail: trail.follow("back", module, node, Path()))

    def globals(self, owner: Scope) -> Findings:
        """What can set a global through the module as an object."""

        def start(trail: Trail) -> None:
            for module, node in variables.namespaces(trail, owner):
                if not variables.only_gives_members(trail.project, module, node):
                    trail.follow("onward", module, node, Path())

        return self._run(owner, True, start)

    def _run(self, question: Hashable, is_shallow: bool, start: Callable[[Trail], None]) -> Findings:
        known = _FOUND.setdefault(self.analysis, {})
        key = (question, is_shallow, self.wants_proof)
        if key not in known:
            trail = Trail(self.analysis, is_shallow, self.wants_proof)
            start(trail)
            known[key] = _finished(trail)
        return known[key]


def _identity(analysis: Analysis, module: Module, node: ast.AST) -> Hashable:
    """The same for expressions that have the same findings."""
    if variable := variables.owner_of(analysis.project, module, node):
        owner, name = variable
        return owner.owner_class if name == owner.receiver else variable
    if isinstance(node, ast.Attribute):
        return _identity(analysis, module, node.value), node.attr
    return node


def _finished(trail: Trail) -> Findings:
    taken = 0
    while lead := trail.next():
        direction, module, node, path = lead
        taken += 1
        if taken > (_SURVEY_LEADS if trail.analysis.is_survey else MAX_LEADS):
            trail.found.lost.append((module, node))
            break
        _STEPS[direction](trail, module, node, path)
    return trail.found
