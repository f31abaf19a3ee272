"""Which cells of a notebook run a function. Any cell can be edited and run again, so a graph must not outlast one."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Comprehension, Loop, position, root_name
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers, entrances
from tfmigrate.semantics import catalog
from tfmigrate.source import notebook

_OF_TENSORS = ("shape", "dtype")


@dataclass(frozen=True)
class CellUse:
    """The first statement of a cell that may run the function."""

    module: Module
    statement: ast.stmt
    is_out_of_order: bool = False  # only after another cell has defined a name on the way once more


def cell_of(module: Module, node: ast.AST) -> int:
    return notebook.locate(module.text, position(node)[0])[0]


def top_statement(module: Module, node: ast.AST) -> ast.stmt:
    return module.statement([node, *module.ancestors(node)][-2])


def is_self_contained(project: Project, function: Scope) -> bool:
    """It applies libraries to its arguments and draws nothing, so no cell has a say in what a trace holds."""
    module = function.module
    for node in (node for statement in function.body for node in ast.walk(statement)):
        name = project.resolve(module, node) or ""
        if "::" in name or (name and catalog.effect_of(name) == "draw"):
            return False
        if name or not isinstance(node, ast.Name | ast.Attribute):
            continue
        if isinstance(node, ast.Attribute):
            is_plain = node.attr in _OF_TENSORS
        else:
            owner = module.scope_of(node).lookup(node.id)
            is_plain = owner is not None and module.contains(function.node, owner.node)
        if not is_plain or callers.call_of(module, node):
            return False
    return True


def in_other_cells(analysis: Analysis, function: Scope, notebooks: Collection[Module]) -> list[CellUse]:
    """One for each cell that may run the function, and does not make it anew."""
    ways = entrances.find(analysis, function, function.node)
    is_handed_on = any(module.origin(node) for module, node in ways.passed)
    found = []
    for module in notebooks:
        sites = [node for other, node in (*ways.called, *ways.passed) if other is module]
        direct = {top_statement(module, node) for node in sites if _is_in_a_cell(module, node)}
        if module is function.module and _is_in_a_cell(module, function.node):
            makers = {top_statement(module, function.node)}
        else:
            # One that is defined in a function is made by the cells that call that.
            makers = direct if function.parent and function.parent.kind == "function" else set()
        later = set(_through_variables(analysis, module, direct)) if is_handed_on else set()
        done = {cell_of(module, statement) for statement in makers}
        in_order = direct | later
        others = _of_redefined(analysis, module, ways.functions) - in_order
        for statement in (*sorted(in_order, key=position), *sorted(others, key=position)):
            if cell_of(module, statement) not in done:
                done.add(cell_of(module, statement))
                found.append(CellUse(module, statement, statement in others))
    return found


def _of_redefined(analysis: Analysis, module: Module, functions: list[Scope]) -> set[ast.stmt]:
    """The statements that use the name of one of these functions, whichever definition they were written for."""
    own = [f for f in functions if f.parent is module.scope and len(module.scope.bindings[f.name]) > 1]
    uses = (node for f in own for other, node in analysis.project.references(f) if other is module)
    return {top_statement(module, node) for node in uses if _is_in_a_cell(module, node)}


def _is_in_a_cell(module: Module, node: ast.AST) -> bool:
    return not any(
        isinstance(outer, ast.FunctionDef | ast.AsyncFunctionDef) for outer in module.ancestors(node)
    )


def _through_variables(analysis: Analysis, module: Module, direct: set[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements that call what the `direct` ones made, or call something that was made from that."""
    holders, count = flow.binds(*direct), 0
    while count < len(holders):
        count = len(holders)
        for statement in module.tree.body:
            names = [
                node for node in ast.walk(statement) if isinstance(node, ast.Name) and node.id in holders
            ]
            held = [node for node in names if _may_run_code(analysis, module, node)]
            if held:
                holders |= flow.binds(statement)
            if any(_is_run(module, node) for node in held):
                yield statement


def _may_run_code(analysis: Analysis, module: Module, node: ast.Name) -> bool:
    if not isinstance(node.ctx, ast.Load) or module.scope_of(node).lookup(node.id) is not module.scope:
        return False
    value = analysis.value_of(module, node)
    is_called = bool(callers.call_of(module, node))
    return is_called or value.holds(Kind.FUNCTION, Kind.CLASS, Kind.OBJECT, values.KERAS)


