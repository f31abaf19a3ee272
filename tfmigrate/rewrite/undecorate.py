"""Make a region a plain `def`, which is what every plan starts from."""

from __future__ import annotations

import ast
import re

from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import graph_helpers, graphs
from tfmigrate.analysis.state.graphs import Graph, Maker
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.witness import exports, throwaway
from tfmigrate.rewrite.code import code
from tfmigrate.rewrite.edit import Draft, Edit


def to_plain_def(region: Region) -> Edit | None:
    """None if it is one already. A `tf.function` that the region makes for a single call goes too.

    A call of `tf.function` whose result is needed as a graph stays, and then so do the others for that function.
    """
    module, node, draft = region.module, region.node, Draft(region.module)
    if isinstance(node, ast.Lambda):
        pattern = "def {name}({parameters}):\n    return {body}"
        function = code(pattern, name=region.scope.name, parameters=node, body=node.body)
        return draft.replace(module.statement(node), function).edit()
    removed = [*([] if stays_wrapped(region) else graphs.of(region)), *throwaway.within(region)]
    for graph in removed:
        if graph.is_decorated:
            draft.in_module(graph.module).remove(graph.written)
        elif isinstance(graph.written, ast.Call):
            _unwrap(draft.in_module(graph.module), graph.written)
    _remove_unused_helpers(region, draft, removed)
    return draft.edit() if draft.changes else None


def stays_wrapped(region: Region) -> bool:
    wrapped = (graph for graph in graphs.of(region) if not graph.is_decorated)
    return any(exports.need_of(region.analysis, graph) for graph in wrapped)


def _unwrap(draft: Draft, call: ast.Call) -> None:
    """With it goes an assignment or a choice that would then do nothing."""
    module, given = draft.module, call.args[0]
    node: ast.expr = call
    match choice := module.parent(call):
        case ast.IfExp(test, chosen, other) if graph_helpers.is_only_a_question(test):
            node = choice if _is_same(other if chosen is call else chosen, given) else call
    statement = module.statement(node)
    if not isinstance(statement, ast.Assign) or statement.value is not node or len(statement.targets) > 1:
        draft.replace(node, given)
        return
    (target,), branch = statement.targets, _branch_of_only(module, statement)
    others = [own for own in (*branch.body, *branch.orelse) if own is not statement] if branch else []
    match others:
        case [ast.Assign([same], value) as twin] if (
            branch and _is_same(same, target) and _is_same(value, given)
        ):
            draft.replace(branch, twin)
        case _ if not _is_same(target, given):
            draft.replace(node, given)
        case [] if branch:
            draft.remove(branch)
        case _ if module.block(statement) == [statement]:
            draft.replace(statement, code("pass"))
        case _:
            draft.remove(statement)


def _is_same(a: ast.expr, b: ast.expr) -> bool:
    return ast.unparse(a) == ast.unparse(b)


def _branch_of_only(module: Module, statement: ast.stmt) -> ast.If | None:
    """The `if`, and no `elif`, that has the statement as one whole side."""
    branch = module.parent(statement)
    if not isinstance(branch, ast.If) or module.block(statement) != [statement]:
        return None
    is_plain = module.text_of(branch).startswith("if") and graph_helpers.is_only_a_question(branch.test)
    return branch if is_plain and len(module.block(branch)) > 1 else None


def _remove_unused_helpers(region: Region, draft: Draft, removed: list[Graph]) -> None:
    """The definition or the import by which a file had the project's helper, if these were its last uses there."""
    through_helpers = [graph for graph in removed if graph.maker is Maker.WRAPPER]
    names = [(graph.module, getattr(graph.written, "func", graph.written)) for graph in through_helpers]
    for module, name in dict.fromkeys((module, getattr(node, "id", "")) for module, node in names):
        uses = sum(other is module and getattr(node, "id", "") == name for other, node in names)
        bindings = module.scope.bindings.get(name, [])
        if len(bindings) != 1 or len(re.findall(rf"\b{name}\b", module.text)) != uses + 1:
            continue
        statement = module.statement(bindings[0])
        if statement not in module.tree.body or _is_used_elsewhere(region, module.scope, name):
            continue
        if isinstance(statement, ast.ImportFrom) and len(statement.names) > 1:
            rest = [alias for alias in statement.names if alias is not bindings[0]]
            shorter = ast.ImportFrom(statement.module, rest, statement.level)
            draft.in_module(module).replace(statement, code(ast.unparse(shorter)))
        else:
            draft.in_module(module).remove(statement)


def _is_used_elsewhere(region: Region, owner: Scope, name: str) -> bool:
    project = region.project
    is_in_a_package = owner.module.path.endswith("__init__.py")
    uses = (module for module, _ in project.global_uses(owner, name))
    return is_in_a_package or bool(project.copies(owner, name)) or any(m is not owner.module for m in uses)


def obstacle(graph: Graph) -> str:
    """Why it cannot be taken off and written anew as a decorator. Empty if it can."""
    module, name = graph.sources[0]
    if graph.maker is not Maker.WRAPPER and graph.helper:
        return f"`{graph.helper.function.name}` makes the graph for its callers, and would be left with nothing to do."
    if graph.maker is Maker.WRAPPER and not _only_makes_the_graph(graph):
        return (
            f"`{module.scope_of(name).host.name}` does more than call tf.function, so it cannot be taken off."
        )
    for keyword, home, value in graph.keywords:
        is_at_home = home is graph.function.module and (
            graph.maker is not Maker.WRAPPER or home.contains(graph.written, value)
        )
        if not isinstance(value, ast.Constant) and not is_at_home:
            option = f"{keyword}={home.brief(value)}" if keyword else f"**{home.brief(value)}"
            return f"Its option `{option}` cannot be written above the function."
    return ""


def _only_makes_the_graph(graph: Graph) -> bool:
    module, name = graph.sources[0]
    wrapper = module.scope_of(name).host
    if wrapper.kind != "function":
        return True
    return bool(graph.helper and graph.helper.is_plain_to_call and graph.helper.does_nothing_else)
