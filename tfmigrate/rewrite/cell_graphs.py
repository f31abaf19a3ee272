"""Make a notebook's new graphs in the cells that use them, so that running such a cell traces afresh.

Plans are made with plain decorators. This is the last step before a version is run, shown or written.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import end_position, last_word, position
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers, cell_uses, graphs
from tfmigrate.analysis.state.cell_uses import CellUse
from tfmigrate.analysis.state.graphs import Graph
from tfmigrate.rewrite import apply, naming
from tfmigrate.rewrite.code import Comment, Keyword, Part, Text, Verbatim, assign, attribute, call, code, path
from tfmigrate.rewrite.edit import Draft
from tfmigrate.source import notebook

_WHY = Comment("A new graph for each run, so that it sees changes made in other cells.")


@dataclass(frozen=True)
class Placed:
    project: Project
    # For each function, the calls of `tf.function` that now make its graph: the file, and where the call ends.
    makers: Mapping[str, list[tuple[str, int, int]]] = field(default_factory=dict)
    # Those whose graph no cell can make anew, which are left without one, and a cell that uses each.
    dropped: Mapping[str, CellUse] = field(default_factory=dict)


@dataclass(frozen=True)
class _Maker:
    """The code that makes a function's graph, and the statement before which it goes."""

    function: Scope
    module: Module
    before: ast.stmt
    parts: tuple[Part, ...]
    is_current: bool = True  # run in order, the name means this function there


def placed(project: Project, observations: Observations) -> Placed:
    """Of the notebooks that no plan has changed, only those that ran are edited."""
    analysis = Analysis(project, observations)
    notebooks = [module for module in project.modules.values() if module.source.is_notebook]
    paths = tuple(
        module.path
        for module in notebooks
        if module.original is not module
        or (observations and project.parses(module) and analysis.is_watched(module))
    )
    return in_notebooks(project, paths)


@lru_cache(maxsize=64)
def in_notebooks(project: Project, paths: tuple[str, ...]) -> Placed:
    if not paths:
        return Placed(project)
    project = _with_timed_lines(project, paths)
    analysis, draft = Analysis(project, Observations()), Draft(project.modules[paths[0]])
    makers: list[_Maker] = []
    dropped: dict[str, CellUse] = {}
    taken: dict[ast.stmt, set[str]] = defaultdict(set)  # by the graphs of each loop
    for graph, uses in _at_risk(analysis, paths):
        loops, are_all = _loops(analysis, graph.function)
        renewals = None if loops and are_all else _renewals(analysis, graph, uses)
        if renewals is None:
            draft.in_module(graph.module).remove(graph.written)
        if renewals is None and not loops:
            dropped[graph.function.ref] = uses[0]
        makers += _before_loops(draft, graph, loops, taken) if renewals is None else renewals
    return _written(project, draft, makers, dropped) if makers or dropped else Placed(project)


def _at_risk(analysis: Analysis, paths: tuple[str, ...]) -> Iterator[tuple[Graph, list[CellUse]]]:
    """The graphs that plans have made, and that would outlast a cell which runs them."""
    project = analysis.project
    changed = [module for module in project.modules.values() if module.original is not module]
    original = project.edited(module.original for module in changed)
    notebooks = [project.modules[path] for path in paths]
    for graph in graphs.existing(project, (module.path for module in changed)):
        function = graph.function
        before = original.scope(function.ref)
        if not graph.is_decorated or (before and graphs.of_function(original, before)):
            continue
        if cell_uses.is_self_contained(project, function):
            continue
        if uses := cell_uses.in_other_cells(analysis, function, notebooks):
            yield graph, uses


def _with_timed_lines(project: Project, paths: tuple[str, ...]) -> Project:
    """All of a `%%timeit` cell is repeated. Under `%timeit`, a line leaves room to make a graph above it."""
    found: dict[Module, set[int]] = defaultdict(set)
    for _, uses in _at_risk(Analysis(project, Observations()), paths):
        for use in uses:
            cell = cell_uses.cell_of(use.module, use.statement)
            is_alone = sum(cell_uses.cell_of(use.module, s) == cell for s in use.module.tree.body) == 1
            line = position(use.statement)[0]
            if is_alone and line == end_position(use.statement)[0]:
                found[use.module].add(line)
    edited = [module.edited(notebook.with_timed_lines(module.rows, lines)) for module, lines in found.items()]
    changed = [module for module in edited if module.text != project.modules[module.path].text]
    return project.edited(changed) if changed else project


