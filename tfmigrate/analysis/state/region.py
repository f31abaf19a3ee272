"""A region, the body of a function or of a loop, and how the rest of the project reaches it."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.calls import GRAPH_DECORATOR
from tfmigrate.analysis.interpreter.facts import Walk
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import (
    STEPS,
    Activity,
    LoopKey,
    compile_calls,
    loop_key,
    steps_key,
)
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Loop
from tfmigrate.analysis.program.project import Project, Use
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import entrances, handlers, lifetime
from tfmigrate.analysis.state.answers import Answer, Site
from tfmigrate.analysis.state.entrances import Entrances
from tfmigrate.analysis.state.timing import Timing
from tfmigrate.results import Place

RegionKey = str | LoopKey
_SHORT_EPOCH = 300
_FEW_HOST_CALLS = 3


@dataclass(frozen=True)
class Region:
    analysis: Analysis
    scope: Scope
    loop: Loop | None = None
    is_graph: bool = False  # analysed as the tf.function that it already is, and not as code to convert

    @staticmethod
    def find(analysis: Analysis, key: RegionKey) -> Region | None:
        scope = analysis.project.scope(key if isinstance(key, str) else key[0])
        if scope is None or isinstance(key, str):
            return Region(analysis, scope) if scope else None
        if key[1] == STEPS:
            calls = (call for call in compile_calls(scope.module) if steps_key(scope.module, call) == key)
            return next((KerasSteps.of(analysis, scope.module, call) for call in calls), None)
        loops = (loop for loop in scope.module.index.loops if scope.module.scope_of(loop) is scope)
        return next(
            (Region(analysis, scope, loop) for loop in loops if loop_key(scope.module, loop) == key), None
        )

    @property
    def key(self) -> RegionKey:
        return loop_key(self.module, self.loop) if self.loop else self.scope.ref

    @property
    def project(self) -> Project:
        return self.analysis.project

    @property
    def module(self) -> Module:
        return self.scope.module

    @property
    def node(self) -> ast.AST:
        return self.loop or self.scope.node

    @property
    def name(self) -> str:
        function = self.scope.qualname.partition("#")[0]
        if self.loop is None:
            return function
        header = self.module.brief(self.loop).partition("#")[0].strip().removesuffix(":")
        return f"`{header}`" + (f" in {function}" if function else "")

    @property
    def place(self) -> Place:
        return self.module.place(self.node)

    @cached_property
    def walk(self) -> Walk:
        """With every shape known while tracing."""
        return self.analysis.walk(self.scope, self.body)

    @cached_property
    def open_walk(self) -> Walk:
        """As one trace for inputs of any shape would go."""
        return self.analysis.walk(self.scope, self.body, open_shapes=True)

    @property
    def body(self) -> list[ast.stmt]:
        """The statements that do something: no docstring, no `global`."""
        return [s for s in (self.loop.body if self.loop else self.scope.body) if not flow.is_inert(s)]

    @property
    def activity(self) -> Activity:
        observations = self.analysis.observations
        return (
            observations.of_loop(self.module, self.loop)
            if self.loop
            else observations.of_function(self.scope)
        )

    @property
    def driving_loops(self) -> list[Region]:
        """The loop that makes most of its runs, one an iteration, if there is one."""
        loops = [self]
        if not self.loop:
            calls = self.analysis.call_sites(self.scope)
            parents = [(module, module.parent(module.statement(call))) for module, call in calls]
            loops = [
                Region(self.analysis, module.scope_of(loop), loop)
                for module, loop in parents
                if isinstance(loop, ast.For)
            ]
        return [loop for loop in loops if 2 * loop.activity.runs > self.activity.runs]

    @cached_property
    def graph_decorator(self) -> ast.expr | None:
        return None if self.loop else graph_decorator(self.project, self.scope)

    @cached_property
    def anchor(self) -> ast.stmt:
        """The loop before which an extracted step is defined: the outermost that keeps the same models."""
        assert self.loop
        used = set().union(*map(flow.reads, self.loop.body))
        anchor: ast.stmt = self.loop
        for outer in self.module.enclosing(self.loop):
            if isinstance(outer, Loop):
                if any(self._is_stateful(name) for name in used & flow.binds(outer) - flow.binds(anchor)):
                    break
                anchor = outer
        return anchor

    def _value_of(self, name: str) -> values.Value:
        nodes = (n for n in ast.walk(self.node) if isinstance(n, ast.Name) and n.id == name)
        use = next((node for node in nodes if isinstance(node.ctx, ast.Load)), None)
        return self.analysis.value_of(self.module, use) if use else values.NOTHING

    def _is_stateful(self, name: str) -> bool:
        value = self._value_of(name)
        activity = self.activity
        # For metrics that are made anew in each short epoch, tracing again costs more than updating them eagerly.
        if value.only(Kind.METRIC) and value.varies and not activity.cut and activity.longest < _SHORT_EPOCH:
            return False
        return value.holds(values.KERAS, values.VARIABLES, Kind.FUNCTION, Kind.GENERATOR)

    @cached_property
    def defines_in_place(self) -> bool:
        """An extracted step is defined next to its loop, and closes over the names that the loop leaves alone.

        A host that is called often would trace it anew each time, so there it goes outside, with parameters.
        """
        if self.loop is None:
            return False
        if self.scope.kind != "function" or self.anchor is not self._outermost_loop():
            return True
        if self.analysis.observations.of_function(self.scope).runs > _FEW_HOST_CALLS:
            return False
        local = set().union(*map(flow.reads, self.loop.body)) & self.scope.bindings.keys()
        made_here = local - {p.arg for p in self.scope.parameters} - flow.binds(self.anchor)
        if self.is_host_repeated:
            made_here = {name for name in made_here if not self._value_of(name).only(Kind.METRIC)}
        return any(map(self._is_stateful, made_here))

    @cached_property
    def is_host_repeated(self) -> bool:
        """A longer run than the one that was seen may call it in each epoch."""
        outers = (outer for module, node in self.entrances for outer in module.enclosing(node))
        return any(isinstance(outer, Loop) for outer in outers)

    def _outermost_loop(self) -> ast.AST:
        return [self.node, *(n for n in self.module.enclosing(self.node) if isinstance(n, Loop))][-1]

    def is_parameter(self, name: str, owner: Scope | None) -> bool:
        """Whether the graph function receives this name as an argument, and does not close over it."""
        if owner is not self.scope:
            return name in self.scope.declared and name in flow.binds(*self.body)
        return not self.defines_in_place or name in flow.binds(self.anchor)

    @cached_property
    def _ways_in(self) -> Entrances:
        if self.analysis.is_survey:
            return Entrances()
        return entrances.find(self.analysis, self.scope, self.node)

    @cached_property
    def entrances(self) -> list[Use]:
        """Every expression through which the project can come to run the region."""
        return list(dict.fromkeys([*self._ways_in.called, *self._ways_in.passed]))

    @cached_property
    def has_unseen_callers(self) -> bool:
        """It is handed on as a value, or it is a library's, so that there is no telling what stands around a call."""
        if self.analysis.is_survey:
            return False
        return not self._ways_in.are_direct or lifetime.is_public(self.analysis, self.scope)

    @cached_property
    def timing(self) -> Timing:
        loop = self.anchor if self.loop else None
        return Timing(self.analysis, self.scope, self._ways_in, loop, self.defines_in_place)

    def surroundings(self) -> Iterator[tuple[Module, ast.AST]]:
        """Every statement that can be open, somewhere up the stack, while the region runs."""
        for module, node in [(self.module, self.node), *self._calls_on_the_way()]:
            if module.scope_of(node) is not self.scope or self.loop:
                yield from ((module, outer) for outer in module.enclosing(node))

    @cached_property
    def under_tape(self) -> bool:
        return self.activity.taped or any(
            isinstance(outer, ast.With)
            and any(_is_tape(self.analysis, module, i.context_expr) for i in outer.items)
            for module, outer in self.surroundings()
        )

    @cached_property
    def caught(self) -> set[str]:
        """The last word of each exception class that some caller handles, or that a `finally` acts on."""
        names = handlers.of_decorators(self.project, self.scope)
        for module, node in self._calls_on_the_way():
            names |= handlers.of_decorators(self.project, module.scope_of(node).host)
            for inner, outer in itertools.pairwise([node, *module.enclosing(node)]):
                names |= handlers.caught(self.project, module, outer, inner)
        return names

    def may_run_inside(self, *names: str) -> bool:
        """Of a function with one of these names."""
        scopes = (module.scope_of(node).host for module, node in self._calls_on_the_way())
        return any(scope.name in names for scope in (self.scope, *scopes))

    def _calls_on_the_way(self) -> Iterator[Site]:
        """The loop and the entrances; and where the region is handed on, the calls that may then run it."""
        if self.loop:
            yield self.module, self.loop
        yield from self.entrances
        if not self._ways_in.are_direct:
            yield from entrances.calls_of_values(self.analysis, self.module, self._ways_in)

    def precedes(self, module: Module, node: ast.AST) -> bool:
        """Whether `node` has run for the last time before the region first runs."""
        return self.timing.after_first_run(module, node) is Answer.STEADY


