"""What a piece of code reads and changes, to tell whether two pieces can trade places."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.facts import Fact
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.state import failures, tapes
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.analysis.state.sharing import ANY_ARRAY, ANY_CONTAINER, Sharing
from tfmigrate.semantics import catalog
from tfmigrate.semantics.model import Ambient

# Besides these, a footprint holds names, attributes with a leading dot, and the objects of `Sharing`.
VARIABLES = "<variables>"
OPS = "<ops>"
OUTPUT = "<output>"
RECORDING = "<what tapes record>"
DRAWS = "<draws>"
_ANY_ATTRIBUTE = "<attributes>"
_LIBRARY = "<what libraries hold>"
_UNSEEN = "<what unseen code changes>"
_SHARED = {"print": OUTPUT, "io": OUTPUT, "random": "<random>", "next": "<random>", "draw": DRAWS}
OF_GRAPHS = (VARIABLES, OUTPUT, DRAWS, _LIBRARY)  # all that the ops of a graph can touch
ANY = frozenset({ANY_CONTAINER, ANY_ARRAY})
_NOT_SETTINGS = frozenset({Ambient.FILES, Ambient.OUTPUT})
_ONLY_READS = (".result", ".read_value", ".value", ".gradient", ".watch", ".get_layer")
_HAVE_VARIABLES = values.KERAS | values.VARIABLES | {Kind.GENERATOR, Kind.STRATEGY}
_PLAIN_CLASSES = {"keras.Layer", "keras.layers.Layer", "keras.Model", "keras.models.Model", "abc.ABC"}
_OF_SETTINGS = ("train", "built", "mask", "cast", "convert", "jit", "eager")
_SHARING: WeakKeyDictionary[Scene, Sharing] = WeakKeyDictionary()


@dataclass
class Footprint:
    reads: set[str] = field(default_factory=set)
    writes: set[str] = field(default_factory=set)
    barrier: bool = False

    def commutes(self, other: Footprint) -> bool:
        if self.barrier or other.barrier:
            return False
        return self.writes.isdisjoint(other.reads | other.writes) and other.writes.isdisjoint(self.reads)

    def only(self, resources: Iterable[str]) -> Footprint:
        return Footprint(self.reads.intersection(resources), self.writes.intersection(resources))


def of_node(scene: Scene, node: ast.AST) -> Footprint:
    found = of_facts(scene, scene.within(node))
    found.reads |= flow.reads(node)
    found.reads |= _sharing(scene).read_by(ast.walk(node))
    found.writes |= flow.binds(node)
    if not isinstance(node, ast.stmt):
        return found
    found.barrier |= bool(flow.jumps(node))
    if OPS not in found.reads:
        # Where an error is handled, it matters what came before it.
        if flow.binds(node) & failures.names_seen(scene.region, node):
            found.writes.add(OPS)
        if failures.may_fail_unannounced(scene.region, node):
            found.reads.add(VARIABLES)
    return found


def of_facts(scene: Scene, happenings: Iterable[Fact], is_exact: bool = False) -> Footprint:
    """Unless it `is_exact`, a callee that changes anything counts as changing every container that it is handed."""
    found, sharing = Footprint(), _sharing(scene)
    has_check = False
    for fact in happenings:
        found.reads |= sharing.read_by([fact.node])
        found.writes |= sharing.written_by(fact)
        _add(scene, found, fact)
        is_change = isinstance(fact, facts.Write) or (
            isinstance(fact, facts.Call) and fact.effect == "mutate"
        )
        if is_change and fact.via and not is_exact:
            found.writes |= _containers_named(scene, fact.anchor)
        if failures.is_check(fact):
            has_check = True
            found.barrier |= _guards_everything(scene, fact)
    if OPS not in found.reads and found.writes and scene.region.caught:
        found.writes.add(OPS)
    if has_check:
        found.writes.add(OUTPUT)  # even where it ends the program, what was printed or saved shows
    return found


def in_python(scene: Scene, happenings: Iterable[Fact]) -> Footprint:
    """The state alone, for a caller that sees to errors and to the tape itself."""
    happenings = list(happenings)
    unknown = [fact for fact in happenings if isinstance(fact, facts.Call) and is_given_only_data(fact)]
    found = of_facts(
        scene, (fact for fact in happenings if not any(fact is call for call in unknown)), is_exact=True
    )
    if unknown:
        found.writes |= {_UNSEEN, ANY_ARRAY, ANY_CONTAINER, OUTPUT, _SHARED["random"]}
    return Footprint(found.reads - {OPS, RECORDING}, found.writes - {OPS})


def is_given_only_data(call: facts.Call) -> bool:
    """It is a library's function without a model, which can reach nothing of TensorFlow's through its arguments."""
    leaves = [leaf for value in call.arguments for leaf in value.leaves()]
    are_data = all(leaf.only(values.NUMBERS, Kind.ARRAY, Kind.STR, Kind.NONE) for leaf in leaves)
    is_foreign = call.receiver is None and not call.name.startswith(
        ("tensorflow", "keras", "tf_", "builtins")
    )
    return call.effect == "unknown" and is_foreign and are_data and not call.result.has_tensor


def _sharing(scene: Scene) -> Sharing:
    if scene not in _SHARING:
        _SHARING[scene] = Sharing(scene.region.analysis, scene.walk)
    return _SHARING[scene]


def _guards_everything(scene: Scene, check: Fact) -> bool:
    """A check that an edit has added stands for an op's own error, which may come late."""
    is_own = not check.via and isinstance(check, facts.Syntax) and check.module.origin(check.node) is not None
    return is_own or failures.is_survived(scene.region, check)


