"""Graphs that nobody decorated: what Keras traces under `fit`, and what a dataset traces for `map`."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tfmigrate.analysis.interpreter import calls, values
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.project import Project, Use, call_of
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.graphs import Graph, Maker

# Each method of a model that runs a graph, and the step that this graph is made of.
_STEPS = {
    "fit": "train_step",
    "train_on_batch": "train_step",
    "evaluate": "test_step",
    "test_on_batch": "test_step",
    "predict": "predict_step",
    "predict_on_batch": "predict_step",
}
_TRACED_IN_A_STEP = ("call", "__call__", "update_state", "compute_loss")
_RUN = re.compile(rf"\.(?:{'|'.join(_STEPS)})\(")
_DOCSTRING = re.compile(r'(?<=:\n)\s*r?""".*?"""', re.DOTALL)


def of_datasets(analysis: Analysis, paths: Iterable[str]) -> Iterator[Graph]:
    for path in paths:
        for graph in graphs.mapped(analysis, analysis.project.modules[path]):
            if graphs.maps_a_dataset(analysis, graph):
                yield graph


def of_keras(analysis: Analysis, paths: Iterable[str]) -> Iterator[Graph]:
    """One for each function and kind of step, since Keras keeps a graph for each kind."""
    project = analysis.project
    found: dict[tuple[Scope, str], list[Use]] = defaultdict(list)
    for module in (project.modules[path] for path in paths):
        if not _may_run_a_model(module) or not project.parses(module) or _runs_eagerly(module):
            continue
        for word, step in _STEPS.items():
            for node in module.index.attributes.get(word, ()):
                for function in _traced(analysis, module, node, step) if call_of(module, node) else ():
                    found[function, step].append((module, node))
    for (function, _), uses in found.items():
        if not any(_runs_eagerly(other) for other in project.mentioning(uses[0][0], "run_eagerly")):
            yield Graph(function, *uses[0], Maker.KERAS, tuple(uses))


def _may_run_a_model(module: Module) -> bool:
    """Told without parsing."""
    return bool(_RUN.search(module.text) and _RUN.search(_DOCSTRING.sub("", module.text)))


def _runs_eagerly(module: Module) -> bool:
    if "run_eagerly" not in module.text:
        return False
    given = [n.value for n in module.index.homes if isinstance(n, ast.keyword) and n.arg == "run_eagerly"]
    stores = [
        node for node in module.index.attributes.get("run_eagerly", ()) if isinstance(node.ctx, ast.Store)
    ]
    return bool(stores) or any(getattr(value, "value", True) for value in given)


def _traced(analysis: Analysis, module: Module, method: ast.Attribute, step: str) -> list[Scope]:
    """The model's own methods, and those of the layers, losses and schedules that are made beside it."""
    project, model = analysis.project, analysis.value_of(module, method.value)
    if not model.may_be(Kind.LAYER):
        return []
    own = project.classes(model.refs)
    if any(project.method(cls, method.attr) for cls in own):
        return []  # the project's own loop, under a name that Keras has too
    found = [project.method(cls, step) or project.method(cls, "call") for cls in own]
    has_keras_step = [cls for cls in own if step != "predict_step" and not project.method(cls, step)]
    found += [
        project.method(cls, name) for cls in has_keras_step for name in ("compute_loss", "compute_metrics")
    ]
    for cls in (*project.classes(model.callbacks), *_parts_made(project, module, method)):
        found += [project.method(cls, name) for name in _TRACED_IN_A_STEP if cls not in own]
    found += _given_to_compile(project, module, method) if step != "predict_step" else []
    return list(dict.fromkeys(filter(None, found)))


def _calls_beside(module: Module, node: ast.AST) -> Iterator[ast.Call]:
    scope = module.scope_of(node).host
    for other, (_, home) in module.index.homes.items():
        if isinstance(other, ast.Call) and home.host in (scope, module.scope):
            yield other


def _parts_made(project: Project, module: Module, method: ast.Attribute) -> Iterator[Scope]:
    """A layer is known to be part of the model by its value, so these are only what `compile` can be given."""
    for call in _calls_beside(module, method):
        cls = project.scope(project.resolve(module, call.func) or "")
        if cls and cls.kind == "class":
            kind = calls.kind_of_instance(project, cls)
            is_added = last_word(getattr(module.parent(call), "func", None)) == "add"
            if kind in values.KERAS and (kind is not Kind.LAYER or is_added):
                yield cls


def _given_to_compile(project: Project, module: Module, method: ast.Attribute) -> Iterator[Scope | None]:
    for call in _calls_beside(module, method):
        match call.func:
            case ast.Attribute(model, "compile") if ast.dump(model) == ast.dump(method.value):
                given = [*call.args, *(keyword.value for keyword in call.keywords)]
                for item in (item for node in given for item in getattr(node, "elts", [node])):
                    if isinstance(item, ast.Name | ast.Attribute):
                        yield graphs.function_given(project, module, item)
