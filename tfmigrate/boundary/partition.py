"""Sort a region's statements into graph cores and the Python shell around them."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence
from functools import cache

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import footprint
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import interface, relays
from tfmigrate.boundary.cores import Core, Item, Layout, statements_of

# A graph call costs about as much as ten eager ops, but many calls stand for several ops: timing decides.
MIN_WEIGHT = 2
_MIN_WEIGHT_OF_A_PART = 3


def partition(scene: Scene, blocked: Collection[ast.AST], passed: Collection[str]) -> Layout:
    """`blocked` nodes cannot run in a graph; `passed` names must be arguments wherever they are read."""
    module, region = scene.module, scene.region
    pinned = {outer for node in blocked for outer in (node, *module.ancestors(node))}
    layout = Layout()
    pending = [((region.loop or region.scope).body, set[str]())]
    for block, rebound in pending:
        items = _Sorter(scene, block, pinned).items()
        for index, item in enumerate(items):
            earlier = rebound | flow.binds(*statements_of(items[:index]))
            if isinstance(item, Core):
                layout.blocks[block[0]] = items
                item.rebound_before = earlier
                interface.fill_in(scene, item, statements_of(items[index + 1 :]), passed)
            elif isinstance(item, ast.If):
                pending += [(side, earlier) for side in (item.body, item.orelse) if side]
    return layout


class _Sorter:
    def __init__(self, scene: Scene, block: list[ast.stmt], pinned: Collection[ast.AST]) -> None:
        self._scene, self._block, self._pinned = scene, block, pinned
        self._is_whole = block is (scene.region.loop or scene.region.scope).body
        self._is_function = self._is_whole and not scene.region.loop
        self._footprint = cache(lambda statement: footprint.of_node(scene, statement))

    def items(self) -> list[Item]:
        active = [statement for statement in self._block if not flow.is_inert(statement)]
        free = self._free(active)
        if self._is_function and len(free) == len(active):
            return self._as_one_core(active)
        graph = self._wanted([statement for statement in active if statement in free])
        while True:
            items = self._ordered(graph)
            cores = [item for item in items if isinstance(item, Core)]
            slight = [core for core in cores if not self._is_worth(core, len(cores))]
            if not slight:
                return items
            slightest = min(slight, key=lambda core: self._scene.weight(*core.statements))
            graph -= set(slightest.statements)

    def _as_one_core(self, active: list[ast.stmt]) -> list[Item]:
        if not self._has_work(active, MIN_WEIGHT):
            return list(self._block)
        inert = [statement for statement in self._block if statement not in active]
        return [*inert, Core(active)]

    def _free(self, active: list[ast.stmt]) -> set[ast.stmt]:
        """A `return` can be in a graph only with everything after it, and a `break` or `continue` never."""
        free = set()
        is_tail = self._is_function
        for statement in reversed(active):
            if statement in self._pinned or self._scene.module.holds_magic(statement):
                is_tail = False
            elif is_tail or not flow.jumps(statement):
                free.add(statement)
        return free

    def _wanted(self, free: list[ast.stmt]) -> set[ast.stmt]:
        """The statements with tensor work, and those that prepare for them."""
        wanted: set[ast.stmt] = set()
        needed: set[str] = set()
        handed_back = (relay for relay in relays.of(self._scene) if relay.is_handed_back)
        relayed = {self._scene.home(fact.anchor) for relay in handed_back for fact in relay.facts}
        first_jump = next((index for index, statement in enumerate(free) if flow.jumps(statement)), len(free))
        for index, statement in reversed(list(enumerate(free))):
            own = self._footprint(statement)
            is_work = self._scene.weight(statement) or self._names_a_tape(statement) or statement in relayed
            if is_work or own.writes & needed or index >= first_jump:
                wanted.add(statement)
                needed |= own.reads
        return wanted

    def _names_a_tape(self, statement: ast.stmt) -> bool:
        bound = self._scene.walk.bound
        names = (node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
        return any(bound.get(name, values.NOTHING).may_be(Kind.TAPE) for name in names)

    def _commute(self, a: Sequence[ast.stmt], b: Sequence[ast.stmt]) -> bool:
        return all(self._footprint(x).commutes(self._footprint(y)) for x in a for y in b)

    def _ordered(self, graph: set[ast.stmt]) -> list[Item]:
        """Python statements keep their place after a core, unless later work needs them before it."""
        items: list[Item] = []
        core: list[ast.stmt] = []
        after: list[ast.stmt] = []
        for statement in self._block:
            if statement not in graph:
                (after if core else items).append(statement)
                continue
            needed = self._needed_by(statement, after)
            if self._commute(needed, core):
                items += needed
                after = [other for other in after if other not in needed]
                core.append(statement)
            elif isinstance(statement, ast.Return) and not self._scene.weight(statement):
                after.append(statement)
            else:
                items += [Core(core), *after]
                core, after = [statement], []
        return [*items, Core(core), *after] if core else items

    def _needed_by(self, statement: ast.stmt, earlier: list[ast.stmt]) -> list[ast.stmt]:
        """Those that cannot wait until after it."""
        needed: list[ast.stmt] = []
        for other in reversed(earlier):
            if flow.is_inert(other) or not self._commute([other], [statement, *needed]):
                needed.insert(0, other)
        return needed

    def _is_worth(self, core: Core, count: int) -> bool:
        scene = self._scene
        weight = scene.weight(*core.statements)
        if scene.setting.aim.one_call:
            return self._is_whole and weight > 0
        if self._is_function:
            return self._has_work(core.statements, MIN_WEIGHT if count == 1 else _MIN_WEIGHT_OF_A_PART)
        if not self._is_whole and scene.is_rare(*core.statements):
            return False
        return weight >= _MIN_WEIGHT_OF_A_PART and not self._is_lone_call(core)

    def _has_work(self, statements: list[ast.stmt], least: int) -> bool:
        """One op is enough where a loop or a comprehension repeats it, or where the user has asked for a graph."""
        scene = self._scene
        is_looped = any(
            guard.repeats for work in scene.found(facts.Work, statements) for guard in work.guards
        )
        return scene.weight(*statements) >= (1 if is_looped or scene.setting.aim.any_work else least)

    def _is_lone_call(self, core: Core) -> bool:
        """Such a call is better converted where it is defined."""
        works = list(self._scene.found(facts.Work, core.statements))
        own = sum(work.weight for work in works if not work.via)
        calls = {work.anchor for work in works if work.via}
        callees = {enter.function.ref for enter in self._scene.found(facts.Enter, calls) if not enter.via}
        has_its_own = not callees or not callees <= self._scene.setting.undecorated
        return own < _MIN_WEIGHT_OF_A_PART and len(calls) < 2 and has_its_own
