"""Make a region a plain `def`, which is what every plan starts from."""

from __future__ import annotations

import ast

from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.region import Region
from tfmigrate.rewrite.code import code
from tfmigrate.rewrite.edit import Draft, Edit


def to_plain_def(region: Region) -> Edit | None:
    """None if it is one already, or is a loop."""
    module, node, draft = region.module, region.node, Draft(region.module)
    if isinstance(node, ast.Lambda):
        pattern = "def {name}({parameters}):\n    return {body}"
        function = code(pattern, name=region.scope.name, parameters=node, body=node.body)
        return draft.replace(module.statement(node), function).edit()
    for graph in graphs.of(region):
        if graph.written in region.scope.decorators:
            draft.remove(graph.written)
        elif isinstance(graph.written, ast.Call):
            draft.replace(graph.written, graph.written.args[0])
    return draft.edit() if draft.changes else None
