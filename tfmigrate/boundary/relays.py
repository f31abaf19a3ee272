"""A relay: an attribute that a call sets to a tensor under a tape, and reads back before the update, as an extra loss is.

The store and the reads stay in the graph, where they run while it is traced. The graph then returns the tensor, and
the shell stores it again.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from dataclasses import dataclass, replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.state import failures
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import slices, spans
from tfmigrate.boundary.outward import Outward
from tfmigrate.boundary.spans import Span
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import Comment, Lines
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rewrite.refusal import Refusal, refusing

_WHY = Comment("A graph sets attributes only while it is traced.")


@dataclass(frozen=True)
class Relay:
    word: str
    span: Span
    stores: list[facts.Write]
    reads: list[facts.Read]
    is_handed_back: bool

    @property
    def facts(self) -> list[facts.Fact]:
        return [*self.stores, *self.reads]


def of(scene: Scene) -> list[Relay]:
    if "relays" not in scene.remembered:
        scene.remembered["relays"] = [relay for relay in _attempts(scene) if isinstance(relay, Relay)]
    found: list[Relay] = scene.remembered["relays"]
    return found


def holding(scene: Scene, fact: facts.Fact) -> Relay | None:
    return next((relay for relay in of(scene) if any(own is fact for own in relay.facts)), None)


def _attempts(scene: Scene) -> list[Relay | Refusal]:
    by_word: dict[str, list[facts.Fact]] = defaultdict(list)
    for fact in scene.walk.facts:
        if isinstance(fact, facts.Read | facts.Write) and isinstance(fact.node, ast.Attribute):
            if fact.holder and not fact.holder.fresh and not fact.in_graph:
                by_word[fact.node.attr].append(fact)
    return [
        _relay(scene, word, uses)
        for word, uses in by_word.items()
        if any(isinstance(use, facts.Write) and use.taped for use in uses)
        and any(isinstance(use, facts.Read) for use in uses)
    ]


@refusing
def _relay(scene: Scene, word: str, uses: list[facts.Fact]) -> Relay:
    module, first = scene.module, uses[0]
    taped = [scene.home(use.anchor) for use in uses if use.taped]
    block = module.block(taped[0])
    is_shared = scene.region.activity.is_threaded or scene.setting.aim.in_keras
    if is_shared or scene.region.under_tape or failures.handled(scene.region) or taped[-1] not in block:
        raise Refusal(first.module, first.node, "Other code could see what {code} holds in between.")
    added = [use for use in uses if not use.via and module.origin(use.node) is None and not use.taped]
    added = [use for use in added if scene.home(use.node) in block]
    # Until the graph has handed it back, the attribute holds what only the graph can use.
    ends = [scene.home(use.node) for use in added if isinstance(use, facts.Read)]
    last = ends[-1] if ends else spans.around(scene, taped[-1], ()).statements[-1]
    span = Span(scene, block[block.index(taped[0]) : block.index(last) + 1])
    inside = [use for use in uses if span.holds(use.anchor)]
    stores = [use for use in inside if isinstance(use, facts.Write)]
    reads = [use for use in inside if isinstance(use, facts.Read)]
    if jump := next((jump for statement in span.statements for jump in flow.jumps(statement)), None):
        raise Refusal(module, jump, "{code} leaves no place for it after the graph.")
    if not any(read not in added for read in reads):
        raise Refusal(first.module, first.node, "The graph does not read {code}, so it is an ordinary drain.")
    for store in stores:
        _require_sure(span, store)
    for read in reads:
        if not any(_feeds(span, store, read) for store in stores):
            raise Refusal(read.module, read.node, "{code} may be what an earlier call left.")
    return Relay(word, span, stores, reads, is_handed_back=bool(ends) and isinstance(added[-1], facts.Write))


def _require_sure(span: Span, store: facts.Write) -> None:
    """It runs once for each of the objects that `_holders` lists."""
    guards, listed = span.guards(store), _holders(span, store, Draft(span.scene.module))
    are_whole_loops = all(
        isinstance(guard.node, ast.For) and not guard.staged and not any(map(flow.jumps, guard.node.body))
        for guard in guards
    )
    is_plain = store.value.only(Kind.TENSOR) and not isinstance(
        store.module.parent(store.node), ast.AugAssign
    )
    if not is_plain or not are_whole_loops or len(guards) != len(getattr(_parsed(listed), "generators", ())):
        raise Refusal(store.module, store.node, "{code} is not set to a tensor in every call.")


def _feeds(span: Span, store: facts.Write, read: facts.Read) -> bool:
    """Within the store's own loop, only the object at hand is sure to have been set."""
    loops, own = ({guard.node for guard in span.guards(fact) if guard.repeats} for fact in (store, read))
    first, second = (_nameless(_holders(span, fact, Draft(span.scene.module))) for fact in (store, read))
    return (
        first == second and span.position(store) < span.position(read) and (loops == own or not loops & own)
    )


def _holders(span: Span, fact: facts.Fact, draft: Draft) -> str:
    """In the region's own names: the object, or a list of them."""
    assert isinstance(fact.node, ast.Attribute)
    return slices.every(span, Outward(span, draft, is_late=True), span.frame_of(fact), fact.node.value)


def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _nameless(text: str) -> str:
    tree = _parsed(text)
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    bound = [node.id for node in names if isinstance(node.ctx, ast.Store)]
    for node in names:
        node.id = f"_{bound.index(node.id)}" if node.id in bound else node.id
    return ast.unparse(tree)


def hand_back(scene: Scene, relay: Relay) -> Edit:
    """With the other relays that end at the same statement."""
    draft, last = Draft(scene.module), relay.span.statements[-1]
    together = [own for own in of(scene) if own.span.statements[-1] is last and not own.is_handed_back]
    names = Outward(relay.span, draft)
    taken, stored = [], []
    for own in together:
        listed = (_holders(own.span, store, draft) for store in own.stores)
        for holders in {_nameless(text): text for text in listed}.values():
            first, *others = _lines(names, holders, own.word)
            taken.append(first)
            stored += others
    draft.after(last, Lines("\n".join(taken)))
    in_python = draft.after(last, _WHY, Lines("\n".join(stored))).changes[-1]
    words = ", ".join(f"`{own.word}`" for own in together)
    edit = draft.edit(f"stored {words} again after the graph", serves=relay.stores[0].anchor)
    return replace(edit, in_python=(in_python,))


def _lines(names: Outward, holders: str, word: str) -> list[str]:
    """One for the graph, and then those for the shell."""
    bare = word.strip("_") or "tensor"
    one, listed = names.fresh(bare, f"new_{bare}"), _parsed(holders)
    if not isinstance(listed, ast.ListComp):
        return [f"{one} = {holders}.{word}", f"{holders}.{word} = {one}"]
    many = names.fresh(naming.plural(bare), f"{bare}_values")
    read = ast.ListComp(ast.Attribute(listed.elt, word, ast.Load()), listed.generators)
    match listed.generators:
        case [ast.comprehension(ast.Name(item), over, [])]:
            every, target = ast.unparse(over), ast.unparse(read.elt)
        case _:
            item = names.fresh("owner")
            every, target = holders, f"{item}.{word}"
    storing = slices.headed(f"for {item}, {one} in zip({every}, {many}):", [f"{target} = {one}"])
    return [f"{many} = {ast.unparse(read)}", *storing]


def is_stored_again(scene: Scene, module: Module, target: ast.AST) -> bool:
    """It is the shell's store of a relay."""
    words = {relay.word for relay in of(scene) if relay.is_handed_back}
    return getattr(target, "attr", None) in words and module.origin(target) is None