_Loops = dict[tuple[Module, ast.stmt], list[ast.Call]]


def _loops(analysis: Analysis, function: Scope) -> tuple[_Loops, bool]:
    """The statements that repeat a call of it, and start once for each run of a cell; and whether that is all.

    A call that is made only once can stay eager, which is quicker than a trace.
    """
    if not _has_only_plain_decorators(function):
        return {}, False
    loops: _Loops = defaultdict(list)
    own = callers.of(analysis, function)
    are_all = not own.passed and not own.is_implicit
    for module, site in _calls(analysis, function, own):
        is_at_home = module.source.is_notebook or module is function.module
        is_once = is_at_home and cell_uses.runs_once_a_cell(analysis, module.scope_of(site).host)
        loop = cell_uses.repeater(module, site)
        if is_once and loop and cell_uses.keeps_its_callee(analysis, function, module, site, loop):
            loops[module, loop].append(site)
        elif loop or not is_once:
            are_all = False
    return {key: sites for key, sites in loops.items() if _has_room(*key)}, are_all


def _calls(analysis: Analysis, function: Scope, own: callers.Callers) -> list[tuple[Module, ast.Call]]:
    found = [use for use in analysis.call_sites(function) if (use[0], use[1].func) in own.called]
    for module in dict.fromkeys(module for module, _ in own.passed if module.source.is_notebook):
        # It may be called under another name.
        names = (node for same in module.index.names.values() for node in same)
        for name in (name for name in names if name.id in module.scope.bindings):
            site = callers.call_of(module, name)
            if site and function.ref in analysis.value_of(module, name).refs:
                found.append((module, site))
    return list(dict.fromkeys(found))


def _has_room(module: Module, loop: ast.stmt) -> bool:
    """In a `%%timeit` cell each repeat would trace, which only a compound statement may repay."""
    return not notebook.is_in_timeit_cell(module.lines, position(loop)[0]) or hasattr(loop, "body")


def _has_only_plain_decorators(function: Scope) -> bool:
    """The graph is made of the decorated function, so any other decorator would be traced with it."""
    return len(function.decorators) == 1 + function.has_decorator("staticmethod")


def _before_loops(draft: Draft, graph: Graph, loops: _Loops, taken: dict[ast.stmt, set[str]]) -> list[_Maker]:
    """The function stays plain, and each loop calls a graph of it."""
    makers = []
    for (module, loop), sites in loops.items():
        names: dict[str, str] = {}
        for site in sites:
            callee = ast.unparse(site.func)
            if callee not in names:
                ideas = (
                    f"{own.strip('_')}_graph" for own in (last_word(site.func), callee.replace(".", "_"))
                )
                names[callee] = naming.function(module, taken[loop], *ideas)
                taken[loop].add(names[callee])
                made = assign(names[callee], _made_of(graph, path(callee)))
                makers.append(_Maker(graph.function, module, loop, (made,)))
            draft.in_module(module).replace(site.func, names[callee])
    return makers


def _made_of(graph: Graph, function: Part) -> Part:
    options = [Keyword(option.name, Verbatim(option.value)) for option in graph.options]
    return call(code("tf.function"), [function, *options])


def _renewals(analysis: Analysis, graph: Graph, uses: list[CellUse]) -> list[_Maker] | None:
    """The function keeps its decorator, and each cell gives its name a new graph. None if that would not do."""
    function = graph.function
    definition = function.owner_class or function
    if definition.node not in function.module.tree.body or not _has_only_plain_decorators(function):
        return None
    if cell_uses.is_kept_elsewhere(analysis, function):
        return None
    makers = []
    for use in uses:
        above = _definitions_above(definition, use)
        is_current = above[-1:] == [definition.node]
        # A method is matched by its name alone, so a use that another class answers is none.
        if not is_current and (function.owner_class or not (above or use.is_out_of_order)):
            continue
        spelling = _spelling(analysis, function, use)
        if spelling is None or not _has_room(use.module, use.statement):
            return None
        setup, target = spelling
        if isinstance(target, str) and notebook.is_in_timeit_cell(use.module.lines, use.statement.lineno):
            setup = [code("global {name}", name=target)]
        statement = _renewal(graph, target, is_defined=bool(above))
        makers.append(_Maker(function, use.module, use.statement, (*setup, statement), is_current))
    return makers