def _is_run(module: Module, node: ast.Name) -> bool:
    return _is_in_a_cell(module, node) and any(
        isinstance(outer, ast.Call) for outer in module.ancestors(node)
    )


def repeater(module: Module, call: ast.Call) -> ast.stmt | None:
    """The outermost statement of its function or cell that makes a call many times."""
    loops = [outer for outer in module.enclosing(call) if isinstance(outer, Loop | Comprehension)]
    if loops:
        return module.statement(loops[-1])
    return module.statement(call) if is_under_timeit(module, call) else None


def is_under_timeit(module: Module, node: ast.AST) -> bool:
    spans = notebook.timeit_spans(module.text) if module.source.is_notebook else ()
    return any(first <= position(node)[0] <= last for first, last, _ in spans)


def runs_once_a_cell(analysis: Analysis, scope: Scope) -> bool:
    """Nothing calls it in a loop, and nothing is handed it."""
    if scope.kind != "function":
        return scope.kind == "module" and scope.module.source.is_notebook
    ways = entrances.find(analysis, scope, scope.node)
    calls = [(module, callers.call_of(module, node)) for module, node in ways.called]
    is_recursive = any(module.scope_of(node).host is scope for module, node in ways.called)
    is_once = all(call and not repeater(module, call) for module, call in calls)
    return ways.are_direct and is_once and not is_recursive


def keeps_its_callee(
    analysis: Analysis, function: Scope, module: Module, call: ast.Call, during: ast.stmt
) -> bool:
    """It calls this very function, on one object, for as long as a statement runs."""
    callee, project = call.func, analysis.project
    if root_name(callee) in flow.binds(during):
        return False
    if project.resolve(module, callee) == function.ref:
        return True
    host, cls = module.scope_of(call).host, function.owner_class
    if isinstance(callee, ast.Name):
        value = analysis.value_of(module, callee)
        is_this = value.only(Kind.FUNCTION) and value.refs == {function.ref}
        return is_this and host.kind == "module" and not is_rebound_in_a_function(module, callee.id)
    if not isinstance(callee, ast.Attribute) or not isinstance(callee.value, ast.Name) or cls is None:
        return False
    holder = analysis.value_of(module, callee.value)
    classes = [project.scope(ref) for ref in holder.refs]
    is_known = callee.value.id == host.receiver or host.lookup(callee.value.id) is module.scope
    is_same = all(own and project.method(own, function.name) is function for own in classes)
    is_steady = not is_rebound_in_a_function(module, callee.value.id)
    return is_known and is_steady and bool(classes) and is_same and holder.only(Kind.OBJECT, values.KERAS)


def is_rebound_in_a_function(module: Module, name: str) -> bool:
    return any(not _is_in_a_cell(module, binding) for binding in module.scope.bindings.get(name, ()))


def is_kept_elsewhere(analysis: Analysis, function: Scope) -> bool:
    """The user's code may hold it under another name, which giving its own name a new graph would not reach."""
    project = analysis.project
    for module, node in callers.of(analysis, function).passed:
        if module.origin(node) is None or (
            function.owner_class and not _may_be(analysis, module, node, function)
        ):
            continue
        parent = module.parent(node)
        taker = module.parent(parent) if isinstance(parent, ast.keyword) else parent
        if not isinstance(taker, ast.Call):
            return True
        name = project.resolve(module, taker.func) or ""
        own = project.scope(name)
        if name == "functools.partial" or (own and not _only_calls(analysis, own, module, taker, node)):
            return True
    return False


def _may_be(analysis: Analysis, module: Module, node: ast.expr, function: Scope) -> bool:
    value = analysis.value_of(module, node)
    return value.may_be(Kind.UNKNOWN) or function.ref in value.refs


def _only_calls(analysis: Analysis, taker: Scope, module: Module, call: ast.Call, given: ast.expr) -> bool:
    if taker.kind != "function":
        return False
    names = [
        m.parameter.arg for m in callers.matches(analysis, taker, module, call.func) if m.argument is given
    ]
    uses = [use for name in names for use in analysis.project.global_uses(taker, name)]
    return all(callers.call_of(other, node) and other.scope_of(node).host is taker for other, node in uses)
