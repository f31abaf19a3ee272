"""Code, run or not, that needs a `tf.function` as such, and would fail or save less with a plain function."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.project import Project, Use, call_of
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import exposure, graphs, lifetime
from tfmigrate.analysis.state.answers import Site
from tfmigrate.analysis.state.graphs import Graph
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.witness import routes

_OF_A_GRAPH = (
    "get_concrete_function", "python_function", "input_signature", "function_spec", "function_type",
    "pretty_printed_concrete_signatures", "experimental_get_tracing_count", "experimental_get_compiler_ir",
)  # fmt: skip
# Calls that take graphs, by their last word. All but `add_endpoint` also take those that an object holds.
_SAVES = ("save", "save_model", "from_keras_model")
_TAKES = (*_SAVES, "from_function", "add_endpoint")
_SAVES_EVERY_GRAPH = ("tensorflow.saved_model.save", "tensorflow.compat.v1.saved_model.save")


def need_of(analysis: Analysis, graph: Graph) -> Site | None:
    """The place that needs this very graph, or may."""
    if graph.has_signature:
        return graph.module, graph.written
    project = analysis.project
    asked = [
        (module, node, node.value)
        for word in _OF_A_GRAPH
        for module, node in project.attributes(graph.module, word)
    ]
    calls = list(_exporting_calls(project, graph.module))
    handed = [(module, call, node) for module, call in calls for node in _graphs_given(module, call)]
    if not asked and not calls:
        return None
    handles = _handles(analysis, graph)
    for module, site, node in (*asked, *handed):
        if (module, node) in handles or _may_be(analysis, graph, handles, module, node):
            return module, site
    return next(((m, call) for m, call in calls if _is_held(analysis, graph, handles, m, call)), None)


def specs_of(analysis: Analysis, graph: Graph) -> Iterator[tuple[Module, list[ast.expr]]]:
    """Each list of specs for which the project has this graph traced."""
    for name, module, value in graph.keywords:
        if name == "input_signature" and isinstance(value, ast.List | ast.Tuple):
            yield module, value.elts
    handles = _handles(analysis, graph)
    for module, node in analysis.project.attributes(graph.module, "get_concrete_function"):
        if (module, node.value) in handles and (call := call_of(module, node)):
            yield module, call.args


def saves_one_module(region: Region) -> bool:
    """Its class is a plain `tf.Module`, and the project's one save names its signatures, so no graph is taken for one."""
    project, cls = region.project, region.scope.owner_class
    bases = {base for base in project.bases(cls) if isinstance(base, str)} if cls else set()
    saves = list(project.calls_to(region.module, *_SAVES_EVERY_GRAPH))
    return bases == {"tensorflow.Module"} and len(saves) == 1 and bool(_graphs_given(*saves[0]))


def _exporting_calls(project: Project, home: Module) -> Iterator[tuple[Module, ast.Call]]:
    yield from project.calls_to(home, *_SAVES_EVERY_GRAPH)
    for word in _TAKES:
        for module, node in project.attributes(home, word):
            call = call_of(module, node)
            if call and (word not in _SAVES or any(k.arg == "signatures" for k in call.keywords)):
                yield module, call


def _graphs_given(module: Module, call: ast.Call) -> list[ast.expr]:
    """The arguments that can be graphs, with the values of a dict of signatures."""
    first = 2 if last_word(call.func) in _SAVES else 1 if last_word(call.func) == "add_endpoint" else 0
    named = [keyword.value for keyword in call.keywords if keyword.arg in ("signatures", "fn", "function")]
    found = [*call.args[first : first + 1], *named]
    for node in found:
        if isinstance(node, ast.Dict):
            found += node.values
        elif isinstance(node, ast.Name) and (owner := module.scope_of(node).lookup(node.id)):
            sources = (lifetime.assigned(module, binding) for binding in owner.bindings[node.id])
            found += [source for source in sources if isinstance(source, ast.Dict) and source not in found]
    return found


def _handles(analysis: Analysis, graph: Graph) -> list[Use]:
    starts = (
        analysis.project.references(graph.function) if graph.is_decorated else [(graph.module, graph.written)]
    )
    if cls := graph.function.owner_class if graph.is_decorated else None:
        starts = [use for use in starts if not _is_of_another_class(analysis, *use, cls)]
    return [handle for start in starts for handle in routes.handles(analysis, *start)]


def _is_of_another_class(analysis: Analysis, module: Module, node: ast.expr, cls: Scope) -> bool:
    holder = analysis.value_of(module, getattr(node, "value", node))
    return bool(analysis.project.classes(holder.refs)) and not analysis.may_be_instance(holder, cls)


def _may_be(analysis: Analysis, graph: Graph, handles: list[Use], module: Module, node: ast.expr) -> bool:
    """For a graph that goes where its names cannot be followed, such as into a list or onto another object."""
    if all(_is_followed(*handle) for handle in handles):
        return False
    if any(other.written is node for other in graphs.existing(analysis.project, [module.path])):
        return False
    if isinstance(node, ast.Call) and last_word(node.func) in (*_OF_A_GRAPH, "function"):
        return False
    value = analysis.value_of(module, node)
    return graph.function.ref in value.refs or not value.kinds or value.may_be(Kind.UNKNOWN)


def _is_followed(module: Module, node: ast.expr) -> bool:
    parent = module.parent(node)
    is_named = isinstance(parent, ast.Assign) and all(isinstance(own, ast.Name) for own in parent.targets)
    return is_named or routes.is_called(module, node) or isinstance(parent, ast.Attribute)


def _is_held(analysis: Analysis, graph: Graph, handles: list[Use], module: Module, call: ast.Call) -> bool:
    """A SavedModel keeps the graphs that its objects have as attributes, and no plain function."""
    project = analysis.project
    if project.resolve(module, call.func) not in _SAVES_EVERY_GRAPH:
        return False
    holders = [graph.function.owner_class] if graph.is_decorated and graph.function.owner_class else []
    for other, node in handles:
        for target in getattr(other.parent(node), "targets", ()):
            if isinstance(target, ast.Attribute):
                if (own := routes.receiver_class(other, target.value)) is None:
                    return True
                holders.append(own)
    return any(_is_saved_by(analysis, cls, module, call) for cls in holders)


def _is_saved_by(analysis: Analysis, cls: Scope, module: Module, call: ast.Call) -> bool:
    """As the object that is given, or as one that is made in its class."""
    if not exposure.is_tracked(analysis.project, cls):
        return False
    saved = next(iter([*call.args, *(keyword.value for keyword in call.keywords)]), None)
    classes = analysis.project.classes(analysis.value_of(module, saved).refs) if saved else []
    if not classes or any(routes.are_related(analysis.project, own, cls) for own in classes):
        return True
    makers = (other.scope_of(node).host.owner_class for other, node in analysis.project.references(cls))
    return any(maker in classes for maker in makers)
