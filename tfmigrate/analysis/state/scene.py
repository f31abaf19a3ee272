"""A region together with its trace, and the questions that rules and rewrites ask of the two."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import Any

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.facts import F, Fact, Walk
from tfmigrate.analysis.interpreter.values import Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state import mutation
from tfmigrate.analysis.state.answers import Site, Verdict
from tfmigrate.analysis.state.region import Region
from tfmigrate.results import Place

_LITTLE_WORK, _SELDOM = 10, 10


@dataclass(frozen=True)
class Aim:
    """The kind of graph that a plan is after."""

    open_shapes: bool = False  # one trace serves inputs of any shape
    rolled_loops: bool = False  # a loop stays a loop in the graph, and is not unrolled
    compiled: bool = False  # by XLA, which does not check an index that it learns only when it runs
    any_work: bool = False  # a graph is wanted, however slight the work
    one_call: bool = False  # all tensor work, however slight, goes into one graph, with Python only around it
    in_keras: bool = (
        False  # Keras makes the graph: it has no shell, no AutoGraph, and no known number of rows
    )

    def __or__(self, other: Aim) -> Aim:
        return Aim(*(own or theirs for own, theirs in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Setting:
    """What a plan may count on. `taken` holds the files and names of the functions that other plans have made.
    A rule in `ignored` may have a folder before it.

    The functions in `undecorated` will get no graph of their own, so a call of one is worth a graph around it.
    Those `in_faulty_graphs` run in a graph that still has a bug, where no edit can be verified.
    """

    entry_scripts: tuple[str, ...] = ()
    aim: Aim = Aim()
    ignored: frozenset[str] = frozenset()
    taken: frozenset[tuple[str, str]] = frozenset()
    undecorated: frozenset[str] = frozenset()
    in_faulty_graphs: frozenset[str] = frozenset()
    untraceable: frozenset[tuple[Place, str]] = frozenset()  # where earlier plans failed, and how


@dataclass(eq=False)
class Scene:
    region: Region
    walk: Walk
    setting: Setting
    # Names promised to edits that have not been applied yet.
    promised: dict[str, ast.AST] = field(default_factory=dict)
    remembered: dict[Hashable, Any] = field(default_factory=dict)  # what several rules ask about

    _verdicts: dict[tuple[ast.AST, frozenset[str]], Verdict] = field(default_factory=dict)

    @property
    def taken(self) -> set[str]:
        return {name for path, name in self.setting.taken if self._shares_a_process_with(path)}

    def _shares_a_process_with(self, path: str) -> bool:
        return any(other.path == path for other in self.project.related(self.module))

    @staticmethod
    def of(region: Region, setting: Setting) -> Scene:
        return Scene(region, region.open_walk if setting.aim.open_shapes else region.walk, setting)

    @property
    def module(self) -> Module:
        return self.region.module

    @property
    def project(self) -> Project:
        return self.region.project

    @property
    def is_observed(self) -> bool:
        return bool(self.region.analysis.observations)

    def changer(self, read: facts.Read) -> Site | None:
        """Some code that can make this read give another value later, or that may."""
        return self.steadiness(read).site

    def steadiness(self, read: facts.Read) -> Verdict:
        key = (read.node, read.holder.refs if read.holder else frozenset())
        if key not in self._verdicts:
            self._verdicts[key] = mutation.steadiness(self.region, read)
        return self._verdicts[key]

    def value_after(self, statements: list[ast.stmt], name: str) -> Value:
        """What a name holds once some of the region's statements have run. Others may have stood between them."""
        last = statements[-1]
        if binder := next((own for own in reversed(statements) if name in flow.binds(own)), None):
            block = self.module.block(binder)
            later = block[block.index(binder) + 1 : block.index(last)] if last in block else []
            if again := next((own for own in later if name in flow.binds(own)), None):
                last = block[block.index(again) - 1]
        return self.walk.after.get(last, self.walk.bound).get(name, values.NOTHING)

    @cached_property
    def _within(self) -> dict[ast.AST, list[Fact]]:
        within: dict[ast.AST, list[Fact]] = defaultdict(list)
        chains: dict[ast.AST, list[list[Fact]]] = {}
        for fact in self.walk.facts:
            anchor = fact.anchor
            if anchor not in chains:
                chains[anchor] = [within[node] for node in (anchor, *self.module.ancestors(anchor))]
            for found in chains[anchor]:
                found.append(fact)
        return within

    def within(self, node: ast.AST) -> list[Fact]:
        """What happens when a piece of the region's own code runs, callees included."""
        return self._within.get(node, [])

    def found(self, kind: type[F], nodes: Iterable[ast.AST]) -> Iterator[F]:
        return (fact for node in nodes for fact in self.within(node) if isinstance(fact, kind))

    def during(self, fact: Fact, node: ast.AST | None = None) -> list[Fact]:
        """What happens while the node of `fact`, or another node of the same call, runs."""
        depth, inside = len(fact.via), set(ast.walk(node or fact.node))
        return [
            other
            for other in self.within(fact.top)
            if other.via[:depth] == fact.via and (*other.via, other.node)[depth] in inside
        ]

    def weight(self, *nodes: ast.AST) -> int:
        return sum(work.weight for work in self.found(facts.Work, nodes))

    def has_run(self, statement: ast.stmt) -> bool:
        return self.region.analysis.observations.times_run(self.module, statement) > 0

    def is_rare(self, *statements: ast.stmt) -> bool:
        """A little work that the workload seldom reached, such as that of a log line."""
        runs = min(self.region.analysis.observations.times_run(self.module, s) for s in statements)
        return self.weight(*statements) < _LITTLE_WORK and _SELDOM * runs < self.region.activity.runs

    def value(self, node: ast.AST) -> Value:
        return self.walk.values.get(node, values.NOTHING)

    def fact_at(self, node: ast.AST) -> Fact:
        """A fact that only marks a place in the region's own code."""
        tops = set(self.region.body)
        top = next((n for n in (node, *self.module.ancestors(node)) if n in tops), self.region.body[0])
        assert isinstance(top, ast.stmt)
        return facts.Syntax(node, self.region.scope, top, (), (), False, False)

    def uses_of(self, sources: Iterable[ast.AST], nodes: Iterable[ast.AST] | None = None) -> list[facts.Use]:
        """How the Python values that come from `sources` are consumed."""
        wanted = set(sources)
        uses = self.walk.of(facts.Use) if nodes is None else self.found(facts.Use, nodes)
        return [use for use in uses if use.node in wanted or not wanted.isdisjoint(use.value.origins)]

    def home(self, node: ast.AST) -> ast.stmt:
        """The innermost statement around `node` that has only `if`s between it and the region."""
        chain = [n for n in (node, *self.module.ancestors(node)) if isinstance(n, ast.stmt)]
        top = self.fact_at(node).top
        chain = chain[: chain.index(top) + 1] if top in chain else [top]
        while len(chain) > 1 and isinstance(chain[-1], ast.If):
            chain.pop()
        return chain[-1]
