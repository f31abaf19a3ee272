"""A list or dict of tensors that a loop rewrites and reads, as parameters or states are, is state of the graph's.

The graph works on a copy, and its caller stores the items back, so that the container stays the same object.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.state import failures, provenance
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import assign, code
from tfmigrate.rewrite.edit import Draft, Edit

_NEW = (ast.List, ast.Dict, ast.Tuple, ast.ListComp, ast.DictComp, ast.BinOp, ast.Constant)
_MAKERS = ("builtins.list", "builtins.dict", "builtins.tuple", "builtins.sorted", "tensorflow.")
_MAKING_METHODS = ("copy", "gradient")
_WALKERS = ("builtins.zip", "builtins.enumerate", "builtins.reversed")
_VIEWS = ("items", "keys", "values")
_NO_DATA = values.STATEFUL | values.CALLABLES


def on_a_copy(scene: Scene, store: facts.Fact) -> Edit | None:
    """The same edit for each store to one container."""
    if not isinstance(store, facts.Write) or not _is_of_state(scene, store):
        return None
    assert isinstance(store.node, ast.Subscript)
    key = on_a_copy, ast.unparse(store.node.value)
    if key not in scene.remembered:
        scene.remembered[key] = _edit(scene, store, store.node.value)
    found: Edit | None = scene.remembered[key]
    return found


def _is_of_state(scene: Scene, store: facts.Write) -> bool:
    """In a loop that is unrolled, under a key that only this loop decides. It always runs, so the container exists."""
    node, holder = store.node, store.holder
    if store.via or not isinstance(node, ast.Subscript) or not holder or not store.value.has_tensor:
        return False
    # Any other item that the loop leaves alone would come back from the graph as a tensor.
    has_only_tensors = holder.item and _is_of_tensors(holder.item)
    if not has_only_tensors or not (holder.only(Kind.LIST) or holder.only(Kind.DICT)):
        return False
    loops = [guard.node for guard in store.guards if isinstance(guard.node, ast.For) and not guard.staged]
    counters = flow.binds(*(loop.target for loop in loops))
    names = {part.id for part in ast.walk(node.slice) if isinstance(part, ast.Name)}
    return _is_a_path(node.value) and bool(loops) and len(loops) == len(store.guards) and names <= counters


def _is_of_tensors(value: Value) -> bool:
    is_plain = value.only(Kind.TENSOR, Kind.NONE, Kind.LIST, Kind.TUPLE)
    return is_plain and (value.item is None or _is_of_tensors(value.item))


def _is_a_path(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) or (
        isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)
    )


def _edit(scene: Scene, store: facts.Write, container: ast.expr) -> Edit | None:
    module, text = scene.module, ast.unparse(container)
    block = module.block(store.top)
    writing = [own for own in block if any(_store_to(module, use) for use in _uses([own], text))]
    span = block[block.index(writing[0]) : block.index(writing[-1]) + 1]
    uses = _uses(span, text)
    if failures.handled(scene.region) or any(map(flow.jumps, span)) or not _stays_the_same(span, container):
        return None
    if not all(_is_looked_into(scene, use) for use in uses) or not _is_read(scene, text):
        return None
    assert store.holder
    if _may_be_seen_otherwise(scene, span, container, store.holder, set(uses)):
        return None
    if store.holder.item and store.holder.item.holds(Kind.LIST) and _shares_items(scene, container, uses):
        return None
    word = last_word(container).lstrip("_")
    draft, given, name = Draft(module), text, naming.variable(scene, container, f"new_{word}")
    if isinstance(container, ast.Attribute):
        # Reading the attribute is for the caller, and copying for the graph.
        given = naming.fresh(scene, word, f"old_{word}")
        draft.before(span[0], assign(given, container))
    draft.before(span[0], assign(name, code("{old}.copy()", old=given)))
    back = "{old}[:] = {new}" if store.holder.only(Kind.LIST) else "{old}.update({new})"
    for use in uses:
        draft.replace(use, name)
    return draft.after(span[-1], code(back, old=container, new=name)).edit(f"worked on a copy of `{text}`")


def _uses(statements: Sequence[ast.stmt], text: str) -> list[ast.AST]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return [node for node in nodes if _is_a_path(node) and ast.unparse(node) == text]


def _store_to(module: Module, use: ast.AST) -> ast.Subscript | None:
    match parent := module.parent(use):
        case ast.Subscript(holder, _, ast.Store()) if holder is use:
            return parent
    return None


def _is_read(scene: Scene, text: str) -> bool:
    """One that is only written is a log, which Python can keep after the graph."""
    stores = (_store_to(scene.module, use) for use in _uses(scene.region.body, text))
    return any(own is None or isinstance(scene.module.parent(own), ast.AugAssign) for own in stores)


def _stays_the_same(span: Sequence[ast.stmt], container: ast.expr) -> bool:
    return flow.binds(*span).isdisjoint(node.id for node in ast.walk(container) if isinstance(node, ast.Name))


def _is_looked_into(scene: Scene, use: ast.AST) -> bool:
    """So that nothing holds on to the copy, and no key is taken out of it."""
    module = scene.module
    if module.scope_of(use).host is not scene.region.scope:
        return False
    match parent := module.parent(use):
        case ast.Subscript(holder, _, ast.Load() | ast.Store()):
            return holder is use
        case ast.For(_, over) | ast.comprehension(_, over):
            return over is use
        case ast.Attribute(_, word) if word in _VIEWS:
            call = module.parent(parent)
            return isinstance(call, ast.Call) and _is_looked_into(scene, call)
        case ast.Call(function):
            name = scene.project.resolve(module, function)
            if name in _WALKERS:
                return _is_looked_into(scene, parent)
            is_op = any(
                own.node is parent and own.effect == "op" for own in scene.found(facts.Call, [parent])
            )
            return is_op or name == "builtins.len"
    return False


def _may_be_seen_otherwise(
    scene: Scene, span: Sequence[ast.stmt], container: ast.expr, holder: Value, uses: set[ast.AST]
) -> bool:
    """While the copy is worked on, the container itself is out of date."""
    if any(call.effect == "unknown" for call in scene.found(facts.Call, span)):
        return True
    if any(enter.problem for enter in scene.found(facts.Enter, span)):
        return True
    if any(own.via and last_word(own.node) == last_word(container) for own in scene.found(facts.Write, span)):
        return True
    ours = _makers(scene, scene.module, container)
    for module, node in _reads(scene, span):
        value = scene.walk.values.get(node) or scene.region.analysis.value_of(module, node)
        if node in uses or not value.holds(holder.kinds, Kind.VIEW, Kind.ITERATOR, Kind.UNKNOWN):
            continue
        if value.item and value.item.only(_NO_DATA):
            continue
        if value.item and value.item.holds(holder.kinds, Kind.UNKNOWN):
            return True
        if value.fresh and value.only(holder.kinds, Kind.TUPLE):
            continue
        theirs = _makers(scene, module, node)
        if ours is None or theirs is None or ours & theirs:
            return True
    return False


def _shares_items(scene: Scene, container: ast.expr, uses: list[ast.AST]) -> bool:
    """Each inner list comes back from the graph as a new one, so nothing else may hold the old."""
    makers = _makers(scene, scene.module, container)
    if makers is None or not all(map(_has_its_own_items, makers)):
        return True
    word = last_word(container)
    for module in filter(scene.project.parses, scene.project.mentioning(scene.module, word)):
        for node in (*module.index.names.get(word, ()), *module.index.attributes.get(word, ())):
            item = module.parent(node)
            part = module.parent(item) if isinstance(item, ast.Subscript) else None
            gives_a_tensor = isinstance(part, ast.Subscript) and scene.region.analysis.value_of(
                module, part
            ).only(Kind.TENSOR)
            if isinstance(getattr(node, "ctx", None), ast.Load) and node not in uses and not gives_a_tensor:
                return True
    return False


def _has_its_own_items(maker: ast.AST) -> bool:
    match maker:
        case ast.ListComp(ast.List() | ast.ListComp()) | ast.DictComp(_, ast.List() | ast.ListComp()):
            return True
        case ast.List(items) | ast.Dict(_, items):
            return all(isinstance(item, ast.List | ast.ListComp) for item in items)
    return False


def _reads(scene: Scene, span: Sequence[ast.stmt]) -> Iterator[tuple[Module, ast.expr]]:
    """The names and attributes in the span and in all that it calls."""
    callees = dict.fromkeys(enter.function for enter in scene.found(facts.Enter, span))
    parts = [(scene.module, statement) for statement in span]
    for module, part in (*parts, *((callee.module, callee.node) for callee in callees)):
        for node in ast.walk(part):
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                yield module, node


def _makers(scene: Scene, module: Module, node: ast.expr) -> set[ast.AST] | None:
    """The expressions that make the object. None unless each way back ends at one."""
    found = list(provenance.sources(scene.region.analysis, module, node))
    return {own.node for own in found} if all(_makes(scene, own.module, own.node) for own in found) else None


def _makes(scene: Scene, module: Module, node: ast.AST) -> bool:
    """What the project's functions return is followed further."""
    if not isinstance(node, ast.Call):
        return isinstance(node, _NEW)
    callee = scene.region.analysis.value_of(module, node.func)
    is_own = callee.only(Kind.FUNCTION) and bool(callee.refs) and all(map(scene.project.scope, callee.refs))
    name = scene.project.resolve(module, node.func) or ""
    return is_own or name.startswith(_MAKERS) or last_word(node.func) in _MAKING_METHODS
