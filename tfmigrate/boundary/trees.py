"""Arguments are trees. A record that `tf.function` cannot take passes as a dict, and is made again in the graph."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import keys
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import conversions
from tfmigrate.boundary.cores import Convert
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import Comment, Keyword, Part, Text, assign, attribute, code, library
from tfmigrate.rewrite.edit import Edit
from tfmigrate.rewrite.refusal import Refusal, refusing

_PLAIN = values.NUMBERS | {Kind.STR, Kind.NONE}
_RUN_WHEN_MADE = ("__init__", "__post_init__", "__new__", "__setattr__", "__slots__")
_DEEPEST = 5
# TensorFlow hashes a dict by its keys alone, and so compares each call with up to 1,024 earlier ones.
_WHY_PAIRS = "In a dict, each new shape would slow down all later calls."


@dataclass
class _Tree:
    taken_apart: Part
    made_again: Part
    classes: set[str] = field(default_factory=set)  # of its records
    casts: list[facts.Use] = field(default_factory=list)  # where an array meets a tensor of another dtype
    is_in_pairs: bool = False


def is_passed_by_fields(scene: Scene, value: Value | None) -> bool:
    """It is an argument of the region that holds records, whose fields the shell cannot read for the graph."""
    return value is not None and bool(_tree(scene, value.path or ""))


def is_a_field(scene: Scene, read: facts.Read) -> bool:
    """Of a record in such an argument."""
    name = _root(scene, read.holder)
    tree = _tree(scene, name) if name else None
    return isinstance(tree, _Tree) and read.holder is not None and read.holder.refs <= tree.classes


def fields_read(scene: Scene, name: str) -> list[facts.Read]:
    reads = (read for read in scene.walk.of(facts.Read) if _root(scene, read.holder) == name)
    return [read for read in reads if not read.value.only(Kind.FUNCTION)]


def by_fields(scene: Scene, name: str) -> Convert | Edit | Refusal | None:
    tree = _tree(scene, name)
    if not isinstance(tree, _Tree):
        return tree
    if tree.casts:
        return conversions.casts(scene, tree.casts, "cast an array where it meets a tensor")
    leaves, undone = code("{leaves}", leaves=tree.taken_apart), assign(name, tree.made_again)
    if tree.is_in_pairs:
        return Convert(name, leaves, (Comment(_WHY_PAIRS), undone), "tuple")
    return Convert(name, leaves, undone)


def _root(scene: Scene, holder: Value | None) -> str | None:
    """The argument that a value was taken out of, if it can come from nowhere else."""
    names = {node for node in (holder.origins if holder else ()) if isinstance(node, ast.Name)}
    outside = {read.node for read in scene.walk.of(facts.Read) if read.owner} & names if names else set()
    held = {last_word(node) for node in outside if not scene.value(node).only(_PLAIN)}
    return held.pop() if len(held) == 1 else None


def _tree(scene: Scene, name: str) -> _Tree | Refusal | None:
    key = ("tree", name)
    if key not in scene.remembered:
        scene.remembered[key] = _of_argument(scene, name)
    found: _Tree | Refusal | None = scene.remembered[key]
    return found


@refusing
def _of_argument(scene: Scene, name: str) -> _Tree | None:
    region = scene.region
    if not name.isidentifier() or name == region.scope.receiver:
        return None
    if not region.is_parameter(name, region.scope.lookup(name)):
        return None
    reads = [read for read in scene.walk.of(facts.Read) if read.owner and read.value.path == name]
    value = values.join_all(read.value for read in reads)
    is_new = value.only(Kind.OBJECT) and value.varies
    if not value.holds(Kind.OBJECT) or not (is_new or keys.is_unfit(scene.project, value)):
        return None
    fields = fields_read(scene, name)
    is_nest = not value.only(Kind.OBJECT) or any(read.value.holds(Kind.OBJECT) for read in fields)
    if not any(read.via or (is_nest and (read.taped or read.guards)) for read in fields):
        return None
    builder = _Builder(scene, reads[0], fields)
    is_in_pairs = value.only(Kind.OBJECT) and any(
        read.value.varies and read.value.holds(Kind.TENSOR, Kind.ARRAY) for read in fields
    )
    inside = code("dict({pairs})", pairs=name) if is_in_pairs else name
    taken_apart, made_again = builder.both(value, name, inside, 0)
    if is_in_pairs:
        taken_apart = code("tuple({fields}.items())", fields=taken_apart)
    builder.require_only_read(name)
    return _Tree(taken_apart, made_again, builder.classes, builder.casts, is_in_pairs)


class _Builder:
    def __init__(self, scene: Scene, argument: facts.Read, fields: list[facts.Read]) -> None:
        self._scene, self._argument, self._fields = scene, argument, fields
        self.classes: set[str] = set()
        self.casts: list[facts.Use] = []

    def both(self, value: Value, outside: Part, inside: Part, depth: int) -> tuple[Part, Part]:
        """What the call passes for a value, and what the graph makes of that."""
        if not value.holds(Kind.OBJECT):
            return outside, inside
        if depth < _DEEPEST and value.only(Kind.OBJECT):
            return self._record(value, outside, inside, depth)
        if (
            depth < _DEEPEST
            and value.only(Kind.TUPLE)
            and value.items
            and (value.refs or len(set(map(_sort, value.items))) > 1)
        ):
            return self._tuple(value, value.items, outside, inside, depth)
        if (
            depth == _DEEPEST
            or value.refs
            or len(value.kinds) > 1
            or not value.item
            or value.may_be(Kind.SET, Kind.VIEW)
        ):
            raise Refusal(
                self._argument.module, self._argument.node, "{code} mixes records with other values."
            )
        item, key = (self._fresh(word, depth) for word in (self._word(value.item), "key"))
        pattern = {
            Kind.LIST: "[{new} for {item} in {whole}]",
            Kind.TUPLE: "tuple({new} for {item} in {whole})",
            Kind.DICT: "{{key}: {new} for {key}, {item} in {whole}.items()}",
        }[min(value.kinds)]
        first, second = (
            code(pattern, new=new, item=item, whole=whole, **{"key": key} if "key" in pattern else {})
            for new, whole in zip(
                self.both(value.item, item, item, depth + 1), (outside, inside), strict=True
            )
        )
        return first, second

    def _word(self, item: Value) -> str:
        classes = self._scene.project.classes(item.refs)
        return naming.snake(classes[0].name) if len(classes) == 1 else "item"

    def _fresh(self, word: str, depth: int) -> str:
        return naming.free(
            self._scene, [self._scene.region.scope], [f"inner_{word}"] * (depth > 1) + [word, f"one_{word}"]
        )

    def _tuple(
        self, value: Value, items: tuple[Value, ...], outside: Part, inside: Part, depth: int
    ) -> tuple[Part, Part]:
        """A named tuple keeps its class, which TensorFlow takes apart itself."""
        places = [
            [code("{whole}[{index}]", whole=whole, index=index) for whole in (outside, inside)]
            for index in range(len(items))
        ]
        parts = [
            self.both(item, first, second, depth + 1)
            for item, (first, second) in zip(items, places, strict=True)
        ]
        pattern = "type({whole})({parts})" if value.refs else "({parts},)"
        first, second = (
            code(pattern, parts=[part[side] for part in parts], **{"whole": whole} if value.refs else {})
            for side, whole in enumerate((outside, inside))
        )
        return first, second

    def _record(self, value: Value, outside: Part, inside: Part, depth: int) -> tuple[Part, Part]:
        scene = self._scene
        self.classes |= value.refs
        reads = [read for read in self._fields if read.holder and read.holder.refs & value.refs]
        changed: dict[str, tuple[Part, Part]] = {}
        nested: list[Part] = []
        for word in dict.fromkeys(map(self._name_of, reads)):
            own = [read for read in reads if last_word(read.node) == word]
            given, taken = attribute(outside, word), code("{fields}[{word}]", fields=inside, word=Text(word))
            new = self._field(own, given, taken, depth)
            if new != (given, taken):
                changed[word] = new
                nested += [Keyword(word, new[1])] * (new[1] != taken)
        classes = scene.project.classes(value.refs)
        if len(value.refs) == len(classes) == 1 and _is_plain_dataclass(scene, classes[0], value, reads):
            fields, cls = code("vars({record})", record=outside), code("{name}", name=classes[0].name)
            if changed:
                fields = code(
                    "dict({fields}, {new})",
                    fields=fields,
                    new=[Keyword(w, new[0]) for w, new in changed.items()],
                )
        else:
            self._require_no_methods(classes)
            words = dict.fromkeys(map(self._name_of, reads))
            every = [
                Keyword(word, changed[word][0] if word in changed else attribute(outside, word))
                for word in words
            ]
            fields, cls = code("dict({fields})", fields=every), code("types.SimpleNamespace")
        rest = code("dict({fields}, {nested})", fields=inside, nested=nested) if nested else inside
        return fields, code("{cls}(**{fields})", cls=cls, fields=rest)

    def _name_of(self, read: facts.Read) -> str:
        if not isinstance(read.node, ast.Attribute):
            raise Refusal(read.module, read.node, "{code} may read any of its fields.")
        return read.node.attr

    def _require_no_methods(self, classes: list[Scope]) -> None:
        family = {base for cls in classes for base in self._scene.project.bases(cls)}
        for enter in self._scene.walk.of(facts.Enter):
            if enter.function.owner_class in family:
                raise Refusal(
                    enter.module, enter.node, "{code} needs an object that cannot be made again in the graph."
                )

    def _field(self, reads: list[facts.Read], outside: Part, inside: Part, depth: int) -> tuple[Part, Part]:
        value, read = values.join_all(read.value for read in reads), reads[0]
        if value.holds(Kind.OBJECT):
            return self.both(value, outside, inside, depth + 1)
        uses = [use for use in self._scene.uses_of(own.node for own in reads) if use.role != "shape"]
        if value.only(values.NUMBERS) and value.varies:
            dtypes = {use.partner.dtype if use.role == "operand" and use.partner else None for use in uses}
            if len(dtypes) == 1 and (dtype := dtypes.pop()):
                return code("tf.constant({number}, {dtype})", number=outside, dtype=library(dtype)), inside
        is_fit = not keys.is_unfit(self._scene.project, value) and not value.holds(Kind.SET, Kind.VIEW)
        leaves = value.leaves()
        if not is_fit or not all(
            leaf.only(Kind.TENSOR, Kind.ARRAY) or (leaf.only(_PLAIN) and not value.varies) for leaf in leaves
        ):
            raise Refusal(read.module, read.node, "{code} would not arrive in the graph as what it is.")
        if value.holds(Kind.ARRAY):  # and not a tensor, of which the shell may make one
            self.casts += self._arrays([use for use in uses if use.value.may_be(Kind.ARRAY)])
        return outside, inside

    def _arrays(self, uses: list[facts.Use]) -> Iterator[facts.Use]:
        """An array arrives as a tensor of its own dtype, where eagerly it took that of the tensor that it met."""
        for use in uses:
            if use.role not in ("operand", "data"):
                raise Refusal(use.module, use.node, "{code} is needed as a NumPy array.")
            if use.partner and (use.partner.dtype is None or use.partner.dtype != use.value.dtype):
                if not conversions.dtype_at(self._scene, use) and use.partner.dtypes:
                    raise Refusal(use.module, use.node, "The dtype that {code} takes is not known.")
                yield from [use] * bool(use.partner.dtypes)

    def require_only_read(self, name: str) -> None:
        """Nothing changes a record, keeps it, or could tell it from a copy."""
        for fact in self._scene.walk.facts:
            seen: tuple[Value | None, ...] = ()
            if isinstance(fact, facts.Call) and fact.effect != "unknown":
                seen = (fact.receiver, *fact.arguments)
            elif isinstance(fact, facts.Write):
                seen = (fact.holder,)
            elif isinstance(fact, facts.Operation):
                seen = fact.operands
            for value in filter(None, seen):
                if (
                    value.may_be(Kind.OBJECT)
                    and value.refs & self.classes
                    and _root(self._scene, value) == name
                ):
                    raise Refusal(
                        fact.module, fact.node, "{code} could tell a record from its copy in the graph."
                    )


def _sort(value: Value) -> tuple[frozenset[Kind], frozenset[str]]:
    return value.kinds, value.refs


def _is_plain_dataclass(scene: Scene, cls: Scope, holder: Value, reads: list[facts.Read]) -> bool:
    """Calling it by name with its own fields makes an equal one."""
    project = scene.project
    if project.bases(cls) != [cls] or project.resolve_name(scene.region.scope, cls.name) != cls.ref:
        return False
    if not any(map(keys.is_dataclass, cls.decorators)) or any(
        name in cls.bindings for name in _RUN_WHEN_MADE
    ):
        return False
    if any(
        keyword.arg in ("init", "slots") for keyword in ast.walk(cls.node) if isinstance(keyword, ast.keyword)
    ):
        return False
    declared = [statement.target for statement in cls.body if isinstance(statement, ast.AnnAssign)]
    read = {last_word(read.node) for read in reads}
    unread = [target.id for target in declared if isinstance(target, ast.Name) and target.id not in read]
    analysis = scene.region.analysis
    return all(analysis.value_of_attribute(scene.module, holder, name).only(Kind.TENSOR) for name in unread)
