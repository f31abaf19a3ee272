"""A graph may make variables only on its first trace, and then keeps them."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, handed, values
from tfmigrate.analysis.interpreter.handed import Role
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import exposure, layers, lifetime, presence
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import outside
from tfmigrate.boundary.cores import Core
from tfmigrate.rewrite import code as templates
from tfmigrate.rewrite import loops, watching
from tfmigrate.rewrite.code import Part, Text, code
from tfmigrate.rewrite.edit import EagerWhen
from tfmigrate.rules.base import Hazard, Rule
from tfmigrate.semantics import catalog
from tfmigrate.semantics.model import Ambient

_BUILDS = ("()", ".apply_gradients", ".apply", ".minimize")
_WHY = "This call makes variables, which only a first trace may do."


def find(scene: Scene) -> Iterator[Hazard]:
    for call in scene.walk.calls("create"):
        message = f"{call.code} makes new state on each call, and a graph would make it only once."
        yield Hazard(call, message, watching.in_place_of_variable(scene, call))


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    """Keras builds a layer or an optimizer on its first use, which has to fall in the first trace or in none."""
    calls = list(scene.found(facts.Call, core.statements))
    yield from _of_the_global_generator(scene, core, calls)
    for call in calls:
        if call.receiver is None or not _may_build(scene, call, call.receiver):
            continue
        outers = (outer for outer in calls if outer.name == "()" and outer.node in call.via)
        if _is_picked(scene, core, call):
            yield _eager_for_a_new_pick(scene, core, call)
        elif not any(_tests(outer) == _tests(call) and _is_layer(outer) for outer in outers):
            yield from _in_call(scene, core, call, call.receiver, calls)
        elif _is_repeated_by_choice(scene, core, call):
            yield from _eager_until_built(scene, core, call, [])
        # Any other is built with the layer that calls it.


def _of_the_global_generator(scene: Scene, core: Core, calls: list[facts.Call]) -> Iterator[Hazard]:
    """`keras.random` makes it on the first draw that has no seed, and nothing public says whether it has."""
    draws = [call for call in calls if Ambient.KERAS_SEED in call.model.reads and not _has_a_seed(call)]
    late = [call for call in draws if not call.staged and _choosers(scene, core, call)]
    if all(map(_tests, draws)):
        yield from (Hazard(call, _message(call)) for call in late)


def _has_a_seed(call: facts.Call) -> bool:
    return any(key in call.model.seed and not value.may_be(Kind.NONE) for key, value in call.by_key.items())


def _own_tests(scene: Scene, core: Core, call: facts.Call) -> list[ast.expr]:
    return [test for test in _tests(call) if any(scene.module.contains(s, test) for s in core.statements)]


def _traced_tests(scene: Scene, core: Core, call: facts.Call) -> list[ast.expr]:
    """A test of the shell's decides whether the graph runs at all, and not what a trace of it holds."""
    module, own = scene.module, _own_tests(scene, core, call)
    here = {test for test in _tests(call) if test in module.index.homes}
    of_shell = {test for test in here if module.scope_of(test).host is scene.region.scope and test not in own}
    return [test for test in _tests(call) if test not in of_shell]


def _choosers(scene: Scene, core: Core, call: facts.Call) -> list[ast.expr]:
    own, tests = _own_tests(scene, core, call), _traced_tests(scene, core, call)
    return [test for test in tests if _may_differ_by_trace(scene, core, test, test in own)]


def _is_layer(call: facts.Call) -> bool:
    return bool(call.receiver and call.receiver.only(Kind.LAYER))


def _may_build(scene: Scene, call: facts.Call, receiver: Value) -> bool:
    if receiver.may_be(Kind.OPTIMIZER, Kind.LAYER):
        return call.name in _BUILDS and not layers.has_no_weights(receiver) and not receiver.fresh
    if not receiver.may_be(Kind.METRIC) or call.name not in ("()", ".update_state"):
        return False
    parts = layers.parts(scene.region.analysis, call)
    return any(part.name.rpartition(".")[2] in catalog.LAZY_METRICS for part in parts)


