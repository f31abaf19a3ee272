"""Whether something that a region reads from Python stays the same once the region has been traced.

It is steady only if that is shown: every use of it, under every name, is a read, or no write can come between two
runs of the region. Code that analysis cannot read, or any limit, makes the answer NOT_KNOWN.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import calls, fields, values
from tfmigrate.analysis.interpreter.facts import Read
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Loop, last_word
from tfmigrate.analysis.program.project import call_of
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import computed_names, escape, lifetime, patches
from tfmigrate.analysis.state.answers import Answer, Verdict, worst
from tfmigrate.analysis.state.answers import Site as Site
from tfmigrate.analysis.state.escape import Change, Findings
from tfmigrate.analysis.state.region import Region
from tfmigrate.semantics import catalog, models

_DATA = values.NUMBERS | values.CONTAINERS | {Kind.STR, Kind.NONE, Kind.ARRAY, Kind.UNKNOWN}


def steadiness(region: Region, read: Read) -> Verdict:
    return worst(_verdicts(region, read))


def _verdicts(region: Region, read: Read) -> Iterator[Verdict]:
    if read.owner:
        yield from _rebindings(region, read, read.owner, last_word(read.node))
        yield from _set_by_name(region, read.owner, last_word(read.node), read.value.may_be(_DATA))
    elif not read.value.fresh:  # what Keras computes on each read cannot be stored to
        for name in _attributes_read(region, read):
            yield from _attribute_stores(region, read, name)
    yield from _set_by_a_library(region, read)
    if not read.value.fresh:
        yield of_contents(region, read.module, read.node, read.value)


def _set_by_a_library(region: Region, read: Read) -> Iterator[Verdict]:
    project = region.project
    holders = (
        {ref.replace("::", ".").rpartition(".")[2] for ref in read.holder.refs} if read.holder else set()
    )
    if patches.FLAG_HOLDER in holders:
        for site in patches.of_flags(project, region.module, None):
            yield _verdict(min(region.timing.between_runs(*site), Answer.NOT_KNOWN), site)
    if read.owner and read.owner.kind == "module":
        holders = patches.words_for(read.owner.module)
    # A patch is taken back, too, and no call in the source shows when.
    for site in patches.by_dotted_name(project, region.module, holders, last_word(read.node)):
        yield Verdict(Answer.NOT_KNOWN, site)


def of_contents(region: Region, module: Module, node: ast.AST, value: Value) -> Verdict:
    """Whether the container that an expression gives is changed in place."""
    keys = keys_read(module, node)
    is_container = _is_container(value)
    is_indexed = _is_looked_into(module, node) and value.may_be(Kind.OBJECT, Kind.UNKNOWN)
    if not is_container and not is_indexed:
        return Verdict(Answer.STEADY)
    found = escape.Search(region.analysis).contents(module, node, keys)
    verdict = worst([*(_timed(region, change) for change in found.changes), *_lost(region, found)])
    return verdict if is_container else Verdict(min(verdict.answer, Answer.NOT_KNOWN), verdict.site)


def _is_looked_into(module: Module, node: ast.AST) -> bool:
    """Then it is a container, whatever analysis takes it for."""
    match module.parent(node):
        case ast.Subscript() | ast.Call(ast.Name("len")):
            return True
        case ast.Compare(_, [ast.In() | ast.NotIn()], [searched]):
            return searched is node
    return False


def _is_container(value: Value) -> bool:
    if value.may_be(values.MUTABLE, Kind.VIEW):
        return True
    return value.may_be(Kind.TUPLE) and value.item is not None and _is_container(value.item)


def keys_read(module: Module, node: ast.AST) -> tuple[str, ...]:
    """`("slope", "rate")`, where `groups` stands in `groups["slope"]["rate"]`."""
    keys: list[str] = []
    while True:
        match module.parent(node):
            case ast.Subscript(container, ast.Constant(str(key))) as item if container is node:
                keys.append(key)
                node = item
            case _:
                return tuple(keys)


def _timed(region: Region, change: Change) -> Verdict:
    module, node = change.site
    if not change.is_sure and _is_only_saved(region, change.site):
        return Verdict(Answer.STEADY)
    if change.is_lasting:
        answer = Answer.NOT_KNOWN if region.timing.may_outlast(module, node) else Answer.STEADY
    else:
        subject = lifetime.owning_name(region.analysis, module, change.target)
        answer = region.timing.between_runs(module, node, subject)
    return _verdict(answer if change.is_sure else min(answer, Answer.NOT_KNOWN), change.site)


def _verdict(answer: Answer, site: Site) -> Verdict:
    return Verdict(answer, None if answer is Answer.STEADY else site)


def _lost(region: Region, found: Findings) -> Iterator[Verdict]:
    return (Verdict(Answer.NOT_KNOWN, site) for site in found.lost if not _is_only_saved(region, site))


def _is_only_saved(region: Region, site: Site) -> bool:
    """It goes into the result of a `get_config` that only Keras asks for, and Keras changes nothing in that."""
    module, method = site[0], site[0].scope_of(site[1]).host
    bases = (
        region.project.bases(method.owner_class) if method.name == "get_config" and method.owner_class else []
    )
    if not any(isinstance(base, str) and base.startswith("keras.") for base in bases):
        return False
    asked = region.project.attributes(module, method.name)
    return all(region.project.class_of_super(home, use.value) for home, use in asked)


def _rebindings(region: Region, read: Read, owner: Scope, name: str) -> Iterator[Verdict]:
    module = owner.module
    sites: list[Site] = [(module, binding) for binding in owner.bindings.get(name, ())]
    if owner.kind == "module":
        sites += region.analysis.set_elsewhere(owner, name)
    if owner.kind == "function" and not _encloses(owner, region.scope):
        yield from _rebound_under_closure(region, read, owner, sites)
        return
    yield from _imported_again(region, read, owner, name)
    if len(sites) == 1 and _is_bound_once(owner, sites[0]):
        return
    for site in sites:
        if not isinstance(site[1], ast.arg):
            yield _verdict(region.timing.between_runs(*site, owner=owner), site)


def _is_bound_once(owner: Scope, site: Site) -> bool:
    """Nothing can have read a name before its only binding."""
    module, node = site
    is_repeated = any(isinstance(outer, Loop) for outer in module.enclosing(node))
    return module.scope_of(node).host is owner and not is_repeated


def _rebound_under_closure(region: Region, read: Read, owner: Scope, sites: list[Site]) -> Iterator[Verdict]:
    """A closure made elsewhere sees only the bindings that can run after it was made."""
    module, closure = owner.module, read.scope
    while closure.parent and closure.parent.host is not owner:
        closure = closure.parent
    later = flow.after(module, [closure.node])
    for site in sites:
        node = site[1]
        if isinstance(node, ast.arg) or (len(sites) == 1 and _is_bound_once(owner, site)):
            continue
        is_own = module.scope_of(node).host is owner
        if not is_own or any(part in later for part in (node, *module.enclosing(node))):
            yield _verdict(region.timing.between_runs(*site), site)


def _imported_again(region: Region, read: Read, owner: Scope, name: str) -> Iterator[Verdict]:
    """`from settings import rate` in a function fetches the current value on each call."""
    for binding in owner.bindings.get(name, ()) if owner.kind == "function" else ():
        origin = escape.imported_from(region.project, owner.module, binding)
        if origin and isinstance(binding, ast.alias):
            yield from _rebindings(region, read, origin, binding.name)


def _encloses(outer: Scope, scope: Scope | None) -> bool:
    return scope is not None and (scope is outer or _encloses(outer, scope.parent))


def set_by_name(region: Region, owner: Scope) -> list[Site]:
    """`globals()[…] = …`, `exec`, `setattr(module, …)` and a test's patch can rebind any global."""
    patched = patches.by_dotted_name(region.project, region.module, patches.words_for(owner.module), None)
    return [*(verdict.site for verdict in _set_by_name(region, owner, None, True) if verdict.site), *patched]


