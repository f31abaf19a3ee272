"""What a core takes from its shell, and what it hands back."""

from __future__ import annotations

import ast
from collections.abc import Collection

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import Loop, end_position, position
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import trees
from tfmigrate.boundary.cores import Core, Input


def fill_in(scene: Scene, core: Core, following: list[ast.stmt], passed: Collection[str]) -> None:
    """`following` is the rest of the core's block, in its new order."""
    region = scene.region
    nodes = [node for statement in core.statements for node in ast.walk(statement)]
    mentions = sorted((node for node in nodes if isinstance(node, ast.Name)), key=position)
    bound = flow.binds(*core.statements)
    order = [*(node.id for node in mentions), *sorted(bound)]
    if not core.returns:
        live = flow.live_after(scene.module, core.statements[0], following) | _read_elsewhere(scene, bound)
        stored = [node.id for node in mentions if isinstance(node.ctx, ast.Store)]
        core.outputs = [name for name in dict.fromkeys([*stored, *order]) if name in bound & live]

    needed = _needed(scene, core)
    parameters = [parameter.arg for parameter in region.scope.parameters]
    for name in dict.fromkeys([*parameters, *order]):
        owner = region.scope.lookup(name)
        is_argument = name in passed or name in bound or region.is_parameter(name, owner)
        if name in needed and is_argument:
            own = [node for node in mentions if node.id == name]
            own = [node for node in own if scene.module.scope_of(node).lookup(name) is owner]
            core.inputs.append(_input(scene, core, name, _until_rebound(core, name, own)))


def _needed(scene: Scene, core: Core) -> set[str]:
    maybe_untouched = set(core.outputs) - flow.always_binds(core.statements)
    needed = flow.needs(core.statements) | maybe_untouched
    if scene.region.loop:
        return needed
    # What only the core ever binds has no value to pass in.
    own = {name for name in flow.binds(*core.statements) if _is_bound_only_in(scene, core, name)}
    return needed - (own - set(core.outputs))


def _is_bound_only_in(scene: Scene, core: Core, name: str) -> bool:
    """Or else only after it."""
    module, scope = scene.module, scene.region.scope
    bindings = scope.bindings.get(name, [scene.region.node])
    outside = [own for own in bindings if not any(module.contains(s, own) for s in core.statements)]
    is_repeated = any(isinstance(outer, Loop) for outer in module.enclosing(core.statements[0]))
    end = end_position(core.statements[-1])
    return not outside or (
        not is_repeated and all(module.scope_of(own) is scope and position(own) > end for own in outside)
    )


def _input(scene: Scene, core: Core, name: str, nodes: list[ast.Name]) -> Input:
    if not nodes:
        return Input(name, (), values.NOTHING)
    value = scene.value(nodes[0])
    seen = scene.region.analysis.observations.at(scene.module, _as_given(scene, core, name) or nodes[0])
    if trees.is_passed_by_fields(scene, value):
        fields = (read.value for read in trees.fields_read(scene, str(value.path)))
        return Input(name, tuple(nodes), value, max((f.distinct for f in fields if f.varies), default=0))
    if not seen or not seen.varies or not seen.kinds <= value.kinds:
        return Input(name, tuple(nodes), value)
    is_shaped = seen.holds(Kind.TENSOR, Kind.ARRAY) and not seen.holds(Kind.INT, Kind.FLOAT, Kind.STR)
    return Input(name, tuple(nodes), value.but(varies=True), seen.distinct if is_shaped else 0)


def _as_given(scene: Scene, core: Core, name: str) -> ast.arg | None:
    """The parameter, where the core rebinds it: a read in a loop also sees what earlier iterations made."""
    if scene.region.loop or name in core.rebound_before or name not in flow.binds(*core.statements):
        return None
    return next((parameter for parameter in scene.region.scope.parameters if parameter.arg == name), None)


def _until_rebound(core: Core, name: str, nodes: list[ast.Name]) -> list[ast.Name]:
    """The reads that can see the value that was passed in."""
    last = next((s for s in core.statements if name in flow.always_binds([s])), core.statements[-1])
    augmented = {n.target for s in core.statements for n in ast.walk(s) if isinstance(n, ast.AugAssign)}
    reads = [node for node in nodes if isinstance(node.ctx, ast.Load) or node in augmented]
    return [node for node in reads if position(node) < end_position(last)]


def _read_elsewhere(scene: Scene, names: set[str]) -> set[str]:
    """The globals among them that other modules can see."""
    scope, project = scene.region.scope, scene.project
    if scope.kind != "module":
        return set()

    def is_read(name: str) -> bool:
        uses = project.global_uses(scope, name)
        return bool(project.copies(scope, name)) or any(module is not scene.module for module, _ in uses)

    return set(filter(is_read, names))
