"""Make a region a plain `def`, which is what every plan starts from."""

from __future__ import annotations

import ast

from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.graphs import Graph, Maker
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.witness import throwaway
from tfmigrate.rewrite.code import code
from tfmigrate.rewrite.edit import Draft, Edit


def to_plain_def(region: Region) -> Edit | None:
    """None if it is one already. A `tf.function` that the region makes for a single call goes too."""
    module, node, draft = region.module, region.node, Draft(region.module)
    if isinstance(node, ast.Lambda):
        pattern = "def {name}({parameters}):\n    return {body}"
        function = code(pattern, name=region.scope.name, parameters=node, body=node.body)
        return draft.replace(module.statement(node), function).edit()
    for graph in (*graphs.of(region), *throwaway.within(region)):
        if graph.is_decorated:
            draft.in_module(graph.module).remove(graph.written)
        elif isinstance(graph.written, ast.Call):
            draft.in_module(graph.module).replace(graph.written, graph.written.args[0])
    return draft.edit() if draft.changes else None


def is_possible(graph: Graph) -> bool:
    """A decorator of the project's own has to do nothing but make the graph, with options that mean the same anywhere."""
    module, name = graph.sources[0]
    if graph.maker is not Maker.WRAPPER and module is graph.function.module:
        return True
    keywords = getattr(module.parent(name), "keywords", ())
    if not all(isinstance(keyword.value, ast.Constant) for keyword in keywords):
        return False
    wrapper = module.scope_of(name).host
    if graph.maker is not Maker.WRAPPER or wrapper.kind != "function":
        return True
    body = [statement for statement in wrapper.body if not flow.is_inert(statement)]
    is_outermost = wrapper.parent is module.scope
    return (
        is_outermost
        and len(body) == 1
        and isinstance(body[0], ast.Return)
        and module.parent(name) in (body[0].value, getattr(body[0].value, "func", None))
    )
