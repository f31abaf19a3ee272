"""Work out one region's conversion: repair what can be, leave the rest to Python, and write the graph out."""

from __future__ import annotations

import ast
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Loop, parse, position
from tfmigrate.analysis.state.region import Region, RegionKey
from tfmigrate.analysis.state.scene import Lever, Scene, Setting
from tfmigrate.plan import graphs, hazards
from tfmigrate.plan.hazards import Found
from tfmigrate.results import Finding, Place
from tfmigrate.rewrite import chunks, edit, render, separate, text, vectorize
from tfmigrate.rewrite.edit import Edit
from tfmigrate.rewrite.partition import Core, Layout, partition
from tfmigrate.rules.base import Convert, EagerWhen, Key, Note, Pass, Restore

_MAX_ROUNDS = 60
_MAX_ATTEMPTS = 8
_Identity = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Plan:
    """With no `texts`, nothing can be converted and `findings` says why."""

    region: Region
    texts: Mapping[str, str] = field(default_factory=dict)
    steps: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    weight: int = 0  # of the work that is now in a graph
    coverage: float = 0.0  # roughly what part of the region's work that is, by how often each line ran
    own_weight_left: int = 0  # of the work in the region's own lines that stays eager
    levers: frozenset[Lever] = frozenset()
    lines: frozenset[str] = frozenset()  # of code that now runs in a graph
    functions: tuple[str, ...] = ()  # new ones
    covered: frozenset[str] = frozenset()  # the project's functions that the graph calls
    covered_loops: frozenset[RegionKey] = frozenset()
    variables: tuple[tuple[str, str], ...] = ()
    draws_under_a_seed: bool = False
    shapes: int = 0  # how many an input had, if that is more than a few
    is_xla: bool = False


def plan(region: Region, setting: Setting) -> Plan:
    """Inputs of many shapes share one trace, unless that leaves less in the graph."""
    fixed = _plan(region, setting)
    if fixed.shapes and not setting.levers & {"open shapes", "fixed shapes"}:
        opened = _plan(region, replace(setting, levers=setting.levers | {"open shapes"}))
        if opened.texts and 2 * opened.weight >= fixed.weight:
            return replace(opened, levers=setting.levers)
    return replace(fixed, levers=setting.levers)


def without_graph(region: Region) -> Plan:
    preparation = graphs.preparation(region)
    assert preparation
    return Plan(
        region,
        edit.applied(region.project, preparation[0].splices),
        ("took the decorator off",),
        coverage=1.0,
    )


def _plan(region: Region, setting: Setting) -> Plan:
    """An edit whose code stays eager after all is banned, and the plan is made again without it."""
    banned: set[_Identity] = set()
    for _ in range(_MAX_ATTEMPTS):
        attempt = _Attempt(region, setting, banned)
        try:
            if result := attempt.run():
                return result
        except Exception as error:
            if os.environ.get("TFMIGRATE_TRACEBACK"):
                raise
            message = f"tfmigrate could not analyse it ({type(error).__name__}: {error})."
            finding = Finding(
                region.place,
                region.name,
                "unresolved-call",
                message,
                "This is a bug in tfmigrate.",
            )
            return Plan(region, findings=(finding,), own_weight_left=2)
        banned |= attempt.useless
    return Plan(region, findings=attempt.findings)


def _parses(scene: Scene, change: Edit) -> bool:
    try:
        return all(parse(new) for new in edit.applied(scene.project, change.splices).values())
    except SyntaxError:
        return False


def _identity(change: Edit) -> _Identity:
    return (change.step, *(splice.text for splice in change.splices))


