"""Sort a region's statements into graph cores and the Python shell around them."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind, Value, join_all
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import position
from tfmigrate.analysis.state import footprint
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import text

# A graph call costs about as much as ten eager ops, but many calls stand for several ops: timing decides.
MIN_WEIGHT = 2
_MIN_WEIGHT_OF_A_PART = 3


@dataclass(frozen=True)
class Input:
    name: str
    nodes: tuple[ast.Name, ...]
    value: Value
    shapes: int = 0  # how many the workload showed, if that is more than a few


@dataclass(eq=False)
class Core:
    """Statements that become one graph function, and how its call is fitted into the shell."""

    statements: list[ast.stmt]
    inputs: list[Input] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    rebound_before: set[str] = field(default_factory=set)  # by the shell, since the region's entry
    unsteady: set[ast.AST] = field(default_factory=set)  # reads and draws that differ from call to call
    arguments: dict[str, str] = field(default_factory=dict)  # a template for an input that is converted
    keys: dict[str, str] = field(default_factory=dict)  # arguments that are there only to tell traces apart
    restores: dict[str, str] = field(default_factory=dict)  # the Python type of an output
    eager_when: list[str] = field(default_factory=list)

    @property
    def returns(self) -> bool:
        return any(flow.jumps(statement) for statement in self.statements)


Item = ast.stmt | Core


@dataclass
class Layout:
    """The new order of each block that has a core in it, keyed by the block's first statement."""

    blocks: dict[ast.stmt, list[Item]] = field(default_factory=dict)

    @property
    def cores(self) -> list[Core]:
        found = [item for items in self.blocks.values() for item in items if isinstance(item, Core)]
        return sorted(found, key=lambda core: position(core.statements[0]))


def statements_of(items: Sequence[Item]) -> list[ast.stmt]:
    return [s for item in items for s in (item.statements if isinstance(item, Core) else [item])]


def partition(scene: Scene, blocked: Collection[ast.AST], passed: Collection[str]) -> Layout:
    """`blocked` nodes cannot run in a graph; `passed` names must be arguments wherever they are read."""
    module, region = scene.module, scene.region
    pinned = {outer for node in blocked for outer in (node, *module.ancestors(node))}
    layout = Layout()
    pending = [(region.loop.body if region.loop else region.scope.body, set[str]())]
    for block, rebound in pending:
        items = _Sorter(scene, block, pinned).items()
        for index, item in enumerate(items):
            earlier = rebound | flow.binds(*statements_of(items[:index]))
            if isinstance(item, Core):
                layout.blocks[block[0]] = items
                item.rebound_before = earlier
                _find_interface(scene, item, statements_of(items[index + 1 :]), passed)
            elif isinstance(item, ast.If):
                pending += [(side, earlier) for side in (item.body, item.orelse) if side]
    return layout


class _Sorter:
    def __init__(self, scene: Scene, block: list[ast.stmt], pinned: Collection[ast.AST]) -> None:
        self._scene, self._block, self._pinned = scene, block, pinned
        self._is_whole = block is (scene.region.loop or scene.region.scope).body
        self._footprint = cache(lambda statement: footprint.of_node(scene, statement))

    def items(self) -> list[Item]:
        scene, active = self._scene, [s for s in self._block if not flow.is_inert(s)]
        free = self._free(active)
        if self._is_whole and not scene.region.loop and len(free) == len(active):
            inert = [statement for statement in self._block if statement not in active]
            return [*inert, Core(active)] if scene.weight(*active) >= MIN_WEIGHT else list(self._block)
        if not all(text.owns_lines(scene.module, statement) for statement in self._block):
            return list(self._block)
        graph = self._wanted([statement for statement in active if statement in free])
        while True:
            items = self._ordered(graph)
            cores = [item for item in items if isinstance(item, Core)]
            slight = [core for core in cores if not self._is_worth(core, len(cores))]
            if not slight:
                return items
            graph -= set(min(slight, key=lambda core: scene.weight(*core.statements)).statements)

    def _free(self, active: list[ast.stmt]) -> set[ast.stmt]:
        """A `return` can be in a graph only with everything after it, and a `break` or `continue` never."""
        module, free = self._scene.module, set()
        is_tail = self._is_whole and not self._scene.region.loop
        for statement in reversed(active):
            lines = module.lines[statement.lineno - 1 : text.last_line(statement)]
            stays = statement in self._pinned or any(map(text.is_marker, lines))
            is_tail = is_tail and not stays
            if not stays and (is_tail or not flow.jumps(statement)):
                free.add(statement)
        return free

    def _wanted(self, free: list[ast.stmt]) -> set[ast.stmt]:
        """The statements with tensor work, and those that prepare for them."""
        wanted: set[ast.stmt] = set()
        needed: set[str] = set()
        for statement in reversed(free):
            own = self._footprint(statement)
            names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
            has_tape = any(
                self._scene.walk.bound.get(n.id, Value(frozenset())).may_be(Kind.TAPE) for n in names
            )
            after_jump = any(flow.jumps(s) for s in free[: free.index(statement) + 1])
            if self._scene.weight(statement) or own.writes & needed or has_tape or after_jump:
                wanted.add(statement)
                needed |= own.reads
        return wanted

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
            needed: list[ast.stmt] = []
            for other in reversed(after):
                if flow.is_inert(other) or not self._commute([other], [statement, *needed]):
                    needed.insert(0, other)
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

    def _is_worth(self, core: Core, count: int) -> bool:
        scene = self._scene
        weight = scene.weight(*core.statements)
        if "chunks" in scene.setting.levers:
            return self._is_whole and weight > 0
        if not self._is_whole and scene.is_rare(*core.statements):
            return False
        if scene.region.loop or not self._is_whole:
            # A lone call is better converted where it is defined.
            own = sum(work.weight for work in scene.found(facts.Work, core.statements) if not work.via)
            calls = {work.anchor for work in scene.found(facts.Work, core.statements) if work.via}
            is_lone = own < _MIN_WEIGHT_OF_A_PART and len(calls) < 2
            return weight >= _MIN_WEIGHT_OF_A_PART and not is_lone
        return weight >= (MIN_WEIGHT if count == 1 else _MIN_WEIGHT_OF_A_PART)