def _in_call(
    scene: Scene, core: Core, call: facts.Call, receiver: Value, calls: list[facts.Call]
) -> Iterator[Hazard]:
    tests, path = _traced_tests(scene, core, call), receiver.path
    own, choosers = _own_tests(scene, core, call), _choosers(scene, core, call)
    is_chosen = bool(choosers) and not _is_built_anyway(call, path, calls)
    if is_chosen and call.staged:
        return
    is_optimizer = receiver.only(Kind.OPTIMIZER)
    is_named = path and loops.root_of(path) not in core.rebound_before and not receiver.may_be(Kind.METRIC)
    may_come_late = is_chosen or (is_optimizer and len(tests) > len(own))
    must_wait = _may_be_another(scene, core, call) or _has_eager_initializer(scene, call)
    if not (may_come_late or must_wait or (is_named and _is_repeated_by_choice(scene, core, call))):
        return
    # Waiting eagerly until it is built suits an optimizer, but a layer on one branch may never be, or not be there.
    needs_its_tests = (is_chosen and not is_optimizer) or bool(presence.gaps(scene, path))
    conditions = outside.conditions(scene, core, call) if needs_its_tests else []
    if is_named and conditions is not None:
        if is_chosen or not _is_inner(scene, core, str(path)):
            yield from _eager_until_built(scene, core, call, conditions)
    elif is_chosen and choosers[0] in own:
        yield Hazard(scene.fact_at(scene.module.statement(choosers[0])), _message(call))
    elif is_chosen or is_named or not call.via:
        yield Hazard(call, _message(call))


def _message(call: facts.Call) -> str:
    return f"{call.code} may have to make its variables on a later trace, which tf.function refuses."


def _is_inner(scene: Scene, core: Core, path: str) -> bool:
    return any(other.path and path.startswith(f"{other.path}.") for other in _models_called(scene, core))


def _eager_until_built(
    scene: Scene, core: Core, call: facts.Call, conditions: list[Part]
) -> Iterator[Hazard]:
    path = call.receiver and call.receiver.path
    if path and loops.root_of(path) not in core.rebound_before:
        is_new = outside.all_of([*conditions, _is_unbuilt(scene, call, templates.path(path))])
        yield Hazard(call, _message(call), EagerWhen(is_new, _WHY))


def _is_picked(scene: Scene, core: Core, call: facts.Call) -> bool:
    """A number, a name or a flag that may differ from one trace to the next says which object it is."""
    assert call.receiver
    return not call.receiver.path and not call.staged and _is_decided_by_a_key(scene, core, call.receiver)


def _is_decided_by_a_key(scene: Scene, core: Core, value: Value) -> bool:
    keys = (scene.value(node) for node in value.origins & _varying(core))
    return any(key.only(values.NUMBERS, Kind.STR, Kind.NONE) and not key.is_tensor for key in keys)


def _eager_for_a_new_pick(scene: Scene, core: Core, call: facts.Call) -> Hazard:
    assert call.receiver
    function = getattr(call.node, "func", None)
    holder = function if call.name == "()" else getattr(function, "value", None)
    picked = holder and outside.expression(scene, core, call, holder)
    conditions = outside.conditions(scene, core, call)
    if picked is None or conditions is None or call.receiver.may_be(Kind.METRIC):
        return Hazard(call, _message(call))
    is_new = outside.all_of([*conditions, _is_unbuilt(scene, call, picked)])
    return Hazard(call, _message(call), EagerWhen(is_new, _WHY))


def _is_repeated_by_choice(scene: Scene, core: Core, call: facts.Call) -> bool:
    """It stands in a loop whose count may be zero in the first trace."""
    repeats = (guard.node for guard in call.guards if isinstance(guard.node, ast.For) and not guard.staged)
    return not _tests(call) and any(_is_decided_by_a_key(scene, core, scene.value(n.iter)) for n in repeats)


def _has_eager_initializer(scene: Scene, call: facts.Call) -> bool:
    """One of the project's own, which would fail or draw other numbers in a trace."""
    analysis = scene.region.analysis
    if not analysis.observations or not _is_layer(call):
        return False
    for scope in filter(
        None, map(scene.project.scope, handed.code(analysis, scene.module, Role.INITIALIZER))
    ):
        function = scene.project.method(scope, "__call__") if scope.kind == "class" else scope
        walk = function and analysis.walk_function(function)
        if walk and (any(walk.calls("draw", "leave", "eager", "unknown")) or any(walk.of(facts.Branch))):
            return True
    return False


