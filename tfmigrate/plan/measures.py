"""How much of a region a layout puts in a graph, and what is worth saying of the rest."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.observed import loop_key
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Loop, end_position, position
from tfmigrate.analysis.state.region import Region, RegionKey
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.plan.hazards import Found
from tfmigrate.results import Finding, Place, Side

NOTABLE_WEIGHT = 3


def coverage(scene: Scene, in_graph: Sequence[ast.stmt]) -> float:
    return _work_done(scene, in_graph) / max(_work_done(scene, scene.region.body), 1)


def _work_done(scene: Scene, statements: Sequence[ast.stmt]) -> int:
    observations = scene.region.analysis.observations
    if not observations:
        return scene.weight(*statements)
    works = scene.found(facts.Work, statements)
    return sum(work.weight * observations.times_run(scene.module, work.anchor) for work in works)


def own_weight_left(scene: Scene, in_graph: Sequence[ast.stmt]) -> int:
    return _own_weight(scene, scene.region.body) - _own_weight(scene, in_graph)


def _own_weight(scene: Scene, statements: Sequence[ast.stmt]) -> int:
    """Work in a callee, or in a loop that is a region of its own, is reported there."""
    observations = scene.region.analysis.observations
    total = 0
    for work in scene.found(facts.Work, statements):
        loops = [guard.node for guard in work.guards if isinstance(guard.node, Loop)]
        if not work.via and all(observations.of_loop(scene.module, loop).runs <= 1 for loop in loops):
            total += work.weight
    return total


def lines(inside: Iterable[facts.Fact]) -> frozenset[tuple[str, int]]:
    """The user's own lines, in callees too, that these facts come from."""
    found = set()
    for fact in (fact for fact in inside if isinstance(fact, facts.Syntax)):
        rows = fact.module.rows[position(fact.node)[0] - 1 : end_position(fact.node)[0]]
        found |= {(fact.module.path, row.number) for row in rows}
    return frozenset(found)


def lines_replaced(scene: Scene) -> frozenset[tuple[str, int]]:
    """The user's own lines that edits have done away with."""
    module = scene.module
    kept = {row.number for row in module.rows if row.origins is None}
    return frozenset((module.path, row.number) for row in module.original.rows if row.number not in kept)


def covered(original: Region, scene: Scene, in_graph: Sequence[ast.stmt]) -> frozenset[RegionKey]:
    """The functions that the graph calls, and the original's loops that are now inside it, or no more."""
    called: set[RegionKey] = {enter.function.ref for enter in scene.found(facts.Enter, in_graph)}
    still_eager = _loops(scene.module, scene.region.body) - _loops(scene.module, in_graph)
    return frozenset(called | (_loops(original.module, original.body) - still_eager))


def _loops(module: Module, statements: Iterable[ast.stmt]) -> set[RegionKey]:
    nodes = (node for statement in statements for node in flow.walk_own(statement))
    return {loop_key(module, node) for node in nodes if isinstance(node, Loop)}


def sides(scene: Scene, in_graph: Sequence[ast.stmt]) -> dict[int, Side]:
    """An edit may have split one of the user's lines in two."""
    found: dict[int, Side] = {}
    inside = {node for statement in in_graph for node in ast.walk(statement)}
    for node in (node for top in scene.region.body for node in ast.walk(top) if isinstance(node, ast.stmt)):
        side: Side = "graph" if node in inside else "python"
        body = getattr(node, "body", None)
        last = body[0].lineno - 1 if body and side == "python" else end_position(node)[0]
        for row in scene.module.rows[node.lineno - 1 : max(last, node.lineno)]:
            found[row.number] = side if found.get(row.number, side) == side else "both"
    gone = {number for _, number in lines_replaced(scene)} - found.keys()
    return found | dict.fromkeys(gone, "graph")


def findings(scene: Scene, blocking: list[Found], in_graph: Sequence[ast.stmt]) -> tuple[Finding, ...]:
    """Python that merely stays in Python is no news: only what keeps tensor work out of a graph is."""
    said = [item for item in blocking if item.hazard.message]
    has_a_culprit = any(item.hazard.refusal is not None for item in said)
    said = [item for item in said if not (item.is_bystander and has_a_culprit)]
    homes = {item: [scene.home(item.hazard.fact.anchor)] for item in said}
    followers = [item for item in said if item.rule.follows]
    if followers and (root := _root_of(scene, followers, said)):
        homes[root] = list(dict.fromkeys([*homes[root], *(homes.pop(item)[0] for item in followers)]))
    by_line: dict[Place, Finding] = {}
    callees: set[tuple[ast.AST, ...]] = (
        set()
    )  # in one call of a helper, the rest follows from its first hazard
    for item, held in sorted(
        homes.items(), key=lambda pair: (-scene.weight(*pair[1]), _depth_first(pair[0]))
    ):
        if in_graph:
            is_news = any(_is_notable(scene, home, scene.weight(*in_graph)) for home in held)
        else:
            is_news = bool(scene.weight(*held)) or not by_line
        if is_news and item.hazard.fact.via not in callees:
            callees |= {item.hazard.fact.via} - {()}
            eager = lines(fact for fact in scene.found(facts.Fact, held) if not fact.in_graph)
            finding = replace(item.finding(scene), share=scene.region.analysis.observations.share_of(eager))
            by_line.setdefault(replace(finding.place, column=1), finding)
    return tuple(by_line.values())


def _depth_first(item: Found) -> list[tuple[int, int]]:
    """In a callee, the order in which it runs. The region's own hazards stay in the order of their rules."""
    fact = item.hazard.fact
    return [end_position(node) for node in (*fact.via, fact.node)] if fact.via else []


def _root_of(scene: Scene, followers: list[Found], blocking: list[Found]) -> Found | None:
    """For what only follows from another hazard: the last before it, and best one that holds work itself."""

    def start(found: Found) -> tuple[int, int]:
        return position(found.hazard.fact.anchor)

    end = max(start(other) for other in followers)
    first = min(position(scene.home(other.hazard.fact.anchor)) for other in followers)
    earlier = [other for other in blocking if not other.rule.follows and start(other) <= end]
    holding = [other for other in earlier if scene.weight(scene.home(other.hazard.fact.anchor))]
    between = [other for other in earlier if start(other) >= first]
    return max(
        between or holding or earlier, key=lambda other: (other in holding, start(other)), default=None
    )


def _is_notable(scene: Scene, statement: ast.stmt, weight_in_graph: int) -> bool:
    weight = scene.weight(statement)
    return weight >= NOTABLE_WEIGHT and 4 * weight > weight_in_graph and not scene.is_rare(statement)
