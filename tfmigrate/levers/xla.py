"""Compile the graph with XLA, which fuses small ops."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.state.graphs import Option
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.levers.base import Examples, Lever, Search, Tried
from tfmigrate.rewrite.edit import Outcome
from tfmigrate.rewrite.plans import Needs, Plan
from tfmigrate.semantics import catalog

# XLA takes up to half a minute over an unrolled loop.
_MOST_OPS_UNROLLED = 300
_COMPACT = frozenset({Outcome.ROLLS, Outcome.BATCHES, Outcome.STEADIES})


def option(scene: Scene, inside: Sequence[facts.Fact]) -> Option | None:
    return Option("jit_compile", "True") if _suits(scene, inside) else None


def _suits(scene: Scene, inside: Sequence[facts.Fact]) -> bool:
    """XLA ignores seeds, lacks some ops, and gives a wrong item for a negative index where data decide a size."""
    calls = [fact for fact in inside if isinstance(fact, facts.Call)]
    is_seeded = any(scene.project.calls_to(scene.module, *catalog.SEEDERS))
    if is_seeded and any(call.effect == "draw" for call in calls):
        return False
    if any(catalog.NOT_FOR_XLA.fullmatch(call.name) or call.name == ".run" for call in calls):
        return False
    # Sizes that are open only while tracing are known again when XLA compiles.
    return not any(map(_may_count_from_an_open_end, scene.region.walk.of(facts.Operation)))


def _may_count_from_an_open_end(operation: facts.Operation) -> bool:
    if operation.operator != "Subscript":
        return False
    tensor, index = operation.operands
    if not tensor.may_be(Kind.TENSOR) or not tensor.dynamic:
        return False
    indices = [leaf for leaf in index.leaves() if leaf.may_be(Kind.INT, Kind.TENSOR)]
    return any(leaf.constant < 0 if leaf.is_constant else not leaf.from_shape for leaf in indices)


def variants(search: Search) -> Iterator[Plan]:
    """XLA cannot compile a loop whose shapes grow, but it can compile the loop's body for each shape."""
    region = search.region
    if not _grows(search.found) or any(Outcome.STEADIES in plan.outcomes for plan in search.found):
        return
    loop = next((statement for statement in region.body if isinstance(statement, ast.For | ast.While)), None)
    if loop is None:
        return
    body = search.plan(*search.usual, LEVER, region=Region(region.analysis, region.scope, loop))
    if LEVER.name in body.pulled:
        outcomes = body.outcomes | {Outcome.STEADIES}
        yield replace(body, region=region, covered=body.covered | {body.region.key}, outcomes=outcomes)


def _grows(plans: Sequence[Plan]) -> bool:
    return any(Outcome.GROWS in plan.outcomes for plan in plans)


def admits(plan: Plan, plans: Sequence[Plan]) -> bool:
    if not _can_compile(plan):
        return LEVER.name not in plan.pulled
    if _grows(plans):
        return Outcome.STEADIES in plan.outcomes
    activity = plan.region.activity
    if plan.outcomes & _COMPACT or activity.ops <= _MOST_OPS_UNROLLED * activity.runs:
        return True
    return not any(other.outcomes & _COMPACT for other in plans if _can_compile(other))


def _can_compile(plan: Plan) -> bool:
    """Callers that did not run may pass other ranks, and under XLA a value of a loop cannot change its shape."""
    if LEVER.name not in plan.pulled:
        return False
    observations = plan.region.analysis.observations
    return Outcome.OPENS_RANK not in plan.outcomes or all(
        observations.ran(*use) for use in plan.region.entrances
    )


_STEP = """
    {first}

    def step(x):
        return tf.reduce_sum(tf.tanh({operand}) * 2.0)

    print(step(tf.ones(3)).shape)
"""
LEVER = Lever(
    name="xla",
    summary="`jit_compile=True`",
    examples=Examples(
        fires=(_STEP.format(first="", operand="x"),),
        quiet=(_STEP.format(first="", operand="tf.strings.to_number(tf.strings.as_string(x))"),),
    ),
    rank=50,
    tried=Tried.COMBINED,
    needs=Needs(compiles=True),
    note="XLA does not report an index that is out of range, and draws other random numbers.",
    option=option,
    variants=variants,
    admits=admits,
)
