"""Where the code fixes the types of a graph's inputs, one trace serves every size from the first call."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.signatures import argument_for
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.state import exposure, graphs
from tfmigrate.analysis.state.graphs import Option
from tfmigrate.analysis.state.scene import Aim, Scene
from tfmigrate.analysis.witness import exports, tensor_types
from tfmigrate.analysis.witness.tensor_types import TensorType
from tfmigrate.boundary import render
from tfmigrate.boundary.cores import Core, Input, Layout
from tfmigrate.boundary.render import Rendering
from tfmigrate.levers import open_shapes
from tfmigrate.levers.base import Examples, Lever, Search
from tfmigrate.rewrite.edit import Draft
from tfmigrate.rewrite.plans import Plan
from tfmigrate.rewrite.refusal import Refusal, refusing


def variants(search: Search) -> Iterator[Plan]:
    plainest, region = search.found[0], search.region
    if (
        plainest.shapes
        and open_shapes.LEVER.name in plainest.pulled
        and not (region.loop or graphs.of(region))
    ):
        yield search.plan(*search.usual, LEVER, improve=False)


@refusing
def write(scene: Scene, layout: Layout, options: Sequence[Option]) -> Rendering:
    region, (core, *others) = scene.region, layout.cores
    if others or core.keys or core.eager_when:
        raise Refusal(scene.module, region.node, "It is not one graph that takes only tensors.")
    is_the_function = render.takes_all(scene, layout)
    order = [parameter.arg for parameter in region.scope.parameters] if is_the_function else []
    inputs = [given for given in core.inputs if given.name != region.scope.receiver]
    inputs.sort(key=lambda given: order.index(given.name) if order else 0)
    types = [_type_of(scene, core, given) for given in inputs]
    tf = Draft(scene.module).spelling(region.node, "tensorflow")
    specs = ", ".join(f"{tf}.TensorSpec({[None] * own.rank}, {tf}.{own.dtype})" for own in types)
    options = [*options, Option("input_signature", f"[{specs}]")]
    if exposure.is_class_exported(region):
        is_saved_anyway = all(own.is_exported for own in types) and exports.saves_one_module(region)
        if not is_saved_anyway or not is_the_function:
            raise Refusal(scene.module, region.node, "Its class is exported, and would take the graph along.")
        rendering = render.decorated(scene, core, options)
    else:
        rendering = render.render(scene, layout, options)
    label = "; ".join(filter(None, [rendering.edit.label, "gave it an input_signature"]))
    return replace(rendering, edit=replace(rendering.edit, label=label))


def _type_of(scene: Scene, core: Core, given: Input) -> TensorType:
    value, scope = given.value, scene.region.scope
    node = given.nodes[0] if given.nodes else scene.region.node
    is_dense = value.only(Kind.TENSOR) and not value.forms and given.name not in core.arguments
    arguments = getattr(scope.node, "args", None)
    is_plain = arguments and not (arguments.vararg or arguments.kwarg or arguments.kwonlyargs)
    if given.nodes and is_dense and is_plain:
        fixed = tensor_types.of(scene.region.analysis, scene.module, given.nodes[0])
        fixed = fixed or next(filter(None, _of_its_takers(scene, given)), None)
        if fixed and value.dtypes == {fixed.dtype} and value.ranks == {fixed.rank}:
            return fixed
    raise Refusal(scene.module, node, "The code does not fix the dtype and rank of {code}.")


def _of_its_takers(scene: Scene, given: Input) -> Iterator[TensorType | None]:
    """The parameters to which every call hands it as it is."""
    for enter in (own for own in scene.walk.of(facts.Enter) if not own.via and not own.guards):
        for parameter in enter.function.parameters:
            if (
                isinstance(enter.node, ast.Call)
                and argument_for(enter.function, parameter, enter.node) in given.nodes[:1]
            ):
                yield tensor_types.of_parameter(scene.region.analysis, enter.function, parameter)


_HANDLER = """
    table = tf.eye(9)

    def step(ids):
        return tf.reduce_sum(tf.tanh(tf.gather(table, ids)))

    def handle(tokens{annotation}):
        return float(step(tf.constant([tokens], tf.int32)))

    for length in range(1, 9):
        print(f"{{handle(np.arange(length).tolist()):.4f}}")
"""
LEVER = Lever(
    name="signature",
    summary="An `input_signature` where inputs have many shapes, and their callers or an export fix their types",
    examples=Examples(
        fires=(_HANDLER.format(annotation=": list[int]"),), quiet=(_HANDLER.format(annotation=""),)
    ),
    rank=42,
    aim=Aim(open_shapes=True),
    goes_first=True,
    write=write,
    variants=variants,
)
