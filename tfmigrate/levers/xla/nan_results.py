"""Make a largest or smallest item treat NaN under XLA as it does eagerly."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import hoist
from tfmigrate.rewrite.code import Part, code
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.semantics import catalog

_LABEL = "kept what a NaN does"
# Eagerly these pass a NaN on, and XLA skips it.
_EXTREMES = ("reduce_max", "reduce_min")
_PASSED_ON = 'tf.where(~tf.reduce_any({tests}), {inner}, float("nan"))'
# Under a tape, the gradient of such a row has to be NaN too.
_SPREAD = '{inner} * tf.where(tf.reduce_any({tests}), float("nan"), 1.0)'
# Eagerly these skip a NaN, and XLA may choose it.
_SKIPPED = {
    "argmax": 'tf.where(~tf.math.is_nan({x}), {x}, float("-inf"))',
    "argmin": 'tf.where(~tf.math.is_nan({x}), {x}, float("inf"))',
}
# XLA passes on a NaN in the first argument of these, and drops one in the second unless the first is a constant.
_PAIRWISE = ("maximum", "minimum")
_KEPT = "tf.where(tf.math.is_nan({y}), {y}, {inner})"


def is_harmless(scene: Scene, call: facts.Call) -> bool:
    """It is given whole numbers, or it has been made to treat NaN as it does eagerly."""
    dtypes = [leaf.dtypes for value in call.arguments for leaf in value.leaves() if leaf.is_tensor]
    if dtypes and all(own and own.isdisjoint(catalog.FLOATS) for own in dtypes):
        return True
    word, node = _word(call), call.node
    if not isinstance(node, ast.Call) or not node.args:
        return False
    if _is_pairwise(call, node):
        first, second = call.args
        return first.is_constant or not second.is_tensor or _keeps_second(scene, call, node)
    if word in _SKIPPED:
        return _leaves_out_nan(scene, call, node.args[0])
    is_kept = _is_spread if _has_gradient(scene, call) else _is_checked
    return word in _EXTREMES and is_kept(scene, call, node)


def as_in_eager(scene: Scene, call: facts.Call) -> Edit | None:
    word, node, draft = _word(call), call.node, Draft(call.module)
    if not isinstance(node, ast.Call) or not node.args or len(node.args) != len(call.args):
        return None
    if _is_pairwise(call, node):
        dtypes = frozenset().union(*(value.dtypes for value in call.args if value.is_tensor))
        second = hoist.named_first(scene, call, draft, node.args[1], "other") if dtypes else None
        if second is None or not dtypes <= catalog.FLOATS:
            return None
        if second is not node.args[1]:
            draft.replace(node.args[1], second)
        return draft.wrap(node, _KEPT, y=second).edit(_LABEL)
    if not call.args[0].dtypes or not call.args[0].dtypes <= catalog.FLOATS:
        return None
    if word not in _SKIPPED and word not in _EXTREMES:
        return None
    has_gradient = word in _EXTREMES and _has_gradient(scene, call)
    if has_gradient and call.args[0].dtype != "float32":
        return None
    operand = hoist.named_first(scene, call, draft, node.args[0], "candidates")
    if operand is None:
        return None
    if word in _SKIPPED:
        return draft.replace(node.args[0], code(_SKIPPED[word], x=operand)).edit(_LABEL)
    if operand is not node.args[0]:
        draft.replace(node.args[0], operand)
    tests: list[Part] = [code("tf.math.is_nan({x})", x=operand), *node.args[1:], *node.keywords]
    return draft.wrap(node, _SPREAD if has_gradient else _PASSED_ON, tests=tests).edit(_LABEL)


def _word(call: facts.Call) -> str:
    return call.name.rpartition(".")[2] if call.name.startswith("tensorflow.") else ""


def _is_pairwise(call: facts.Call, node: ast.Call) -> bool:
    return call.name.rpartition(".")[2] in _PAIRWISE and len(call.args) == len(node.args) == 2


def _keeps_second(scene: Scene, call: facts.Call, node: ast.Call) -> bool:
    match call.module.parent(node), node.args[1]:
        case ast.Call(where, [test, ast.Name(kept), _]), ast.Name(name):
            is_where = scene.project.resolve(call.module, where) == "tensorflow.where"
            return is_where and _tested_for_nan(scene, call, test) == kept == name
    return False


def _has_gradient(scene: Scene, call: facts.Call) -> bool:
    return call.taped or scene.region.under_tape


def _leaves_out_nan(scene: Scene, call: facts.Call, operand: ast.expr) -> bool:
    match operand:
        case ast.Call(where, [ast.UnaryOp(ast.Invert(), test), ast.Name(name), other]):
            is_where = scene.project.resolve(call.module, where) == "tensorflow.where"
            return is_where and _tested_for_nan(scene, call, test) == name and scene.value(other).is_constant
    return False


def _is_checked(scene: Scene, call: facts.Call, node: ast.Call) -> bool:
    match call.module.parent(node), node.args[0]:
        case ast.Call(where, [ast.UnaryOp(ast.Invert(), ast.Call(_, [test, *_])), kept, _]), ast.Name(name):
            is_where = scene.project.resolve(call.module, where) == "tensorflow.where"
            return is_where and kept is node and _tested_for_nan(scene, call, test) == name
    return False


def _is_spread(scene: Scene, call: facts.Call, node: ast.Call) -> bool:
    match call.module.parent(node), node.args[0]:
        case ast.BinOp(own, ast.Mult(), ast.Call(_, [ast.Call(_, [test, *_]), _, _]) as factor), ast.Name(
            name
        ):
            return (
                own is node and not call.module.origin(factor) and _tested_for_nan(scene, call, test) == name
            )
    return False


def _tested_for_nan(scene: Scene, call: facts.Call, test: ast.expr) -> str | None:
    match test:
        case ast.Call(function, [ast.Name(name)]):
            if scene.project.resolve(call.module, function) == "tensorflow.math.is_nan":
                return name
    return None
