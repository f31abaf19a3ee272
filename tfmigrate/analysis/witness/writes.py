"""The places that do write to what a graph reads."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.facts import Read
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import escape, mutation
from tfmigrate.analysis.witness import lazy, routes, steps
from tfmigrate.analysis.witness.steps import Path, Step

_MANY_FILES = 10


def path_at_entry(function: Scope, value: Value | None) -> Path | None:
    return steps.path_of(function, ast.parse(value.path, mode="eval").body) if value and value.path else None


def is_shown(analysis: Analysis, read: Read, node: ast.AST) -> bool:
    """Whether `node` does write to what is read, and not only may."""
    name = last_word(read.node)
    holders = (analysis.project.scope(ref) for ref in (read.holder.refs if read.holder else ()))
    owners = [read.owner] if read.owner else [scope for scope in holders if scope and scope.kind == "module"]
    found = itertools.chain(
        (step for owner in owners for step in rebindings(analysis, owner, name)),
        (step for step in stores(analysis, read, None) if _has_a_known_holder(analysis, step)),
        in_place(analysis, read),
    )
    return any(step.node is node for step in found)


def _has_a_known_holder(analysis: Analysis, store: Step) -> bool:
    holder = store.node.args[0] if isinstance(store.node, ast.Call) else getattr(store.node, "value", None)
    return holder is not None and not analysis.value_of(store.module, holder).may_be(Kind.UNKNOWN)


def rebindings(analysis: Analysis, owner: Scope, name: str) -> list[Step]:
    module = owner.module
    sites: list[tuple[Module, ast.AST]] = [(module, node) for node in owner.bindings.get(name, ())]
    sites += analysis.set_elsewhere(owner, name)
    return [Step(*site) for site in sites if isinstance(site[1], ast.Name | ast.Attribute)]


def stores(analysis: Analysis, read: Read, subject: Path | None) -> Iterator[Step]:
    """To the attribute that is read, other than those of a constructor to its own object."""
    project, name = analysis.project, last_word(read.node)
    if read.holder is None or not name:
        return
    found: list[tuple[Module, ast.expr, ast.expr]] = []
    for module, node in _named(project, read, name):
        found += [(module, node, node.value)] if isinstance(node.ctx, ast.Store) else []
    for module, call in project.calls_to(read.module, "builtins.setattr"):
        found += (
            [(module, call, call.args[0])]
            if getattr(call.args[1:2] and call.args[1], "value", 0) == name
            else []
        )
    for module, site, target in found:
        step = Step(module, site, steps.path_of(module.scope_of(site), target))
        is_in_constructor = step.scope.name == "__init__" and routes.receiver_class(module, target)
        if not is_in_constructor and _is_of(
            analysis, read.holder, subject, step, ast.Attribute(target, name)
        ):
            yield step


def _named(project: Project, read: Read, name: str) -> Iterator[tuple[Module, ast.Attribute]]:
    """A name that many files store is sought only in those that know of the object's class."""
    modules = project.storing(read.module, name)
    classes = project.classes(read.holder.refs if read.holder else ())
    if classes and len(modules) > _MANY_FILES:
        family = [base for base in project.bases(classes[0]) if isinstance(base, Scope)]
        homes = {read.module, *(cls.module for cls in (*classes, *family))}
        modules = [module for module in modules if module in homes or module.mentions(classes[0].name)]
    for module in filter(project.parses, modules[: 2 * _MANY_FILES]):
        yield from ((module, node) for node in module.index.attributes.get(name, ()))


def _is_of(analysis: Analysis, holder: Value, subject: Path | None, store: Step, node: ast.Attribute) -> bool:
    if classes := analysis.project.classes(holder.refs):
        return any(routes.is_member(analysis, store.module, node, cls) for cls in classes)
    if subject and subject.owner.kind == "module" and subject == store.subject:
        return True
    # An object of a library's class, such as the parsed options.
    target = analysis.value_of(store.module, node.value)
    return holder.only(Kind.OBJECT, Kind.DICT) and target.kinds == holder.kinds and target.refs == holder.refs


def settings(analysis: Analysis, subject: Path) -> list[Step]:
    """Stores to an attribute of one of Keras's objects, or of a part of it, under the name that the graph has for it."""
    module, found = subject.owner.module, []
    for node in module.index.stored_attributes:
        scope = module.scope_of(node)
        target = steps.path_of(scope, lazy.without_items(node.value))
        if target is None or not _is_part(target, subject) or scope.host.name == "__init__":
            continue
        holder = analysis.value_of(module, node.value)
        if (
            node.attr == "trainable"
            or holder.may_be(values.KERAS)
            and not analysis.project.classes(holder.refs)
        ):
            found.append(Step(module, node, Path(target.owner, target.name, subject.attributes)))
    return found


def _is_part(part: Path, whole: Path) -> bool:
    classes = [path.owner.owner_class for path in (part, whole) if path.name == path.owner.receiver]
    has_one_root = (
        (part.owner, part.name) == (whole.owner, whole.name) or len(classes) == 2 and classes[0] is classes[1]
    )
    return has_one_root and part.attributes[: len(whole.attributes)] == whole.attributes


def in_place(analysis: Analysis, read: Read) -> Iterator[Step]:
    """To the contents of a list, a dict or an array."""
    is_indexed = isinstance(read.module.parent(read.node), ast.Subscript)
    if not read.value.may_be(values.MUTABLE) and not (is_indexed and read.value.may_be(Kind.UNKNOWN)):
        return
    keys = mutation.keys_read(read.module, read.node)
    for change in escape.Search(analysis, wants_proof=True).contents(read.module, read.node, keys).changes:
        module, node = change.site
        if change.is_sure:
            yield Step(module, node, steps.path_of(module.scope_of(node), lazy.without_items(change.target)))
