"""Where a graph is run, and where it is made anew."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.project import call_of
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state.answers import Site
from tfmigrate.analysis.state.graphs import Graph, Maker
from tfmigrate.analysis.witness import lazy, routes, steps
from tfmigrate.analysis.witness.steps import Climb, Path, Step

# After each of these, Keras traces its steps again.
_RECOMPILES = ("compile", "make_train_function", "make_test_function", "make_predict_function")


@dataclass(frozen=True)
class Witness:
    """`site` is the second place that an error names, and `paths` are the files that the way there goes through."""

    site: Site
    paths: frozenset[str] = frozenset()

    @staticmethod
    def of(site: Site, *tops: Step) -> Witness:
        return Witness(site, frozenset(step.module.path for top in tops for step in top.trail))


@dataclass(frozen=True)
class Runs:
    analysis: Analysis
    graph: Graph

    def about(self, subject: Path | None) -> Climb:
        """`subject` is spelled as at the start of the graph's function."""
        return steps.climb(self.analysis, self.calls(subject), self.is_made_beside)

    def calls(self, subject: Path | None) -> Iterator[Step]:
        graph, function = self.graph, self.graph.function
        if graph.is_decorated:
            carrier = Path(function, function.receiver) if function.receiver else None
            yield from steps.callers_of(self.analysis, function, subject, carrier)
            return
        lasting = subject if subject and subject.owner is not function else None
        if graph.maker in (Maker.FUNCTION, Maker.WRAPPER):
            for module, node in routes.calls_of(self.analysis, *graph.result):
                yield Step(module, node, lasting, steps.path_of(module.scope_of(node), node))
        elif graph.maker is Maker.KERAS:
            for module, node in graph.sources:
                yield Step(
                    module, node, lasting, steps.path_of(module.scope_of(node), getattr(node, "value", None))
                )

    @cached_property
    def makes(self) -> Climb:
        graph = self.graph
        if graph.maker is Maker.KERAS:
            project = self.analysis.project
            uses = (use for word in _RECOMPILES for use in project.attributes(graph.module, word))
            return steps.climb(self.analysis, (Step(*use) for use in uses if call_of(*use)))
        if graph.is_decorated and graph.function.owner_class:
            return Climb()  # each object has its own, so the carrier tells
        found = steps.climb(self.analysis, [Step(*self.making)], _is_done_once)
        return Climb([step for step in found.steps if not _is_done_once(step)])

    @property
    def making(self) -> Site:
        graph = self.graph
        return (graph.module, graph.function.node if graph.is_decorated else graph.written)

    def is_made_beside(self, run: Step) -> bool:
        """Whatever leads to this call first makes the graph, so that no two calls from further up share one."""
        makes = self.makes.within(run.scope)
        return any(
            make.node is not run.node and flow.dominates(run.module, make.node, run.node) for make in makes
        )

    def renewals(self, scope: Scope, *own: Step) -> list[ast.AST]:
        """What gives a scope another graph, or another object in the place of those that the steps concern."""
        paths = [
            path for step in own for path in (step.subject, step.carrier) if path and path.owner is scope
        ]
        # Each `callback` of a list is another, but `callback.solver` leads back to the object that holds them.
        roots = [path.name for path in paths]
        back = [path for path in paths if path.attributes and roots.count(path.name) == 1 and len(own) > 1]
        rebound = [
            node
            for path in paths
            for node in path.bindings
            if path not in back or not isinstance(scope.module.parent(node), ast.For)
        ]
        return [*(make.node for make in self.makes.within(scope)), *rebound]

    @cached_property
    def plain(self) -> Climb:
        return self.about(None)

    @cached_property
    def again(self) -> Witness | None:
        """A call that finds the graph traced. Of a graph with no call in sight, it is the graph itself."""
        graph = self.graph
        if graph.maker in (Maker.KERAS, Maker.DATASET):
            return Witness(graph.sources[0], frozenset({graph.module.path}))
        found = self.plain
        for run in found.steps:
            earlier = [other.node for other in found.within(run.scope) if other.carrier == run.carrier]
            if flow.is_repeated(run.module, run.node) or self._follows(run, earlier):
                return Witness.of((run.module, run.node), run)
        is_public = any(not _is_a_test(top.module, top.scope) for top in found.open)
        if (
            is_public
            or not found.steps
            and not _is_a_test(graph.module, graph.module.scope_of(graph.written))
        ):
            return Witness((graph.module, graph.written))
        return None

    def _follows(self, run: Step, earlier: list[ast.AST]) -> bool:
        later = flow.after(run.module, earlier, until=self.renewals(run.scope, run))
        return flow.is_among(run.module, run.node, later)


def _is_done_once(step: Step) -> bool:
    """`if self._step is None: self._step = tf.function(…)`"""
    for branch in (outer for outer in step.module.enclosing(step.node) if isinstance(outer, ast.If)):
        nodes = [node for statement in branch.body for node in ast.walk(statement)]
        stored = {last_word(node) for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)}
        if not stored.isdisjoint(lazy.words_tested(branch.test)):
            return True
    return False


def _is_a_test(module: Module, scope: Scope) -> bool:
    """Its runner calls it once."""
    return module.is_test and scope.kind == "function"
