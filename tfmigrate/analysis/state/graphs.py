"""The `tf.function`s that a project already has, however they are written."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from weakref import WeakKeyDictionary

from tfmigrate.analysis.interpreter import facts, signatures, values
from tfmigrate.analysis.interpreter.calls import GRAPH_DECORATOR
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import end_position
from tfmigrate.analysis.program.project import Project, Use, call_of
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import graph_helpers
from tfmigrate.analysis.state.graph_helpers import Given, Helper
from tfmigrate.analysis.state.region import KerasSteps, Region

_PARTIAL = "functools.partial"
_POOLS = ("concurrent", "multiprocessing")  # they have a `map` too
_FOUND: WeakKeyDictionary[Project, dict[Module, list[Graph]]] = WeakKeyDictionary()
_EXPORTED: WeakKeyDictionary[Project, set[str]] = WeakKeyDictionary()
_HELPERS: WeakKeyDictionary[Project, list[Helper]] = WeakKeyDictionary()
_MAKERS: WeakKeyDictionary[Project, list[tuple[Use, ast.arg]]] = WeakKeyDictionary()
_APPLIED_TO_A_NAME = re.compile(r"function\((?:\s*\w+\s*[,)]|[^()]*\)\(\w+\))")
_TOP_NAME = re.compile(r"^(?:def +)?(\w+) *[(=]", re.MULTILINE)
_DECORATOR = re.compile(r"@(?:\w+\.)*(\w+)")


class Maker(Enum):
    """What has the function traced."""

    FUNCTION = auto()  # `tf.function`, right there
    WRAPPER = auto()  # `tf.function`, through a decorator or a helper of the project's own
    KERAS = auto()
    DATASET = auto()


@dataclass(frozen=True)
class Option:
    """A keyword argument of `tf.function`, with its value as Python source. Without a name, it is `**value`."""

    name: str | None
    value: str

    def __str__(self) -> str:
        return f"{self.name}={self.value}" if self.name else f"**{self.value}"


@dataclass(frozen=True)
class Graph:
    """`written` is the decorator, or the call that is given the function, in `module`."""

    function: Scope
    module: Module
    written: ast.expr
    maker: Maker = Maker.FUNCTION
    # The name `tf.function`; or for Keras and a dataset, each call that has the function traced.
    sources: tuple[Use, ...] = ()

    @property
    def is_decorated(self) -> bool:
        return self.written in self.function.decorators

    @property
    def is_written_out(self) -> bool:
        """As `tf.function`, in the function's own file."""
        return self.maker is Maker.FUNCTION and self.module is self.function.module

    @property
    def place(self) -> tuple[str, int, int]:
        """Where the name `tf.function` ends, which is how a worker finds it."""
        module, name = self.sources[0]
        return (module.path, *end_position(name))

    @property
    def result(self) -> Use:
        """The expression whose value is the graph."""
        if self.maker is Maker.WRAPPER and (inner := _among_others(*self.sources[0])):
            return self.sources[0][0], inner[0]
        return self.module, self.written

    @property
    def options(self) -> list[Option]:
        """Those to write on a graph that takes its place. That a helper turns AutoGraph off is not one."""
        given = [Option(name, module.text_of(value)) for name, module, value in self.keywords]
        return [option for option in given if self.maker is not Maker.WRAPPER or option.name != "autograph"]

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
    def helper(self) -> Helper | None:
        """The function of the project's own that applies `tf.function` and returns the graph."""
        return _helper_at(*self.sources[0]) if self.sources else None

    @property
    def keywords(self) -> list[Given]:
        if self.maker is Maker.WRAPPER and self.helper:
            is_applied = isinstance(self.written, ast.Call) and not self.is_decorated
            call = self.written if is_applied else ast.Call(self.written, [], [])
            assert isinstance(call, ast.Call)
            return list(self.helper.options(self.module, call))
        module, name = self.sources[0]
        return [
            (keyword.arg, module, keyword.value) for keyword in getattr(module.parent(name), "keywords", ())
        ]

    def _sets(self, name: str) -> bool:
        given = [value for keyword, _, value in self.keywords if keyword == name]
        return any(not isinstance(value, ast.Constant) or value.value for value in given)


def existing(project: Project, paths: Iterable[str]) -> Iterator[Graph]:
    known = _FOUND.setdefault(project, {})
    for module in (project.modules[path] for path in paths):
        if module not in known:
            known[module] = [
                *_decorated(project, module),
                *_wrapped(project, module),
                *_through_helpers(project, module),
                *_through_makers(project, module),
            ]
        yield from known[module]


def of(region: Region) -> list[Graph]:
    """The ways in which the project makes a region a graph."""
    return [] if region.loop or isinstance(region, KerasSteps) else of_function(region.project, region.scope)