class _Attempt:
    def __init__(self, region: Region, setting: Setting, banned: set[_Identity]) -> None:
        self._original, self._region, self._setting, self._banned = region, region, setting, banned
        self._texts: dict[str, str] = {}
        self._made: list[tuple[Edit, int]] = []  # each with the offset of the code that it serves
        self._options: list[str] = []
        self.useless: set[_Identity] = set()
        self.findings: tuple[Finding, ...] = ()

    def run(self) -> Plan | None:
        if preparation := graphs.preparation(self._region):
            first, self._options = preparation
            if any("reduce_retracing" in option or "input_signature" in option for option in self._options):
                self._setting = replace(self._setting, levers=self._setting.levers | {"open shapes"})
            self._apply([first], track=False)
        for _ in range(_MAX_ROUNDS):
            scene = Scene.of(self._region, self._setting)
            found = hazards.in_code(scene)
            edits = self._repairs([item for item in found if item.rule.goes_first]) or self._repairs(found)
            if "no graph" in self._setting.levers:
                own = [item for item in found if not item.hazard.fact.via]
                batched = [change for change in self._repairs(own) if change.step == vectorize.STEP]
                if not batched:
                    return Plan(
                        self._original,
                        self._texts,
                        self._steps(["left it eager"]),
                        weight=scene.walk.weight(),
                        coverage=1.0,
                    )
                edits = batched
            if not edits:
                layout, found, edits = self._lay_out(scene, found)
                if not edits:
                    return self._finish(scene, layout, found)
            edits = edit.compatible(edits)
            # Inside an f-string, for one, not every expression can be written.
            self.useless = {_identity(change) for change in edits if not _parses(scene, change)}
            if self.useless:
                return None
            self._apply(edits)
        return Plan(self._original)

    def _repairs(self, found: Sequence[Found]) -> list[Edit]:
        repairs = [(item.hazard.repair, item.hazard.fact.anchor) for item in found]
        edits = [replace(r, serves=r.serves or anchor) for r, anchor in repairs if isinstance(r, Edit)]
        return list(
            {change.splices: change for change in edits if _identity(change) not in self._banned}.values()
        )

    def _blocks(self, item: Found) -> bool:
        repair = item.hazard.repair
        if isinstance(repair, Note):
            return repair.exclusive and self._setting.has_seeded_graph
        return not item.hazard.optional and (repair is None or isinstance(repair, Edit))

    def _lay_out(self, scene: Scene, found: list[Found]) -> tuple[Layout, list[Found], list[Edit]]:
        """Each hazard at a boundary moves that boundary, until none is left or an edit can do better."""
        passed = {item.hazard.repair.name for item in found if isinstance(item.hazard.repair, Pass)}
        unsteady = {item.hazard.fact.node for item in found if isinstance(item.hazard.repair, Pass | Key)}
        blocking = [item for item in found if self._blocks(item)]
        while True:
            blocked = {item.hazard.fact.anchor for item in blocking} | set(hazards.marked_statements(scene))
            layout = partition(scene, blocked, passed)
            if edits := [
                change
                for change in separate.separations(scene, blocked)
                if _identity(change) not in self._banned
            ]:
                return layout, blocking, edits[:1]
            fitted: list[Found] = []
            for core in layout.cores:
                core.unsteady = unsteady
                own = [
                    item
                    for item in found
                    if _is_in(scene, core, item) and isinstance(item.hazard.repair, Key | Note)
                ]
                has_drawn = any(getattr(item.hazard.repair, "exclusive", False) for item in fitted)
                fitted += [
                    _fit(scene, core, item, has_drawn) for item in own + hazards.at_boundary(scene, core)
                ]
            if edits := self._repairs(fitted):
                return layout, blocking, edits
            more = [item for item in fitted if self._blocks(item)]
            if not more:
                return layout, blocking + fitted, []
            if all(item.hazard.fact.anchor in blocked for item in more):
                return Layout(), blocking + more, []
            blocking += more

    def _apply(self, edits: list[Edit], track: bool = True) -> None:
        region = self._region
        module, splices = region.module, [splice for change in edits for splice in change.splices]
        texts = edit.applied(region.project, splices)
        self._made = [(change, edit.moved(at, module.path, splices)) for change, at in self._made]
        for change in edits if track else ():
            at = edit.moved(module.span(change.serves or region.node)[0], module.path, splices)
            if change.serves_inserted:
                inserted = next(splice.text for splice in change.splices if splice.start == splice.end)
                left, at = at, texts[module.path].rfind(inserted, 0, at + len(inserted))
                # What was done for the statement was done for the work that now leaves it.
                self._made = [(earlier, at if place == left else place) for earlier, place in self._made]
            self._made.append((change, at))
        self._texts.update(texts)
        retyped = (name for change in edits for _, name in change.variables)
        analysis = Analysis(region.project.edited(texts), region.analysis.observations.without(retyped))
        edited = Region.find(analysis, region.key)
        assert edited, f"an edit lost {region.name}"
        self._region = edited

    def _steps(self, last: list[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*(change.step for change, _ in self._made if change.step), *last]))

    def _finish(self, scene: Scene, layout: Layout, found: list[Found]) -> Plan | None:
        cores, region = layout.cores, self._region
        blocking = [item for item in found if self._blocks(item)]
        self.findings = _findings(scene, blocking, cores)
        in_cores = [statement for core in cores for statement in core.statements]
        left = _own_weight(scene, region.body) - _own_weight(scene, in_cores)
        if not cores:
            return Plan(self._original, findings=self.findings, own_weight_left=left)
        self.useless = {
            _identity(change) for change, at in self._made if not _reaches_a_graph(scene, cores, at)
        }
        if self.useless:
            return None
        inside = [fact for core in cores for fact in scene.found(facts.Fact, core.statements)]
        suits_xla = graphs.suits_xla(scene, inside)
        options = graphs.options(self._options, self._setting.levers, suits_xla)
        if any("input_signature" in option for option in options) and not render.is_whole(scene, layout):
            return Plan(self._original, findings=self.findings)
        is_chunked = "chunks" in self._setting.levers
        rendering = (chunks.chunked if is_chunked else render.render)(scene, layout, options)
        if rendering is None:
            return Plan(self._original)
        notes = [
            item.hazard.repair
            for item in found
            if isinstance(item.hazard.repair, Note) and item not in blocking
        ]
        last = [f"{rendering.verb} {', '.join(rendering.functions)}"] if rendering.functions else []
        last.append(render.decorator("tf", options))
        return Plan(
            region=self._original,
            texts=self._texts | edit.applied(scene.project, rendering.splices),
            steps=self._steps(last),
            notes=tuple(
                dict.fromkeys([*(c.note for c, _ in self._made if c.note), *(note.text for note in notes)])
            ),
            findings=self.findings,
            weight=sum(scene.weight(*core.statements) for core in cores),
            coverage=_work_done(scene, in_cores) / max(_work_done(scene, region.body), 1),
            own_weight_left=left,
            lines=frozenset(fact.module.lines[n - 1].strip() for fact in inside for n in _lines_of(fact)),
            functions=rendering.functions,
            covered=frozenset(fact.function.ref for fact in inside if isinstance(fact, facts.Enter)),
            covered_loops=graphs.loops_gone(self._original, scene, cores),
            variables=tuple(variable for change, _ in self._made for variable in change.variables),
            draws_under_a_seed=any(note.exclusive for note in notes),
            shapes=max((given.shapes for core in cores for given in core.inputs), default=0),
            is_xla="jit_compile=True" in options,
        )


