"""Whether a layer is called for inference, where dropout draws nothing. Keras hands `training` down by itself."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts, signatures, values
from tfmigrate.analysis.program.module import Scope
from tfmigrate.analysis.state import layers
from tfmigrate.analysis.state.scene import Scene

_FLAG = "training"
_OF_LAYERS = ("call", "__call__")


@dataclass(frozen=True)
class _Step:
    """One call on the way from the region to the layer. Only the last has no callee in the project."""

    node: ast.Call
    caller: Scope
    callee: Scope | None
    outer: _Step | None


def is_inference(scene: Scene, call: facts.Call) -> bool:
    analysis = scene.region.analysis
    if layers.may_hold_layers(scene.project, call.receiver or values.UNKNOWN) and layers.fixes_a_mode(
        analysis, call.module
    ):
        return False
    if _FLAG in call.keywords and call.keywords[_FLAG].constant is False:
        return True
    way = _way_to(scene, call)
    if way is None or scene.region.may_run_inside(*_OF_LAYERS) or scene.setting.aim.in_keras:
        return False
    # Left to themselves, the layers that augment data do train.
    augments = any(".Random" in part.name for part in layers.parts(analysis, call))
    return not augments and not scene.project.mentioning(scene.module, "set_learning_phase") and _is_off(way)


def _way_to(scene: Scene, call: facts.Call) -> _Step | None:
    step = None
    for depth, node in enumerate(call.via):
        entered = [own for own in scene.found(facts.Enter, [call.top]) if own.node is node]
        callees = {(own.scope, own.function) for own in entered if own.via == call.via[:depth]}
        if len(callees) != 1 or not isinstance(node, ast.Call):
            return None
        step = _Step(node, *callees.pop(), step)
    return _Step(call.node, call.scope, None, step) if isinstance(call.node, ast.Call) else None


def _is_off(step: _Step | None) -> bool:
    """The mode that holds inside this call."""
    if step is None:
        return True
    if step.callee and step.callee.name != "call":
        return _is_off(step.outer)
    if _is_spread(step.node):
        return False
    parameter = step.callee and next((own for own in step.callee.parameters if own.arg == _FLAG), None)
    if step.callee and parameter:
        return _is_given_false(step, step.callee, parameter)
    if given := next((own.value for own in step.node.keywords if own.arg == _FLAG), None):
        return _is_false(step, given)
    return (step.callee is not None or len(step.node.args) < 2) and _is_off(step.outer)


def _is_given_false(step: _Step, callee: Scope, parameter: ast.arg) -> bool:
    if given := signatures.argument_for(callee, parameter, step.node):
        return _is_false(step, given)
    is_from_keras = callee.name == "call" and parameter.arg == _FLAG
    default = signatures.default_of(callee, parameter)
    is_off_by_default = _is_false(step, default) if isinstance(default, ast.Constant) else default is None
    return is_off_by_default and (_is_off(step.outer) if is_from_keras else default is not None)


def _is_false(step: _Step, given: ast.expr) -> bool:
    match given:
        case ast.Constant(value):
            return value is False or (value is None and _is_off(step.outer))
        case ast.Name(name) if step.outer and not _is_spread(step.outer.node):
            match step.caller.bindings.get(name):
                case [ast.arg() as parameter]:
                    return _is_given_false(step.outer, step.caller, parameter)
    return False


def _is_spread(node: ast.Call) -> bool:
    return any(isinstance(own, ast.Starred) for own in node.args) or not all(own.arg for own in node.keywords)
