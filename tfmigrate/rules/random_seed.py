"""Seeds mean something else in a graph. Verification pins random ops, so only this rule can see that."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Comprehension, Loop, Module, Scope
from tfmigrate.analysis.program.project import call_of
from tfmigrate.analysis.state import definitions, graphs, layers
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import lift
from tfmigrate.boundary.cores import Core, Input
from tfmigrate.rewrite import order
from tfmigrate.rewrite.edit import Edit
from tfmigrate.rules.base import Hazard, Note, Rule
from tfmigrate.semantics import catalog

_FEW_SHAPES = 2  # a batch, and the short one that ends an epoch
_OTHER_NUMBERS = Note(
    "The program sets a seed, and tf.random draws other numbers in a graph: as random and as repeatable, but not the same. "
    "An input of a new shape is traced again, and its numbers start over.",
    exclusive=True,
)


def find(scene: Scene) -> Iterator[Hazard]:
    draws = [*scene.walk.calls("draw"), *_keras_2_draws(scene)]
    seeders = list(scene.project.calls_to(scene.module, *catalog.SEEDERS)) if draws else []
    reseeder = next((site for site in seeders if not scene.region.precedes(*site)), None)
    for call in draws:
        seeds = (value for key, value in call.by_key.items() if key == "seed" or key in call.model.seed)
        if not all(seed.only(Kind.NONE) for seed in seeds):
            yield Hazard(
                call,
                f"{call.code} has an op seed, which gives other numbers in a graph.",
                lift.to_caller(scene, call),
            )
        elif reseeder:
            message = f"{call.code} would ignore the new seed that {reseeder[0].place(reseeder[1])} sets."
            yield Hazard(call, message, lift.to_caller(scene, call) if call.effect == "draw" else None)
        elif seeders:
            message = f"With a global seed, {call.code} would draw other numbers in a graph, and the same as other graphs."
            is_stuck = not call.staged and not _can_move(scene, call)
            yield Hazard(call, message, (_lifted(scene, call) or _OTHER_NUMBERS) if is_stuck else None)


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    """Every trace starts from the same seeds, so a second one would repeat the numbers of the first."""
    inside = {id(call) for call in scene.found(facts.Call, core.statements)}
    draws = [call for call in (*scene.walk.calls("draw"), *_keras_2_draws(scene)) if id(call) in inside]
    if not draws or scene.region.is_graph or not any(scene.project.calls_to(scene.module, *catalog.SEEDERS)):
        return
    if other := _other_graph(scene) or _second_trace(scene, core):
        for call in draws:
            message = f"With a global seed, {call.code} would draw the same numbers as {other}."
            yield Hazard(call, message, _lifted(scene, call))


def _other_graph(scene: Scene) -> str | None:
    project, analysis = scene.project, scene.region.analysis
    paths = [module.path for module in project.mentioning(scene.module, "function")]
    entered = {enter.function for enter in scene.walk.of(facts.Enter)}
    for graph in graphs.existing(project, paths):
        if graph.function not in entered and any(analysis.walk_function(graph.function).calls("draw")):
            return f"the graph of {graph.function.name}"
    return None


def _second_trace(scene: Scene, core: Core) -> str | None:
    region = scene.region
    cls = region.scope.owner_class if region.scope.receiver else None
    if cls and _has_several_instances(scene, cls):
        return f"the graph of another {cls.name}"
    outer = region.scope.parent.host if region.scope.parent else None
    if outer and outer.kind == "function" and region.analysis.observations.of_function(outer).runs > 1:
        return f"the graph of an earlier call of {outer.name}"
    for given in core.inputs:
        if given.name != region.scope.receiver and _is_traced_again(scene, given):
            return f"the trace for another `{given.name}`"
    for read in scene.found(facts.Read, core.statements):
        if read.via and read.node in core.unsteady and not read.value.has_tensor:
            return f"the trace for another {read.code}"
    return None


def _is_traced_again(scene: Scene, given: Input) -> bool:
    value = given.value
    if value.holds(values.TENSORS, Kind.ARRAY):
        return given.shapes > 0 or (value.only(Kind.TENSOR, Kind.ARRAY) and value.distinct > _FEW_SHAPES)
    # A number that keeps changing is passed as a tensor.
    if value.is_constant or not given.nodes or (value.varies and value.only(values.NUMBERS)):
        return False
    if value.distinct > 1:
        return True
    makers = definitions.makers(scene.region.analysis, scene.module, given.nodes[0])
    spelled = [(module, maker) for module, maker in makers if maker]
    return len({ast.dump(maker) for _, maker in spelled}) > 1 or any(_counts_with_a_loop(*m) for m in spelled)


def _has_several_instances(scene: Scene, cls: Scope) -> bool:
    project, observations = scene.project, scene.region.analysis.observations
    uses = (use for member in (cls, *project.subclasses(cls)) for use in project.references(member))
    calls = [(module, node) for module, node in uses if call_of(module, node)]
    return len(calls) > 1 or any(_loops_around(*call) or observations.times_run(*call) > 1 for call in calls)


def _counts_with_a_loop(module: Module, node: ast.AST) -> bool:
    parts = (part for loop in _loops_around(module, node) for part in ast.walk(loop))
    stored = {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
    return not flow.reads(node).isdisjoint(stored)


def _loops_around(module: Module, node: ast.AST) -> list[ast.AST]:
    return [outer for outer in module.enclosing(node) if isinstance(outer, Loop | Comprehension)]


def _keras_2_draws(scene: Scene) -> Iterator[facts.Call]:
    """Its layers draw from `tf.random`, where those of Keras 3 have generators of their own."""
    analysis = scene.region.analysis
    if not analysis.observations.has_keras_2_layer and not scene.project.mentioning(scene.module, "tf_keras"):
        return
    for call in scene.walk.calls("op"):
        is_inference = call.keywords.get("training", values.UNKNOWN).constant is False
        if call.receiver and call.receiver.may_be(Kind.LAYER) and not is_inference:
            if any(part.model.draws for part in layers.parts(analysis, call)):
                yield call


def _lifted(scene: Scene, call: facts.Call) -> Edit | None:
    """Only where the caller could then draw before its own work."""
    if call.effect != "draw":
        return None
    is_ready = len(call.via) == 1 and flow.reads(call.anchor).isdisjoint(flow.binds(*scene.region.body))
    return lift.to_caller(scene, call) if is_ready else None


def _can_move(scene: Scene, call: facts.Call) -> bool:
    """Outside the graph, a draw gives exactly the numbers that it gave before."""
    anchor = call.anchor
    if call.receiver and call.receiver.may_be(Kind.LAYER):
        return False
    if call.via and scene.weight(anchor) > 3:
        return False
    return scene.home(anchor) is scene.module.statement(anchor) or order.can_go_first(scene, anchor)


RULE = Rule(
    name="random-seed",
    summary="Seeded tf.random ops draw other numbers",
    reason="With a global seed, a graph draws other numbers than eager code, two graphs draw the same numbers, and "
    "reseeding has no effect. In a seeded program a draw moves out of the graph. Where it cannot, and the seed is set "
    "only once, one graph with one trace may keep its draws, and the report says so.",
    advice="Draw from a tf.random.Generator, whose stream is the same in a graph.",
    example="""
        tf.random.set_seed(0)

        def step(x):
            return tf.reduce_sum(tf.tanh(x + tf.random.normal([3])))

        for _ in range(3):
            print(f"{step(tf.ones(3)):.4f}")
    """,
    harmless="""
        generator = tf.random.Generator.from_seed(0)

        def step(x):
            return tf.reduce_sum(tf.tanh(x + generator.normal([3])))

        step(tf.ones(3))
    """,
    find=find,
    at_boundary=at_boundary,
)
