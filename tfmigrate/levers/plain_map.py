"""A function that has become a graph needs no `tf.py_function` around it, and `Dataset.map` then runs no Python."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Loop, Module, Scope, last_word, position
from tfmigrate.analysis.state import footprint, graphs
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Aim, Scene
from tfmigrate.analysis.witness import writes
from tfmigrate.levers.base import Examples, Lever, Search, Sequel
from tfmigrate.rewrite import apply
from tfmigrate.rewrite.code import call
from tfmigrate.rewrite.edit import Draft
from tfmigrate.rewrite.plans import Plan

_WRAPPER = "tensorflow.py_function"
_PARAMETERS = ("func", "inp", "Tout")
_FEWEST_RUNS = 3
_LEAST_GAIN = 1.1


def sequels(search: Search, step: Plan) -> Iterator[Sequel]:
    function = search.region
    if function.loop or not function.graph_decorator or step.draws or step.needs.compiles:
        return
    wrapped = list(_wrappers(function))
    consumer = (
        max(_consumers(function), key=lambda own: own.activity.seconds, default=None) if wrapped else None
    )
    if consumer is None or not _can_be_traced_early(search, [(module, node) for module, node, _ in wrapped]):
        return
    draft = Draft(function.module)
    for module, node, given in wrapped:
        draft.in_module(module).replace(node, call(given["func"], getattr(given["inp"], "elts", ())))
    names = frozenset({LEVER.name})
    edited = apply.applied(function.project, draft.edit().changes).project
    plan = Plan(consumer, edited, labels=("took off tf.py_function",), levers=names, pulled=names)
    yield Sequel(plan, function.project, consumer.key, 1, _LEAST_GAIN)


def _wrappers(function: Region) -> Iterator[tuple[Module, ast.Call, dict[str, ast.expr]]]:
    """Those that stand in what a dataset maps, take that function's own tensors, and ask for what they get."""
    project = function.project
    for module, node in project.calls_to(function.module, _WRAPPER):
        given = dict(zip(_PARAMETERS, node.args, strict=False)) | {
            str(own.arg): own.value for own in node.keywords
        }
        if (
            not given.keys() >= set(_PARAMETERS)
            or graphs.function_given(project, module, given["func"]) is not function.scope
        ):
            continue
        host = module.scope_of(node)
        is_mapped = any(graph.function is host for graph in graphs.mapped(function.analysis, module))
        is_named = isinstance(given["func"], ast.Name | ast.Attribute)
        if (
            is_mapped
            and is_named
            and _are_elements(host, given["inp"])
            and _gives(function, given["Tout"], module, node)
        ):
            yield module, node, given


def _are_elements(host: Scope, inputs: ast.expr) -> bool:
    """Anything else would be made a tensor by the wrapper alone."""
    own = {parameter.arg for parameter in host.parameters if len(host.bindings[parameter.arg]) == 1} - {
        host.receiver
    }
    return isinstance(inputs, ast.List | ast.Tuple) and all(
        getattr(part, "id", None) in own for part in inputs.elts
    )


def _gives(function: Region, dtypes: ast.expr, module: Module, node: ast.Call) -> bool:
    """The wrapper gives a list where the function may give a tuple, which is the same to a dataset and to unpacking."""
    results = [
        fact.value
        for fact in function.walk.of(facts.Syntax)
        if isinstance(fact.node, ast.Return) and not fact.via
    ]
    if not results or not isinstance(dtypes, ast.List | ast.Tuple):
        return bool(results) and all(own and own.only(Kind.TENSOR) and not own.forms for own in results)
    parent = module.parent(node)
    is_taken_apart = isinstance(parent, ast.Return | ast.Lambda) or (
        isinstance(parent, ast.Assign) and isinstance(parent.targets[0], ast.Tuple | ast.List)
    )
    return is_taken_apart and all(
        own
        and own.items
        and len(own.items) == len(dtypes.elts)
        and all(part.only(Kind.TENSOR) for part in own.items)
        for own in results
    )


def _can_be_traced_early(search: Search, wrappers: list[tuple[Module, ast.Call]]) -> bool:
    """`map` traces it at once, and for whatever sizes the dataset does not know."""
    scene = Scene.of(search.region, replace(search.setting, aim=Aim(open_shapes=True)))
    walk = scene.walk
    asks_a_size = any(fact.operator == "StaticShape" for fact in walk.of(facts.Operation))
    has_state = any(call.receiver and call.receiver.may_be(values.KERAS) for call in walk.of(facts.Call))
    if (
        asks_a_size
        or has_state
        or any(walk.calls("print"))
        or footprint.VARIABLES in footprint.of_facts(scene, walk.facts).writes
    ):
        return False
    functions = {search.region.scope, *(enter.function for enter in walk.of(facts.Enter))}
    outer = (read for read in walk.of(facts.Read) if read.owner not in functions)
    return all(_is_set_by_then(scene, read, wrappers) for read in outer)


def _is_set_by_then(scene: Scene, read: facts.Read, wrappers: list[tuple[Module, ast.Call]]) -> bool:
    word = last_word(read.node)
    if any(writes.in_place(scene.region.analysis, read)):
        return False
    if read.owner is None:
        uses = scene.project.attributes(read.module, word, maybe_stored=True)
        stores = [module.scope_of(node).host for module, node in uses if not isinstance(node.ctx, ast.Load)]
        return all(host.name == "__init__" for host in stores) and not any(
            module.scope_of(node).host.name == "__init__" for module, node in wrappers
        )
    owner, bindings = read.owner, read.owner.bindings.get(word, ())
    if len(bindings) != 1 or scene.region.analysis.set_elsewhere(owner, word):
        return False
    # Then the function in which `map` is called cannot have run yet.
    return all(
        module is not owner.module or position(bindings[0]) < position(node) for module, node in wrappers
    )


def _consumers(function: Region) -> Iterator[Region]:
    """A model's steps, or a loop around one that goes through a dataset. Either waits for the elements."""
    analysis = function.analysis
    for key, activity in analysis.observations.activity.items():
        region = (
            Region.find(analysis, key) if not isinstance(key, str) and activity.runs >= _FEWEST_RUNS else None
        )
        if region is None or activity.is_threaded:
            continue
        if not isinstance(region.loop, Loop) or any(
            loop.over.may_be(Kind.DATASET, Kind.ITERATOR) for loop in region.walk.of(facts.Iteration)
        ):
            yield region


_EXAMPLE = """
    def step(row):
        return {result}

    data = tf.data.Dataset.from_tensor_slices(tf.ones([8, 3]))
    data = data.map(lambda row: tf.py_function(step, [row], tf.float32))
    for epoch in range(3):
        for row in data:
            print(row.numpy().sum())
"""

LEVER = Lever(
    name="plain map",
    summary="A dataset calls a converted function without tf.py_function",
    examples=Examples(
        fires=(_EXAMPLE.format(result="tf.tanh(row - tf.reduce_mean(row)) * 2.0"),),
        quiet=(_EXAMPLE.format(result="tf.tanh(row - tf.reduce_mean(row)) / row.shape[0]"),),
    ),
    rank=90,
    sequels=sequels,
)
