"""Choose the spans whose Python is worth moving out, and take each through the edits that this needs."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.state import footprint
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import carrying, separate, spans
from tfmigrate.boundary.carriers import attribute_variable
from tfmigrate.boundary.slices import Stuck
from tfmigrate.boundary.spans import Span
from tfmigrate.plan import fitting, hazards
from tfmigrate.plan.hazards import Found
from tfmigrate.rewrite.edit import Edit, Unwritable
from tfmigrate.rewrite.refusal import Refusal
from tfmigrate.rewrite.revision import Revision

_WORTH_CARRYING = 3  # ops in the span
_OFTEN = 10  # calls
_MOST_EDITS = 8


class _Failed(Exception):
    """`culprits` are the hazards that keep the span out of a graph, each with why it could not be moved."""

    def __init__(self, culprits: list[Found]) -> None:
        self.culprits = culprits


@dataclass
class Order:
    """Of carrying a span's Python, and of just parting it from the work around it."""

    carries_first: bool = False
    has_waited: bool = False  # some span was left to be parted


class Carrier:
    """For one version of a region. `found` comes to say, of each span that stays, only what keeps it there."""

    def __init__(
        self,
        revision: Revision,
        scene: Scene,
        found: list[Found],
        is_allowed: Callable[[Edit], bool],
        order: Order,
    ) -> None:
        self._order = order
        self._revision, self._scene, self._is_allowed = revision, scene, is_allowed
        self.found = found
        self._spans = [span for span in _spans(scene, found) if _is_worth_it(span, _inside(span, found))]

    def carry(self, only_stuck: bool) -> Revision | None:
        """Python in the region's own lines can often just trade places with its neighbours, which is tried first."""
        for span in list(self._spans):
            inside = _inside(span, self.found)
            if only_stuck and not self._order.carries_first and self._can_be_parted(inside):
                self._order.has_waited = True
                continue
            self._spans.remove(span)
            if revision := self._by_any_carrier(span, inside):
                return revision
        return None

    def _can_be_parted(self, inside: list[Found]) -> bool:
        moving = [item.hazard.fact for item in inside if item.hazard.moves]
        blocked = {item.hazard.fact.anchor for item in self.found if fitting.blocks(item)}
        return all(not fact.via and separate.can_leave(self._scene, fact.node, blocked) for fact in moving)

    def _by_any_carrier(self, span: Span, inside: list[Found]) -> Revision | None:
        blocking = [item for item in inside if fitting.blocks(item)]
        attempts = [(True, False)] * any(map(_would_rather_move, inside)) + [(False, False)] * bool(blocking)
        culprits: list[Found] = []
        for takes_all, may_call_back in [*attempts, *[(False, True)] * bool(blocking)]:
            if may_call_back and (edit := self._as_variable(culprits)):
                return self._revision.after([edit])
            try:
                return self._attempt(span, takes_all, may_call_back)
            except _Failed as failed:
                culprits = failed.culprits
        if blocking:
            self._explain(blocking, culprits)
        return None

    def _as_variable(self, culprits: list[Found]) -> Edit | None:
        reads = (item.hazard.fact for item in culprits if item.hazard.moves)
        read = next((read for read in reads if isinstance(read, facts.Read)), None)
        own = (fact for fact in self._scene.walk.of(facts.Read) if read and _is_same(fact, read))
        edit = next(filter(None, (attribute_variable.for_read(self._scene, fact) for fact in own)), None)
        return edit if edit and self._is_allowed(edit) else None

    def _attempt(self, span: Span, takes_all: bool, may_call_back: bool) -> Revision:
        revision, scene, found = self._revision, self._scene, self.found
        for _ in range(_MOST_EDITS):
            inside = _inside(span, found)
            seeds = [
                i
                for i in inside
                if i.hazard.moves and (fitting.blocks(i) or (takes_all and _would_rather_move(i)))
            ]
            edit, is_last = self._next_edit(span, inside, seeds, may_call_back)
            taped = [own for own in span.statements if any(fact.taped for fact in scene.within(own))]
            anchor = max(taped or span.statements, key=span.weight)
            if not self._is_allowed(edit):
                raise _Failed([])
            try:
                revision = revision.after([replace(edit, serves=anchor)])
            except Unwritable as error:
                raise _Failed(
                    [_refused(seeds[0], None, f"It cannot be written elsewhere: {error}.")]
                ) from None
            if is_last:
                return revision
            scene = Scene.of(revision.region, scene.setting)
            found = hazards.in_code(scene)
            span = _grown(scene, found, revision)
        raise _Failed([])

    def _next_edit(
        self, span: Span, inside: list[Found], seeds: list[Found], may_call_back: bool
    ) -> tuple[Edit, bool]:
        unsteady = {item.hazard.fact.node for item in inside if item.hazard.unsteady}
        try:
            stages = carrying.stages_of(span, [item.hazard.fact for item in seeds], unsteady)
            stubborn = [
                item for item in inside if fitting.blocks(item) and not stages.covers(item.hazard.fact)
            ]
            if stubborn or not seeds:
                raise _Failed(stubborn)
            if edit := carrying.preparation(stages):
                return edit, False
            return carrying.carried(stages, may_call_back), True
        except Refusal as refusal:
            own = (item for item in seeds if refusal.node in _around(item.hazard.fact, refusal))
            raise _Failed([_refused(next(own, seeds[0]), refusal)]) from None
        except Stuck as stuck:
            held = {id(fact) for fact in stuck.piece.facts}
            own = (
                item
                for item in seeds
                if id(item.hazard.fact) in held or item.hazard.fact.node in stuck.piece.nodes
            )
            raise _Failed([_refused(next(own, seeds[0]), stuck.refusal)]) from None

    def _explain(self, blocking: list[Found], culprits: list[Found]) -> None:
        """The culprits may be of a later version of the code."""
        changed: dict[Found, Found] = {}
        for culprit in culprits:
            same = [i for i in blocking if i.hazard.message and _is_same(i.hazard.fact, culprit.hazard.fact)]
            if item := min(same, key=lambda own: own.rule is not culprit.rule, default=None):
                changed[item] = replace(item, hazard=replace(item.hazard, refusal=culprit.hazard.refusal))
        for item in blocking if changed else ():
            changed.setdefault(item, replace(item, is_bystander=True))
        self.found = [changed.get(item, item) for item in self.found]


