"""Which exceptions the code around a call handles, or sees on their way out."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator

from tfmigrate.analysis.program.flow import managers
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import lifetime

EVERYTHING = "BaseException"
_TAKE_CLASSES = ("contextlib.suppress", "pytest.raises")


def caught(project: Project, module: Module, statement: ast.AST, inner: ast.AST) -> set[str]:
    """The last word of each exception class that a statement stops, or acts on, when `inner` raises it."""
    kinds: list[ast.expr | None] = []
    if isinstance(statement, ast.Try | ast.TryStar):
        if inner in statement.body:
            kinds += [handler.type for handler in statement.handlers]
        if inner not in statement.finalbody and _can_tell(statement.finalbody):
            kinds.append(None)
    elif isinstance(statement, ast.With | ast.AsyncWith) and inner in statement.body:
        for item in statement.items:
            kinds += _swallowed(project, module, item.context_expr)
    return {name for kind in kinds for name in _classes(project, module, kind, frozenset())}


def _can_tell(cleanup: list[ast.stmt]) -> bool:
    """It does more than close things and print fixed text."""
    for statement in cleanup:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(_, "close" | "flush" | "stop" | "release"), [], [])):
                continue
            case ast.Expr(ast.Call(ast.Name("print"), [ast.Constant()], [])) | ast.Pass():
                continue
        return True
    return False


def _swallowed(project: Project, module: Module, manager: ast.expr) -> list[ast.expr | None]:
    if isinstance(manager, ast.Name):
        owner = module.scope_of(manager).lookup(manager.id)
        sources = (
            [lifetime.assigned(module, binding) for binding in owner.bindings[manager.id]] if owner else []
        )
        calls = [source for source in sources if isinstance(source, ast.Call)]
        return [kind for call in calls for kind in _swallowed(project, module, call)]
    if not isinstance(manager, ast.Call):
        return []
    name = project.resolve(module, manager.func) or ""
    if name == "contextlib.suppress":
        return [*manager.args]
    if name in _TAKE_CLASSES or last_word(manager.func).startswith("assertRaises"):
        return [*manager.args[:1]] or [None]
    definition = project.scope(name)
    return [None] if definition and not managers.lets_errors_through(definition.node) else []


def _classes(
    project: Project, module: Module, kind: ast.AST | None, seen: frozenset[ast.AST]
) -> Iterator[str]:
    """A class comes with those that derive from it. What cannot be named may be any."""
    if kind is None or kind in seen:
        yield EVERYTHING
    elif isinstance(kind, ast.Tuple):
        for part in kind.elts:
            yield from _classes(project, module, part, seen)
    elif name := project.resolve(module, kind):
        yield from _with_subclasses(project, module, name)
    elif isinstance(kind, ast.Name) and (owner := module.scope_of(kind).lookup(kind.id)):
        for binding in owner.bindings[kind.id]:
            yield from _classes(project, module, lifetime.assigned(module, binding), seen | {kind})
    else:
        yield EVERYTHING


def _with_subclasses(project: Project, module: Module, name: str) -> Iterator[str]:
    if cls := project.scope(name):
        yield from (scope.name for scope in (cls, *project.subclasses(cls)))
        return
    last = name.rpartition(".")[2]
    base = getattr(builtins, last, None) if name.startswith("builtins.") else None
    if not isinstance(base, type):
        yield last
        return
    words = [
        word for word, kind in vars(builtins).items() if isinstance(kind, type) and issubclass(kind, base)
    ]
    yield from words
    if base not in (Exception, BaseException):
        yield from (scope.name for word in words for scope in _derived(project, module, f"builtins.{word}"))


def _derived(project: Project, module: Module, base: str) -> Iterator[Scope]:
    for other in project.mentioning(module, base.rpartition(".")[2]):
        for scope in other.index.scopes.values():
            if scope.kind == "class" and base in project.bases(scope):
                yield from (scope, *project.subclasses(scope))


def of_decorators(project: Project, function: Scope) -> set[str]:
    """What the project's own decorators catch around a function."""
    found: set[str] = set()
    for decorator in function.decorators:
        callee = decorator.func if isinstance(decorator, ast.Call) else decorator
        definition = project.scope(project.resolve(function.module, callee) or "")
        for node in ast.walk(definition.node) if definition else ():
            if definition and isinstance(node, ast.Try):
                found |= caught(project, definition.module, node, node.body[0])
    return found
