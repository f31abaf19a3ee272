"""Seeds mean something else in a graph. Verification pins random ops, so only this rule can see that."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.state import layers, modes
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.analysis.witness.inspection import Inspection
from tfmigrate.analysis.witness.order import between_runs
from tfmigrate.analysis.witness.steps import Step
from tfmigrate.boundary import seeding
from tfmigrate.rewrite import order
from tfmigrate.rules.base import Bug, Hazard, Note, Rule
from tfmigrate.semantics.model import Ambient

OTHER_NUMBERS = Note(
    "The program sets a seed, and tf.random draws other numbers in a graph: as random and as repeatable, but not the same.",
    own_seed=True,
)
_FOR_A_NEW_SEED = "Draw from a tf.random.Generator and reset that, or make the graph again after seeding."


def find(scene: Scene) -> Iterator[Hazard]:
    draws = [*scene.walk.calls("draw"), *_keras_2_draws(scene)]
    seeders = seeding.sites(scene.project, scene.module) if draws else []
    reseeder = next((site for site in seeders if not scene.region.precedes(*site)), None)
    for call in draws:
        is_op = call.effect == "draw"
        seeds = (value for key, value in call.by_key.items() if key == "seed" or key in call.model.seed)
        if not all(seed.only(Kind.NONE) for seed in seeds):
            yield Hazard(
                call, f"{call.code} has an op seed, which gives other numbers in a graph.", moves=is_op
            )
        elif reseeder:
            message = f"{call.code} would ignore the new seed that {reseeder[0].place(reseeder[1])} sets."
            yield Hazard(call, message, moves=is_op)
        elif seeders:
            message = f"With a global seed, {call.code} would draw other numbers in a graph, and the same as other graphs."
            is_stuck = not call.staged and (scene.setting.aim.in_keras or not _can_move(scene, call))
            is_once = not any(guard.repeats for guard in call.guards)
            yield Hazard(
                call, message, OTHER_NUMBERS if is_stuck else None, moves=is_op and is_stuck and is_once
            )


def _keras_2_draws(scene: Scene) -> Iterator[facts.Call]:
    """Its layers draw from `tf.random`, where those of Keras 3 have generators of their own."""
    analysis = scene.region.analysis
    if not analysis.observations.has_keras_2_layer and not scene.project.mentioning(scene.module, "tf_keras"):
        return
    for call in scene.walk.calls("op"):
        if call.receiver and call.receiver.may_be(Kind.LAYER):
            if any(part.model.draws for part in layers.parts(analysis, call)) and not modes.is_inference(
                scene, call
            ):
                yield call


def _can_move(scene: Scene, call: facts.Call) -> bool:
    """Outside the graph, a draw gives exactly the numbers that it gave before."""
    anchor = call.anchor
    if call.receiver and call.receiver.may_be(Kind.LAYER):
        return False
    if call.via and scene.weight(anchor) > 3:
        return False
    return scene.home(anchor) is scene.module.statement(anchor) or order.can_go_first(scene, anchor)


def bugs(case: Inspection) -> Iterator[Bug]:
    """The same seed again starts a graph's numbers anew, as it does eagerly. Another one does just the same."""
    draw = next((call for call in case.walk.calls("draw") if Ambient.GLOBAL_SEED in call.model.reads), None)
    seeders = seeding.sites(case.analysis.project, case.graph.module) if draw else []
    outside = [site for site in seeders if site[0].scope_of(site[1]).host not in case.functions]
    given = {site: seed for site in outside for seed in getattr(site[1], "args", ())[:1]}
    constants = {seed.value for seed in given.values() if isinstance(seed, ast.Constant)}
    others = [
        Step(*site)
        for site, seed in given.items()
        if (isinstance(seed, ast.Constant) and len(constants) > 1) or _is_of_a_loop(site[0], seed)
    ]
    if draw and (found := between_runs(case.runs, None, others)):
        yield replace(Bug.frozen(draw, found, "the seed that it had"), advice=_FOR_A_NEW_SEED)


def _is_of_a_loop(module: Module, seed: ast.expr) -> bool:
    loops = (outer for outer in module.enclosing(seed) if isinstance(outer, ast.For))
    return any(flow.reads(seed) & flow.binds(loop.target) for loop in loops)


RULE = Rule(
    name="random-seed",
    summary="Seeded tf.random ops draw other numbers",
    reason="With a global seed, a graph draws other numbers than eager code, two graphs draw the same numbers, and "
    "reseeding has no effect. In a seeded program a draw moves out of the graph. Where it cannot, and the seed is set "
    "only once, each trace takes a seed of its own from the global one, and the report says so.",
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
    bugs=bugs,
)