def _around(fact: facts.Fact, refusal: Refusal) -> Iterator[ast.AST]:
    for node in (*fact.via, fact.node):
        yield from (node, *refusal.module.ancestors(node))


def _is_same(a: facts.Fact, b: facts.Fact) -> bool:
    return a.module.path == b.module.path and a.module.place(a.node).line == b.module.place(b.node).line


def _refused(item: Found, refusal: Refusal | None, reason: str = "") -> Found:
    fact = item.hazard.fact
    return replace(
        item,
        hazard=replace(
            item.hazard, refusal=refusal if refusal is not None else Refusal(fact.module, fact.node, reason)
        ),
    )


def _would_rather_move(item: Found) -> bool:
    """It has a repair, but a worse one."""
    return item.hazard.moves and not fitting.blocks(item)


def _inside(span: Span, found: list[Found]) -> list[Found]:
    return [item for item in found if span.holds(item.hazard.fact.anchor)]


def _spans(scene: Scene, found: list[Found]) -> Iterator[Span]:
    blocked = {item.hazard.fact.anchor for item in found if fitting.blocks(item)}
    marked = {scene.home(node) for node in hazards.marked_statements(scene)}
    homes = dict.fromkeys(scene.home(item.hazard.fact.anchor) for item in found if item.hazard.moves)
    done: set[ast.stmt] = set()
    for home in sorted(homes, key=scene.weight, reverse=True):
        if home not in done:
            span = spans.around(scene, home, blocked)
            done.update(span.statements)
            if not any(span.holds(statement) for statement in marked):
                yield span


def _grown(scene: Scene, found: list[Found], revision: Revision) -> Span:
    """The span after an edit, with the statements that it has put in front."""
    blocked = {item.hazard.fact.anchor for item in found if fitting.blocks(item)}
    served = max(revision.made[-1].served + revision.made[-1].inserted, key=scene.weight)
    span = spans.around(scene, scene.home(served), blocked)
    block = scene.module.block(span.statements[0])
    own = [statement for made in revision.made for statement in made.inserted if not made.edit.label]
    first = block.index(span.statements[0])
    while first and block[first - 1] in own:
        first -= 1
    return Span(scene, block[first : block.index(span.statements[-1]) + 1])


def is_buried(scene: Scene, fact: facts.Fact) -> bool:
    """It is in a callee that does tensor work too."""
    return bool(fact.via) and any(
        work.via[:1] == fact.via[:1] for work in scene.found(facts.Work, [fact.anchor])
    )


def _is_worth_it(span: Span, inside: list[Found]) -> bool:
    """Elsewhere the shell can do the Python between two graphs, or a callee is the better place for one."""
    scene, aim = span.scene, span.scene.setting.aim
    if aim.in_keras:
        return True
    moving = [item.hazard.fact for item in inside if item.hazard.moves]
    tapes = [fact for fact in span.facts if isinstance(fact, facts.Call) and fact.result.only(Kind.TAPE)]
    if span.weight(*span.statements) < (1 if aim.one_call or aim.any_work else _WORTH_CARRYING):
        return False
    if scene.region.activity.runs and not any(map(scene.has_run, span.statements)) and not aim.any_work:
        return False
    if any(not tape.via and not any(guard.repeats for guard in span.guards(tape)) for tape in tapes):
        return True
    is_forced = aim.one_call or aim.any_work
    are_buried = all(is_buried(scene, fact) for fact in moving)
    if not are_buried or (tapes and not is_forced):
        return False
    own_loops = [
        guard for fact in moving for guard in span.guards(fact) if guard.repeats and span.holds(guard.node)
    ]
    if own_loops and not aim.any_work and (scene.region.loop or 0 < scene.region.activity.runs < _OFTEN):
        return False  # it drives the steps
    is_progress = any(
        footprint.OUTPUT in footprint.in_python(scene, [fact]).writes
        and any(g.repeats for g in span.guards(fact))
        for fact in moving
    )
    own_work = sum(work.weight for work in scene.walk.of(facts.Work) if not work.via)
    calls = {work.anchor for work in scene.walk.of(facts.Work) if work.via}
    callees = {
        enter.function.ref for enter in scene.walk.of(facts.Enter) if not enter.via and enter.node in calls
    }
    is_lone = (
        scene.region.loop
        and own_work < _WORTH_CARRYING
        and len(calls) < 2
        and not callees <= scene.setting.undecorated
    )
    return is_forced or not (is_progress or is_lone)
