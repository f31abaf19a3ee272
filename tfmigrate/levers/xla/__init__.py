"""Compile the graph with XLA, which fuses small ops, wherever that cannot change what the program does."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.state import bounds, call_options, counting, layers
from tfmigrate.analysis.state.answers import Site
from tfmigrate.analysis.state.graphs import Option
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Aim, Scene
from tfmigrate.boundary.carriers import global_variable
from tfmigrate.levers.base import Examples, Lever, Search, Tried
from tfmigrate.levers.xla import lookups, nan_results, products
from tfmigrate.rewrite import loops, quotients
from tfmigrate.rewrite.edit import Edit, Outcome
from tfmigrate.rewrite.plans import Needs, Plan
from tfmigrate.semantics import catalog, models
from tfmigrate.semantics.model import Ambient, Model, Xla

# XLA takes up to half a minute over an unrolled loop.
_MOST_OPS_UNROLLED = 300
_OBJECT_HOMES = (
    "tensorflow_probability.distributions",
    "tensorflow_probability.bijectors",
    "tensorflow.linalg",
)
_COMPACT = frozenset({Outcome.ROLLS, Outcome.BATCHES, Outcome.STEADIES})


def option(scene: Scene, inside: Sequence[facts.Fact]) -> Option:
    return Option("jit_compile", "True")


def edits(scene: Scene) -> Iterator[tuple[facts.Fact, Edit]]:
    for call in scene.walk.calls("op"):
        if Xla.DIFFERS_ON_NAN in call.model.xla_differences and not nan_results.is_harmless(scene, call):
            if edit := nan_results.as_in_eager(scene, call):
                yield call, edit
    yield from products.masks(scene)
    yield from lookups.checks(scene)


def objections(scene: Scene, inside: Sequence[facts.Fact]) -> Iterator[facts.Fact]:
    yield from (fact for fact in inside if _differs(scene, fact))
    # Sizes that are open only while tracing are known again when XLA compiles.
    yield from filter(_may_count_from_an_open_end, scene.region.walk.of(facts.Operation))
    if not _all_callers_ran(scene.region):
        yield from (fact for fact in inside if _may_go_over_nothing(scene, fact))


def _all_callers_ran(region: Region) -> bool:
    return all(region.analysis.observations.ran(*use) for use in region.entrances)


def _may_go_over_nothing(scene: Scene, loop: facts.Fact) -> bool:
    """XLA compiles the body of a loop that never runs, and fails where that takes a row of an empty tensor."""
    if not isinstance(loop, facts.Iteration) or not loop.is_staged or not isinstance(loop.node, ast.For):
        return False
    if not loops.is_tensor_range(scene, loop):
        return True
    operations = (fact for fact in scene.during(loop) if isinstance(fact, facts.Operation))
    takes_rows = any(fact.operator == "Subscript" and fact.operands[1].has_tensor for fact in operations)
    return takes_rows and not counting.turns(scene, loop)


def _differs(scene: Scene, fact: facts.Fact) -> bool:
    # XLA multiplies by the reciprocal, however a division is written.
    if quotients.rounded_by(scene, fact):
        return True
    if isinstance(fact, facts.Use) and fact.value.may_be(Kind.VARIABLE) and fact.value.dtype == "int32":
        # It stays on the host, where XLA on a GPU cannot reach it. Verifying on a CPU would not show that.
        return bool(global_variable.lines_added(scene.project, fact.module))
    if isinstance(fact, facts.Call):
        return fact.effect in ("op", "draw") and _call_differs(scene, fact)
    return isinstance(fact, facts.Operation) and _operation_differs(scene, fact)


def _call_differs(scene: Scene, call: facts.Call) -> bool:
    is_checked = lookups.is_checked(scene, call)
    if call.receiver and call.receiver.may_be(values.KERAS):
        parts = layers.parts(scene.region.analysis, call)
        return any(
            _part_differs(scene, call, part) for part in parts if not (is_checked and _takes_indices(part))
        )
    if is_checked:
        return False  # all else that XLA changes in a sparse loss is for labels such as NaN, which fail the check
    if call.name == "tensorflow.ensure_shape":
        # XLA looks through it, and joins the ops that it may be there to keep apart.
        return not _is_under_a_log(call)
    if not _has_checked_options(scene, call, call.model, (call.module, call.node)):
        return True
    if call.receiver and call.receiver.may_be(Kind.OBJECT) and _is_made_unchecked(scene, call, call.receiver):
        return True
    if products.may_lose_its_sign(scene, call) or _has_computed_bounds(call):
        return True
    differences = set(call.model.xla_differences)
    if not _is_taped(scene, call):
        differences.discard(Xla.LACKS_GRADIENT)
    if not _may_differ_on_integers(call):
        differences.discard(Xla.DIFFERS_ON_INTEGERS)
    if call.module.origin(getattr(call.node, "func", call.node)) is None:
        differences.discard(Xla.DROPS_ASSERTION)  # the user's program did not have it
    if _draws_afresh(call) and not _is_seeded(scene):
        differences.discard(Xla.DRAWS_DIFFER)
    if Xla.DIFFERS_ON_NAN in differences and nan_results.is_harmless(scene, call):
        differences.discard(Xla.DIFFERS_ON_NAN)
    if Xla.DIFFERS_ON_BAD_INDEX in differences and bounds.of_call(scene, call):
        differences.discard(Xla.DIFFERS_ON_BAD_INDEX)
    return bool(differences)


def _takes_indices(part: layers.Part) -> bool:
    return part.name.endswith((".Embedding", ".SparseCategoricalCrossentropy"))


def _is_under_a_log(call: facts.Call) -> bool:
    """Only TensorFlow's own optimiser joins a log to a softmax."""
    parent = call.module.parent(call.node)
    is_softmax = bool(call.args) and call.args[0].producer[:1] == ("softmax",)
    return is_softmax and isinstance(parent, ast.Call) and last_word(parent.func) == "log"


