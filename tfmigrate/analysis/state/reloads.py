"""Loading weights into a layer such as `Normalization` makes it new constants, which a graph does not see."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import call_of
from tfmigrate.analysis.state import layers, lifetime
from tfmigrate.analysis.state.answers import Answer
from tfmigrate.analysis.state.region import Region
from tfmigrate.semantics import catalog


def stale(region: Region, calls: list[facts.Call]) -> Iterator[tuple[facts.Call, Module, ast.Call]]:
    """Each call that may run such a layer, with a load that can come between two runs of the region."""
    users = [call for call in calls if call.name in ("()", ".call") and _has_constants(region, call)]
    for module, load, target in _loads(region) if users else ():
        subject = lifetime.owning_name(region.analysis, module, target)
        if region.timing.between_runs(module, load, subject) is not Answer.STEADY:
            yield from ((call, module, load) for call in users)


def _has_constants(region: Region, call: facts.Call) -> bool:
    if call.receiver is None or not call.receiver.may_be(Kind.LAYER):
        return False
    return any(catalog.has_constants(part.name) for part in layers.parts(region.analysis, call))


def _loads(region: Region) -> Iterator[tuple[Module, ast.Call, ast.expr]]:
    project, analysis = region.project, region.analysis
    is_keras_2 = analysis.observations.has_keras_2_layer or project.mentioning(region.module, "tf_keras")
    for word in catalog.LOADS + (catalog.LOADS_OF_KERAS_2 if is_keras_2 else ()):
        for module, method in project.attributes(region.module, word):
            call = call_of(module, method)
            if call and _may_hold_constants(region, module, method.value):
                yield module, call, method.value
    for module, call in project.calls_to(region.module, "keras.saving.load_weights"):
        yield from ((module, call, model) for model in call.args[:1])


def _may_hold_constants(region: Region, module: Module, node: ast.expr) -> bool:
    holder = region.analysis.value_of(module, node)
    if not holder.may_be(Kind.LAYER):
        return holder.may_be(Kind.UNKNOWN)
    is_open = region.project.classes(holder.refs) or layers.may_hold_layers(region.project, holder)
    return bool(is_open) or any(map(catalog.has_constants, holder.refs))
