"""Hand a graph the fields of an object that it cannot take, and make such an object again inside it."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.module import Scope
from tfmigrate.analysis.state import keys
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary.cores import Convert
from tfmigrate.rewrite.code import Keyword, Part, Template, attribute, code

_PLAIN = values.NUMBERS | {Kind.STR, Kind.NONE}
_RUN_WHEN_MADE = ("__init__", "__post_init__", "__new__", "__setattr__", "__slots__")


def is_passed_by_fields(scene: Scene, holder: Value | None) -> bool:
    """It is an argument of the region that is new on most calls, or has no hash, and callees read its fields."""
    name = holder.path if holder else None
    if holder is None or name is None or not name.isidentifier() or not holder.only(Kind.OBJECT):
        return False
    region = scene.region
    if name == region.scope.receiver or not region.is_parameter(name, region.scope.lookup(name)):
        return False
    if not (holder.varies or keys.is_unfit(scene.project, holder)):
        return False
    reads = fields_read(scene, name)
    return (
        any(read.via for read in reads) and _is_only_read(scene, name) and _rebuilt(scene, holder) is not None
    )


def fields_read(scene: Scene, name: str) -> list[facts.Read]:
    reads = (read for read in scene.walk.of(facts.Read) if read.holder and read.holder.path == name)
    return [read for read in reads if not read.value.only(Kind.FUNCTION)]


def by_fields(scene: Scene, name: str, holder: Value) -> Convert | None:
    rebuilt = _rebuilt(scene, holder)
    return rebuilt and Convert(name, rebuilt[0], code("{name} = {cls}(**{name})", name=name, cls=rebuilt[1]))


def _rebuilt(scene: Scene, holder: Value) -> tuple[Template, Part] | None:
    """What the call passes, and the class that is made of it."""
    reads = fields_read(scene, str(holder.path))
    if not all(isinstance(read.node, ast.Attribute) and _can_pass_field(scene, read) for read in reads):
        return None
    classes = scene.project.classes(holder.refs)
    if len(holder.refs) == len(classes) == 1 and _is_plain_dataclass(scene, classes[0], holder):
        return code("vars({value})"), classes[0].name
    family = {base for cls in classes for base in scene.project.bases(cls)}
    if any(enter.function.owner_class in family for enter in scene.walk.of(facts.Enter)):
        return None
    words = dict.fromkeys(getattr(read.node, "attr", "") for read in reads)
    fields = [Keyword(word, attribute(str(holder.path), word)) for word in words]
    return code("dict({fields})", fields=fields), code("types.SimpleNamespace")


def _can_pass_field(scene: Scene, read: facts.Read) -> bool:
    return _is_made_a_tensor(scene, read) if read.value.only(Kind.ARRAY) else _can_pass(scene, read.value)


def _is_made_a_tensor(scene: Scene, read: facts.Read) -> bool:
    """An array arrives as a tensor, which is no change where it goes straight into one of its own dtype."""
    array, user = read.value, read.module.parent(read.node)
    uses = [fact for fact in scene.walk.facts if fact.node is user and fact.via == read.via]
    if array.dtype not in ("float32", "int32", "int64", "bool") or not uses:
        return False
    if isinstance(user, ast.BinOp):
        operands = [own for use in uses if isinstance(use, facts.Operation) for own in use.operands]
        # Where the code ran, a dtype that does not fit fails the trace.
        fits = (
            (array.dtype, None)
            if scene.region.analysis.observations.ran(read.module, user)
            else (array.dtype,)
        )
        return any(own.only(values.TENSORS) and own.dtype in fits for own in operands)
    if not isinstance(user, ast.Call) or user.args[:1] != [read.node]:
        return False
    is_layer = scene.region.analysis.value_of(read.module, user.func).only(Kind.LAYER)
    is_op = any(isinstance(use, facts.Call) and use.effect == "op" for use in uses)
    return len(user.args) == 1 and (is_layer or is_op)


def _can_pass(scene: Scene, field: Value) -> bool:
    """It arrives as what it was, and does not make each call trace again."""
    if keys.is_unfit(scene.project, field) or field.holds(Kind.SET, Kind.VIEW):
        return False
    return all(leaf.only(Kind.TENSOR) or (leaf.only(_PLAIN) and not field.varies) for leaf in field.leaves())


def _is_plain_dataclass(scene: Scene, cls: Scope, holder: Value) -> bool:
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
    read = {getattr(read.node, "attr", "") for read in fields_read(scene, str(holder.path))}
    unread = [target.id for target in declared if isinstance(target, ast.Name) and target.id not in read]
    analysis = scene.region.analysis
    return all(analysis.value_of_attribute(scene.module, holder, name).only(Kind.TENSOR) for name in unread)


def _is_only_read(scene: Scene, name: str) -> bool:
    """Nothing changes it, keeps it, or could tell it from a copy."""
    for fact in scene.walk.facts:
        seen: tuple[Value | None, ...] = ()
        if isinstance(fact, facts.Call) and fact.effect != "unknown":
            seen = (fact.receiver, *fact.arguments)
        elif isinstance(fact, facts.Write):
            seen = (fact.holder,)
        elif isinstance(fact, facts.Operation):
            seen = fact.operands
        if any(value and value.path == name for value in seen):
            return False
    return True
