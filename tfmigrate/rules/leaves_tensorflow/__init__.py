"""While tracing, a tensor has no value to give to NumPy or Python."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import rolling
from tfmigrate.rewrite.code import attribute
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rules.base import Hazard, Note, Rule
from tfmigrate.rules.leaves_tensorflow import plain_twins, twins

_NEED_THE_VALUE = {f"builtins.{name}" for name in "float int bool round range divmod slice".split()}  # noqa: SIM905
_NEED_EVERY_VALUE = {f"builtins.{name}" for name in ("any", "all", "sorted", "set", "frozenset")}
_SYMBOL_IN_AN_ERROR = Note(
    "The message of a `tf.debugging` assertion names a tensor, where it gave its value."
)


def find(scene: Scene) -> Iterator[Hazard]:
    for fact in scene.walk.facts:
        if isinstance(fact, facts.Call):
            yield from _in_call(scene, fact)
        elif isinstance(fact, facts.Use) and fact.role == "format" and fact.value.has_tensor:
            if _words_an_assertion(scene, fact):
                yield Hazard(fact, "", _SYMBOL_IN_AN_ERROR)
                continue
            formatter = replace(fact, node=fact.module.parent(fact.node) or fact.node)
            yield Hazard(
                formatter, f"{fact.code} would be formatted as a symbol, and not as its value.", moves=True
            )
        elif isinstance(fact, facts.Operation) and _looks_up_by_tensor(fact):
            yield Hazard(fact, f"{fact.code} looks a tensor up in a Python container.", moves=True)


def _words_an_assertion(scene: Scene, use: facts.Use) -> bool:
    """Any tensor can be formatted without a specification, and the text shows only if the assertion fails."""
    module, parent = use.module, use.module.parent(use.node)
    if not isinstance(parent, ast.FormattedValue) or parent.format_spec:
        return False
    outer = next(
        (own for own in module.ancestors(parent) if not isinstance(own, ast.JoinedStr | ast.keyword)), None
    )
    name = scene.project.resolve(module, outer.func) if isinstance(outer, ast.Call) else None
    return (name or "").startswith("tensorflow.debugging.assert_")


def _in_call(scene: Scene, call: facts.Call) -> Iterator[Hazard]:
    if _needs_a_value(call):
        message = f"{call.code} needs a tensor's value, which a graph does not have yet."
        repair = _as_graph_loop(scene, call) or plain_twins.of(scene, call) or _round_trip(scene, call)
        yield Hazard(call, message, repair, moves=True)
    elif call.name == "tensorflow.constant" and call.args and call.args[0].has_tensor:
        yield Hazard(call, f"{call.code} needs a tensor's value.", _as_conversion(call))


def _needs_a_value(call: facts.Call) -> bool:
    if call.effect == "leave":
        return True
    if call.name in _NEED_THE_VALUE:
        return not call.result.staged and any(value.is_tensor for value in call.arguments)
    if call.name in _NEED_EVERY_VALUE or _is_python_method(call):
        return any(value.has_tensor for value in call.arguments)
    return False


def _is_python_method(call: facts.Call) -> bool:
    """One that looks at the values of its arguments."""
    if call.effect != "pure" or not call.receiver:
        return False
    return call.receiver.may_be(Kind.ARRAY) or call.name in (".index", ".count")


def _looks_up_by_tensor(operation: facts.Operation) -> bool:
    if operation.operator == "Subscript":
        base, index = operation.operands
        return index.has_tensor and base.may_be(values.CONTAINERS, Kind.ARRAY, Kind.STR, Kind.SHAPE)
    if operation.operator in ("In", "NotIn"):
        return operation.operands[0].has_tensor or operation.operands[1].is_tensor
    return False


def _as_conversion(call: facts.Call) -> Edit | None:
    node = call.node
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute) or len(call.arguments) > 1:
        return None
    new = attribute(node.func.value, "convert_to_tensor")
    return Draft(call.module).replace(node.func, new).edit("tf.constant -> tf.convert_to_tensor")


def _as_graph_loop(scene: Scene, call: facts.Call) -> Edit | None:
    """Of `for t in range(steps)` under a tape or in a callee, where no shell could count the steps."""
    loops = (loop for loop in scene.walk.of(facts.Iteration) if getattr(loop.node, "iter", None) is call.node)
    loop = next(loops, None) if call.name == "builtins.range" and (call.via or call.taped) else None
    return loop and rolling.into_graph(scene, loop) or None


def _round_trip(scene: Scene, call: facts.Call) -> Edit | None:
    """Only where the shell could not do the NumPy work between two graphs, which leaves the code as it was."""
    is_apart = not call.via and scene.home(call.node) is scene.module.statement(call.node)
    return None if is_apart or not isinstance(call.node, ast.Call) else twins.round_trip(scene, call)


RULE = Rule(
    name="leaves-tensorflow",
    summary=".numpy(), float() and NumPy calls need a value",
    reason="A tensor in a graph has no value until the graph runs. A simple NumPy call whose result goes back into tensor "
    "ops becomes its TensorFlow twin, with the same dtype and no gradient. `float(t)` has 64 bits, "
    "and `np.max` of nothing still raises. "
    "Anything else runs in Python after the graph that computes its input, or as a callback if the graph needs its result.",
    advice="Use the TensorFlow op, or convert the result in the caller.",
    example="""
        def step(x):
            return float(tf.reduce_mean(tf.square(x - 0.5)))

        for _ in range(3):
            print(step(tf.ones(3)))
    """,
    harmless="""
        def step(x):
            return tf.reduce_mean(tf.square(x - float(len(x))))

        print(float(step(tf.ones(3))))
    """,
    find=find,
)