def of_function(project: Project, function: Scope) -> list[Graph]:
    cls = function.owner_class if function.name in ("call", "__call__") else None
    others = [
        module.path for module in project.related(function.module) if (cls or function).name in module.text
    ]
    paths = dict.fromkeys([function.module.path, *others])
    return [graph for graph in existing(project, paths) if graph.function is function]


def _decorated(project: Project, module: Module) -> Iterator[Graph]:
    if "@" not in module.text or not _may_decorate(project, module) or not project.parses(module):
        return
    for scope in module.index.scopes.values():
        for decorator in scope.decorators if scope.kind == "function" else ():
            if name := _name_in(project, module, decorator):
                yield Graph(scope, module, decorator, Maker.FUNCTION, (name,))
            elif name := _name_behind(project, module, decorator):
                yield Graph(scope, module, decorator, Maker.WRAPPER, (name,))


def _may_decorate(project: Project, module: Module) -> bool:
    """Told without parsing: it names `function`, or uses a decorator from a file that does."""
    if project not in _EXPORTED:
        makers = (other for other in project.modules.values() if other.may_look_up("function"))
        _EXPORTED[project] = {name for other in makers for name in _TOP_NAME.findall(other.text)}
    return module.may_look_up("function") or not _EXPORTED[project].isdisjoint(
        _DECORATOR.findall(module.text)
    )


def _name_in(project: Project, module: Module, node: ast.expr) -> Use | None:
    """Of `tf.function`, `tf.function(options)` and `partial(tf.function, options)`."""
    if isinstance(node, ast.Call):
        is_partial = project.resolve(module, node.func) == _PARTIAL and node.args
        node = node.args[0] if is_partial else node.func
    return (module, node) if project.resolve(module, node) == GRAPH_DECORATOR else None


def _name_behind(project: Project, module: Module, decorator: ast.expr) -> Use | None:
    """The decorator is a variable that holds one of those, or a function that applies one to what it is given."""
    callee = decorator.func if isinstance(decorator, ast.Call) else decorator
    if own := project.scope(project.resolve(module, callee) or ""):
        names = (node for node in _names(project, own.module) if own.module.contains(own.node, node))
        return next(((own.module, node) for node in names if _wraps_a_parameter(own.module, node)), None)
    owner = module.scope_of(callee).lookup(callee.id) if isinstance(callee, ast.Name) else None
    if owner and isinstance(callee, ast.Name):
        match [module.parent(binding) for binding in owner.bindings[callee.id]]:
            case [ast.Assign(_, value)]:
                return _name_in(project, module, value)
    return None


def _wraps_a_parameter(module: Module, name: ast.expr) -> bool:
    call = _application(module, name)
    given = call.args[0] if call else None
    owner = module.scope_of(given).lookup(given.id) if isinstance(given, ast.Name) else None
    return bool(owner and any(parameter.arg == getattr(given, "id", "") for parameter in owner.parameters))


def _names(project: Project, module: Module) -> list[ast.expr]:
    if not module.may_look_up("function") or not project.parses(module):
        return []
    aliases = [a.asname for s in module.index.imports for a in s.names if a.name == "function" and a.asname]
    nodes: list[ast.expr] = [*module.index.attributes.get("function", ())]
    nodes += [node for name in ("function", *aliases) for node in module.index.names.get(name, ())]
    return [node for node in nodes if project.resolve(module, node) == GRAPH_DECORATOR]


def _application(module: Module, name: ast.expr) -> ast.Call | None:
    """`tf.function(f)` or `tf.function(options)(f)`"""
    call = call_of(module, name)
    if call and not call.args:
        call = call_of(module, call)
    return call if call and call.args else None


def _wrapped(project: Project, module: Module) -> Iterator[Graph]:
    for name in _names(project, module):
        call = _application(module, name)
        helper = _helper_at(module, name)
        if call and not (helper and helper.is_plain_to_call):
            if function := function_given(project, module, call.args[0]):
                yield Graph(function, module, call, Maker.FUNCTION, ((module, name),))


def _helper_at(module: Module, name: ast.expr) -> Helper | None:
    call = _application(module, name)
    return graph_helpers.around(module, name, call) if call else None


def _through_helpers(project: Project, module: Module) -> Iterator[Graph]:
    """`compiled(step)`"""
    if project not in _HELPERS:
        homes = (other for other in project.modules.values() if _APPLIED_TO_A_NAME.search(other.text))
        found = (_helper_at(other, name) for other in homes for name in _names(project, other))
        _HELPERS[project] = [helper for helper in found if helper and helper.is_plain_to_call]
    for helper in _HELPERS[project]:
        if helper.function.name not in module.text:
            continue
        for other, node in project.references(helper.function):
            call = call_of(module, node) if other is module else None
            if call and call.args and (function := function_given(project, module, call.args[0])):
                yield Graph(function, module, call, Maker.WRAPPER, ((helper.function.module, helper.name),))


