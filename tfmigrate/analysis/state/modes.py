"""Whether a layer is called for inference, where dropout draws nothing. Keras hands `training` down by itself."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts, signatures, values
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import layers, reachability
from tfmigrate.analysis.state.answers import Site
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
    calls = _calls_to(scene, call)
    if len(calls) < len(call.via) or not isinstance(call.node, ast.Call) or _may_get_a_mode_unseen(scene):
        return False
    # Left to themselves, the layers that augment data do train.
    augments = any(".Random" in part.name for part in layers.parts(analysis, call))
    return not augments and _is_off(_Step(call.node, call.scope, None, calls[-1] if calls else None))


def barrier(scene: Scene, fact: facts.Fact) -> Site | None:
    """A test of `training`, which is off on the region's way to this fact and would have to be on."""
    for step, node in zip(_calls_to(scene, fact), (*fact.via[1:], fact.node), strict=False):
        assert step.callee
        module = step.callee.module
        if step.callee.decorators or module.scope_of(node) is not step.callee:
            return None
        for test, holds in reachability.tests_before(module, node):
            needed = (part for part, truth in flow.implied(test, holds) if truth)
            flags = (part for part in needed if isinstance(part, ast.Name) and part.id == _FLAG)
            if any(_is_false(step.callee, step, flag) for flag in flags):
                is_fixed = layers.fixes_a_mode(scene.region.analysis, scene.module)
                return None if is_fixed or _may_get_a_mode_unseen(scene) else (module, test)
    return None


def _may_get_a_mode_unseen(scene: Scene) -> bool:
    is_in_a_layer = scene.region.may_run_inside(*_OF_LAYERS) or scene.setting.aim.in_keras
    partials = scene.project.calls_to(scene.module, "functools.partial")
    is_bound = any(_may_bind_a_mode(scene, *site) for site in partials)
    return is_in_a_layer or is_bound or bool(scene.project.mentioning(scene.module, "set_learning_phase"))


def _may_bind_a_mode(scene: Scene, module: Module, partial: ast.Call) -> bool:
    """The project's own functions may take it under any name."""
    name = scene.project.resolve(module, partial.args[0]) if partial.args else None
    return name is None or "::" in name or any(own.arg in (_FLAG, None) for own in partial.keywords)


def _calls_to(scene: Scene, fact: facts.Fact) -> list[_Step]:
    """From the region down, as far as each has one callee."""
    steps: list[_Step] = []
    for depth, node in enumerate(fact.via):
        entered = [own for own in scene.found(facts.Enter, [fact.top]) if own.node is node]
        callees = {(own.scope, own.function) for own in entered if own.via == fact.via[:depth]}
        if len(callees) != 1 or not isinstance(node, ast.Call):
            break
        steps.append(_Step(node, *callees.pop(), steps[-1] if steps else None))
    return steps


def _is_off(step: _Step | None) -> bool:
    """The mode that holds inside this call."""
    if step is None:
        return True
    if step.callee and step.callee.name != "call":
        # If it is not named, the call may be of a layer of Keras's, which hands its mode on to what it holds.
        is_named = step.callee.name == last_word(step.node.func)
        return _is_off(step.outer) and (is_named or _turns_it_off(step))
    return _turns_it_off(step)


def _turns_it_off(step: _Step) -> bool:
    """Or leaves it off."""
    if _is_spread(step.node):
        return False
    parameter = step.callee and next((own for own in step.callee.parameters if own.arg == _FLAG), None)
    if step.callee and parameter:
        return _is_given_false(step, step.callee, parameter)
    if given := next((own.value for own in step.node.keywords if own.arg == _FLAG), None):
        return _is_false(step.caller, step.outer, given)
    taken = len(signatures.slots(step.callee)) if step.callee else 1
    return len(step.node.args) <= taken and _is_off(step.outer)


def _is_given_false(step: _Step, callee: Scope, parameter: ast.arg) -> bool:
    if given := signatures.argument_for(callee, parameter, step.node):
        return _is_false(step.caller, step.outer, given)
    is_from_keras = parameter.arg == _FLAG  # a `Lambda` gives it to any function
    default = signatures.default_of(callee, parameter)
    is_off_by_default = (
        _is_false(step.caller, step.outer, default) if isinstance(default, ast.Constant) else default is None
    )
    return is_off_by_default and (_is_off(step.outer) if is_from_keras else default is not None)


def _is_false(function: Scope, call: _Step | None, given: ast.expr) -> bool:
    """Of an expression in a function, as this call of it has it."""
    match given:
        case ast.Constant(value):
            return value is False or (value is None and _is_off(call))
        case ast.Name(name) if call and not _is_spread(call.node):
            match function.bindings.get(name):
                case [ast.arg() as parameter]:
                    return _is_given_false(call, function, parameter)
    return False


def _is_spread(node: ast.Call) -> bool:
    return any(isinstance(own, ast.Starred) for own in node.args) or not all(own.arg for own in node.keywords)