def _is_taped(scene: Scene, call: facts.Call) -> bool:
    return call.taped or scene.region.under_tape


def _has_checked_options(scene: Scene, call: facts.Call, model: Model, site: Site) -> bool:
    return call_options.are_checked(scene.region.analysis, *site, model, _is_taped(scene, call))


def _has_computed_bounds(call: facts.Call) -> bool:
    """Clipping is a minimum and a maximum, which drop a NaN in a bound."""
    bounds = call.arguments[1:] if call.name.endswith((".clip_by_value", ".clip")) else ()
    return any(bound.may_be(Kind.TENSOR) and bound.ranks - {0} for bound in bounds)


def _may_differ_on_integers(call: facts.Call) -> bool:
    dtypes = [leaf.dtypes for value in call.arguments[:2] for leaf in value.leaves() if leaf.is_tensor]
    if any(own and own <= catalog.FLOATS for own in dtypes):
        return False
    if call.name.rpartition(".")[2] in catalog.DIVIDING:
        return len(call.args) != 2 or call.args[1].is_tensor  # as for `//`, `%` and `**`
    return any(dtypes)


def _is_made_unchecked(scene: Scene, call: facts.Call, made: Value) -> bool:
    """A distribution, a bijector or a linear operator has its options from wherever the project makes one."""
    words = {ref.rpartition(".")[2] for ref in made.refs if models.of_function(ref).options}
    names = [f"{home}.{word}" for home in _OBJECT_HOMES for word in sorted(words)]
    return not all(
        _has_checked_options(scene, call, models.of_function(name), site)
        for name in names
        for site in scene.project.calls_to(call.module, name)
    )


def _draws_afresh(call: facts.Call) -> bool:
    """A stateless op, or a generator, gives the same numbers in every run, and the program may count on them."""
    return call.effect == "draw" or (Ambient.KERAS_SEED in call.model.reads and "seed" not in call.keywords)


def _part_differs(scene: Scene, call: facts.Call, part: layers.Part) -> bool:
    if part.made and not _has_checked_options(scene, call, part.model, part.made):
        return True
    # Keras casts what a layer is given to floats.
    differences = part.model.xla_differences - {Xla.DIFFERS_ON_INTEGERS}
    if not _is_taped(scene, call):
        differences -= {Xla.LACKS_GRADIENT}
    return bool(differences if part.has_seed or _is_seeded(scene) else differences - {Xla.DRAWS_DIFFER})


def _is_seeded(scene: Scene) -> bool:
    return any(scene.project.calls_to(scene.module, *catalog.SEEDERS))


def _operation_differs(scene: Scene, operation: facts.Operation) -> bool:
    """Eagerly, an index out of range raises an error, and so does dividing whole numbers by zero."""
    if operation.operator == "Subscript":
        tensor, index = operation.operands
        is_by_a_tensor = tensor.may_be(values.TENSORS) and index.has_tensor
        return (
            is_by_a_tensor
            and not bounds.of_item(scene, operation)
            and not lookups.is_checked(scene, operation)
        )
    if operation.operator in ("FloorDiv", "Mod", "Pow"):
        right = operation.operands[1]
        return right.is_tensor and not (right.dtypes and right.dtypes <= catalog.FLOATS)
    return False


def _may_count_from_an_open_end(operation: facts.Operation) -> bool:
    if operation.operator != "Subscript" or not isinstance(operation.node, ast.Subscript):
        return False
    tensor, index = operation.operands
    if not tensor.may_be(Kind.TENSOR) or not tensor.dynamic:
        return False
    written = operation.node.slice
    if bounds.is_filled_part(
        operation.module, written.elts[-1] if isinstance(written, ast.Tuple) else written
    ):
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
    return Outcome.OPENS_RANK not in plan.outcomes or _all_callers_ran(plan.region)


_STEP = """
    {first}

    def step(x):
        return tf.reduce_sum(tf.tanh({operand}) * 2.0)

    print(step(tf.ones(3)).shape)
"""
LEVER = Lever(
    name="xla",
    summary="`jit_compile=True`, unless a seeded draw, a NaN, an assertion or a bad index could come out otherwise",
    examples=Examples(
        fires=(
            _STEP.format(first="", operand="x"),
            _STEP.format(first="", operand="x + tf.random.normal([3])"),
            _STEP.format(first="", operand="x - tf.reduce_max(x)"),
            _STEP.format(first="rows = tf.constant([0, 2])", operand="tf.gather(x, rows)"),
            _STEP.format(first="rows = tf.constant([0, 2])", operand="tf.gather(tf.exp(x), rows)"),
            _STEP.format(
                first="net = tf.keras.Sequential([tf.keras.layers.Embedding(4, 2)])", operand="net(x)"
            ),
        ),
        quiet=(
            _STEP.format(first="", operand="tf.strings.to_number(tf.strings.as_string(x))"),
            _STEP.format(first="", operand="x + tf.random.stateless_normal([3], [1, 2])"),
            _STEP.format(first="", operand="tf.sort(x)"),
            _STEP.format(first="", operand="tf.debugging.check_numerics(x, 'x')"),
            _STEP.format(first="rows = tf.constant([[0], [2]])", operand="tf.gather_nd(x, rows)"),
        ),
    ),
    rank=50,
    tried=Tried.COMBINED,
    needs=Needs(compiles=True),
    aim=Aim(compiled=True),
    waived_with="lost-error",
    objection="XLA is not tried, since it could lose an error or give other numbers for",
    edits=edits,
    objections=objections,
    option=option,
    variants=variants,
    admits=admits,
)