def _lines_of(fact: facts.Fact) -> range:
    return (
        range(position(fact.node)[0], text.last_line(fact.node) + 1)
        if isinstance(fact, facts.Syntax)
        else range(0)
    )


def _work_done(scene: Scene, statements: Sequence[ast.stmt]) -> int:
    observations = scene.region.analysis.observations
    works = scene.found(facts.Work, statements)
    return sum(
        work.weight * (observations.times_run(scene.module, work.anchor) if observations else 1)
        for work in works
    )


def _own_weight(scene: Scene, statements: Sequence[ast.stmt]) -> int:
    """Work in a callee, or in a loop that is a region of its own, is reported there."""
    observations = scene.region.analysis.observations

    def is_own(work: facts.Work) -> bool:
        loops = [guard.node for guard in work.guards if isinstance(guard.node, Loop)]
        return not work.via and not any(observations.of_loop(scene.module, loop).runs > 1 for loop in loops)

    return sum(work.weight for work in scene.found(facts.Work, statements) if is_own(work))


def _is_in(scene: Scene, core: Core, item: Found) -> bool:
    return any(scene.module.contains(statement, item.hazard.fact.anchor) for statement in core.statements)


def _fit(scene: Scene, core: Core, item: Found, has_drawn: bool) -> Found:
    """Record a repair in the core, or give the hazard back without it."""
    repair = item.hazard.repair
    refused = replace(item, hazard=replace(item.hazard, repair=None))
    if isinstance(repair, Convert):
        core.arguments.setdefault(repair.name, repair.template)
    elif isinstance(repair, Restore):
        core.restores[repair.name] = repair.kind
    elif isinstance(repair, EagerWhen) and repair.condition not in core.eager_when:
        core.eager_when.append(repair.condition)
    elif isinstance(repair, Key):
        names = flow.reads(ast.parse(repair.expression, mode="eval").body)
        if names & core.rebound_before - scene.region.scope.declared.keys():
            return refused
        used = {
            node.id
            for statement in core.statements
            for node in ast.walk(statement)
            if isinstance(node, ast.Name)
        }
        name = f"current_{repair.name}" if repair.name in used else repair.name
        core.keys[name] = repair.expression
    elif isinstance(repair, Note) and repair.exclusive and has_drawn:
        return refused
    return item


def _reaches_a_graph(scene: Scene, cores: list[Core], offset: int) -> bool:
    line = scene.module.text.count("\n", 0, offset) + 1
    statements = (n for top in scene.region.body for n in ast.walk(top) if isinstance(n, ast.stmt))
    served = next((s for s in statements if text.first_line(s) == line), None)
    last = text.last_line(served) if served else line
    # A vectorized loop may open with a comment or a line of plain Python.
    last += 0 if served and scene.weight(served) else 2
    return any(
        text.first_line(s) <= last and line <= text.last_line(s) for core in cores for s in core.statements
    )


def _findings(scene: Scene, blocking: list[Found], cores: list[Core]) -> tuple[Finding, ...]:
    """Python that merely stays in Python is no news: only what keeps tensor work out of a graph is."""
    in_graph = sum(scene.weight(*core.statements) for core in cores)
    weighed = [
        (scene.weight(scene.home(item.hazard.fact.anchor)), item) for item in blocking if item.hazard.message
    ]
    by_line: dict[Place, Finding] = {}
    for weight, item in sorted(weighed, key=lambda pair: -pair[0]):
        is_notable = (
            weight >= 3 and 4 * weight > in_graph and not scene.is_rare(scene.home(item.hazard.fact.anchor))
        )
        if is_notable if cores else (weight or not by_line):
            finding = item.finding(scene.region)
            by_line.setdefault(replace(finding.place, column=1), finding)
    return tuple(by_line.values())