def _set_by_name(region: Region, owner: Scope, name: str | None, is_data: bool) -> Iterator[Verdict]:
    if owner.kind != "module":
        return
    found = escape.Search(region.analysis).globals(owner)
    for change in found.changes:
        is_named = name is None or change.key in (None, name)
        if is_named and (is_data or not change.is_escape):
            yield _named(_timed(region, change), change)
    if is_data:
        yield from _lost(region, found)
    for node in owner.module.index.names.get("exec", ()):
        yield _timed(region, Change((owner.module, node), owner.node))
    for load in region.project.loads_of(owner.module):
        if load.shares_its_globals and load.is_named:
            sites = load.module.scope.bindings.get(name, ()) if name else [load.call]
            yield from (Verdict(Answer.NOT_KNOWN, (load.module, site)) for site in sites)


def _named(verdict: Verdict, change: Change) -> Verdict:
    """A write under a computed name may be to another attribute."""
    if change.key is None and verdict.answer is Answer.CHANGES:
        return Verdict(Answer.NOT_KNOWN, verdict.site)
    return verdict


def _attribute_stores(region: Region, read: Read, name: str) -> Iterator[Verdict]:
    assert read.holder and isinstance(read.node, ast.Attribute | ast.Call)
    holder_node = read.node.value if isinstance(read.node, ast.Attribute) else read.node.args[0]
    analysis = region.analysis
    for owner in filter(None, map(region.project.scope, sorted(read.holder.refs))):
        if owner.kind == "module":
            yield from _rebindings(region, read, owner, name)
    for module, node in region.project.attributes(region.module, name, maybe_stored=True):
        if isinstance(node.ctx, ast.Load) or _is_traced_again_after(region, module.scope_of(node).host.name):
            continue
        if escape.may_be_same(analysis, read.holder, analysis.value_of(module, node.value)):
            yield _timed(region, Change((module, node), node.value, name, is_sure=True))
    found = escape.Search(region.analysis).attributes(read.module, holder_node)
    # A library has no reason to replace a method or a model, nor the settings of a layer that it is given.
    is_exposed = read.value.may_be(_DATA) and not read.holder.may_be(values.KERAS)
    for change in found.changes:
        is_named = change.key in (None, name) and computed_names.may_set(*change.site, name)
        if last_word(getattr(change.site[1], "func", None)) == "compile" and read.holder.only(Kind.LAYER):
            is_named &= _may_be_set_by_compile(name) and not _is_traced_again_after(region, "compile")
        if is_named and (is_exposed or not change.is_escape):
            yield _named(_timed(region, change), change)
    for change in _set_by_type(region, read.holder, name, is_lost=bool(found.lost)):
        yield _timed(region, change)


