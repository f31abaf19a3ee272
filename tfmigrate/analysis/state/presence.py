"""Whether a name or an attribute may not be there. Code reads such a thing behind a test, and so must whatever moves it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Sequence

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers
from tfmigrate.analysis.state.scene import Scene

_TESTS = ast.If | ast.IfExp | ast.BoolOp | ast.Match | ast.Try
_MAKERS = (*callers.CONSTRUCTORS, "build")


def gaps(scene: Scene, path: str | None) -> list[facts.Read]:
    """The steps of an expression at the region's entry that may fail, and that the region takes only behind a test."""
    reads = _steps(scene, path)
    always = {read.value.path for read in reads if not is_behind_a_test(read)}
    steps = {read.value.path: read for read in reads if read.value.path not in always}
    return [read for read in steps.values() if may_fail(scene, read)]


def unbuilt(scene: Scene, path: str | None) -> list[facts.Read]:
    """The steps to what Keras has `build` make in a layer's first call, which may be the region's."""
    return [read for read in _steps(scene, path) if _may_wait_for_build(scene, read)]


def _steps(scene: Scene, path: str | None) -> list[facts.Read]:
    return [read for read in scene.walk.of(facts.Read) if _leads_to(read.value.path, path)]


def _may_wait_for_build(scene: Scene, read: facts.Read) -> bool:
    if not read.via or read.holder is None or not isinstance(read.node, ast.Attribute):
        return False
    project = scene.project
    layers = (cls for cls in project.classes(read.holder.refs) if project.method(cls, "build"))
    return any(may_lack(project, cls, read.node.attr, callers.CONSTRUCTORS) for cls in layers)


def is_there(scene: Scene, node: ast.AST) -> bool:
    """All that an expression of the region's own reads from outside can be read wherever the region runs."""
    return not any(may_fail(scene, read) for read in scene.found(facts.Read, [node]) if not read.via)


def is_behind_a_test(fact: facts.Fact) -> bool:
    return any(isinstance(guard.node, _TESTS) for guard in fact.guards)


def _leads_to(start: str | None, path: str | None) -> bool:
    return bool(start and path and (path == start or path.startswith((f"{start}.", f"{start}["))))


def may_fail(scene: Scene, read: facts.Read) -> bool:
    name = last_word(read.node)
    if read.owner:
        return may_be_unbound(read.owner, name, scene.region.node)
    if read.holder is None or not isinstance(read.node, ast.Attribute):
        return False
    # The test in front of the read may have ruled None out for the read alone.
    same = (value for value in scene.walk.values.values() if value.path and value.path == read.holder.path)
    if any(value.may_be(Kind.NONE) for value in (read.holder, *same)):
        return True
    return any(may_lack(scene.project, cls, name) for cls in scene.project.classes(read.holder.refs))


def may_be_unbound(owner: Scope, name: str, user: ast.AST) -> bool:
    """Only some runs of its scope bind the name, and `user` is not on their side of the test."""
    module, bindings = owner.module, owner.bindings.get(name, [])
    if not bindings or any(isinstance(binding, ast.arg) for binding in bindings):
        return False
    statements = {module.statement(binding) for binding in bindings}

    def binds(statement: ast.stmt) -> bool:
        if isinstance(statement, ast.If):
            is_taken = _is_main_test(statement.test)
            sides = (statement.body, statement.orelse)
            own = [side for side in sides if any(module.contains(inner, user) for inner in side)]
            return any(_always(side, binds) for side in own or ([statement.body] if is_taken else []))
        # Of a loop, or of a function that binds it through `global`, it is enough that it does.
        has_body = isinstance(statement, ast.For | ast.While | ast.FunctionDef)
        return statement in statements or (has_body and _always(getattr(statement, "body", []), binds))

    return not _always(owner.body, binds)


def _is_main_test(test: ast.expr) -> bool:
    return any(getattr(part, "id", "") == "__name__" for part in ast.walk(test))


def may_lack(project: Project, cls: Scope, name: str, makers: Collection[str] = _MAKERS) -> bool:
    """The class stores the attribute, but not on every path through one of these methods."""
    family = [base for base in project.bases(cls) if isinstance(base, Scope)]
    stores = {
        base.module.statement(node)
        for base in family
        for node in base.module.index.attributes.get(name, ())
        if isinstance(node.ctx, ast.Store) and base.module.scope_of(node).host.owner_class is base
    }
    if not stores or any(name in base.bindings for base in family):
        return False
    entered: set[Scope] = set()

    def sets(method: Scope | None) -> bool:
        if method is None or method in entered:
            return False
        entered.add(method)
        return _always(method.body, stores_it)

    def stores_it(statement: ast.stmt) -> bool:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(), helper))):
                return sets(project.method(cls, helper))
        return statement in stores

    return not any(sets(project.method(base, maker)) for base in family for maker in makers)


def _always(block: Sequence[ast.stmt], does: Callable[[ast.stmt], bool]) -> bool:
    """Every path through the block that raises no error comes to such a statement."""
    for statement in block:
        if does(statement) or isinstance(statement, ast.Raise):
            return True
        match statement:
            case ast.If(_, body, orelse) if _always(body, does) and _always(orelse, does):
                return True
            case ast.With(_, body) if _always(body, does):
                return True
            case ast.Try(body, handlers, orelse, last):
                ways = [[*body, *orelse], *(handler.body for handler in handlers)]
                if _always(last, does) or all(_always(way, does) for way in ways):
                    return True
    return False
