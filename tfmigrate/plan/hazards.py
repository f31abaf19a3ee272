"""Ask every rule about a region, less what the user has told us to ignore."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from tfmigrate.analysis.interpreter.facts import Enter, Fact
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import position
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary.cores import Core
from tfmigrate.plan import detours, lessons
from tfmigrate.results import Finding
from tfmigrate.rewrite.edit import EagerWhen
from tfmigrate.rules import all_rules
from tfmigrate.rules.base import Hazard, Rule

_IGNORE = re.compile(r"#\s*tfmigrate:\s*ignore(?:\[([^\]]*)\])?")

_QUOTED_NAME = re.compile(r"`(\w+)`")


@dataclass(frozen=True, eq=False)
class Found:
    rule: Rule
    hazard: Hazard
    is_bystander: bool = False  # it could have moved, but for another in its span

    def with_detour(self, scene: Scene) -> Found:
        return replace(self, hazard=detours.offered(scene, self.hazard))

    def finding(self, scene: Scene) -> Finding:
        fact = self.hazard.fact
        message = _QUOTED_NAME.sub(lambda name: _as_the_user_has_it(fact, name[1]), self.hazard.message)
        place = fact.module.place(fact.node)
        if self.hazard.refusal is not None:
            message += f" {self.hazard.refusal.said_at(place)}"
        modules = {enter.node: enter.module for enter in scene.walk.of(Enter)}
        via = tuple(modules[call].place(call) for call in fact.via if call in modules)
        return Finding(place, scene.region.name, self.rule.name, message, self.rule.advice, via=via)


def _as_the_user_has_it(fact: Fact, name: str) -> str:
    """A name that an edit has made stands for the expression that it was set to."""
    module, owner = fact.module, fact.scope.lookup(name)
    if owner is None or module.original.mentions(name):
        return f"`{name}`"
    binding = owner.bindings[name][0]
    return f"`{module.as_written(getattr(module.parent(binding), 'value', None) or fact.node)}`"


def in_code(scene: Scene) -> list[Found]:
    rules = (*all_rules().values(), lessons.UNTRACEABLE)
    found = _kept(scene, (Found(rule, hazard) for rule in rules for hazard in rule.find(scene)))
    return [item if item.hazard.moves else item.with_detour(scene) for item in found]


def at_boundary(scene: Scene, core: Core) -> list[Found]:
    rules = all_rules().values()
    return _kept(scene, (Found(rule, hazard) for rule in rules for hazard in rule.at_boundary(scene, core)))


def is_ignored(region: Region) -> bool:
    """A bare mark on a function or a loop leaves it, and everything in it, alone."""
    outers = (region.node, *region.module.ancestors(region.node))
    return any(_marks(region.module, node) == set() for node in outers if isinstance(node, ast.stmt))


def is_waived(scene: Scene, fact: Fact, rule: str) -> bool:
    ignored = scene.setting.ignored
    if ignored and any(str(folder / rule) in ignored for folder in PurePosixPath(scene.module.path).parents):
        return True
    if scene.region.is_graph and _marks(fact.module, fact.node) == set():
        return True
    places = [(fact.module, fact.node), (fact.module, fact.scope.node)]
    places += [(scene.module, fact.anchor), (scene.module, scene.region.node)]
    return any(rule in (_marks(module, node) or ()) for module, node in places if hasattr(node, "lineno"))


def is_marked(module: Module, node: ast.AST, rule: str) -> bool:
    marks = _marks(module, node)
    return marks is not None and (not marks or rule in marks)


def _kept(scene: Scene, found: Iterable[Found]) -> list[Found]:
    unsettled = (item for item in found if not _is_settled(item.hazard))
    return [item for item in unsettled if not is_waived(scene, item.hazard.fact, item.rule.name)]


def _is_settled(hazard: Hazard) -> bool:
    """A callee that is a graph does the same inside another, unless it has a bug that may yet be repaired."""
    return hazard.fact.in_graph and not hazard.silent and not isinstance(hazard.repair, EagerWhen)


def _marks(module: Module, node: ast.AST) -> set[str] | None:
    """The rules named on a node's line or on a decorator of it. Empty for a bare mark, and None for none."""
    for part in (node, *getattr(node, "decorator_list", ())):
        if mark := _IGNORE.search(module.lines[position(part)[0] - 1]):
            return set(re.findall(r"[\w-]+", mark[1] or ""))
    return None


def marked_statements(scene: Scene) -> list[ast.AST]:
    """A bare mark on any other statement keeps that one in Python."""
    statements = (node for top in scene.region.body for node in ast.walk(top) if isinstance(node, ast.stmt))
    return [node for node in statements if _marks(scene.module, node) == set()]
