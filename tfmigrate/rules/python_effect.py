"""Changes to Python objects, logging and file access happen only while tracing."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word, root_name
from tfmigrate.analysis.state import caches, callers, lifetime, noted_sizes
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.analysis.witness import lazy
from tfmigrate.analysis.witness.inspection import Inspection, is_plain_store
from tfmigrate.boundary import copies, relays
from tfmigrate.boundary.cores import Core
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import assign, code
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rules.base import Bug, Hazard, Rule
from tfmigrate.semantics.model import Ambient

_ONCE = "would happen once, at trace time, and not on each call."
_HAPPENS_ONCE = "happens once, at trace time, and not on each call."
_BY_KEY = (".add", ".discard", ".setdefault", ".update")
_CONVERSIONS = (
    *(f"builtins.{name}" for name in ("list", "tuple", "dict", "set", "int", "float", "str", "sorted")),
    "tensorflow.nest.flatten",
    "numpy.asarray",
)


def find(scene: Scene) -> Iterator[Hazard]:
    for call in scene.walk.calls("io"):
        # A warning is usually meant to appear once.
        is_warning = "warn" in call.name or "first_n" in call.name
        yield Hazard(
            call,
            f"{call.code} {_ONCE}",
            silent=not is_warning and not call.name.startswith("os."),
            moves=True,
        )
    settled = caches.settled(scene)
    for fact, holder in _changes(scene):
        statement = _statement(fact)
        if fact.node in settled or noted_sizes.holds(scene, fact):
            continue
        if relay := relays.holding(scene, fact):
            if not relay.is_handed_back:
                yield Hazard(fact, f"{statement} {_ONCE}", relays.hand_back(scene, relay), moves=True)
        elif holder is None:
            # The region's own globals leave the graph as results.
            if fact.via:
                yield Hazard(fact, f"{statement} {_ONCE}", silent=not _is_lazy_start(fact), moves=True)
        elif not holder.fresh:
            is_known = not holder.may_be(Kind.UNKNOWN) and bool(holder.path) and not _is_lazy_start(fact)
            yield Hazard(
                fact,
                f"{statement} {_ONCE}",
                copies.on_a_copy(scene, fact),
                silent=is_known and not _is_own_argument(scene, fact),
                moves=True,
            )
        elif fact.staged and not _is_made_there(fact):
            yield Hazard(
                fact,
                f"{statement} would happen at trace time, whatever the tensor condition around it says.",
                _append_afterwards(scene, fact),
            )
        elif holder.may_be(Kind.ARRAY) and isinstance(fact, facts.Write) and fact.value.has_tensor:
            yield Hazard(
                fact, f"{statement} stores a tensor in a NumPy array, and a graph has no value for it yet."
            )


def _statement(fact: facts.Fact) -> str:
    return f"`{fact.module.brief(fact.module.statement(fact.node))}`"


def _changes(scene: Scene) -> Iterator[tuple[facts.Fact, values.Value | None]]:
    for fact in scene.walk.facts:
        if isinstance(fact, facts.Write):
            yield fact, fact.holder
        elif isinstance(fact, facts.Call) and fact.effect == "mutate":
            yield fact, fact.receiver or next(iter(fact.args), values.UNKNOWN)


def _is_made_there(fact: facts.Fact) -> bool:
    """The container was made under the same tensor condition that changes it."""
    guard = [guard for guard in fact.guards if guard.staged][-1].node
    bindings = fact.scope.bindings.get(root_name(fact.node), ())
    if any(isinstance(binding, ast.arg) for binding in bindings) or not bindings:
        return False
    return fact.module.scope_of(guard) is not fact.scope or all(
        fact.module.contains(guard, b) for b in bindings
    )


def _append_afterwards(scene: Scene, fact: facts.Fact) -> Edit | None:
    """Where both sides end by appending to one list, they can choose the item and leave the append to Python."""
    module, branch = fact.module, fact.module.parent(fact.module.statement(fact.node))
    if not isinstance(branch, ast.If) or not branch.orelse:
        return None
    match branch.body[-1], branch.orelse[-1]:
        case (
            ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [first])),
            ast.Expr(ast.Call(ast.Attribute(ast.Name(other), "append"), [second])),
        ) if name == other:
            item = naming.variable(scene, branch, name.removesuffix("s"), "item", scope=fact.scope)
            draft = Draft(module).after(branch, code("{items}.append({item})", items=name, item=item))
            draft.replace(branch.body[-1], assign(item, first))
            return draft.replace(branch.orelse[-1], assign(item, second)).edit()
    return None


def _is_lazy_start(fact: facts.Fact) -> bool:
    """`if self.total is None: self.total = …` is meant to happen once."""
    word = getattr(fact.node, "attr", None) or root_name(fact.node)
    if isinstance(fact.module.parent(fact.node), ast.AugAssign):
        return False
    tests = [test for guard in fact.guards if (test := getattr(guard.node, "test", None))]
    asked = {last_word(node) or str(getattr(node, "value", "")) for test in tests for node in ast.walk(test)}
    return word in asked or any("built" in name for name in asked)


def _is_own_argument(scene: Scene, fact: facts.Fact) -> bool:
    """A graph gets a copy of a list or dict, which it often changes only for its own use."""
    holder = getattr(fact, "holder", None) or getattr(fact, "receiver", None)
    own = {parameter.arg for parameter in scene.region.scope.parameters}
    return bool(holder and holder.path in own and holder.may_be(values.CONTAINERS))


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    """A container that the shell made is as much outside the graph as any other."""
    if core.returns and (shared := flow.binds(*core.statements) & scene.region.scope.declared.keys()):
        for jump in [jump for statement in core.statements for jump in flow.jumps(statement)]:
            yield Hazard(
                scene.fact_at(jump), f"`{min(shared)}` has to be stored before the function returns."
            )
    for relay in relays.of(scene):
        inside = [
            own for own in relay.facts if any(scene.module.contains(s, own.anchor) for s in core.statements)
        ]
        if relay.is_handed_back and len(inside) < len(relay.facts):
            yield from (Hazard(own, f"{own.code} has to be set and read in one graph.") for own in inside)
    given = {given.name for given in core.inputs if given.value.holds(values.MUTABLE, Kind.OBJECT)}
    for fact, holder in _changes(scene):
        if holder is None or not any(scene.module.contains(s, fact.anchor) for s in core.statements):
            continue
        if relays.holding(scene, fact) or noted_sizes.holds(scene, fact):
            continue
        named = (
            {node.id for node in ast.walk(fact.anchor) if isinstance(node, ast.Name)}
            if fact.via
            else {root_name(fact.node)}
        )
        is_local = fact.via and not any(p.arg == root_name(fact.node) for p in fact.scope.parameters)
        if fact.scope.name == "__init__" and root_name(fact.node) == fact.scope.receiver:
            continue  # an object that is being made
        places = (place[1] for place in holder.made_at if isinstance(place, tuple))
        if holder.made_at and all(
            any(scene.module.contains(s, at) for s in core.statements) for at in places
        ):
            continue
        if named & given and not is_local:
            yield Hazard(fact, f"{fact.code} would change the graph's copy of `{min(named & given)}`.")


def bugs(case: Inspection) -> Iterator[Bug]:
    for call in case.walk.calls("io"):
        # A line of the log with no tensor in it is as often meant for the trace.
        if (
            Ambient.FILES in call.model.sets
            or case.shows_a_tensor(call)
            and Ambient.OUTPUT in call.model.sets
        ):
            yield Bug.lost(call, f"{call.code} {_HAPPENS_ONCE}")
        elif Ambient.OUTPUT in call.model.sets:
            yield Bug.lost(call, f"{call.code} {_HAPPENS_ONCE}", is_sure=False)
    for fact, holder in _changes(case.scene):
        if holder and (holder.fresh or not holder.path or holder.may_be(Kind.UNKNOWN)):
            continue
        if not _is_own_argument(case.scene, fact) and not case.starts.hold(fact):
            yield from _of_change(case, fact)


def _of_change(case: Inspection, fact: facts.Fact) -> Iterator[Bug]:
    """What a call sets before it uses it, and nothing else reads, is scratch space."""
    message = f"{_statement(fact)} {_HAPPENS_ONCE}"
    word = lazy.set_by(fact) or ""
    if _is_of_a_local(case, fact) or case.scratch.is_undone(word):
        return
    if not isinstance(fact, facts.Write) or not is_plain_store(fact):
        is_scratch = (
            case.sets_first(word) or case.scratch.is_refilled(word) and not any(case.readers_of(fact))
        )
        if not is_scratch:
            yield Bug.lost(fact, message, is_sure=not _leaves_the_same(fact))
        return
    if not case.sets_first(word) and not fact.value.is_constant:
        yield Bug.lost(fact, message, is_sure=not _only_converts(case, fact))
    elif (
        fact.value.has_tensor
        and not _is_stored_again(case, word)
        and (readers := list(case.readers_of(fact)))
    ):
        witness = next(filter(None, (case.witness_of_reader(fact, reader) for reader in readers)), None)
        module, node = witness.site if witness else (readers[0].module, readers[0].node)
        verb = "reads" if witness else "may read"
        yield Bug(fact, f"{message} {module.place(node)} {verb} it afterwards.", witness)


def _is_stored_again(case: Inspection, word: str) -> bool:
    """Each caller of the graph sets an attribute of this name next, before it reads one."""

    def is_followed(module: Module, call: ast.AST) -> bool:
        statement = module.statement(call)
        block = module.block(statement)
        for later in block[block.index(statement) + 1 :]:
            uses = [node for node in ast.walk(later) if isinstance(node, ast.Attribute) and node.attr == word]
            if uses or not isinstance(later, ast.Assign | ast.For):
                return bool(uses) and all(isinstance(use.ctx, ast.Store) for use in uses)
        return False

    found = callers.of(case.analysis, case.graph.function)
    return found.are_known and bool(found.called) and all(is_followed(*call) for call in found.called)


def _is_of_a_local(case: Inspection, fact: facts.Fact) -> bool:
    """It binds a `nonlocal` of a function that runs in the graph, and so starts anew in each call."""
    return isinstance(fact.node, ast.Name) and fact.scope.lookup(fact.node.id) in case.functions


def _leaves_the_same(fact: facts.Fact) -> bool:
    """`self.sizes[name] = 3` and `seen.add(name)` leave the same behind whether they run once or on every call."""
    if isinstance(fact, facts.Call):
        is_keyed = fact.name in _BY_KEY and fact.receiver and fact.receiver.only(Kind.SET, Kind.DICT)
        return bool(is_keyed) and all(_is_plain(value) for value in fact.arguments)
    is_counted = isinstance(fact.module.parent(fact.node), ast.AugAssign)
    return isinstance(fact, facts.Write) and not is_counted and not fact.value.has_tensor


def _is_plain(value: values.Value) -> bool:
    return not value.has_tensor and not value.holds(Kind.UNKNOWN)


def _only_converts(case: Inspection, store: facts.Write) -> bool:
    """`self.names = list(self.names)` changes nothing the second time."""
    match lifetime.assigned(store.module, store.node):
        case ast.Call(function, [given, *_]) if ast.unparse(given) == ast.unparse(store.node):
            return case.analysis.project.resolve(store.module, function) in _CONVERSIONS
    return False


RULE = Rule(
    name="python-effect",
    summary="Appends, counters, logging and files happen only once",
    reason="Python side effects run while tracing and never again. They move, from any depth and in their order, to an "
    "eager shell around the graph. A tensor that is stored on an object and read back in the same call is stored again there. "
    "A list or dict of tensors that a loop rewrites and reads is copied into the graph, and stored back afterwards.",
    advice="Return the value and record it in the caller, or keep the state in a tf.Variable.",
    example="""
        history = []

        def step(x):
            loss = tf.reduce_mean(tf.square(x - 0.5))
            history.append(loss)

        for _ in range(3):
            step(tf.ones(3))
        print(len(history))
    """,
    harmless="""
        def step(x):
            terms = []
            terms.append(tf.square(x - 0.5))
            return tf.add_n(terms)

        step(tf.ones(3))
    """,
    find=find,
    at_boundary=at_boundary,
    bugs=bugs,
)