def _definitions_above(definition: Scope, use: CellUse) -> list[ast.AST]:
    if definition.module is not use.module:
        return [definition.node]
    bindings = sorted(use.module.scope.bindings[definition.name], key=position)
    return [binding for binding in bindings if position(binding) < position(use.statement)]


def _renewal(graph: Graph, target: Part, is_defined: bool) -> Part:
    function = graph.function
    name = (function.owner_class or function).name
    made = _made_of(graph, attribute(target, "python_function"))
    if function.has_decorator("staticmethod"):
        made = code("staticmethod({made})", made=made)
    tests: list[Part] = [] if is_defined else [code("{name} in globals()", name=Text(name))]
    if len(function.module.scope.bindings[name]) > 1:
        # Another cell gives the name something else, and may have run since.
        tests.append(code("hasattr({target}, {name})", target=target, name=Text("python_function")))
    statement: Part = assign(target, made)
    for test in reversed(tests):
        statement = code("if {test}:\n    {statement}", test=test, statement=statement)
    return statement


def _spelling(analysis: Analysis, function: Scope, use: CellUse) -> tuple[list[Part], Part] | None:
    """What a cell has to assign for every caller to find the new graph, and any import which that needs."""
    project, module, cls = analysis.project, use.module, function.owner_class
    if cls and (instance := _instance(analysis, cls, use)):
        return [], attribute(code("type({instance})", instance=instance), function.name)
    names = [cls.name, function.name] if cls else [function.name]
    if function.module is module:
        return [], attribute(*names)
    has_other_callers = any(other is not module for other, _ in project.references(function))
    bindings = module.scope.bindings
    for name in (name for name in bindings if position(bindings[name][0]) < position(use.statement)):
        meant = project.resolve_name(module.scope, name)
        if meant == (cls or function).ref and (cls or not has_other_callers):
            return [], attribute(name, *names[1:])
        if meant == function.module.scope.ref and (
            cls or not project.copies(function.module.scope, function.name)
        ):
            return [], attribute(name, *names)
    dotted = _import_name(project, module, function.module)
    is_copied = not cls and project.copies(function.module.scope, function.name)
    if dotted is None or is_copied or dotted.partition(".")[0] in bindings:
        return None
    return [code(f"import {dotted}")], attribute(path(dotted), *names)


def _instance(analysis: Analysis, cls: Scope, use: CellUse) -> str | None:
    """An object from an earlier cell keeps the class that it was made of, even if that cell runs again."""
    module, cell = use.module, cell_uses.cell_of(use.module, use.statement)
    if analysis.project.subclasses(cls):
        return None
    for node in ast.walk(use.statement):
        if not isinstance(node, ast.Name) or module.scope_of(node).lookup(node.id) is not module.scope:
            continue
        bindings, value = module.scope.bindings[node.id], analysis.value_of(module, node)
        is_older = all(isinstance(b, ast.Name) and cell_uses.cell_of(module, b) < cell for b in bindings)
        if is_older and value.refs == {cls.ref} and value.only(Kind.OBJECT, values.KERAS):
            return node.id
    return None


def _import_name(project: Project, importer: Module, module: Module) -> str | None:
    """The one under which the importer already finds the module."""
    origins = [getattr(statement, "module", None) or "" for statement in importer.index.imports]
    return next(
        (name for name in origins if name and project.find_module(name, importer.path) == module.path), None
    )


def _written(project: Project, draft: Draft, makers: list[_Maker], dropped: dict[str, CellUse]) -> Placed:
    changes = {}
    explained: set[ast.stmt] = set()
    renewed: set[tuple[ast.stmt, str]] = set()
    for maker in sorted(makers, key=lambda maker: not maker.is_current):
        if not maker.is_current and (maker.before, maker.function.name) in renewed:
            continue
        renewed.add((maker.before, maker.function.name))
        why = [] if maker.before in explained else [_WHY]
        explained.add(maker.before)
        draft.in_module(maker.module).before(maker.before, *why, *maker.parts)
        if maker.is_current:
            changes[draft.changes[-1]] = maker
    applied = apply.applied(project, draft.edit().changes)
    places: dict[str, list[tuple[str, int, int]]] = defaultdict(list)
    for change, maker in changes.items():
        nodes = (node for statement in applied.made[change] for node in ast.walk(statement))
        made = next(
            node for node in nodes if isinstance(node, ast.Call) and last_word(node.func) == "function"
        )
        places[maker.function.ref].append((maker.module.path, *end_position(made)))
    return Placed(applied.project, dict(places), dropped)
