"""How the rest of the project can come to run a function."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project, Use
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers
from tfmigrate.analysis.state.answers import Site


@dataclass
class Entrances:
    called: list[Use] = field(default_factory=list)  # the function may run there and then
    passed: list[Use] = field(default_factory=list)  # from there on, any call may run it
    assumed: list[Site] = field(default_factory=list)  # likewise, though no expression names it
    is_open: bool = False  # code outside the project may run it
    functions: list[Scope] = field(default_factory=list)  # the function, and all that lead to it

    @property
    def are_direct(self) -> bool:
        return not self.passed and not self.assumed


def find(analysis: Analysis, scope: Scope, region: ast.AST) -> Entrances:
    """`region` is the scope's own node, or a loop in it."""
    found, project = Entrances(), analysis.project
    scopes, seen = [scope], {scope}
    imported: set[Module] = set()
    for current in scopes:
        sites: list[Site] = [(scope.module, region)] if current is scope and scope.kind == "module" else []
        if current.kind == "function":
            sites = _add_callers(analysis, current, found)
        elif current.kind == "class":
            sites = [(current.module, current.node)]
            found.assumed += sites
        for module, node in sites:
            if module.scope_of(node).host.kind == "function":
                continue
            runs = _runs_as_a_script(project, module)
            if module not in imported and not _is_only_for_a_script(module, node):
                imported.add(module)
                runs += imports(project, module)
            runs = [site for site in dict.fromkeys(runs) if site not in found.assumed]
            found.assumed += runs
            sites += runs
        observed = map(project.scope, sorted(analysis.observations.of_function(current).callers))
        outer = [*(module.scope_of(node).host for module, node in sites), *filter(None, observed)]
        scopes += [caller for caller in dict.fromkeys(outer) if caller not in seen]
        seen.update(outer)
    found.functions = [scope for scope in scopes if scope.kind == "function"]
    return found


def calls_of_values(analysis: Analysis, module: Module, found: Entrances) -> Iterator[Site]:
    """Calls under a `try` or a `with` that run one of the functions through a variable or an object."""
    refs = {function.ref for function in found.functions}
    classes = {f.owner_class: None for f in found.functions if f.owner_class and callers.is_hook(f)}
    for other in dict.fromkeys([module, *(other for other, _ in (*found.passed, *found.assumed))]):
        guarded = [node for node in other.index.homes if isinstance(node, ast.Try | ast.With)]
        inside = {inner: None for node in guarded for inner in flow.walk_own(node)}
        for call in (node for node in inside if isinstance(node, ast.Call)):
            if analysis.project.resolve(other, call.func):
                continue
            callee = analysis.value_of(other, call.func)
            if callee.refs & refs or any(analysis.may_be_instance(callee, cls) for cls in classes):
                yield other, call


def _add_callers(analysis: Analysis, function: Scope, found: Entrances) -> list[Site]:
    project, own = analysis.project, callers.of(analysis, function)
    is_unnamed = not own.called and not own.passed
    found.is_open |= is_unnamed
    called, passed = list(own.called), list(own.passed)
    assumed: list[Site] = []
    if callers.is_hook(function) and function.name not in callers.CONSTRUCTORS:
        # An operator, an index or a loop can run a special method with no call in sight.
        is_run_by_calls = function.name == "__call__" or not function.name.endswith("__")
        passed += _instances(project, function)
        called += [] if is_run_by_calls else _instances(project, function)
    elif is_unnamed:
        assumed += _instances(project, function)
    if callers.has_other_decorator(project, function) or (is_unnamed and _can_be_looked_up(function)):
        assumed.append((function.module, function.node))
    assumed += _lookups_after_a_load(project, function, is_unnamed)
    found.called += called
    found.passed += passed
    found.assumed += assumed
    return [*called, *passed, *assumed]


def _instances(project: Project, method: Scope) -> list[Use]:
    cls = method.owner_class
    if cls is None:
        return []
    makers = [callers.of_class(project, made) for made in (cls, *project.subclasses(cls))]
    return [use for maker in makers for use in (*maker.called, *maker.passed)]


def _can_be_looked_up(function: Scope) -> bool:
    return any(name in function.module.index.names for name in ("globals", "locals", "getattr", "eval"))


def _lookups_after_a_load(project: Project, function: Scope, is_unnamed: bool) -> list[Site]:
    """Code that has loaded a file may take a function from it, and call that at any time."""
    module, name = function.module, function.called_as
    loads = project.loads_of(module) if module.scope in (function.parent, _around_class(function)) else []
    if not loads:
        return []
    is_taken = is_unnamed or any(not project.resolve(*use) for use in project.attributes(module, name))
    return [
        (load.module, load.call)
        for load in loads
        if is_taken or _has_text(load.module, name) or load.shares_its_globals and load.module.mentions(name)
    ]


def _around_class(function: Scope) -> Scope | None:
    return function.owner_class.parent if function.owner_class and function.name == "__init__" else None


def _has_text(module: Module, word: str) -> bool:
    return f'"{word}"' in module.text or f"'{word}'" in module.text


def _runs_as_a_script(project: Project, module: Module) -> list[Site]:
    return [(load.module, load.call) for load in project.loads_of(module) if load.runs_as_a_script]


def _is_only_for_a_script(module: Module, node: ast.AST) -> bool:
    tests = [outer.test for outer in module.enclosing(node) if isinstance(outer, ast.If)]
    return any("__name__" in flow.reads(test) for test in tests)


def imports(project: Project, module: Module) -> Iterator[Site]:
    """The statements that import a module, and the calls that load it by its name or may run it."""
    for load in project.loads_of(module):
        if load.is_named or load.runs_as_a_script:
            yield load.module, load.call
    parts = module.path.removesuffix(".py").removesuffix("/__init__").split("/")
    for other in project.mentioning(module, parts[-1]):
        for statement in other.index.imports:
            if other is not module and module.path in _imported(project, other, statement):
                yield other, statement


def _imported(project: Project, module: Module, statement: ast.Import | ast.ImportFrom) -> list[str | None]:
    if isinstance(statement, ast.Import):
        return [project.find_module(alias.name, module.path) for alias in statement.names]
    origin = statement.module or ""
    names = [origin, *(f"{origin}.{alias.name}".lstrip(".") for alias in statement.names)]
    return [project.find_module(name, module.path, statement.level) for name in names]
