"""Ask every rule about a region, less what the user has told us to ignore."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass

from tfmigrate.analysis.program.module import Module, position
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.results import Finding
from tfmigrate.rewrite.partition import Core
from tfmigrate.rules import all_rules
from tfmigrate.rules.base import EagerWhen, Hazard, Rule

_IGNORE = re.compile(r"#\s*tfmigrate:\s*ignore(?:\[([^\]]*)\])?")


@dataclass(frozen=True)
class Found:
    rule: Rule
    hazard: Hazard

    def finding(self, region: Region) -> Finding:
        fact = self.hazard.fact
        return Finding(
            fact.module.place(fact.node), region.name, self.rule.name, self.hazard.message, self.rule.advice
        )


def in_code(scene: Scene) -> list[Found]:
    return _kept(scene, (Found(rule, hazard) for rule in all_rules().values() for hazard in rule.find(scene)))


def at_boundary(scene: Scene, core: Core) -> list[Found]:
    return _kept(
        scene,
        (Found(rule, hazard) for rule in all_rules().values() for hazard in rule.at_boundary(scene, core)),
    )


def is_ignored(region: Region) -> bool:
    """A bare mark on a function or a loop leaves it, and everything in it, alone."""
    outers = (region.node, *region.module.ancestors(region.node))
    return any(_marks(region.module, node) == set() for node in outers if isinstance(node, ast.stmt))


def _kept(scene: Scene, found: Iterable[Found]) -> list[Found]:
    def is_waived(item: Found) -> bool:
        fact = item.hazard.fact
        places = [(fact.module, fact.node), (fact.module, fact.scope.node), (scene.module, fact.anchor)]
        places.append((scene.module, scene.region.node))
        marks = [_marks(module, node) for module, node in places if hasattr(node, "lineno")]
        return item.rule.name in scene.setting.ignored or any(
            item.rule.name in mark for mark in marks if mark
        )

    def is_fenced(item: Found) -> bool:
        return scene.region.is_graph and _marks(item.hazard.fact.module, item.hazard.fact.node) == set()

    def is_settled(item: Found) -> bool:
        """A callee that is a graph does the same inside another, unless it has a bug that may yet be repaired."""
        return (
            item.hazard.fact.in_graph
            and not item.hazard.silent
            and not isinstance(item.hazard.repair, EagerWhen)
        )

    return [item for item in found if not (is_waived(item) or is_fenced(item) or is_settled(item))]


def _marks(module: Module, node: ast.AST) -> set[str] | None:
    """The rules named on a node's line or on a decorator of it. Empty for a bare mark, and None for none."""
    for part in (node, *getattr(node, "decorator_list", ())):
        if mark := _IGNORE.search(module.lines[position(part)[0] - 1]):
            return set(re.findall(r"[\w-]+", mark[1] or ""))
    return None


def marked_statements(scene: Scene) -> list[ast.AST]:
    """A bare mark on any other statement keeps that one in Python."""
    if "tfmigrate:" not in scene.module.text:
        return []
    statements = (node for top in scene.region.body for node in ast.walk(top) if isinstance(node, ast.stmt))
    return [node for node in statements if _marks(scene.module, node) == set()]