@dataclass(frozen=True)
class KerasSteps(Region):
    """The steps that Keras runs for the model that `call` compiles. None of the project's code is their own."""

    call: ast.Call = field(kw_only=True)

    @staticmethod
    def of(analysis: Analysis, module: Module, call: ast.Call) -> KerasSteps:
        return KerasSteps(analysis, module.scope_of(call), call=call)

    @staticmethod
    def name_of(call: ast.Call) -> str:
        model = ast.unparse(getattr(call.func, "value", call))
        return f"the steps of `{'self' if model.startswith('super(') else model}`"

    @property
    def key(self) -> RegionKey:
        return steps_key(self.module, self.call)

    @property
    def node(self) -> ast.AST:
        return self.module.statement(self.call)

    @property
    def name(self) -> str:
        return self.name_of(self.call)

    @property
    def body(self) -> list[ast.stmt]:
        return []

    @property
    def activity(self) -> Activity:
        return self.analysis.observations.activity.get(self.key) or Activity()


def graph_decorator(project: Project, function: Scope) -> ast.expr | None:
    for decorator in function.decorators:
        callee = decorator.func if isinstance(decorator, ast.Call) else decorator
        if project.resolve(function.module, callee) == GRAPH_DECORATOR:
            return decorator
    return None


def _is_tape(analysis: Analysis, module: Module, node: ast.expr) -> bool:
    return analysis.value_of(module, node).may_be(Kind.TAPE)
