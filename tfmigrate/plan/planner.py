"""Work out one region's conversion: repair what can be, leave the rest to Python, and write the graph out."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.graphs import Option
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Aim, Scene, Setting
from tfmigrate.boundary import control_flow, render
from tfmigrate.boundary.cores import Layout
from tfmigrate.levers.base import Lever
from tfmigrate.plan import existing, fitting, hazards, measures
from tfmigrate.plan.carrying import Carrier, Order, is_buried
from tfmigrate.plan.fitting import Fitted
from tfmigrate.results import Finding
from tfmigrate.rewrite import apply, cell_graphs, edit, undecorate
from tfmigrate.rewrite.edit import Edit, Unwritable
from tfmigrate.rewrite.plans import Needs, Plan
from tfmigrate.rewrite.refusal import Refusal
from tfmigrate.rewrite.revision import Made, Revision
from tfmigrate.rules import unseen_argument

_MAX_ROUNDS = 60
_MAX_ATTEMPTS = 8
_NEARLY_ALL = 0.9
_Write = Callable[[Scene, Layout, Sequence[Option]], render.Rendering]


class _Useless(Exception):
    """These edits cannot be written, or their code stays eager after all."""

    def __init__(self, edits: Iterable[Edit], findings: tuple[Finding, ...] = ()) -> None:
        self.identities, self.findings = {change.identity for change in edits}, findings


def plan(region: Region, setting: Setting, levers: Sequence[Lever] = ()) -> Plan:
    """Python that can trade places with its neighbours does so, unless carrying it gets more into the graph."""
    order = Order()
    result = _plan(region, setting, levers, order)
    if order.has_waited and result.findings and result.coverage < _NEARLY_ALL:
        other = _plan(region, setting, levers, Order(carries_first=True))
        return other if other.coverage > result.coverage else result
    return result


def _plan(region: Region, setting: Setting, levers: Sequence[Lever], order: Order) -> Plan:
    """A useless edit is banned, and the plan is made again without it. The reason is what was left in its way."""
    banned: set[Hashable] = set()
    reasons: tuple[Finding, ...] = ()
    result = Plan(region)
    for _ in range(_MAX_ATTEMPTS):
        try:
            result = _Attempt(region, setting, levers, banned, order).run()
            result = replace(result, findings=reasons) if reasons and result.findings else result
            break
        except _Useless as useless:
            banned |= useless.identities
            reasons = reasons or useless.findings
            result = Plan(region, findings=useless.findings)
        except Exception as error:
            if os.environ.get("TFMIGRATE_TRACEBACK"):
                raise
            result = _failed(region, error)
            break
    return replace(result, levers=frozenset(lever.name for lever in levers))


def _failed(region: Region, error: Exception) -> Plan:
    message = f"tfmigrate could not analyse it ({type(error).__name__}: {error})."
    finding = Finding(region.place, region.name, "unresolved-call", message, "This is a bug in tfmigrate.")
    return Plan(region, findings=(finding,), own_weight_left=2)


class _Attempt:
    def __init__(
        self, region: Region, setting: Setting, levers: Sequence[Lever], banned: set[Hashable], order: Order
    ) -> None:
        self._original, self._banned, self._order = region, banned, order
        self._levers = sorted(levers, key=lambda lever: lever.rank)
        self._graph = next(iter(graphs.of(region)), None)
        self._settled: set[ast.AST] = (
            set()
        )  # no edit is for this: it is the shell's, or its types are in doubt
        self._pulled_by: dict[Edit, Lever] = {}
        own_aim = Aim(open_shapes=self._graph.has_open_shapes, any_work=True) if self._graph else Aim()
        self._setting = replace(setting, aim=reduce(or_, (lever.aim for lever in levers), own_aim))

    def run(self) -> Plan:
        if refusal := existing.why_it_stays_on(self._original):
            return Plan(self._original, findings=(refusal,))
        revision = Revision(self._original)
        if plain := undecorate.to_plain_def(self._original):
            revision = Revision(revision.after([plain]).region)
        for _ in range(_MAX_ROUNDS):
            scene = Scene.of(revision.region, self._setting)
            anchors = (hazard.fact.anchor for hazard in unseen_argument.find(scene))
            self._settled = {node for anchor in anchors for node in (anchor, *scene.module.ancestors(anchor))}
            self._settled |= {node for statement in revision.in_python for node in ast.walk(statement)}
            outcome = self._lever_edits(scene) or self._repairs_or_layout(revision, scene)
            if isinstance(outcome, Fitted):
                return self._finish(revision, scene, outcome)
            revision = (
                outcome if isinstance(outcome, Revision) else _after(revision, edit.compatible(outcome))
            )
        return Plan(self._original)

    def _is_allowed(self, change: Edit) -> bool:
        if change.serves in self._settled or existing.touches(change, self._setting.in_faulty_graphs):
            return False
        return not self._banned or change.identity not in self._banned

    def _usable(self, edits: Iterable[Edit]) -> list[Edit]:
        return list({change.changes: change for change in edits if self._is_allowed(change)}.values())

    def _lever_edits(self, scene: Scene) -> list[Edit]:
        """Those of the first lever that has any."""
        for lever in self._levers:
            edits = self._usable(
                replace(change, serves=change.serves or fact.anchor)
                for fact, change in lever.edits(scene)
                if isinstance(change, Edit)
                and not fact.in_graph
                and not hazards.is_waived(scene, fact, lever.waived_with)
            )
            if edits:
                self._pulled_by |= dict.fromkeys(edits, lever)
                return edits
        return []

    def _repairs_or_layout(self, revision: Revision, scene: Scene) -> list[Edit] | Revision | Fitted:
        shell = {node for statement in revision.in_python for node in ast.walk(statement)}
        found = [item for item in hazards.in_code(scene) if item.hazard.fact.anchor not in shell]
        urgent = self._usable(fitting.repairs(item for item in found if item.rule.goes_first))
        if edits := urgent or self._usable(
            fitting.repairs(item for item in found if not item.hazard.is_second_best)
        ):
            return edits
        carrier = Carrier(revision, scene, found, self._is_allowed, self._order)
        # A call with Python deep inside is tensor work for now, which gets it a statement to be carried from.
        stays = (item.hazard for item in found if fitting.blocks(item))
        blocked = {own.fact.anchor for own in stays if not (own.moves and is_buried(scene, own.fact))}
        eager = [node for node in shell if isinstance(node, ast.stmt)]
        eager += [own for lever in self._levers for own in lever.keeps_eager(scene)]
        outcome = (
            carrier.carry(only_stuck=True)
            or self._usable(fitting.repairs(found))
            or fitting.separation(scene, blocked, self._is_allowed)
            or carrier.carry(only_stuck=False)
            or fitting.lay_out(scene, carrier.found, self._is_allowed, eager)
        )
        return self._usable(outcome) if isinstance(outcome, list) else outcome

    def _finish(self, revision: Revision, scene: Scene, fitted: Fitted) -> Plan:
        in_graph = [statement for core in fitted.layout.cores for statement in core.statements]
        unconverted = Plan(
            self._original,
            findings=measures.findings(scene, fitted.blocking, in_graph),
            own_weight_left=measures.own_weight_left(scene, in_graph),
        )
        if not in_graph:
            return unconverted
        if useless := [made.edit for made in revision.made if not _reaches_a_graph(scene, made, in_graph)]:
            raise _Useless(useless, unconverted.findings)
        if (refusal := existing.why_it_stays_whole(self._original)) and not render.is_whole(
            scene, fitted.layout
        ):
            return replace(unconverted, findings=(refusal,))
        try:
            plan = self._written(unconverted, revision, scene, fitted, render.render)
            if cell_graphs.placed(plan.project, scene.region.analysis.observations).dropped:
                # Whoever holds the function, it looks its core up by name.
                plan = self._written(unconverted, revision, scene, fitted, render.split)
            return self._in_cells(plan)
        except Unwritable:
            return unconverted

    def _in_cells(self, plan: Plan) -> Plan:
        """A notebook's cells have to be able to make the graph anew."""
        region = self._original
        placed = cell_graphs.placed(plan.project, region.analysis.observations)
        if use := next(iter(placed.dropped.values()), None):
            message = "Its graph could not be made in this cell, and would miss later changes to other cells."
            advice = "Call it by its own name, from a loop in the cell."
            finding = Finding(use.module.place(use.statement), region.name, "changing-state", message, advice)
            return Plan(region, findings=(finding,), own_weight_left=plan.weight)
        return plan

    def _written(self, base: Plan, revision: Revision, scene: Scene, fitted: Fitted, usual: _Write) -> Plan:
        cores = fitted.layout.cores
        in_graph = [statement for core in cores for statement in core.statements]
        inside = list(scene.found(facts.Fact, in_graph))
        if self._is_objected_to(scene, inside):
            return Plan(self._original)
        for names, when in (pair for change in revision.edits for pair in change.eager_when):
            for core in cores:
                core.eager_when += [when] * any(given.name in names for given in core.inputs)
        is_still_wrapped = bool(graphs.of(scene.region))
        added = {} if is_still_wrapped else self._added_options(scene, inside)
        options = [*(self._graph.options if self._graph else ()), *added.values()]
        writers = [lever for lever in self._levers if lever.write]
        write = (writers and writers[0].write) or usual
        rendering = (
            render.Rendering(Edit("", ())) if is_still_wrapped else write(scene, fitted.layout, options)
        )
        if isinstance(rendering, Refusal):
            return Plan(self._original, refusal=rendering)
        edits = revision.edits
        pulled = [
            *(self._pulled_by[change] for change in edits if change in self._pulled_by),
            *added,
            *writers,
        ]
        last = [*filter(None, [control_flow.spelled_out(scene, inside)]), rendering.edit]
        changes = tuple(change for own in last for change in own.changes)
        labels = [*revision.labels, *(change.label for change in last), _decorator_label(options)]
        notes = [*(change.note for change in edits), *(note.text for note in fitted.notes)]
        own_needs = Needs(compiles=bool(self._graph and self._graph.is_compiled))
        return replace(
            base,
            edited=apply.applied(scene.project, changes).project,
            labels=_distinct(labels),
            notes=_distinct([*notes, *(lever.note for lever in pulled)]),
            pulled=frozenset(lever.name for lever in pulled),
            needs=reduce(or_, (lever.needs for lever in pulled), own_needs),
            outcomes=frozenset(change.outcome for change in edits if change.outcome),
            weight=scene.weight(*in_graph),
            coverage=measures.coverage(scene, in_graph),
            lines=measures.lines(inside) | measures.lines_replaced(scene),
            sides=measures.sides(scene, in_graph),
            functions=rendering.functions,
            covered=measures.covered(self._original, scene, in_graph),
            retyped=_distinct(change.retypes for change in edits),
            draws=any(isinstance(fact, facts.Call) and fact.effect == "draw" for fact in inside),
            shapes=max((given.shapes for core in cores for given in core.inputs), default=0),
        )

    def _is_objected_to(self, scene: Scene, inside: list[facts.Fact]) -> bool:
        for lever in self._levers:
            for fact in lever.objections(scene, inside):
                if not hazards.is_waived(scene, fact, lever.waived_with):
                    return True
        return False

    def _added_options(self, scene: Scene, inside: list[facts.Fact]) -> dict[Lever, Option]:
        """What the user has set stays as it is."""
        given = {option.name for option in self._graph.options} if self._graph else set()
        if self._graph and self._graph.has_signature:
            given.add("reduce_retracing")
        options = {lever: lever.option(scene, inside) for lever in self._levers}
        return {lever: option for lever, option in options.items() if option and option.name not in given}


def _after(revision: Revision, edits: list[Edit]) -> Revision:
    try:
        return revision.after(edits)
    except Unwritable as error:
        raise _Useless(
            [change for change in edits if not _is_writable(revision, change)] or edits[-1:]
        ) from error


def _is_writable(revision: Revision, change: Edit) -> bool:
    try:
        revision.after([change])
    except Unwritable:
        return False
    return True


def _reaches_a_graph(scene: Scene, made: Made, in_graph: list[ast.stmt]) -> bool:
    contains = scene.module.contains
    pairs = [(inner, served) for served in made.served for inner in in_graph]
    holds_one = not made.is_for_a_test and any(contains(served, inner) for inner, served in pairs)
    return holds_one or any(contains(inner, served) for inner, served in pairs)


def _decorator_label(options: Sequence[Option]) -> str:
    return f"@tf.function({', '.join(map(str, options))})" if options else "@tf.function"


def _distinct(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, texts)))