def _may_be_set_by_compile(name: str) -> bool:
    words = ("compile", "eager", "steps_per", "function", "metric", "loss")
    return (
        name in catalog.SET_BY_COMPILE
        or name.startswith("_")
        or not name
        or any(word in name for word in words)
    )


def _is_traced_again_after(region: Region, method: str) -> bool:
    """`compile` drops the graphs that Keras has made of a model's own steps."""
    owner = region.scope.owner_class
    is_a_step = not region.loop and region.scope.name in (
        "train_step",
        "test_step",
        "predict_step",
        "compute_loss",
    )
    return (
        method == "compile"
        and is_a_step
        and bool(owner and calls.kind_of_instance(region.project, owner) is Kind.LAYER)
    )


def _attributes_read(region: Region, read: Read) -> list[str]:
    """`getattr` with a computed name may read any attribute that the project stores, or one with no name here."""
    match read.node:
        case ast.Attribute(_, name) | ast.Call(_, [_, ast.Constant(str(name)), *_]):
            return [name]
    modules = list(filter(region.project.parses, region.project.related(region.module)))
    names = {node.attr for module in modules for node in module.index.stored_attributes}
    for _, call in region.project.calls_to(region.module, "builtins.setattr"):
        names.update(str(word.value) for word in call.args[1:2] if isinstance(word, ast.Constant))
    for owner in filter(None, map(region.project.scope, read.holder.refs if read.holder else ())):
        names.update(owner.bindings if owner.kind == "module" else ())
    return ["", *sorted(names)]


def _set_by_type(region: Region, holder: Value, name: str, is_lost: bool) -> Iterator[Change]:
    """`setattr` and the like on whatever may be the holder, for where its names could not all be followed."""
    analysis, project = region.analysis, region.project
    found: list[tuple[Module, ast.AST, ast.expr, str | None]] = []
    for module, call in project.calls_to(region.module, "builtins.setattr", "builtins.delattr"):
        if len(call.args) > 1:
            found.append((module, call, call.args[0], getattr(call.args[1], "value", None)))
    for module, call in project.calls_to(region.module, "builtins.vars") if is_lost else ():
        found += [(module, call, target, None) for target in call.args]
    for module, node in project.attributes(region.module, "__dict__") if is_lost else ():
        found.append((module, node, node.value, None))
    for module, site, target, key in found:
        is_named = key == name
        if is_named or (is_lost and not isinstance(key, str) and computed_names.may_set(module, site, name)):
            if escape.may_be_same(analysis, holder, analysis.value_of(module, target)):
                yield Change((module, site), target, name, is_sure=is_named)