def _add(scene: Scene, found: Footprint, fact: Fact) -> None:
    match fact:
        case facts.Read():
            _add_read(scene, found, fact)
        case facts.Lookup():
            found.reads.add(_LIBRARY)
        case facts.Use() if fact.value.holds(values.VARIABLES) and fact.role != "shape":
            found.reads.add(VARIABLES)
        case facts.Write():
            _add_write(scene, found, fact)
        case facts.Call():
            _add_call(scene, found, fact)
        case facts.Work():
            found.reads |= {OPS, RECORDING}
        case facts.Enter() if fact.problem:
            found.barrier = True
        case facts.Syntax(node=ast.Try()) if not fact.via:
            found.barrier = True


def _add_read(scene: Scene, found: Footprint, read: facts.Read) -> None:
    found.reads.add(_resource(read.node))
    if read.owner:
        found.reads.add(last_word(read.node))
    if isinstance(read.node, ast.Attribute) or read.holder:
        found.reads.add(_ANY_ATTRIBUTE)
    if read.holder and read.value.holds(Kind.KERAS_VARIABLE):
        found.reads.add(VARIABLES)  # they exist only once the layer has been called
    if _sharing(scene).has_unseen_code and _is_changed_elsewhere(scene, read):
        found.reads.add(_UNSEEN)


def _is_changed_elsewhere(scene: Scene, read: facts.Read) -> bool:
    """By some function, which a generator or a callback could run."""
    if scene.region.analysis.is_survey or (
        read.owner is scene.region.scope and read.owner.kind == "function"
    ):
        return False
    site = scene.changer(read)
    return site is not None and site[0].scope_of(site[1]).host is not scene.region.scope


def _add_write(scene: Scene, found: Footprint, write: facts.Write) -> None:
    _add_change(scene, found, write, write.node)
    if write.holder is None:
        return
    if (
        write.holder.may_be(Kind.LIBRARY)
        or isinstance(write.node, ast.Subscript)
        and write.holder.may_be(Kind.OBJECT)
    ):
        found.writes.add(_LIBRARY)
    if write.holder.may_be(values.KERAS) and not _only_keeps_data(scene, write):
        found.writes.add(VARIABLES)
    if isinstance(write.node, ast.Subscript) and not write.holder.only(values.MUTABLE):
        found.writes.add(_ANY_ATTRIBUTE)  # an object's items may be its attributes


