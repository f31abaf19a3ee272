"""One of the project's own graphs, and the questions that rules ask of it."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.facts import Walk
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Value
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import graphs, lifetime
from tfmigrate.analysis.state.graphs import Graph
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Scene, Setting
from tfmigrate.analysis.witness import lazy, order, routes, steps, writes
from tfmigrate.analysis.witness.order import Order
from tfmigrate.analysis.witness.runs import Runs, Witness
from tfmigrate.analysis.witness.scratch import Scratch
from tfmigrate.analysis.witness.steps import Climb, Step


@dataclass(frozen=True)
class Inspection:
    analysis: Analysis
    graph: Graph
    setting: Setting

    @cached_property
    def scene(self) -> Scene:
        function = self.graph.function
        return Scene(Region(self.analysis, function, is_graph=True), self.walk, self.setting)

    @cached_property
    def walk(self) -> Walk:
        return self.analysis.walk_function(self.graph.function)

    @cached_property
    def runs(self) -> Runs:
        return Runs(self.analysis, self.graph)

    @cached_property
    def starts(self) -> lazy.Starts:
        return lazy.Starts(self.walk)

    @cached_property
    def functions(self) -> set[Scope]:
        """Those that run in the graph."""
        return {self.graph.function, *(enter.function for enter in self.walk.of(facts.Enter))}

    @cached_property
    def reads_from_before(self) -> list[facts.Read]:
        """Less those of what the same call has set."""
        found: dict[ast.AST, facts.Read] = {}
        stores: dict[str, list[facts.Write]] = defaultdict(list)
        for fact in self.walk.facts:
            if isinstance(fact, facts.Write) and is_plain_store(fact):
                stores[last_word(fact.node)].append(fact)
            elif isinstance(fact, facts.Read) and not (fact.holder and fact.holder.fresh):
                is_set = any(_are_of_one(store, fact) for store in stores[last_word(fact.node)])
                if not is_set and not self.starts.hold(fact):
                    found.setdefault(fact.node, fact)
        return list(found.values())

    def sets_first(self, word: str) -> bool:
        """Each call gives this name or attribute a new value before it uses it."""
        stores = [w for w in self.walk.of(facts.Write) if is_plain_store(w) and last_word(w.node) == word]
        reads = [read for read in self.reads_from_before if last_word(read.node) == word]
        return bool(stores) and not any(_are_of_one(store, read) for store in stores for read in reads)

    def shows_a_tensor(self, call: facts.Call) -> bool:
        """Its text has the numbers of a tensor, which a trace does not have."""
        formats = (use for use in self.walk.of(facts.Use) if use.role == "format" and use.via == call.via)
        shown = [
            *call.arguments,
            *(use.value for use in formats if call.module.contains(call.node, use.node)),
        ]
        return any(value.has_tensor and not value.guessed for value in shown)

    def change_of(self, read: facts.Read) -> Order | None:
        """A write from outside the graph to what it reads."""
        function, analysis = self.graph.function, self.analysis
        holder, itself = (writes.path_at_entry(function, value) for value in (read.holder, read.value))
        if read.owner is function:
            return None  # an argument
        if read.holder and last_word(read.node) in lazy.BUILT:
            return None
        if read.owner:
            rebindings = self._outside(writes.rebindings(analysis, read.owner, last_word(read.node)))
            found = order.between_runs(self.runs, None, _unless_alone(rebindings, read.owner), read.owner)
        else:
            stores = self._outside(writes.stores(analysis, read, holder))
            if not isinstance(read.module.parent(read.node), ast.Compare):
                stores = [store for store in stores if not lazy.is_first_value(store.module, store.node)]
            found = order.between_runs(self.runs, holder, stores)
        if found and found.witness:
            return found
        changes = self._outside(writes.in_place(analysis, read))
        if isinstance(read.module.parent(read.node), ast.Subscript):
            changes = [change for change in changes if not lazy.is_first_item(change.module, change.node)]
        return order.between_runs(self.runs, itself, changes) or found

    def _outside(self, found: Iterable[Step]) -> list[Step]:
        return [step for step in found if step.scope not in self.functions]

    @cached_property
    def scratch(self) -> Scratch:
        return Scratch(self.walk)

    @cached_property
    def scratch_space(self) -> dict[str, list[facts.Fact]]:
        """What each call fills in before it reads it, as `.attribute` or as a variable's name, with its changes."""
        found: dict[str, list[facts.Fact]] = defaultdict(list)
        for fact in self.walk.facts:
            word = lazy.set_by(fact)
            if word and (self.sets_first(word) or self.scratch.is_refilled(word)):
                is_attribute = isinstance(lazy.target_of(fact), ast.Attribute)
                found["." * is_attribute + word].append(fact)
        return found

    def readers_of(self, change: facts.Fact) -> Iterator[Step]:
        """The code outside the graph that reads what this changes, and has not set it itself."""
        uses = self._uses_of(change)
        writers = {step.scope for step in uses if not _only_reads(step)}
        for step in uses:
            has_its_own = step.scope in writers and step.scope.kind == "function"
            if _only_reads(step) and step.scope not in self.functions and not has_its_own:
                if not order.is_set_first(self.runs, step, self._setters(change)):
                    yield step

    def _holder_of(self, change: facts.Fact) -> Value | None:
        """The object that has the attribute. None for a variable."""
        target = lazy.target_of(change)
        if isinstance(change, facts.Write) and change.node is target:
            return change.holder
        return next((read.holder for read in self.walk.of(facts.Read) if read.node is target), None)

    def _uses_of(self, change: facts.Fact) -> list[Step]:
        project, module, holder = self.analysis.project, change.module, self._holder_of(change)
        word = last_word(lazy.target_of(change))
        if holder is None:
            owner = module.scope_of(change.node).lookup(word)
            uses = project.global_uses(owner, word) if owner else []
        else:
            classes, named = project.classes(holder.refs), project.attributes(module, word)
            uses = [u for u in named if any(routes.is_member(self.analysis, *u, cls) for cls in classes)]
        return [
            Step(other, node, steps.path_of(other.scope_of(node), getattr(node, "value", None)))
            for other, node in uses
        ]

    def _setters(self, change: facts.Fact) -> Climb:
        """The calls that lead to a store, short of those that go through a graph and so store only once."""

        def is_in_a_graph(step: Step) -> bool:
            return bool(graphs.of(Region(self.analysis, step.scope)))

        stores = [step for step in self._uses_of(change) if not _only_reads(step)]
        return steps.climb(self.analysis, stores, is_in_a_graph)

    def witness_of_reader(self, change: facts.Fact, reader: Step) -> Witness | None:
        if graphs.of(Region(self.analysis, reader.scope)):
            return Witness.of((reader.module, reader.node), reader)
        subject = writes.path_at_entry(self.graph.function, self._holder_of(change))
        return order.after_a_run(self.runs, subject, reader, self._setters(change))


