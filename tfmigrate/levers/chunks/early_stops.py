"""A loop's early stop, as in `if loss < tolerance: break`, where a graph can decide it."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import footprint, spelling
from tfmigrate.analysis.state.scene import Scene

_SIGNS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}


@dataclass(frozen=True)
class Stop:
    statement: ast.If
    result: str  # the graph's, which is compared
    is_unwrapped: bool  # and so compared as a Python float is
    sign: str
    threshold: ast.expr


def only_exit(loop: ast.For) -> ast.If | None:
    """The `if` that ends in `break`, if there is no other way out of an iteration."""
    match [statement for statement in loop.body if flow.jumps(statement)]:
        case [ast.If(_, [*_, ast.Break()], []) as statement] if len(flow.jumps(statement)) == 1:
            return statement
    return None


def of(
    scene: Scene, statement: ast.If, after: Sequence[ast.stmt], results: Mapping[str, Value]
) -> Stop | None:
    """`after` is the Python that follows the graph, which gives `results`."""
    test = statement.test
    if statement not in after or not isinstance(test, ast.Compare) or len(test.ops) > 1:
        return None
    known = {name: (name, False) for name, value in results.items() if _is_one_float(value)}
    for earlier in after[: after.index(statement)]:
        source = _source(scene, earlier.value, known) if isinstance(earlier, ast.Assign) else None
        known = {name: own for name, own in known.items() if name not in flow.binds(earlier)}
        match earlier:
            case ast.Assign([ast.Name(name)]) if source:
                known[name] = source
    others = [other for other in after if other is not statement]
    for operator, sign in _SIGNS.items():
        for result, threshold in spelling.comparisons(test, operator):
            if (source := _source(scene, result, known)) and _is_steady_number(scene, threshold, others):
                return Stop(statement, *source, sign, threshold)
    return None


def _is_one_float(value: Value) -> bool:
    return value.only(Kind.TENSOR) and value.ranks == {0} and "float" in (value.dtype or "")


def _source(scene: Scene, node: ast.expr, known: Mapping[str, tuple[str, bool]]) -> tuple[str, bool] | None:
    match node:
        case ast.Name(name):
            return known.get(name)
        case ast.Call(ast.Attribute(inner, "numpy"), [], []) if (
            not scene.region.analysis.observations.has_numpy_1
        ):
            # NumPy 2 rounds the threshold to the result's dtype, as TensorFlow does.
            return _source(scene, inner, known)
        case ast.Call(ast.Name("float"), [inner], []) | ast.Call(
            ast.Attribute(inner, "numpy" | "item"), [], []
        ):
            source = _source(scene, inner, known)
            return (source[0], True) if source else None
    return None


def _is_steady_number(scene: Scene, node: ast.expr, others: Sequence[ast.stmt]) -> bool:
    if any(isinstance(part, ast.Call) for part in ast.walk(node)) or not scene.value(node).only(
        values.NUMBERS
    ):
        return False
    if flow.reads(node) & flow.binds(scene.region.node):
        return False
    changes = footprint.of_facts(scene, scene.found(facts.Fact, others))
    return footprint.of_node(scene, node).commutes(changes)
