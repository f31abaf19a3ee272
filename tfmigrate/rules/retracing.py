"""A Python argument that keeps changing makes a new trace on each call, and some values wrongly share one."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import Loop, position
from tfmigrate.analysis.state.graphs import Maker
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.analysis.witness import new_arguments
from tfmigrate.analysis.witness.inspection import Inspection
from tfmigrate.analysis.witness.runs import Witness
from tfmigrate.boundary import conversions, trees
from tfmigrate.boundary.cores import Convert, Core, Input, Key
from tfmigrate.rewrite import loops, naming, order
from tfmigrate.rewrite.code import code, path
from tfmigrate.rules.base import Bug, Hazard, Rule
from tfmigrate.rules.tensor_loop import is_fed
from tfmigrate.semantics import catalog

_BY_VALUE = frozenset({Kind.INT, Kind.FLOAT, Kind.STR, Kind.SHAPE, Kind.RANGE})
_BY_IDENTITY = frozenset({Kind.OBJECT, Kind.FUNCTION}) | values.KERAS
_NEVER = frozenset({Kind.ITERATOR, Kind.RNG, Kind.SET, Kind.DATASET, Kind.TENSOR_ARRAY})


def find(scene: Scene) -> Iterator[Hazard]:
    """State from outside that decides when to trace again."""
    for read in scene.walk.of(facts.Read):
        value, is_local = read.value, read.owner is scene.region.scope
        if value.path and not is_local and _is_mixed(value) and scene.changer(read):
            uses = _typed_uses(scene.uses_of([read.node]))
            if any(map(_shows_the_type, uses)):
                yield Hazard(
                    read, _shared(value.path), _told_apart(value.path, value, loops.root_of(value.path))
                )


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    for given in core.inputs:
        if given.name == scene.region.scope.receiver:
            yield from _of_receiver(scene, given)
        elif not trees.is_passed_by_fields(scene, given.value):
            yield from _of_input(scene, core, given)


def _of_receiver(scene: Scene, given: Input) -> Iterator[Hazard]:
    if given.nodes and given.value.varies and given.value.only(Kind.OBJECT):
        message = f"`{given.name}` is a new object on most calls, and each would be traced again."
        yield Hazard(scene.fact_at(given.nodes[0]), message)


def _of_input(scene: Scene, core: Core, given: Input) -> Iterator[Hazard]:
    name, value = given.name, given.value
    if _may_be_unbound(scene, core, given):
        node = next(iter(given.nodes), None) or next(s for s in core.statements if name in flow.binds(s))
        message = f"`{name}` may not be set yet when it would be passed to the graph."
        yield Hazard(scene.fact_at(node), message, last_resort=True)
    elif value.may_be(Kind.VIEW) and value.only(values.CONTAINERS) and not value.may_be(Kind.DICT):
        yield Hazard(scene.fact_at(given.nodes[0]), "", Convert(name, code("list({value})")))
    elif value.holds(_NEVER, Kind.VIEW):
        yield from (
            Hazard(read, f"`{name}` cannot be an argument of a tf.function.")
            for read in conversions.python_reads(scene, core, given)
        )
    elif _keeps_changing(scene, value) or _is_a_new_metric(scene, given):
        yield from _fitted(
            scene, core, given, f"`{name}` keeps changing, and each new value would be traced again."
        )
    elif _is_unsteady_number(core, given) and (repair := conversions.as_tensor(scene, core, given)):
        yield Hazard(scene.fact_at(given.nodes[0]), "", repair, optional=True)
    elif _shares_traces(scene, core, given):
        yield Hazard(scene.fact_at(given.nodes[0]), _shared(name), _told_apart(name, value))


def _is_a_new_metric(scene: Scene, given: Input) -> bool:
    """One that the function around the loop makes on each of its calls."""
    region = scene.region
    bindings = region.scope.bindings.get(given.name, ())
    is_local = region.scope.kind == "function" and not all(
        isinstance(binding, ast.arg) for binding in bindings
    )
    return bool(region.loop) and is_local and given.value.only(Kind.METRIC) and region.is_host_repeated


def _is_unsteady_number(core: Core, given: Input) -> bool:
    """The workload showed few values, but the code can change it, or what it was computed from."""
    value = given.value
    if value.only(values.NUMBERS) and not value.only(Kind.BOOL) and not core.unsteady.isdisjoint(given.nodes):
        return True
    is_float = value.holds(Kind.FLOAT) and all(leaf.only(values.NUMBERS) for leaf in value.leaves())
    return is_float and not core.unsteady.isdisjoint({*given.nodes, *value.origins})


def _shared(name: str) -> str:
    return f"`{name}` can be 1, 1.0 or True, and these would share one trace."


def _fitted(scene: Scene, core: Core, given: Input, message: str) -> Iterator[Hazard]:
    if convert := conversions.as_tensor(scene, core, given):
        yield Hazard(scene.fact_at(given.nodes[0]), message, convert)
    else:
        yield from (Hazard(read, message) for read in conversions.python_reads(scene, core, given))


def _keeps_changing(scene: Scene, value: Value) -> bool:
    for leaf in value.leaves():
        varies = leaf.varies or value.varies
        if (
            leaf.may_be(_BY_VALUE)
            and not leaf.is_constant
            and (leaf.dynamic or (varies and not leaf.may_be(values.TENSORS)))
        ):
            return True
        if leaf.may_be(_BY_IDENTITY) and ((varies and not leaf.may_be(Kind.LAYER)) or leaf.fresh):
            return True
    return False


def _shares_traces(scene: Scene, core: Core, given: Input) -> bool:
    return _is_mixed(given.value) and any(
        map(_shows_the_type, _typed_uses(conversions.uses(scene, core, given)))
    )


def _is_mixed(value: Value) -> bool:
    return any(len(leaf.kinds & values.NUMBERS) > 1 for leaf in value.leaves())


def _typed_uses(uses: list[facts.Use]) -> list[facts.Use]:
    """An operand takes the dtype of the tensor that it meets, but one of whole numbers refuses a float."""
    return [use for use in uses if use.role not in ("test", "shape") and not _meets_floats(use)]


def _meets_floats(use: facts.Use) -> bool:
    dtypes = use.partner.dtypes if use.role == "operand" and use.partner else frozenset()
    return bool(dtypes) and dtypes <= catalog.FLOATS


def _shows_the_type(use: facts.Use) -> bool:
    """Arithmetic and comparisons do not, though what becomes of their results may."""
    match use.module.parent(use.node):
        case ast.Compare(_, [ast.Is() | ast.IsNot()], [other]):
            return getattr(other, "value", use) is not None
        case ast.BinOp() | ast.Compare() | ast.AugAssign():
            return use.role in ("data", "format", "operand") or use.value.staged
    return True


def _told_apart(expression: str, value: Value, root: str = "") -> Key:
    pattern = "tf.nest.map_structure(type, {value})" if value.may_be(values.CONTAINERS) else "type({value})"
    name = naming.snake(expression.removeprefix("self."))
    return Key(f"{name}_type", code(pattern, value=path(expression)), root)


def _may_be_unbound(scene: Scene, core: Core, given: Input) -> bool:
    module, name = scene.module, given.name
    if name not in scene.region.scope.bindings or name in flow.bound_before(module, core.statements[0]):
        return False
    first_user = next(
        (s for s in core.statements if name in flow.reads(s) | flow.binds(s)), core.statements[0]
    )
    if name in flow.bound_before(module, first_user):
        return False
    homes = [(node, next(s for s in core.statements if module.contains(s, node))) for node in given.nodes]
    first_store = next((s for s in core.statements if name in flow.binds(s)), core.statements[-1])
    return all(
        order.is_conditional(module, node, s) or position(s) > position(first_store) for node, s in homes
    )


def bugs(case: Inspection) -> Iterator[Bug]:
    graph = case.graph
    if graph.maker not in (Maker.FUNCTION, Maker.WRAPPER) or graph.has_signature:
        return
    # A graph that runs a whole epoch can repay a trace of its own.
    has_a_loop = any(
        isinstance(loop.node, Loop) and is_fed(loop) or loop.is_staged
        for loop in case.walk.of(facts.Iteration)
    )
    for new in new_arguments.of(case.runs):
        module = new.module
        fact = facts.Syntax(
            new.argument, module.scope_of(new.argument), module.statement(new.argument), (), (), False, False
        )
        message = f"{fact.code} is another Python value in each pass of {module.place(new.loop)}, and each is traced again."
        witness = Witness((module, new.loop), frozenset({module.path}))
        yield Bug(fact, message, witness if new.is_never_reused and not has_a_loop else None)


RULE = Rule(
    name="retracing",
    summary="Changing Python arguments trace again on every call",
    reason="`tf.function` makes a graph for each Python number, string or object that it is given, and lets 1, 1.0 and "
    "True share one, so a number of several types is passed along with its type. A changing number is passed as a "
    "tensor of the dtype that it meets. Python arithmetic on it stays outside, where it keeps its precision.",
    advice="Pass tensors, and compute whatever needs the Python value in the caller.",
    example="""
        def step(x, number):
            rate = 1 / (1 + number)
            return tf.reduce_sum(tf.tanh(x * rate))

        for number in range(20):
            print(f"{step(tf.ones(3), number):.4f}")
    """,
    harmless="""
        def step(x, rate):
            return tf.reduce_sum(tf.tanh(x * rate))

        for number in range(20):
            step(tf.ones(3), tf.constant(1 / (1 + number)))
    """,
    find=find,
    at_boundary=at_boundary,
    bugs=bugs,
)
