"""Type annotations for a new function, where its neighbours have them."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary.cores import Core
from tfmigrate.rewrite.code import Annotated, Part, code

_NAMES = {
    Kind.TENSOR: "tf.Tensor",
    Kind.ARRAY: "tf.Tensor",  # by the time that the graph has it
    Kind.VARIABLE: "tf.Variable",
    Kind.BOOL: "bool",
    Kind.INT: "int",
    Kind.FLOAT: "float",
    Kind.STR: "str",
    Kind.NONE: "None",
    Kind.OPTIMIZER: "tf.keras.optimizers.Optimizer",
    Kind.METRIC: "tf.keras.metrics.Metric",
    Kind.LAYER: "tf.keras.layers.Layer",
}


def are_usual(scene: Scene) -> bool:
    """On the function that the code comes from; for a script's own loop, on most of the file's."""
    scope = scene.region.scope
    functions = [scope] if scope.kind == "function" else list(scene.module.index.scopes.values())
    nodes = [function.node for function in functions if isinstance(function.node, ast.FunctionDef)]
    return 2 * sum(node.returns is not None for node in nodes) > len(nodes)


def of_parameters(scene: Scene, core: Core, names: list[str]) -> list[Part]:
    inputs = {given.name: given.value for given in core.inputs}
    parts: list[Part] = []
    for name in names:
        if name == scene.region.scope.receiver:
            parts.append(name)
        elif name in inputs:
            parts.append(Annotated(name, _of_input(scene.region.scope, core, name, inputs[name])))
        else:
            parts.append(Annotated(name, code("object")))
    return parts


def of_result(scene: Scene, core: Core) -> Part:
    if core.returns:
        own = getattr(scene.region.scope.node, "returns", None)
        returned = (
            f.value for f in scene.found(facts.Syntax, core.statements) if isinstance(f.node, ast.Return)
        )
        return own or _of(next(filter(None, returned)))
    results = [_of(scene.value_after(core.statements, name)) for name in core.outputs]
    if len(results) > 1:
        return code("tuple[{results}]", results=results)
    return results[0] if results else code("None")


def _of_input(host: Scope, core: Core, name: str, value: Value) -> Part:
    if name in core.arguments:
        usual = "dict" if value.only(Kind.DICT, Kind.OBJECT) else "list" if value.item else "tf.Tensor"
        return code(core.arguments[name].annotation or usual)
    own = next((parameter.annotation for parameter in host.parameters if parameter.arg == name), None)
    return own if own and len(host.bindings[name]) == 1 else _of(value)


def _of(value: Value) -> Part:
    if len(value.kinds) == 1 and (kind := min(value.kinds)) in _NAMES:
        return code(_NAMES[kind])
    if value.may_be(Kind.TENSOR) and value.only(Kind.TENSOR, Kind.INT, Kind.FLOAT):
        return code("tf.Tensor")
    if value.only(Kind.TUPLE) and value.items:
        return code("tuple[{items}]", items=[_of(item) for item in value.items])
    if value.only(Kind.LIST) and value.item:
        return code("list[{item}]", item=_of(value.item))
    return code("dict" if value.only(Kind.DICT) else "tuple" if value.only(Kind.TUPLE) else "object")