def _among_others(module: Module, name: ast.expr) -> tuple[ast.Call, ast.arg] | None:
    """`tf.function` of a parameter, whatever the options, in a function that does not simply return that."""
    call = _application(module, name)
    function = module.scope_of(name).host
    given = (own for own in function.parameters if call and own.arg == getattr(call.args[0], "id", None))
    parameter = next(given, None)
    is_plain = function.parent is module.scope and not _helper_at(module, name)
    is_asked_for = any(isinstance(outer, ast.If | ast.IfExp) for outer in module.enclosing(name))
    return (call, parameter) if call and parameter and is_plain and not is_asked_for else None


def _through_makers(project: Project, module: Module) -> Iterator[Graph]:
    """`train_step, test_step = compiled(train, test)`"""
    if project not in _MAKERS:
        homes = (other for other in project.modules.values() if _APPLIED_TO_A_NAME.search(other.text))
        names = ((other, name) for other in homes for name in _names(project, other))
        _MAKERS[project] = [(source, found[1]) for source in names if (found := _among_others(*source))]
    for source, parameter in _MAKERS[project]:
        maker = source[0].scope_of(source[1]).host
        uses = project.references(maker) if maker.name in module.text else ()
        for call in filter(None, (call_of(module, node) for other, node in uses if other is module)):
            given = signatures.argument_for(maker, parameter, call)
            if given and (function := function_given(project, module, given)):
                yield Graph(function, module, call, Maker.WRAPPER, (source,))


def function_given(project: Project, module: Module, node: ast.expr) -> Scope | None:
    """The one function of the project's that runs when this is called."""
    caller = module.scope_of(node).host
    scope = project.scope(project.resolve(module, node) or "")
    match node:
        case ast.Lambda(_, ast.Call(inner)):
            return function_given(project, module, inner)
        case ast.Call(maker, [inner, *_]) if project.resolve(module, maker) == _PARTIAL:
            return function_given(project, module, inner)
        case ast.Attribute(ast.Name(holder), name) if caller.owner_class and holder == caller.receiver:
            scope = project.method(caller.owner_class, name)
    scope = scope or _by_value(project, module, node)
    return scope if scope and isinstance(scope.node, ast.FunctionDef) else None


def _by_value(project: Project, module: Module, node: ast.expr) -> Scope | None:
    """A method of some object, or an object that can be called."""
    value = Analysis(project, Observations(), is_survey=True).value_of(module, node)
    scope = project.scope(min(value.refs)) if len(value.refs) == 1 else None
    if scope and scope.kind == "class" and value.only(Kind.OBJECT, values.KERAS):
        return project.method(scope, "__call__") or project.method(scope, "call")
    return scope


def mapped(analysis: Analysis, module: Module) -> Iterator[Graph]:
    """What is given to a `map` method. Whether that is a dataset's is left to the caller."""
    project = analysis.project
    if ".map(" not in module.text or not module.mentions("tensorflow") or not project.parses(module):
        return
    for node in module.index.attributes.get("map", ()):
        match call_of(module, node):
            case ast.Call(_, [given, *_]) | ast.Call(_, [], [ast.keyword("map_func", given), *_]) as call:
                if function := module.index.opened_by.get(given) or function_given(project, module, given):
                    yield Graph(function, module, call, Maker.DATASET, ((module, node),))


def maps_a_dataset(analysis: Analysis, graph: Graph) -> bool:
    module, method = graph.sources[0]
    if not isinstance(method, ast.Attribute):
        return False
    value = analysis.value_of(module, method.value)
    return value.may_be(Kind.DATASET) and value.only(Kind.DATASET, Kind.UNKNOWN)


def only_in_graphs(analysis: Analysis, paths: Iterable[str]) -> set[str]:
    """Graph functions, what they call or define, and what is handed to a dataset."""
    project, paths = analysis.project, list(paths)
    walks = {graph.function: analysis.walk_function(graph.function) for graph in existing(project, paths)}
    for graph in (graph for path in paths for graph in mapped(analysis, project.modules[path])):
        has_pools = any(graph.sources[0][0].mentions(library) for library in _POOLS)
        if not has_pools or maps_a_dataset(analysis, graph):
            walks[graph.function] = Region(analysis, graph.function).walk
    found = set()
    for root, walk in walks.items():
        found |= {enter.function.ref for enter in walk.of(facts.Enter)}
        scopes = root.module.index.scopes.values()
        found |= {scope.ref for scope in scopes if f"{scope.qualname}.".startswith(f"{root.qualname}.")}
    return found
