"""While tracing, a tensor has no value to give to NumPy or Python."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import twins
from tfmigrate.rewrite.code import Part, attribute, code, library
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rules.base import Hazard, Rule

_NEED_THE_VALUE = {f"builtins.{name}" for name in "float int bool round range divmod slice".split()}  # noqa: SIM905
_NEED_EVERY_VALUE = {f"builtins.{name}" for name in ("any", "all", "sorted", "set", "frozenset")}
# NumPy functions whose TensorFlow twin gives the same on one float tensor.
_TWINS = {
    **{name: name for name in ("abs", "sqrt", "exp", "square", "tanh", "sin", "cos", "sign", "floor")},
    **{name: f"reduce_{name}" for name in ("sum", "mean", "max", "min", "prod")},
    "log": "math.log",
    "std": "math.reduce_std",
    "var": "math.reduce_variance",
    "linalg.norm": "norm",
}


def find(scene: Scene) -> Iterator[Hazard]:
    for fact in scene.walk.facts:
        if isinstance(fact, facts.Call):
            yield from _in_call(scene, fact)
        elif isinstance(fact, facts.Use) and fact.role == "format" and fact.value.has_tensor:
            formatter = replace(fact, node=fact.module.parent(fact.node) or fact.node)
            yield Hazard(formatter, f"{fact.code} would be formatted as a symbol, and not as its value.")
        elif isinstance(fact, facts.Operation) and _looks_up_by_tensor(fact):
            yield Hazard(fact, f"{fact.code} looks a tensor up in a Python container.")


def _in_call(scene: Scene, call: facts.Call) -> Iterator[Hazard]:
    if _needs_a_value(call):
        message = f"{call.code} needs a tensor's value, which a graph does not have yet."
        yield Hazard(call, message, _twin(scene, call) or _round_trip(scene, call))
    elif call.name == "tensorflow.constant" and call.args and call.args[0].has_tensor:
        yield Hazard(call, f"{call.code} needs a tensor's value.", _as_conversion(call))


def _needs_a_value(call: facts.Call) -> bool:
    if call.effect == "leave":
        return True
    if call.name in _NEED_THE_VALUE:
        return any(value.is_tensor for value in call.arguments)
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


def _twin(scene: Scene, call: facts.Call) -> Edit | None:
    """The TensorFlow form of a NumPy expression whose result only goes back into tensor ops."""
    module = call.module
    candidates = [node for node in (call.node, *module.enclosing(call.node)) if isinstance(node, ast.Call)]
    for node in reversed(candidates):
        if (new := _translated(scene, module, node)) is not None:
            is_operand = any(use.role == "operand" for use in scene.uses_of([node]))
            if is_operand and twins.may_be_taped(scene, call):
                new = code("tf.stop_gradient({value})", value=new)
            edit = Draft(module).replace(node, new).edit(f"`{module.brief(node)}` -> TensorFlow")
            return edit if _stays_among_tensors(scene, call, node) else None
    return None


def _round_trip(scene: Scene, call: facts.Call) -> Edit | None:
    """Only where the shell could not do the NumPy work between two graphs, which leaves the code as it was."""
    is_apart = not call.via and scene.home(call.node) is scene.module.statement(call.node)
    return None if is_apart or not isinstance(call.node, ast.Call) else twins.round_trip(scene, call)


def _translated(scene: Scene, module: Module, node: ast.expr) -> Part | None:
    value = scene.value(node)
    if value.only(Kind.TENSOR):
        return node if value.dtype in ("float32", "float64") else None
    if not isinstance(node, ast.Call) or any(
        keyword.arg not in ("axis", "keepdims") for keyword in node.keywords
    ):
        return None
    name = scene.project.resolve(module, node.func) or ""
    if isinstance(node.func, ast.Attribute) and not name and not node.args:
        subject, name = node.func.value, f"numpy.{node.func.attr}"
    elif len(node.args) == 1:
        subject = node.args[0]
    else:
        return None
    inner = _translated(scene, module, subject)
    if inner is None or name in ("numpy.numpy", "builtins.float"):
        return inner
    twin = _TWINS.get(name.removeprefix("numpy.")) if name.startswith("numpy.") else None
    if twin is None:
        return None
    return code("{twin}({arguments})", twin=library(twin), arguments=[inner, *node.keywords])


def _stays_among_tensors(scene: Scene, call: facts.Call, node: ast.Call) -> bool:
    dtypes = {
        d for part in ast.walk(node) if scene.value(part).only(Kind.TENSOR) for d in scene.value(part).dtypes
    }
    consumed = scene.uses_of([node])
    for use in consumed:
        compares = isinstance(use.module.parent(use.node), ast.Compare)
        if use.role == "operand" and use.partner and use.partner.dtypes == dtypes:
            continue
        # Python's floats are wider than the tensor's, so arithmetic on them is not the same.
        if not (
            use.role == "test" or compares or (use.role == "arithmetic" and not use.value.may_be(Kind.FLOAT))
        ):
            return False
    escaping = [f.value for f in scene.walk.of(facts.Write)]
    escaping += [f.value for f in scene.walk.of(facts.Syntax) if isinstance(f.node, ast.Return) and f.value]
    live = flow.live_after(scene.module, scene.region.body[-1]) if scene.region.loop else set()
    escaping += [value for name, value in scene.walk.bound.items() if name in live]
    is_only_test = all(use.role != "operand" for use in consumed)
    if is_only_test and not call.via and scene.home(node) is scene.module.statement(node):
        return False  # the shell can make this choice as it stands
    return bool(consumed) and not any(node in leaf.origins for value in escaping for leaf in value.leaves())


RULE = Rule(
    name="leaves-tensorflow",
    summary=".numpy(), float() and NumPy calls need a value",
    reason="A tensor in a graph has no value until the graph runs. A simple NumPy call whose result goes back into tensor "
    "ops becomes its TensorFlow twin, with the same dtype and no gradient. "
    "Anything else stays in Python, after the graph that computes its input.",
    advice="Use the TensorFlow op, convert the result in the caller, or wrap the NumPy code in tf.numpy_function.",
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