@dataclass(frozen=True)
class LateSetting:
    """A store to an attribute of a Keras object. `name` is None where it is computed."""

    module: Module
    node: ast.AST
    target: ast.expr
    name: str | None
    holder: Value


def late_settings(region: Region) -> Iterator[LateSetting]:
    """Those that can run after the region has."""
    for module, node, target, name in stores(region):
        is_own = getattr(target, "id", "") == module.scope_of(node).host.receiver
        if is_own and name != "trainable":
            continue  # a class's own attribute, which is followed where it is read
        holder = region.analysis.value_of(module, target)
        if holder.may_be(values.KERAS) or name == "trainable":
            if _timed(region, Change((module, node), target, is_sure=True)).site:
                yield LateSetting(module, node, target, name, holder)


def stores(region: Region) -> Iterator[tuple[Module, ast.AST, ast.expr, str | None]]:
    project = region.project
    for module in filter(project.parses, project.related(region.module)):
        yield from ((module, node, node.value, node.attr) for node in module.index.stored_attributes)
    for module, call in project.calls_to(region.module, "builtins.setattr", "builtins.vars"):
        match call.args:
            case [target, ast.Constant(str(name)), _]:
                yield module, call, target, name
            case [target, *_]:
                yield module, call, target, None
    for module, node in project.attributes(region.module, "__dict__"):
        yield module, node, node.value, None


def late_rebuilds(region: Region) -> Iterator[tuple[Module, ast.Call, Value]]:
    """Calls such as `adapt`, `add` and `compile` that can change a Keras object after the region has run."""
    for word in models.methods_that_write(Kind.LAYER):
        for module, node in region.project.attributes(region.module, word):
            call = call_of(module, node)
            holder = region.analysis.value_of(module, node.value) if call else values.NOTHING
            if call is None or not holder.may_be(Kind.LAYER) or _is_in_a_build(region, module, call):
                continue
            if _is_just_made(region, module, call, node.value) or _has_its_own(region, module, holder, word):
                continue
            if _timed(region, Change((module, call), node.value, is_sure=True)).site:
                yield module, call, holder


def _has_its_own(region: Region, module: Module, holder: Value, word: str) -> bool:
    """An attribute of that name, as in `self.add = layers.Add()`, which hides any method of Keras's."""
    classes = region.project.classes(holder.refs)
    if not classes or len(classes) < len(holder.refs) or holder.doubtful:
        return False
    return all(fields.stores(region.analysis, module, frozenset({cls.ref}), word) for cls in classes)


def _is_in_a_build(region: Region, module: Module, call: ast.Call) -> bool:
    scope = module.scope_of(call).host
    tests = (
        outer.test
        for outer in module.enclosing(call)
        if isinstance(outer, ast.If) and module.statement(call) in outer.body
    )
    is_first_call = ast.unparse(call.func) == f"{scope.receiver}.build" and any(
        ast.unparse(test) == f"not {scope.receiver}.built" for test in tests
    )
    is_first_call |= scope.name == "add_weight" == last_word(call.func)  # an override, for `build` to call
    return bool(scope.owner_class) and (is_first_call or lifetime.is_constructor(region.analysis, scope))


def _is_just_made(region: Region, module: Module, call: ast.Call, holder: ast.expr) -> bool:
    """By the statement before, so that no graph has seen it yet."""
    statement = module.statement(call)
    block = module.block(statement)
    match holder, block[: block.index(statement)]:
        case ast.Name(name), [*_, ast.Assign([ast.Name(made)], ast.Call(maker))] if made == name:
            classes = region.analysis.value_of(module, maker)
            are_known = all("::" in ref or ref.startswith("keras.layers.") for ref in classes.refs)
            return classes.only(Kind.CLASS, Kind.LIBRARY) and bool(classes.refs) and are_known
    return False
