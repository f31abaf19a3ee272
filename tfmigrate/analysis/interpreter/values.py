"""What analysis knows about a value."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import Any

from tfmigrate.semantics.kinds import Kind as Kind

VARIABLES = frozenset({Kind.VARIABLE, Kind.KERAS_VARIABLE})
TENSORS = VARIABLES | {Kind.TENSOR}
NUMBERS = frozenset({Kind.BOOL, Kind.INT, Kind.FLOAT})
CONTAINERS = frozenset({Kind.LIST, Kind.TUPLE, Kind.DICT, Kind.SET, Kind.VIEW})
MUTABLE = frozenset({Kind.LIST, Kind.DICT, Kind.SET, Kind.ARRAY})
KERAS = frozenset({Kind.LAYER, Kind.OPTIMIZER, Kind.METRIC, Kind.LOSS})
STATEFUL = KERAS | VARIABLES | {Kind.GENERATOR, Kind.OBJECT}
_MAX_DEPTH = 3


@cache
def _union(kinds: tuple[Kind | frozenset[Kind], ...]) -> frozenset[Kind]:
    return frozenset().union(*({k} if isinstance(k, Kind) else k for k in kinds))


class _Varies:
    """Marks a value that is no known constant, since None is one."""


NOT_CONSTANT = _Varies()


@dataclass(frozen=True)
class Value:
    kinds: frozenset[Kind]
    refs: frozenset[str] = frozenset()  # which functions, classes or library names; for an object, its class
    item: Value | None = None  # any element of a container
    items: tuple[Value, ...] | None = None  # each element, where their number is fixed
    constant: Any = NOT_CONSTANT
    dtypes: frozenset[str] = frozenset()
    ranks: frozenset[int] = frozenset()
    length: int = 0  # the longest first axis that the workload showed
    path: str | None = None  # an expression for this value at the region's entry
    like: str | None = None  # an expression at the region's entry that has the same dtype
    origins: frozenset[ast.AST] = frozenset()  # the expressions that a Python value was computed from
    producer: tuple[Any, ...] = ()  # the op that made a tensor, and its constant operand
    fresh: bool = False  # made inside the region, so changing it has no effect outside
    staged: bool = False  # a Python value eagerly, but a tensor in a graph
    dynamic: bool = False  # its shape is unknown while tracing
    from_shape: bool = False  # a tensor computed from `tf.shape` or `tf.size`
    varies: bool = False  # the workload showed more values, or shapes, than are worth a trace each
    distinct: int = 0  # how many it showed
    changed: bool = False  # the workload changed its contents
    partial: bool = False  # bound on some paths only
    guessed: bool = False  # neither observed nor derived, only suggested by how it is used
    receiver: Value | None = None  # what a method is bound to
    method: str = ""  # the name of a library object's method
    closure: Any = field(default=None, compare=False)

    def may_be(self, *kinds: Kind | frozenset[Kind]) -> bool:
        return not self.kinds.isdisjoint(_union(kinds))

    def only(self, *kinds: Kind | frozenset[Kind]) -> bool:
        return bool(self.kinds) and self.kinds <= _union(kinds)

    def holds(self, *kinds: Kind | frozenset[Kind]) -> bool:
        """Is, or contains at any depth."""
        return self.may_be(*kinds) or bool(self.item and self.item.holds(*kinds))

    @property
    def is_constant(self) -> bool:
        return self.constant is not NOT_CONSTANT

    @property
    def is_tensor(self) -> bool:
        """Symbolic in a graph."""
        return self.staged or not self.kinds.isdisjoint(TENSORS)

    @property
    def has_tensor(self) -> bool:
        return self.is_tensor or bool(self.item and self.item.has_tensor)

    @property
    def dtype(self) -> str | None:
        return next(iter(self.dtypes)) if len(self.dtypes) == 1 else None

    def leaves(self) -> list[Value]:
        parts = self.items if self.items is not None else (self.item,) if self.item else ()
        own = [] if self.only(CONTAINERS) else [self]
        return own + [leaf for part in parts for leaf in part.leaves()]

    def but(self, **changes: Any) -> Value:
        # Analysis makes so many of these that the cost of `dataclasses.replace` shows.
        other = object.__new__(Value)
        vars(other).update(vars(self), **changes)
        return other


def of(*kinds: Kind, **details: Any) -> Value:
    return Value(frozenset(kinds), **details)


NOTHING = Value(frozenset())
UNKNOWN = of(Kind.UNKNOWN)
TENSOR = of(Kind.TENSOR)
NONE = of(Kind.NONE, constant=None)
_CONSTANT_KINDS = {
    bool: Kind.BOOL,
    int: Kind.INT,
    float: Kind.FLOAT,
    complex: Kind.FLOAT,
    type(None): Kind.NONE,
}


def constant(value: Any) -> Value:
    return of(_CONSTANT_KINDS.get(type(value), Kind.STR), constant=value)


def sequence(kind: Kind, items: Iterable[Value]) -> Value:
    parts = tuple(_shallow(item) for item in items)
    origins = frozenset().union(*(part.origins for part in parts))
    return of(kind, items=parts, item=join_all(parts) if parts else None, fresh=True, origins=origins)


def container(kind: Kind, item: Value | None) -> Value:
    return of(kind, item=item and _shallow(item), fresh=True, origins=item.origins if item else frozenset())


def _shallow(value: Value, depth: int = _MAX_DEPTH) -> Value:
    """Bounds nesting, so that a loop that wraps a value in itself still ends."""
    if value.item is None:
        return value
    if depth == 0:
        return value.but(
            item=join_all(leaf.but(item=None, items=None) for leaf in value.leaves()), items=None
        )
    items = value.items and tuple(_shallow(item, depth - 1) for item in value.items)
    return value.but(item=_shallow(value.item, depth - 1), items=items)


def join(a: Value, b: Value) -> Value:
    """A value that may be either."""
    if not a.kinds or a is b:
        return b
    if not b.kinds:
        return a
    items = None
    if a.items is not None and b.items is not None and len(a.items) == len(b.items):
        items = tuple(map(join, a.items, b.items))
    elif not a.may_be(CONTAINERS) or not b.may_be(CONTAINERS):
        items = a.items if a.items is not None else b.items
    same_constant = type(a.constant) is type(b.constant) and a.constant == b.constant
    likes = {v.like for v in (a, b) if v.may_be(TENSORS, Kind.DTYPE, Kind.ARRAY)}
    return Value(
        kinds=a.kinds | b.kinds,
        refs=a.refs | b.refs,
        item=join(a.item, b.item) if a.item and b.item else a.item or b.item,
        items=items,
        constant=a.constant if same_constant else NOT_CONSTANT,
        dtypes=a.dtypes | b.dtypes,
        ranks=a.ranks | b.ranks,
        length=max(a.length, b.length),
        path=a.path if a.path == b.path else None,
        like=likes.pop() if len(likes) == 1 else None,
        origins=a.origins | b.origins,
        producer=a.producer or b.producer,
        fresh=all(v.fresh or not v.may_be(MUTABLE, STATEFUL, Kind.ITERATOR, Kind.UNKNOWN) for v in (a, b))
        and (a.fresh or b.fresh),
        staged=a.staged or b.staged,
        dynamic=a.dynamic or b.dynamic,
        from_shape=a.from_shape or b.from_shape,
        varies=a.varies or b.varies,
        distinct=max(a.distinct, b.distinct),
        changed=a.changed or b.changed,
        partial=a.partial or b.partial,
        guessed=a.guessed and b.guessed,
        receiver=join(a.receiver, b.receiver) if a.receiver and b.receiver else a.receiver or b.receiver,
        method=a.method or b.method,
        closure=a.closure or b.closure,
    )


def join_all(values: Iterable[Value]) -> Value:
    return reduce(join, values, NOTHING)


def known(value: Value) -> Value:
    """The value less the possibility that nothing is known about it."""
    if value.guessed:
        return NOTHING
    item = known(value.item) if value.item else None
    items = value.items and tuple(map(known, value.items))
    return value.but(
        kinds=value.kinds - {Kind.UNKNOWN}, item=item if item and item.kinds else None, items=items
    )


def detached(value: Value) -> Value:
    """The value as seen from another place in the program: its type, without its history."""
    return value.but(
        item=value.item and detached(value.item),
        items=value.items and tuple(map(detached, value.items)),
        constant=NOT_CONSTANT,
        path=None,
        like=None,
        origins=frozenset(),
        producer=(),
        fresh=False,
        staged=False,
        dynamic=False,
        from_shape=False,
        partial=False,
        closure=None,
    )