def _find_interface(scene: Scene, core: Core, following: list[ast.stmt], passed: Collection[str]) -> None:
    module, region = scene.module, scene.region
    names = sorted((n for s in core.statements for n in ast.walk(s) if isinstance(n, ast.Name)), key=position)
    order = list(dict.fromkeys([*(node.id for node in names), *sorted(flow.binds(*core.statements))]))
    bound = flow.binds(*core.statements)
    live = flow.live_after(module, core.statements[0], following) | set(_read_elsewhere(scene, bound))
    stored = list(dict.fromkeys([*(n.id for n in names if isinstance(n.ctx, ast.Store)), *order]))
    core.outputs = [] if core.returns else [name for name in stored if name in bound & live]
    needed = flow.needs(core.statements) | (set(core.outputs) - flow.always_binds(core.statements))
    if not region.loop:
        # What only the core ever binds has no value to pass in.
        own = {
            name
            for name in bound
            if all(
                any(module.contains(s, b) for s in core.statements)
                for b in region.scope.bindings.get(name, [region.node])
            )
        }
        needed -= own if core.returns else own - set(core.outputs)
    parameters = [parameter.arg for parameter in region.scope.parameters]
    for name in dict.fromkeys([*(name for name in parameters if name in needed), *order]):
        owner = region.scope.lookup(name)
        if name in needed and (name in passed or name in bound or region.is_parameter(name, owner)):
            nodes = [n for n in names if n.id == name and module.scope_of(n).lookup(name) is owner]
            nodes = _until_rebound(core, name, nodes)
            core.inputs.append(_input(scene, name, nodes))


def _input(scene: Scene, name: str, nodes: list[ast.Name]) -> Input:
    value = join_all(scene.value(node) for node in nodes[:1])
    seen = scene.region.analysis.observations.at(scene.module, nodes[0]) if nodes else None
    if not seen or not seen.varies or not seen.kinds <= value.kinds:
        return Input(name, tuple(nodes), value)
    is_shaped = seen.holds(Kind.TENSOR, Kind.ARRAY) and not seen.holds(Kind.INT, Kind.FLOAT, Kind.STR)
    return Input(name, tuple(nodes), value.but(varies=True), seen.distinct if is_shaped else 0)


def _until_rebound(core: Core, name: str, nodes: list[ast.Name]) -> list[ast.Name]:
    """The reads that can see the value that was passed in."""
    last = next((s for s in core.statements if name in flow.always_binds([s])), core.statements[-1])
    augmented = {n.target for s in core.statements for n in ast.walk(s) if isinstance(n, ast.AugAssign)}
    reads = [node for node in nodes if isinstance(node.ctx, ast.Load) or node in augmented]
    return [node for node in reads if node.lineno <= text.last_line(last)]


def _read_elsewhere(scene: Scene, names: set[str]) -> Iterator[str]:
    scope, project = scene.region.scope, scene.project
    for name in names if scope.kind == "module" else ():
        if project.copies(scope, name) or any(
            m is not scene.module for m, _ in project.global_uses(scope, name)
        ):
            yield name
