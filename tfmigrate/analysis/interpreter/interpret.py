"""Walk a region with abstract values, and answer for the values that come into it from outside."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from types import SimpleNamespace
from typing import cast

from tfmigrate.analysis.interpreter import (
    attributes,
    bindings,
    calls,
    expressions,
    fields,
    guesses,
    loops,
    operators,
    parameters,
    statements,
    values,
)
from tfmigrate.analysis.interpreter.facts import Walk
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.interpreter.signatures import argument_for as argument_for
from tfmigrate.analysis.interpreter.solver import Solver
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Budget, Frame, Language, TooLong, Walker
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Loop
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.program.scopes import Scope

_PYTHON = cast(Language, SimpleNamespace(evaluate=expressions.evaluate, run=statements.run, call=calls.call))
# In expressions. A walk that runs out is incomplete, and a value that does is doubtful.
_REGION_BUDGET = 200_000
_VALUE_BUDGET = 20_000
_QUICK_VALUE_BUDGET = 2_000
# After this many, a survey's walk follows no more calls: in a graph or in code that looks hot, and in any other code.
_DEEP_EFFORT = 2_000
_SHALLOW_EFFORT = 300
_SURVEY_BUDGET = 300  # for one value, and all the others that it rests on
# For one value: the questions that it may lead to, and the files in which one of them may seek a name.
_QUESTIONS = 2_000
_SURVEY_QUESTIONS = 60
_SURVEY_FILES = 4


class Analysis:
    """A value is what the workload showed, widened by what the code could give on another run."""

    def __init__(self, project: Project, observations: Observations, is_survey: bool = False) -> None:
        """A survey is what `scan` makes: no edit rests on it, so each of its questions gets a small, fixed effort."""
        self.is_survey = is_survey
        self.project, self.observations = project, observations
        self.may_guess = guesses.are_allowed(observations)
        self._solver = Solver(observations.lasting, _SURVEY_QUESTIONS if is_survey else _QUESTIONS)
        self._stores: dict[tuple[Scope, str], list[tuple[Module, ast.expr]]] = {}
        self._shared = (0, Budget(_SURVEY_BUDGET))
        self._walks: dict[Scope, Walk] = {}
        self._watched: dict[Module, bool] = {}
        self._is_unedited: dict[Scope, bool] = {}

    def walk(
        self,
        scope: Scope,
        block: Sequence[ast.stmt],
        open_shapes: bool = False,
        is_graph: bool = False,
    ) -> Walk:
        walker = Walker(self, _PYTHON, Frame(scope, whole=False), Budget(_REGION_BUDGET))
        if self.is_survey:
            is_deep = is_graph or looks_hot(scope, block)
            walker.budget.reserve = _REGION_BUDGET - (_DEEP_EFFORT if is_deep else _SHALLOW_EFFORT)
        walker.stack, walker.open_shapes = (scope,), open_shapes
        try:
            for statement in block:
                walker.top = statement
                statements.execute(walker, statement)
        except (TooLong, RecursionError):
            walker.walk.complete = False
        walker.walk.bound = walker.names()
        return walker.walk

    def walk_function(self, function: Scope) -> Walk:
        if function not in self._walks:
            node = function.node
            body = [ast.Expr(node.body)] if isinstance(node, ast.Lambda) else function.body
            self._walks[function] = self.walk(function, body, is_graph=True)
        return self._walks[function]

    def can_seek(self, module: Module, word: str) -> bool:
        return not self.is_survey or self.project.is_rare(module, word, _SURVEY_FILES)

    def _quiet(self, scope: Scope) -> Walker:
        walker = Walker(self, _PYTHON, Frame(scope.host, whole=False), self._budget())
        walker.recording = False
        return walker

    def _budget(self) -> Budget:
        if not self.is_survey:
            return Budget(_VALUE_BUDGET if self.observations else _QUICK_VALUE_BUDGET)
        if self._shared[0] != self._solver.settled:
            self._shared = (self._solver.settled, Budget(_SURVEY_BUDGET))
        return self._shared[1]

    def is_watched(self, module: Module) -> bool:
        """Whether the workload showed anything of this module."""
        if not self.observations:
            return False
        if module not in self._watched:
            nodes = (node for same in module.index.names.values() for node in same)
            self._watched[module] = any(self.observations.ran(module, node) for node in nodes)
        return self._watched[module]

    def is_unrun(self, module: Module, node: ast.AST) -> bool:
        return self.is_watched(module) and not self.observations.ran(module, node)

    def value_of(self, module: Module, node: ast.expr) -> Value:
        """The value of any expression in the project, out of context. Only a literal stays a constant."""

        def evaluate() -> Value:
            value = self._quiet(module.scope_of(node)).evaluate(node)
            return values.detached(value).but(constant=value.constant)

        return self._solver.answer(node, evaluate, self._unedited(module, node))

    def _unedited(self, module: Module, node: ast.expr) -> ast.AST | None:
        """The user's own node, if no edit has touched its function. Then one answer serves every plan."""
        if not self.observations or self.is_survey:
            return None
        scope = module.scope_of(node).host
        if scope not in self._is_unedited:
            old = module.original.index.scopes.get(scope.qualname)
            self._is_unedited[scope] = old is scope or (old is not None and _lines(old) == _lines(scope))
        return module.origin(node) if self._is_unedited[scope] else None

    def value_of_item(self, module: Module, node: ast.expr) -> Value:
        """What a loop over this expression gets."""

        def evaluate() -> Value:
            over = loops.iterable(self._quiet(module.scope_of(node)), node, "iterate")
            return values.detached(operators.iterated(over))

        return self._solver.answer(("item", node), evaluate)

    def value_of_name(self, module: Module, node: ast.Name) -> Value:
        scope = module.scope_of(node)
        owner = scope.lookup(node.id)
        seen = self.observations.at(module, node)
        name = self.project.resolve(module, node)
        if name and not (owner and self.set_elsewhere(owner, node.id)):
            value = attributes.of_name(self._quiet(scope), name)
            return seen if seen and attributes.is_library_data(value, seen) else value
        if owner is None:
            return seen or values.UNKNOWN
        value = self._solver.answer(("name", node), lambda: bindings.at_read(self, module, node, owner))
        if not value.kinds and self._solver.is_busy:
            return value
        if value.doubtful or value.kinds - {Kind.UNKNOWN}:
            return value
        guess = guesses.from_uses(self.project, owner, node.id) if self.may_guess else None
        return seen or guess or (value if value.kinds else values.UNKNOWN)

    def value_of_global(self, owner: Scope, name: str, seen: Value | None) -> Value:
        """The value of `module.name`."""
        own = owner.bindings.get(name, [])
        question = ("global", owner, name, seen)
        value = self._solver.answer(question, lambda: bindings.of_variable(self, owner, name, own, seen))
        is_unfinished = bool(own) and self._solver.is_busy
        return value if value.kinds or is_unfinished else values.UNKNOWN

    def value_of_binding(self, module: Module, target: ast.AST) -> Value:
        """The value that one binding gives its name, attribute or item."""
        if name := self.project.resolve_binding(module, target):
            value = attributes.of_name(self._quiet(module.scope), name)
            if isinstance(target, ast.alias | ast.stmt):
                return value
        value = bindings.assigned(self, module, target)
        return values.unseen(value) if self.is_unrun(module, target) else value

    def set_elsewhere(self, owner: Scope, name: str) -> list[tuple[Module, ast.expr]]:
        """Stores to `module.name`."""
        if (owner, name) not in self._stores:
            self._stores[owner, name] = (
                bindings.set_elsewhere(self.project, owner, name) if self.can_seek(owner.module, name) else []
            )
        return self._stores[owner, name]

    def value_of_parameter(self, function: Scope, parameter: ast.arg) -> Value:
        seen = self.observations.at(function.module, parameter)
        if function.owner_class and parameter.arg == function.receiver:
            return self._receiver(function, function.owner_class, seen)
        # Edits keep the types that calls pass, so for a function that ran, one search serves every plan.
        key = (function.ref, parameter.arg) if seen else None
        passed = self._solver.answer(
            parameter, lambda: parameters.passed(self, function, parameter, seen), key
        )
        if seen:
            return values.widened(seen, passed)
        if self.observations or not self.may_guess or not values.known(passed).kinds:
            return passed
        # With no run to go by, the callers that can be worked out stand for the others.
        return values.known(passed)

    def _receiver(self, method: Scope, cls: Scope, seen: Value | None) -> Value:
        subclasses = self.project.subclasses(cls) if self.can_seek(cls.module, cls.name) else []
        refs = frozenset(member.ref for member in (cls, *subclasses))
        if seen:
            return seen.but(refs=seen.refs | refs)
        if method.has_decorator("classmethod"):
            return values.of(Kind.CLASS, refs=refs)
        return values.of(calls.kind_of_instance(self.project, cls), refs=refs)

    def value_of_attribute(self, module: Module, holder: Value, name: str) -> Value:
        """What the project stores on an object under a name; nothing if it stores no such attribute."""
        if not holder.refs:
            return values.NOTHING
        question = ("attribute", module.path, holder.refs, name)
        key = question if self.observations else None
        return self._solver.answer(question, lambda: fields.stored(self, module, holder.refs, name), key)

    def call_sites(self, function: Scope) -> list[tuple[Module, ast.Call]]:
        return parameters.call_sites(self, function)

    def may_be_instance(self, value: Value, cls: Scope) -> bool:
        return fields.may_be_instance(self.project, value, cls)


def _lines(scope: Scope) -> Sequence[str]:
    node = scope.node
    return scope.module.lines[getattr(node, "lineno", 1) - 1 : getattr(node, "end_lineno", None)]


def looks_hot(scope: Scope, block: Sequence[ast.stmt]) -> bool:
    """It opens a tape, or its own file runs it in a loop."""
    module, index = scope.module, scope.module.index
    if any(module.contains(scope.node, tape) for tape in index.attributes.get("GradientTape", ())):
        return True
    uses = [*block[:1], *index.names.get(scope.name, ())]
    uses += index.attributes.get(scope.name, ()) if scope.owner_class else ()
    return any(isinstance(outer, Loop) for use in uses for outer in module.enclosing(use))
