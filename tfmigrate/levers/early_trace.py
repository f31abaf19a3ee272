"""Trace for any number of rows before the first call. `reduce_retracing` gets there only with a second trace."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import partial

from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.state.graphs import Option
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import render, trees
from tfmigrate.boundary.cores import Core, Input, Layout
from tfmigrate.boundary.render import Rendering
from tfmigrate.levers import open_shapes
from tfmigrate.levers.base import Examples, Lever, Search
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import Comment, Part, Text, assign, attribute, call, code
from tfmigrate.rewrite.plans import Plan
from tfmigrate.rewrite.refusal import Refusal

# A trace of fewer takes well under a second.
_FEWEST_OPS = 400
_REASON = Comment("Tracing for any number of rows from the start saves a second trace.")
_SPEC = "tf.TensorSpec([None, *{x}.shape[1:]], {x}.dtype)"


def variants(search: Search) -> Iterator[Plan]:
    activity = search.region.activity
    is_open = open_shapes.LEVER.name in search.found[0].pulled
    if is_open and activity.ops >= _FEWEST_OPS * activity.runs:
        yield search.plan(*search.usual, open_shapes.LEVER, LEVER, improve=False)


def write(scene: Scene, layout: Layout, options: Sequence[Option]) -> Rendering | Refusal:
    match layout.cores:
        case [core] if not core.eager_when:
            if any(_has_rows(core, given) or _fields_with_rows(scene, given) for given in core.inputs):
                return render.render(scene, layout, options, partial(_trace_first, scene))
    return Refusal(scene.module, scene.region.node, "It is not one graph whose inputs vary in their rows.")


def _varies(value: Value) -> bool:
    """Only such a size is left open, as it would be later: a layer may need any other to build itself."""
    is_dense = value.only(Kind.TENSOR, Kind.ARRAY) and not value.forms and not value.doubtful
    return is_dense and bool(value.ranks) and 0 not in value.ranks and value.distinct > 1


def _has_rows(core: Core, given: Input) -> bool:
    return given.name not in core.arguments and _varies(given.value)


def _fields_with_rows(scene: Scene, given: Input) -> list[str]:
    if not trees.is_passed_by_fields(scene, given.value) or not given.value.only(Kind.OBJECT):
        return []
    reads = (
        read
        for read in trees.fields_read(scene, given.name)
        if _varies(read.value) and read.holder and read.holder.path == given.name
    )
    return list(dict.fromkeys(read.node.attr for read in reads if isinstance(read.node, ast.Attribute)))


def _trace_first(scene: Scene, core: Core, callee: Part, arguments: dict[str, Part]) -> list[Part]:
    body: list[Part] = [_REASON]
    specs = dict(arguments)
    for given in (given for given in core.inputs if given.name in arguments):
        spec = naming.fresh(scene, f"{given.name}_spec")
        if _has_rows(core, given):
            body.append(assign(spec, code(_SPEC, x=given.name)))
        elif fields := _fields_with_rows(scene, given):
            key = naming.fresh(scene, "field", f"{given.name}_field")
            rows = naming.fresh(scene, "rows", f"{given.name}_rows")
            entry = code("{spec}[{key}]", spec=spec, key=key)
            body.append(assign(spec, code("{fields}.copy()", fields=arguments[given.name])))
            opening = [assign(rows, entry), assign(entry, code(_SPEC, x=rows))]
            names = [Text(field) for field in fields]
            body.append(code("for {key} in [{names}]:\n    {opening}", key=key, names=names, opening=opening))
        else:
            continue
        specs[given.name] = spec
    body.append(call(attribute(callee, "get_concrete_function"), [*specs.values()]))
    return [code("if not {callee}.experimental_get_tracing_count():\n    {body}", callee=callee, body=body)]


_BATCHES = """
    def step(x):
        for _ in range({depth}):
            x = tf.tanh(x) + tf.sin(x) * tf.cos(x)
        return tf.reduce_sum(x)

    for rows in range(1, 9):
        print(f"{{step(tf.ones([rows, 2])):.4f}}")
"""
LEVER = Lever(
    name="early trace",
    summary="A large step whose inputs vary in their number of rows is traced for any number before its first call",
    examples=Examples(fires=(_BATCHES.format(depth=90),), quiet=(_BATCHES.format(depth=2),)),
    rank=45,
    write=write,
    variants=variants,
)
