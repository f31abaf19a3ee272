"""The `tf.function`s that a project already has."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.calls import GRAPH_DECORATOR
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program.module import Module, Scope, end_position
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.region import Region, graph_decorator


@dataclass(frozen=True)
class Option:
    """A keyword argument of `tf.function`, with its value as Python source. Without a name, it is `**value`."""

    name: str | None
    value: str

    def __str__(self) -> str:
        return f"{self.name}={self.value}" if self.name else f"**{self.value}"


@dataclass(frozen=True)
class Graph:
    """`written` is the decorator, or the call `tf.function(function)`, in `module`."""

    function: Scope
    module: Module
    written: ast.expr

    @property
    def place(self) -> tuple[str, int, int]:
        """Where the name `tf.function` ends, which is how a worker finds it."""
        return (self.module.path, *end_position(getattr(self.written, "func", self.written)))

    @property
    def options(self) -> list[Option]:
        return [Option(keyword.arg, self.module.text_of(keyword.value)) for keyword in self._keywords]

    @property
    def is_compiled(self) -> bool:
        return self._sets("jit_compile")

    @property
    def has_signature(self) -> bool:
        return self._sets("input_signature")

    @property
    def has_open_shapes(self) -> bool:
        return self.has_signature or self._sets("reduce_retracing")

    @property
    def _keywords(self) -> list[ast.keyword]:
        return self.written.keywords if isinstance(self.written, ast.Call) else []

    def _sets(self, name: str) -> bool:
        given = [keyword.value for keyword in self._keywords if keyword.arg == name]
        return any(not isinstance(value, ast.Constant) or value.value for value in given)


def existing(project: Project, paths: Iterable[str]) -> Iterator[Graph]:
    for module in (project.modules[path] for path in paths):
        if not _may_name(project, module, "function"):
            continue
        for scope in module.index.scopes.values():
            if decorator := graph_decorator(project, scope):
                yield Graph(scope, module, decorator)
        for node in (*module.index.attributes.get("function", ()), *module.index.names.get("function", ())):
            call = module.parent(node)
            is_wrapping = isinstance(call, ast.Call) and call.func is node and bool(call.args)
            if (
                isinstance(call, ast.Call)
                and is_wrapping
                and project.resolve(module, node) == GRAPH_DECORATOR
            ):
                if function := _wrapped(project, module, call.args[0]):
                    yield Graph(function, module, call)


def of(region: Region) -> list[Graph]:
    """The ways in which a region's own file makes it a graph."""
    if region.loop:
        return []
    return [
        graph for graph in existing(region.project, [region.module.path]) if graph.function is region.scope
    ]


def _may_name(project: Project, module: Module, word: str) -> bool:
    """Most files need not be parsed to tell that they do not."""
    return module.may_look_up(word) and project.parses(module)


def _wrapped(project: Project, module: Module, node: ast.expr) -> Scope | None:
    caller = module.scope_of(node).host
    scope = project.scope(project.resolve(module, node) or "")
    match node:
        case ast.Attribute(ast.Name(holder), name) if caller.owner_class and holder == caller.receiver:
            member = project.member(caller.owner_class, name)
            scope = member and member[0].module.index.opened_by.get(member[1])
    return scope if scope and isinstance(scope.node, ast.FunctionDef) else None


def only_in_graphs(analysis: Analysis, paths: Iterable[str]) -> set[str]:
    """Graph functions, what they call or define, and what is handed to a dataset."""
    project, paths = analysis.project, list(paths)
    roots = [graph.function for graph in existing(project, paths)]
    roots += [function for path in paths for function in _mapped(project, project.modules[path])]
    found = set()
    for root in roots:
        found |= {enter.function.ref for enter in analysis.walk(root, root.body).of(facts.Enter)}
        scopes = root.module.index.scopes.values()
        found |= {scope.ref for scope in scopes if f"{scope.qualname}.".startswith(f"{root.qualname}.")}
    return found


def _mapped(project: Project, module: Module) -> Iterator[Scope]:
    if not module.mentions("tensorflow") or not _may_name(project, module, "map"):
        return
    for node in module.index.attributes.get("map", ()):
        match module.parent(node):
            case ast.Call(_, [given, *_]):
                if function := module.index.opened_by.get(given) or _wrapped(project, module, given):
                    yield function
