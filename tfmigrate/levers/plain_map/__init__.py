"""A function of plain ops needs no `tf.py_function` or `tf.numpy_function`, and `Dataset.map` then runs no Python."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Loop, last_word, position
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import footprint, graphs
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Aim, Scene, Setting
from tfmigrate.analysis.witness import writes
from tfmigrate.levers.base import Examples, Lever, Search, Sequel
from tfmigrate.levers.plain_map import arrays
from tfmigrate.rewrite import apply
from tfmigrate.rewrite.code import call
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rewrite.plans import Plan

_WRAPPERS = ("tensorflow.py_function", "tensorflow.numpy_function")
_OF_ARRAYS = "numpy_function"
_PARAMETERS = ("func", "inp", "Tout")
_FEWEST_RUNS = 3
_LEAST_GAIN = 1.1


def sequels(search: Search, step: Plan) -> Iterator[Sequel]:
    function = search.region
    if function.loop or not function.graph_decorator or step.draws or step.needs.compiles:
        return
    if plan := _unwrapped(function, search.setting):
        yield Sequel(plan, function.project, plan.region.key, 1, _LEAST_GAIN)


def for_project(analysis: Analysis, targets: Sequence[str], setting: Setting) -> Iterator[Plan]:
    """A function of NumPy alone runs no op, and so is no region. It is written in ops first."""
    project = analysis.project
    for module in (project.modules[path] for path in targets if _OF_ARRAYS in project.modules[path].text):
        calls = [node for home, node in project.calls_to(module, _WRAPPERS[1]) if home is module]
        given = (_arguments(node).get("func") for node in calls)
        for scope in dict.fromkeys(graphs.function_given(project, module, own) for own in given if own):
            function = scope and Region(analysis, scope)
            if function and function.module.path in targets and (plan := _in_ops(function, setting)):
                yield plan


def _in_ops(function: Region, setting: Setting) -> Plan | None:
    """Its one use is the wrapper, so no other caller comes to get a tensor."""
    analysis, scope = function.analysis, function.scope
    if scope.decorators or len(analysis.project.references(scope)) != 1:
        return None
    edit = arrays.as_tensors(Scene.of(function, setting))
    if not edit:
        return None
    plan = _unwrapped(function, setting, edit)
    return plan and replace(plan, covered=frozenset({function.key}))


def _unwrapped(function: Region, setting: Setting, edit: Edit | None = None) -> Plan | None:
    """For the region that waits for the dataset. `edit` is what makes the function one of ops."""
    wrapped = [own for own in _wrappers(function) if _gives(function, *own, is_translated=bool(edit))]
    consumer = max(
        _consumers(function) if wrapped else (), key=lambda own: own.activity.seconds, default=None
    )
    if consumer is None or not _can_be_traced_early(function, setting, [own[:2] for own in wrapped]):
        return None
    draft = Draft(function.module, [*edit.changes] if edit else [])
    for module, node, given in wrapped:
        inputs, host = getattr(given["inp"], "elts", ()), module.scope_of(node)
        passes_all = [own.id for own in inputs] == [own.arg for own in host.parameters]
        if passes_all and getattr(host.node, "body", None) is node and not function.graph_decorator:
            draft.in_module(module).replace(host.node, given["func"])
        else:
            draft.in_module(module).replace(node, call(given["func"], inputs))
    names = frozenset({LEVER.name})
    edited = apply.applied(function.project, draft.edit().changes).project
    labels = [*([edit.label] if edit else []), f"took off tf.{last_word(wrapped[0][1].func)}"]
    return Plan(consumer, edited, labels=tuple(labels), levers=names, pulled=names, coverage=1.0)


def _arguments(wrapper: ast.Call) -> dict[str, ast.expr]:
    return dict(zip(_PARAMETERS, wrapper.args, strict=False)) | {
        str(own.arg): own.value for own in wrapper.keywords
    }


def _wrappers(function: Region) -> Iterator[tuple[Module, ast.Call, dict[str, ast.expr]]]:
    """Those that stand in what a dataset maps, and take that function's own tensors."""
    project = function.project
    for module, node in project.calls_to(function.module, *_WRAPPERS):
        given = _arguments(node)
        if (
            not given.keys() >= set(_PARAMETERS)
            or graphs.function_given(project, module, given["func"]) is not function.scope
        ):
            continue
        host = module.scope_of(node)
        is_mapped = any(graph.function is host for graph in graphs.mapped(function.analysis, module))
        is_named = isinstance(given["func"], ast.Name | ast.Attribute)
        if is_mapped and is_named and _are_elements(host, given["inp"]):
            yield module, node, given


def _are_elements(host: Scope, inputs: ast.expr) -> bool:
    """Anything else would be made a tensor by the wrapper alone."""
    own = {parameter.arg for parameter in host.parameters if len(host.bindings[parameter.arg]) == 1} - {
        host.receiver
    }
    return isinstance(inputs, ast.List | ast.Tuple) and all(
        getattr(part, "id", None) in own for part in inputs.elts
    )


def _gives(
    function: Region, module: Module, node: ast.Call, given: dict[str, ast.expr], is_translated: bool
) -> bool:
    """The wrapper gives a list where the function may give a tuple, which is the same to a dataset and to unpacking."""
    dtypes, kind = given["Tout"], Kind.ARRAY if is_translated else Kind.TENSOR
    results = [
        fact.value
        for fact in function.walk.of(facts.Syntax)
        if isinstance(fact.node, ast.Return) and not fact.via
    ]
    if not results or not isinstance(dtypes, ast.List | ast.Tuple):
        return bool(results) and all(own and own.only(kind) and not own.forms for own in results)
    parent = module.parent(node)
    is_taken_apart = isinstance(parent, ast.Return | ast.Lambda) or (
        isinstance(parent, ast.Assign) and isinstance(parent.targets[0], ast.Tuple | ast.List)
    )
    return is_taken_apart and all(
        own
        and own.items
        and len(own.items) == len(dtypes.elts)
        and all(part.only(kind) for part in own.items)
        for own in results
    )


def _can_be_traced_early(function: Region, setting: Setting, wrappers: list[tuple[Module, ast.Call]]) -> bool:
    """`map` traces it at once, and for whatever sizes the dataset does not know."""
    scene = Scene.of(function, replace(setting, aim=Aim(open_shapes=True)))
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
    functions = {function.scope, *(enter.function for enter in walk.of(facts.Enter))}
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
    summary="A dataset calls a function of plain ops without tf.py_function or tf.numpy_function",
    examples=Examples(
        fires=(_EXAMPLE.format(result="tf.tanh(row - tf.reduce_mean(row)) * 2.0"),),
        quiet=(_EXAMPLE.format(result="tf.tanh(row - tf.reduce_mean(row)) / row.shape[0]"),),
    ),
    rank=90,
    sequels=sequels,
    for_project=for_project,
)