def is_plain_store(fact: facts.Fact) -> bool:
    is_whole = isinstance(fact, facts.Write) and isinstance(fact.node, ast.Name | ast.Attribute)
    return is_whole and not isinstance(fact.module.parent(fact.node), ast.AugAssign)


def _are_of_one(store: facts.Write, read: facts.Read) -> bool:
    """They have one name, but it may be a variable's, or an attribute's in two classes."""
    if store.holder is None or read.holder is None:
        return store.holder is read.holder
    return not store.holder.refs or not read.holder.refs or not store.holder.refs.isdisjoint(read.holder.refs)


def _only_reads(use: Step) -> bool:
    parent = use.module.parent(use.node)
    node = parent if isinstance(parent, ast.Subscript) and parent.value is use.node else use.node
    return isinstance(getattr(node, "ctx", None), ast.Load)


def _unless_alone(rebindings: list[Step], owner: Scope) -> list[Step]:
    """Nothing can have read a name before its only binding."""
    sources = [lifetime.assigned(step.module, step.node) for step in rebindings]
    if (
        all(map(_is_a_literal, sources))
        and len({ast.dump(own) for own in sources if own}) == 1
        and rebindings[1:]
    ):
        return []  # as in a notebook whose second example starts like its first
    if len(rebindings) != 1 or rebindings[0].scope is not owner:
        return rebindings
    (only,) = rebindings
    has_others = len(owner.bindings.get(last_word(only.node), ())) > 1
    is_looped = any(isinstance(outer, ast.For | ast.While) for outer in only.module.enclosing(only.node))
    return rebindings if has_others or is_looped else []


def _is_a_literal(node: ast.expr | None) -> bool:
    is_converted = isinstance(node, ast.Call) and last_word(node.func) == "constant" and bool(node.args)
    return isinstance(node.args[0] if isinstance(node, ast.Call) and is_converted else node, ast.Constant)
