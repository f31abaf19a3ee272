"""Who calls a function, and which argument meets which parameter."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Function
from tfmigrate.analysis.program.project import Project, Use
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.semantics import catalog

CONSTRUCTORS = ("__init__", "__post_init__", "__new__")
_LAUNCHERS = ("absl.app.run", "tensorflow.compat.v1.app.run", "tensorflow.app.run", "fire.Fire", "typer.run")
# Decorators that call a function exactly when its name is called, by how their dotted names start.
_PLAIN_DECORATORS = (
    "builtins.", "functools.", "abc.", "typing.", "tensorflow.", "keras.", "click.", "hydra.main", "gin.",
    "contextlib.",
)  # fmt: skip
_TYPE_TESTS = ("builtins.isinstance", "builtins.issubclass", "builtins.super")


@dataclass
class Callers:
    """The references to a function. `is_implicit` says that Python or a library also calls it without one."""

    called: list[Use] = field(default_factory=list)
    passed: list[Use] = field(default_factory=list)  # as a value, which anything may then call
    is_implicit: bool = False

    @property
    def are_known(self) -> bool:
        return bool(self.called) and not self.passed and not self.is_implicit


def of(analysis: Analysis, function: Scope) -> Callers:
    project, cls = analysis.project, function.owner_class
    if function.name == "<lambda>":
        assert isinstance(function.node, ast.Lambda)
        return Callers(passed=[(function.module, function.node)])
    if cls and function.name in CONSTRUCTORS:
        return _of_constructor(analysis, function, cls)
    found = Callers(is_implicit=is_hook(function) or has_other_decorator(project, function))
    for module, node in project.references(function):
        if _means_another(module, node, function):
            continue
        is_run = is_property(function) or call_of(module, node) or _is_launched(project, module, node)
        (found.called if is_run else found.passed).append((module, node))
    return found


def of_class(project: Project, cls: Scope) -> Callers:
    """What makes an instance of exactly this class."""
    found = Callers()
    for module, node in project.references(cls):
        if call_of(module, node):
            found.called.append((module, node))
        elif not _only_names_class(project, module, node):
            found.passed.append((module, node))
    for method in methods_of(project, [cls]):
        if method.receiver and method.has_decorator("classmethod"):
            uses = project.global_uses(method, method.receiver)
            found.called += [use for use in uses if call_of(*use)]
    return found


def _of_constructor(analysis: Analysis, function: Scope, cls: Scope) -> Callers:
    project, found = analysis.project, Callers()
    for made in (cls, *project.subclasses(cls)):
        member = project.member(made, function.name)
        if member and member[0] is cls:
            makers = of_class(project, made)
            found.called += makers.called
            found.passed += makers.passed
        for method in methods_of(project, [made]) if made is not cls else ():
            chained = method.module.index.attributes.get(function.name, ())
            found.called += [(method.module, n) for n in chained if method.module.scope_of(n) is method]
    found.called = [use for use in dict.fromkeys(found.called) if use[0].scope_of(use[1]) is not function]
    return found


def methods_of(project: Project, classes: list[Scope]) -> list[Scope]:
    """Those that the classes define or inherit."""
    family = {base: None for cls in classes for base in project.bases(cls) if isinstance(base, Scope)}
    bindings = [(cls.module, node) for cls in family for nodes in cls.bindings.values() for node in nodes]
    return [module.index.opened_by[node] for module, node in bindings if isinstance(node, Function)]


def call_of(module: Module, node: ast.AST) -> ast.Call | None:
    parent = module.parent(node)
    return parent if isinstance(parent, ast.Call) and parent.func is node else None


def is_hook(function: Scope) -> bool:
    is_special = function.name.startswith("__") and function.name.endswith("__")
    is_accessor = function.has_decorator("setter", "deleter")
    if function.owner_class is None:
        return False
    has_base = bool(getattr(function.owner_class.node, "bases", ()))
    return is_special or is_accessor or (has_base and function.name in catalog.KERAS_HOOKS)


def is_property(function: Scope) -> bool:
    return function.has_decorator("property", "cached_property")


def has_other_decorator(project: Project, function: Scope) -> bool:
    """One that may keep the function, and call it at any time."""
    for decorator in function.decorators:
        callee = decorator.func if isinstance(decorator, ast.Call) else decorator
        if not (project.resolve(function.module, callee) or "").startswith(_PLAIN_DECORATORS):
            return True
    return False


def _means_another(module: Module, node: ast.expr, function: Scope) -> bool:
    """The name has been given to something else by the time that it is read."""
    scope = module.scope_of(node).host
    if not isinstance(node, ast.Name) or scope is not function.parent:
        return False
    bindings = scope.bindings.get(node.id, [])
    return function.node in bindings and function.node not in flow.reaching(module, node, bindings)


def _is_launched(project: Project, module: Module, node: ast.expr) -> bool:
    call = module.parent(node)
    return isinstance(call, ast.Call) and project.resolve(module, call.func) in _LAUNCHERS


def _only_names_class(project: Project, module: Module, node: ast.AST) -> bool:
    """As a base, in an annotation or a type test, or to reach a member."""
    if isinstance(module.parent(node), ast.ClassDef | ast.Attribute | ast.ExceptHandler | ast.MatchClass):
        return True
    for outer in module.ancestors(node):
        if node in (getattr(outer, "annotation", None), getattr(outer, "returns", None)):
            return True
        if isinstance(outer, ast.Call):
            return project.resolve(module, outer.func) in _TYPE_TESTS
        if isinstance(outer, ast.stmt):
            break
        node = outer
    return False


@dataclass(frozen=True)
class Match:
    parameter: ast.arg
    argument: ast.expr
    is_unpacked: bool = False  # the argument stands behind `*` or `**`
    is_packed: bool = False  # the parameter does


def matches(analysis: Analysis, function: Scope, module: Module, node: ast.expr) -> Iterator[Match]:
    """What a function is given where `node` names it, its receiver included."""
    assert isinstance(function.node, Function)
    spec = function.node.args
    slots = [*spec.posonlyargs, *spec.args]
    if function.receiver and slots and not _is_unbound(analysis, function, module, node):
        receiver = slots.pop(0)
        if isinstance(node, ast.Attribute) and node.attr == function.name:
            yield Match(receiver, node.value)
    call = call_of(module, node)
    if call is None:
        return
    yield from _by_position(call, slots, spec.vararg)
    named = {parameter.arg: parameter for parameter in (*slots, *spec.kwonlyargs)}
    for keyword in call.keywords:
        if keyword.arg in named:
            yield Match(named[keyword.arg], keyword.value)
            continue
        if keyword.arg is None:
            yield from (Match(parameter, keyword.value, is_unpacked=True) for parameter in named.values())
        if spec.kwarg:
            yield Match(spec.kwarg, keyword.value, is_unpacked=keyword.arg is None, is_packed=True)


def _by_position(call: ast.Call, slots: list[ast.arg], rest: ast.arg | None) -> Iterator[Match]:
    is_exact = True
    for argument in call.args:
        is_unpacked = isinstance(argument, ast.Starred)
        given = argument.value if isinstance(argument, ast.Starred) else argument
        is_exact = is_exact and not is_unpacked
        if is_exact and slots:
            yield Match(slots[0], given)
            slots = slots[1:]
            continue
        yield from (Match(parameter, given, is_unpacked) for parameter in slots)
        if rest:
            yield Match(rest, given, is_unpacked, is_packed=True)


def _is_unbound(analysis: Analysis, function: Scope, module: Module, node: ast.expr) -> bool:
    """`Base.method(self)`"""
    if not isinstance(node, ast.Attribute) or node.attr != function.name:
        return False
    return not function.has_decorator("classmethod") and analysis.value_of(module, node.value).only(
        Kind.CLASS
    )
