"""The numbers that a chunk's passes hand to and take from its graph, where one conversion can serve them all."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.project import call_of
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.levers.chunks.passes import Passes

_NUMPY_NUMBERS = ("float32", "float64", "int32", "int64", "bool")


@dataclass(frozen=True)
class Wrapping:
    """`name = tf.constant(number, dtype)`."""

    statement: ast.stmt
    number: str
    dtype: ast.expr


def wrapping(scene: Scene, loop: ast.For, passes: Passes, name: str) -> Wrapping | None:
    """The statement that makes an input of a Python float, if only the graph reads that input."""
    python = [*passes.before, *passes.updates, *passes.after]
    if any(name in flow.reads(statement) for statement in python) or name in flow.live_after(
        scene.module, loop
    ):
        return None
    if any(scene.found(facts.Write, passes.before)):
        return None
    match [statement for statement in python if name in flow.binds(statement)]:
        case [
            ast.Assign([ast.Name()], ast.Call(function, [ast.Name(number) as given, dtype], [])) as statement
        ]:
            is_constant = scene.project.resolve(scene.module, function) == "tensorflow.constant"
            is_steady = number not in flow.binds(*passes.before) and flow.reads(dtype).isdisjoint(
                flow.binds(loop)
            )
            if is_constant and is_steady and scene.value(given).only(Kind.FLOAT):
                return Wrapping(statement, number, dtype)
    return None


def unwrappings(scene: Scene, loop: ast.For, passes: Passes, name: str) -> list[ast.AST] | None:
    """The `.numpy()` calls on a result, if it is a scalar for which a NumPy one would do everywhere."""
    value, module = passes.collected[name], scene.module
    is_number = value.only(Kind.TENSOR) and value.ranks == {0} and value.dtype in _NUMPY_NUMBERS
    if not is_number or name in passes.carried or name in flow.live_after(module, loop):
        return None
    decided = set(ast.walk(passes.stop.statement.test)) if passes.stop else set()
    nodes = (node for statement in passes.after for node in ast.walk(statement) if node not in decided)
    calls: list[ast.AST] = []
    for node in (node for node in nodes if isinstance(node, ast.Name) and node.id == name):
        match parent := module.parent(node):
            case ast.Attribute(_, "numpy") if parent and (call := call_of(module, parent)):
                calls.append(call)
            case ast.Call(ast.Name("float" | "int") as function, [_], []):
                if scene.project.resolve(module, function) != f"builtins.{function.id}":
                    return None
            case ast.FormattedValue(_, -1, ast.JoinedStr([ast.Constant()])):
                pass
            case _:
                return None
    return calls