def _only_keeps_data(scene: Scene, write: facts.Write) -> bool:
    """Keras's plain classes compute with no tensor in an attribute, as `Dense` does, and with only a few settings."""
    assert write.holder
    classes = scene.project.classes(write.holder.refs)
    bases = {base for cls in classes for base in scene.project.bases(cls) if isinstance(base, str)}
    is_plain = len(classes) == len(write.holder.refs) and bool(bases) and bases <= _PLAIN_CLASSES
    if write.value.has_tensor:
        return is_plain and all(leaf.only(Kind.TENSOR, Kind.NONE) for leaf in write.value.leaves())
    is_a_setting = any(word in last_word(write.node) for word in _OF_SETTINGS)
    return (
        is_plain
        and write.value.only(values.NUMBERS)
        and isinstance(write.node, ast.Attribute)
        and not is_a_setting
    )


def _add_call(scene: Scene, found: Footprint, call: facts.Call) -> None:
    if tapes.is_steering(call):
        found.writes.add(RECORDING)
    if call.model.is_from_a_trace:
        found.reads |= {VARIABLES, _ANY_ATTRIBUTE}
    if call.model.reads - _NOT_SETTINGS:
        found.reads.add(_LIBRARY)
    if call.model.sets - _NOT_SETTINGS or call.effect == "unknown":
        found.writes.add(_LIBRARY)
    if call.effect in ("next", "unknown"):
        found.writes.add(_UNSEEN)
    if call.effect in _SHARED:
        found.writes.add(_SHARED[call.effect])
    elif call.effect == "mutate":
        function = getattr(call.node, "func", call.node)
        if call.receiver and isinstance(function, ast.Attribute):
            _add_change(scene, found, call, function.value)
        else:
            found.barrier = True
    elif call.effect == "clock":
        found.writes |= {OPS, "<clock>"}
    elif call.effect == "eager" and call.model.sets == {Ambient.FILES} and not call.model.writes:
        found.writes.add(OUTPUT)
        if any(value.holds(_HAVE_VARIABLES) for value in call.arguments):
            found.reads.add(VARIABLES)
    elif call.effect in ("unknown", "eager", "create"):
        found.writes |= {VARIABLES, *_SHARED.values()}
        found.writes |= _containers_named(scene, call.anchor)
    elif call.name == catalog.CALLBACK:
        found.barrier = True
    elif call.name == "tensorflow.print":
        found.writes.add(OUTPUT)
    elif call.name == ".assign":  # a variable's slice has this method too
        found.writes.add(VARIABLES)
    elif call.receiver and call.receiver.may_be(_HAVE_VARIABLES):
        reads_only = call.name in _ONLY_READS or call.effect != "op" or call.receiver.only(Kind.LOSS)
        (found.reads if reads_only else found.writes).add(VARIABLES)


def _add_change(scene: Scene, found: Footprint, fact: Fact, target: ast.AST) -> None:
    resource = _resource(target)
    is_local = fact.via and isinstance(target, ast.Name) and target.id in fact.scope.bindings
    if not is_local:
        found.writes |= {resource, resource.lstrip(".")}
    if resource in (".__dict__", "vars"):
        found.writes.add(_ANY_ATTRIBUTE)
    if resource == "globals":
        found.barrier = True


def _containers_named(scene: Scene, call: ast.AST) -> set[str]:
    """The containers that a call is handed, any of which it may change."""
    named = (node for node in ast.walk(call) if isinstance(node, ast.Name | ast.Attribute))
    return {_resource(node) for node in named if scene.value(node).may_be(values.MUTABLE)}


def _resource(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript | ast.Call):
        node = node.value if isinstance(node, ast.Subscript) else node.func
    return f".{node.attr}" if isinstance(node, ast.Attribute) else getattr(node, "id", "?")