def _may_differ_by_trace(scene: Scene, core: Core, test: ast.expr, is_own: bool) -> bool:
    """It depends on an argument of the graph, or on Python state that the graph is traced again for."""
    inputs = [given for given in core.inputs if given.name != scene.region.scope.receiver]
    if is_own and any(given.name in flow.reads(test) for given in inputs):
        return True
    value = scene.value(test)
    if value.is_tensor:
        return False
    return not _varying(core).isdisjoint(value.origins) or (bool(inputs) and _counts_rows(scene, test))


def _varying(core: Core) -> set[ast.AST]:
    plain = [given for given in core.inputs if given.value.only(values.NUMBERS, Kind.STR, Kind.NONE)]
    return core.unsteady.union(*(given.nodes for given in plain))


def _counts_rows(scene: Scene, test: ast.expr) -> bool:
    """Any other size has to stay the same for a layer that is built."""
    for part in ast.walk(test):
        match part:
            case ast.Subscript(ast.Attribute(rows, "shape"), ast.Constant(0)) | ast.Call(
                ast.Name("len"), [rows]
            ):
                if scene.value(rows).only(Kind.TENSOR):
                    return True
    return False


def _is_built_anyway(call: facts.Call, path: str | None, calls: list[facts.Call]) -> bool:
    same = (
        other for other in calls if other.receiver and other.receiver.path == path and other.name == call.name
    )
    return path is not None and not all(map(_tests, same))


def _is_unbuilt(scene: Scene, call: facts.Call, receiver: Part) -> Part:
    # Where a layer is called, another caller may pass a plain function.
    if call.name == "()":
        return code("not getattr({layer}, {built}, True)", layer=receiver, built=Text("built"))
    # One of Keras 2 has only its count of steps until it is built.
    if scene.region.analysis.observations.has_keras_2_optimizer:
        return code("len({optimizer}.variables()) < 2", optimizer=receiver)
    return code("not {optimizer}.built", optimizer=receiver)


def _tests(call: facts.Call) -> list[ast.expr]:
    choices = (guard.node for guard in call.guards)
    return [
        node.values[0] if isinstance(node, ast.BoolOp) else node.test
        for node in choices
        if isinstance(node, ast.If | ast.IfExp | ast.BoolOp)
    ]


def _models_called(scene: Scene, core: Core) -> list[Value]:
    return [
        call.receiver
        for call in scene.found(facts.Call, core.statements)
        if call.name == "()" and call.receiver
    ]


def _may_be_another(scene: Scene, core: Core, call: facts.Call) -> bool:
    assert call.receiver
    origins = call.receiver.origins
    if call.receiver.fresh or not core.unsteady.isdisjoint(origins):
        return True
    analysis, scope = scene.region.analysis, scene.region.scope
    # Each object has its own copy of a method's graph, but not of one that stands outside the class.
    own = None if exposure.is_class_exported(scene.region) else scope.receiver
    # A library's user may train a second model, and its optimizer then arrives unbuilt.
    is_open = call.receiver.only(Kind.OPTIMIZER) and lifetime.is_public(analysis, scope)
    return any(
        given.value.distinct > 1
        or (is_open and any(given.name == parameter.arg for parameter in scope.parameters))
        or not lifetime.is_one_object(analysis, scene.module, given.nodes[0])
        for given in core.inputs
        if given.name != own and not origins.isdisjoint(given.nodes)
    )


RULE = Rule(
    name="variable-inside",
    summary="Variables can be made only on the first trace",
    reason="A variable, layer or metric made inside a function is made before the graph and passed in. One that is only "
    "made for a tape to watch becomes a watched tensor. Where a step can "
    "meet a second model, head or optimizer that Keras has not built yet, that one call runs eagerly and builds it.",
    advice="Make and build variables, layers and optimizers before the step.",
    example="""
        def step(x):
            total = tf.Variable(0.0)
            total.assign_add(tf.reduce_sum(tf.tanh(x)))
            return total * 2.0

        for _ in range(3):
            print(f"{step(tf.ones(3)):.4f}")
    """,
    harmless="""
        total = tf.Variable(0.0)

        def step(x):
            total.assign_add(tf.reduce_sum(tf.tanh(x)))
            return total * 2.0

        step(tf.ones(3))
    """,
    find=find,
    at_boundary=at_boundary,
)
