"""What a Keras object that a region calls may be made of."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from tfmigrate.analysis.interpreter import facts, fields, values
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project, call_of
from tfmigrate.analysis.state import lifetime
from tfmigrate.semantics import catalog, models
from tfmigrate.semantics.model import Key, Model, Xla


@dataclass(frozen=True)
class Part:
    """One of a library's classes or functions, as one place in the project uses it."""

    name: str
    model: Model
    has_seed: bool = False
    made: tuple[Module, ast.Call] | None = None  # the call of the class or the function


_OF_MODULES: WeakKeyDictionary[Module, list[Part]] = WeakKeyDictionary()


def parts(analysis: Analysis, call: facts.Call) -> list[Part]:
    """A model is not looked into: it may hold any layer that the project makes."""
    assert call.receiver
    project = analysis.project
    modules = filter(project.parses, project.related(call.module))
    everywhere = [part for module in modules for part in _of_module(analysis, module)]
    names = library_classes(project, call.receiver)
    found = []
    for name in names:
        model = models.of_function(name)
        made = [part for part in everywhere if _are_namesakes(part.name, name)]
        # A subclass may give its base any settings.
        is_direct = name in call.receiver.refs and not project.classes(call.receiver.refs)
        alike = [
            part for part in made if (models.of_function(part.name) if is_direct else part.model) == model
        ]
        found += alike or [Part(name, model)]
    if may_hold_layers(project, call.receiver):
        left_out = (Kind.OPTIMIZER, Kind.METRIC, Kind.LOSS) if call.name == "()" else (Kind.OPTIMIZER,)
        found += [part for part in everywhere if part.model.returns not in left_out]
    elif not call.receiver.refs:
        found += [part for part in everywhere if part.model.returns in call.receiver.kinds]
    return found


def library_classes(project: Project, holder: Value) -> list[str]:
    """Those that it is an instance of, directly or through a class of the project's."""
    names = [ref for ref in holder.refs if "::" not in ref]
    names += [
        base for cls in project.classes(holder.refs) for base in project.bases(cls) if isinstance(base, str)
    ]
    return sorted(
        name for name in names if models.of_function(name).returns in values.KERAS or name in holder.refs
    )


def may_hold_layers(project: Project, holder: Value) -> bool:
    """Whether calling it may run layers that no code of the project's own calls."""
    if not holder.refs:
        return holder.may_be(Kind.LAYER)
    for cls in project.classes(holder.refs):
        if project.member(cls, "call") is None and holder.may_be(Kind.LAYER):
            return True
    return any("::" not in ref and models.of_function(ref).holds_layers for ref in holder.refs)


def is_only(holder: Value, layer: str) -> bool:
    """It is an instance of this one of Keras's layers, and of no class that derives from it."""
    if not holder.only(Kind.LAYER) or holder.doubtful or not holder.refs:
        return False
    return all(ref.startswith("keras.") and _are_namesakes(ref, layer) for ref in holder.refs)


def looks_up(name: str) -> bool:
    """This class of Keras's takes indices, or may hold a layer that does."""
    model = models.of_function(name)
    return model.holds_layers or Xla.DIFFERS_ON_BAD_INDEX in model.xla_differences


def has_no_weights(holder: Value) -> bool:
    """It is one of Keras's own layers, of a sort whose first call makes no variable."""
    if not holder.only(Kind.LAYER) or holder.doubtful or not holder.refs:
        return False
    return all(catalog.is_stateless_layer(ref) or catalog.is_random_layer(ref) for ref in holder.refs)


def makers(analysis: Analysis, module: Module, layer: ast.expr) -> list[tuple[Module, ast.Call]]:
    """The calls of a library's classes that an attribute is set to; none if it may be set to anything else."""
    if not isinstance(layer, ast.Attribute):
        return []
    found = []
    for home, target in fields.stores(
        analysis, module, analysis.value_of(module, layer.value).refs, layer.attr
    ):
        call = lifetime.assigned(home, target)
        if not isinstance(call, ast.Call) or not (analysis.project.resolve(home, call.func) or "").startswith(
            "keras."
        ):
            return []
        found.append((home, call))
    return found


def fixes_a_mode(analysis: Analysis, module: Module) -> bool:
    """A model that is made from `keras.Input` keeps the `training` that one of its layers was given then."""
    return any(
        _is_symbolic(analysis, home, node)
        for home in analysis.project.mentioning(module, "training")
        for node in home.index.homes
        if isinstance(node, ast.Call) and any(own.arg == "training" for own in node.keywords)
    )


def _are_namesakes(a: str, b: str) -> bool:
    return a.rpartition(".")[2] == b.rpartition(".")[2]


def _of_module(analysis: Analysis, module: Module) -> list[Part]:
    if module not in _OF_MODULES:
        _OF_MODULES[module] = list(_mentioned(analysis, module))
    return _OF_MODULES[module]


def _mentioned(analysis: Analysis, module: Module) -> Iterator[Part]:
    for node in module.index.homes:
        is_whole_name = isinstance(node, ast.Name | ast.Attribute) and not isinstance(
            module.parent(node), ast.Attribute | ast.ClassDef
        )
        name = analysis.project.resolve(module, node) if is_whole_name else None
        if name is None or "::" in name:
            continue
        model, call = models.of_function(name), call_of(module, node)
        made = (module, call) if call else None
        if model.returns in values.KERAS:
            yield replace(_as_made(name, model, call), made=made)
        elif model.effect in ("op", "draw") and (call is None or _is_symbolic(analysis, module, call)):
            yield Part(name, model, made=made)


def _as_made(name: str, model: Model, call: ast.Call | None) -> Part:
    if call is None or not all(keyword.arg for keyword in call.keywords):
        return Part(name, model, has_seed=True)
    keys: list[Key] = [*range(len(call.args)), *(str(keyword.arg) for keyword in call.keywords)]
    # A layer's seed comes third at the earliest.
    return Part(name, model.given(keys), has_seed="seed" in keys or 2 in keys)


def _is_symbolic(analysis: Analysis, module: Module, call: ast.Call) -> bool:
    """An op on what `keras.Input` gives becomes a layer of the model."""
    seen = analysis.observations.at(module, call)
    return seen is not None and any(ref.endswith("KerasTensor") for ref in seen.refs)
