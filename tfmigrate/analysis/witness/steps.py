"""Climb from a piece of code to the calls that lead to it, keeping track of the objects that it concerns."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Use
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers, lifetime
from tfmigrate.analysis.witness import routes

_MAX_STEPS = 300
_MAKING = ast.Call | ast.List | ast.Dict | ast.Set | ast.ListComp | ast.DictComp


@dataclass(frozen=True)
class Path:
    """A variable and attributes of it, such as `self.options.schedule`."""

    owner: Scope
    name: str
    attributes: tuple[str, ...] = ()

    @property
    def bindings(self) -> list[ast.AST]:
        return [node for node in self.owner.bindings.get(self.name, ()) if not isinstance(node, ast.arg)]


def path_of(scope: Scope, node: ast.AST | None) -> Path | None:
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    match node:
        case ast.Call(ast.Name("super")) if scope.host.receiver:
            return Path(scope.host, scope.host.receiver, tuple(attributes))
        case ast.Name(name) if owner := scope.lookup(name):
            return Path(owner, name, tuple(attributes))
    return None


@dataclass(frozen=True)
class Step:
    """A place from which the code in question runs. Either path is None where it is not known."""

    module: Module
    node: ast.AST
    subject: Path | None = None  # the object that is read or written
    carrier: Path | None = None  # the object that the graph belongs to; a new one has a new graph
    below: Step | None = field(default=None, compare=False)
    needs: Scope | None = (
        None  # the class that `self` has to have here, for the call to get down to that code
    )

    @property
    def scope(self) -> Scope:
        return self.module.scope_of(self.node).host

    @property
    def trail(self) -> list[Step]:
        """From this one down to the code in question."""
        return [self, *(self.below.trail if self.below else ())]


@dataclass
class Climb:
    steps: list[Step] = field(default_factory=list)  # each comes after the one below it
    tops: list[Step] = field(default_factory=list)  # those with none above, unless `stops` said so
    open: list[Step] = field(default_factory=list)  # of those, the ones in a function with no call in sight

    def within(self, scope: Scope) -> list[Step]:
        return [step for step in self.steps if step.scope is scope]


def climb(analysis: Analysis, starts: Iterable[Step], stops: Callable[[Step], bool] | None = None) -> Climb:
    """It ends where the subject or the carrier is made, since each call from further up has others."""
    found = Climb(list(dict.fromkeys(starts)))
    seen = set(found.steps)
    for step in found.steps:
        if stops and stops(step):
            continue
        scope = step.scope
        is_last = scope.kind != "function" or _is_made_in(analysis, scope, step.subject, step.carrier)
        above = [] if is_last else list(callers_of(analysis, scope, step.subject, step.carrier, step))
        if not above:
            found.tops.append(step)
            found.open += [] if is_last or routes.to(analysis, scope) else [step]
        for new in above:
            if new not in seen and len(seen) < _MAX_STEPS:
                seen.add(new)
                found.steps.append(new)
    return found


def callers_of(
    analysis: Analysis, function: Scope, subject: Path | None, carrier: Path | None, below: Step | None = None
) -> Iterator[Step]:
    """With the paths as each caller spells them."""
    found = routes.to(analysis, function)
    for use in (*found.named, *found.of_instances, *found.handed_on):
        given = _given(analysis, function, use, use in found.of_instances)
        needs, receiver = below and below.needs or function.owner_class, given.get(function.receiver or "")
        is_on_self = receiver is not None and routes.receiver_class(use[0], receiver)
        if needs and receiver and not is_on_self and not _may_be(analysis, use[0], receiver, needs):
            continue
        if use in found.handed_on:
            given.pop(function.receiver or "", None)
        roots = [_unaliased(function, path) for path in (subject, carrier)]
        if any(_is_new(analysis, use[0], given.get(root.name)) for root in roots if root):
            continue
        outer_subject, outer_carrier = (_as_given(function, root, use[0], given) for root in roots)
        if use in found.handed_on:
            outer_carrier = path_of(use[0].scope_of(use[1]), use[1])
        yield Step(
            *use, outer_subject, outer_carrier, below, _more_derived(analysis, needs, is_on_self or None)
        )


def _may_be(analysis: Analysis, module: Module, node: ast.expr, cls: Scope) -> bool:
    """An instance of a base class does not run a subclass's methods."""
    classes = analysis.project.classes(analysis.value_of(module, node).refs)
    return not classes or any(cls in analysis.project.bases(own) for own in classes)


def _more_derived(analysis: Analysis, needed: Scope | None, own: Scope | None) -> Scope | None:
    return needed if needed and own and own in analysis.project.bases(needed)[1:] else None


def _given(analysis: Analysis, function: Scope, use: Use, is_instance: bool) -> dict[str, ast.expr]:
    matches = callers.matches(analysis, function, *use)
    given = {m.parameter.arg: m.argument for m in matches if not m.is_packed and not m.is_unpacked}
    return given | {function.receiver or "": use[1]} if is_instance else given


def _unaliased(function: Scope, path: Path | None) -> Path | None:
    """After `net = self.net`, the path `net.head` is `self.net.head`."""
    if path is None or path.owner is not function or len(path.bindings) != 1:
        return path
    source = path_of(function, lifetime.assigned(function.module, path.bindings[0]))
    return replace(source, attributes=(*source.attributes, *path.attributes)) if source else path


def _as_given(function: Scope, path: Path | None, module: Module, given: dict[str, ast.expr]) -> Path | None:
    if path is None or path.owner is not function:
        return path
    argument = given.get(path.name)
    outer = path_of(module.scope_of(argument), argument) if argument else None
    return replace(outer, attributes=(*outer.attributes, *path.attributes)) if outer else None


def _is_new(analysis: Analysis, module: Module, node: ast.expr | None) -> bool:
    """An argument such as `Trainer()`."""
    if not isinstance(node, ast.Call):
        return False
    made = analysis.project.scope(analysis.project.resolve(module, node.func) or "")
    return made is not None and made.kind == "class"


def _is_made_in(analysis: Analysis, function: Scope, *paths: Path | None) -> bool:
    """A local that is no parameter and no other name for something may well be new on each call."""
    for path in (_unaliased(function, path) for path in paths):
        if path is None or path.owner is not function:
            continue
        if path.name == function.receiver:
            if lifetime.is_constructor(analysis, function):
                return True
        elif any(isinstance(lifetime.assigned(function.module, b), _MAKING) for b in path.bindings):
            return True
    return False
