"""Whether inputs of other shapes could make a tensor loop, or one side of a tensor condition, reshape a value."""

from __future__ import annotations

import ast
from enum import IntEnum

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import position
from tfmigrate.analysis.state import sizes
from tfmigrate.analysis.state.scene import Scene

_ITSELF = sizes.source("the value itself")


class Risk(IntEnum):
    NONE = 0
    POSSIBLE = 1  # it meets a tensor whose sizes come from elsewhere
    SHOWN = 2  # and the code shows another rank for that one, or an axis of one item for the value


def in_loop(scene: Scene, loop: facts.Iteration, name: str) -> Risk:
    """Broadcasting gives a value the shape of whatever it meets."""
    module = loop.module
    inside, before = _bindings(loop, name)
    search = sizes.Search(scene, loop)
    start = sizes.joined(search.of(module, binding) for binding in before)
    search = sizes.Search(scene, loop, dict.fromkeys((*_reads(loop.node, name), *before), _ITSELF))
    met = sizes.joined(search.of(module, binding) for binding in inside)
    others = met.sources - _ITSELF.sources
    is_narrow = start.has_one and bool(others or (start.choices and met.marks))
    is_added_to = any(isinstance(module.parent(binding), ast.AugAssign) for binding in inside)
    is_replaced = others == met.sources and not is_added_to and loop.carried[name][1].ranks != {0}
    if is_narrow or met.rank_choices - start.rank_choices or (is_replaced and met.choices - start.choices):
        return Risk.SHOWN
    # A start whose sizes the code fixes, and at more than one, has nothing to widen.
    return Risk.POSSIBLE if others - start.sources and (start.sources or is_replaced) else Risk.NONE


def between_sides(scene: Scene, branch: facts.Branch, name: str) -> bool:
    """The code shows another rank, or an axis of one item, for one side's result and not for the other's."""
    search = sizes.Search(scene, branch)
    options: list[ast.AST]
    if isinstance(branch.node, ast.IfExp):
        options = [branch.node.body, branch.node.orelse]
    else:
        inside, before = _bindings(branch, name)
        is_replaced = isinstance(branch.node, ast.If) and name in flow.always_binds([branch.node])
        options = inside if is_replaced and not _reads(branch.node, name) else [*inside, *before]
    found = [search.of(branch.module, option) for option in options]
    # `x += …` has the shape of `x` as well.
    if any(isinstance(branch.module.parent(option), ast.AugAssign) for option in options):
        found = [basis | found[-1] for basis in found]
    is_narrow = any(basis.has_one for basis in found) and len({basis.sources for basis in found}) > 1
    return is_narrow or len({basis.rank_choices for basis in found}) > 1


def _reads(statement: ast.AST, name: str) -> list[ast.Name]:
    names = (node for node in flow.walk_own(statement) if isinstance(node, ast.Name))
    return [node for node in names if node.id == name and isinstance(node.ctx, ast.Load)]


def _bindings(fact: facts.Fact, name: str) -> tuple[list[ast.AST], list[ast.AST]]:
    """Those in a statement, and those that may have set the name before it."""
    module, owner = fact.module, fact.scope.lookup(name)
    every = owner.bindings[name] if owner else []
    inside = [binding for binding in every if module.contains(fact.node, binding)]
    earlier = [binding for binding in every if position(binding) < position(fact.node)]
    reaching = {b for read in _reads(fact.node, name) for b in flow.reaching(module, read, every)}
    return inside, [binding for binding in earlier if binding in reaching] or earlier[-1:]
