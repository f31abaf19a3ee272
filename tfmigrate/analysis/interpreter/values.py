"""What analysis knows about a value."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable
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
CALLABLES = KERAS | {Kind.FUNCTION, Kind.CLASS, Kind.LIBRARY, Kind.OBJECT}
# What a graph's caller can check with `isinstance`, leaf by leaf.
DATA = TENSORS | NUMBERS | CONTAINERS | {Kind.ARRAY, Kind.STR, Kind.NONE}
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
    entries: tuple[tuple[Any, Value], ...] = ()  # code that may be found under these constant keys
    made_at: frozenset[Hashable] = (
        frozenset()
    )  # where in the walk a container was made; its aliases share this
    constant: Any = NOT_CONSTANT
    dtypes: frozenset[str] = frozenset()
    ranks: frozenset[int] = frozenset()
    forms: frozenset[str] = frozenset()  # what a tensor may be other than dense: ragged, sparse or symbolic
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
    doubtful: bool = False  # code that did not run may give something else, so no observation speaks for it
    external: bool = False  # what is unknown about it comes from outside the project: a caller, a setting
    callbacks: frozenset[str] = frozenset()  # the project's code that a library's object was given to run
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
# Three ways not to know. An observation settles the first where its code ran, the second anywhere, the third never.
UNKNOWN = of(Kind.UNKNOWN)
EXTERNAL = of(Kind.UNKNOWN, external=True)
DOUBTFUL = of(Kind.UNKNOWN, doubtful=True)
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


def with_entries(value: Value, entries: Iterable[tuple[Any, Value]]) -> Value:
    """A container that remembers under which keys it holds code, since a run shows only one choice for each."""
    code = [(key, item) for key, item in entries if item.holds(CALLABLES, Kind.UNKNOWN)]
    kept = tuple((key, _shallow(detached(item))) for key, item in code)
    return value.but(entries=_join_entries(value.entries, kept)) if kept else value


def _shallow(value: Value, depth: int = _MAX_DEPTH) -> Value:
    """Bounds nesting, so that a loop that wraps a value in itself still ends."""
    if value.item is None:
        return value
    if depth == 0:
        return value.but(item=_flattened(value.item), items=None, entries=())
    items = value.items and tuple(_shallow(item, depth - 1) for item in value.items)
    entries = tuple((key, _shallow(item, depth - 1)) for key, item in value.entries)
    return value.but(item=_shallow(value.item, depth - 1), items=items, entries=entries)


def _flattened(value: Value) -> Value:
    """One level that stands for this and all below it. What lies in it is then not known."""
    own = value.but(item=None, items=None, entries=())
    return join(own, _flattened(value.item)) if value.item else own


def join(a: Value, b: Value) -> Value:
    """A value that may be either."""
    if not a.kinds or a is b:
        return b
    if not b.kinds:
        return a
    same_constant = type(a.constant) is type(b.constant) and a.constant == b.constant
    # A value has room for one method of a library.
    loses_method = bool(a.method and b.method) and a.method != b.method
    return a.but(
        kinds=a.kinds | b.kinds | (UNKNOWN.kinds if loses_method else NOTHING.kinds),
        refs=a.refs | b.refs,
        item=_join_optional(a.item, b.item),
        items=_join_items(a, b),
        entries=_join_entries(a.entries, b.entries),
        made_at=a.made_at | b.made_at,
        constant=a.constant if same_constant else NOT_CONSTANT,
        dtypes=a.dtypes | b.dtypes,
        ranks=a.ranks | b.ranks,
        forms=a.forms | b.forms,
        length=max(a.length, b.length),
        path=a.path if a.path == b.path else None,
        like=_join_like(a, b),
        origins=a.origins | b.origins,
        producer=a.producer or b.producer,
        fresh=(a.fresh or b.fresh) and _is_own(a) and _is_own(b),
        staged=a.staged or b.staged,
        dynamic=a.dynamic or b.dynamic,
        from_shape=a.from_shape or b.from_shape,
        varies=a.varies or b.varies,
        distinct=max(a.distinct, b.distinct),
        changed=a.changed or b.changed,
        partial=a.partial or b.partial,
        guessed=a.guessed and b.guessed,
        doubtful=a.doubtful or b.doubtful or loses_method,
        external=(a.external or b.external) and not (_is_opaque(a) or _is_opaque(b)),
        callbacks=a.callbacks | b.callbacks,
        receiver=_join_optional(a.receiver, b.receiver),
        method=a.method or b.method,
        closure=_join_closure(a, b),
    )


def _join_optional(a: Value | None, b: Value | None) -> Value | None:
    return join(a, b) if a and b else a or b


def _join_items(a: Value, b: Value) -> tuple[Value, ...] | None:
    if a.items is not None and b.items is not None and len(a.items) == len(b.items):
        return tuple(map(join, a.items, b.items))
    if a.may_be(CONTAINERS) and b.may_be(CONTAINERS):
        return None
    return a.items if a.items is not None else b.items


def _join_entries(
    a: tuple[tuple[Any, Value], ...], b: tuple[tuple[Any, Value], ...]
) -> tuple[tuple[Any, Value], ...]:
    if not a or not b:
        return a or b
    joined: dict[Any, Value] = {}
    for key, item in (*a, *b):
        joined[key] = join(joined.get(key, NOTHING), item)
    return tuple(sorted(joined.items(), key=lambda entry: repr(entry[0])))


def _join_like(a: Value, b: Value) -> str | None:
    if a.like is None and b.like is None:
        return None
    likes = {value.like for value in (a, b) if value.may_be(TENSORS, Kind.DTYPE, Kind.ARRAY)}
    return likes.pop() if len(likes) == 1 else None


def _join_closure(a: Value, b: Value) -> Any:
    """Without a frame, a function's free names are worked out for every call that may have made it."""
    if a.closure is b.closure or not b.may_be(Kind.FUNCTION):
        return a.closure
    return None if a.may_be(Kind.FUNCTION) else b.closure


def _is_own(value: Value) -> bool:
    return value.fresh or not value.may_be(MUTABLE, STATEFUL, Kind.ITERATOR, Kind.UNKNOWN)


def _is_opaque(value: Value) -> bool:
    return Kind.UNKNOWN in value.kinds and not value.external


def join_all(values: Iterable[Value]) -> Value:
    return reduce(join, values, NOTHING)


def _mapped(value: Value, change: Callable[[Value], Value], **changes: Any) -> Value:
    """The value with `change` made to all that it holds."""
    item = value.item and change(value.item)
    return value.but(
        item=item if item and item.kinds else None,
        items=value.items and tuple(map(change, value.items)),
        entries=tuple((key, change(part)) for key, part in value.entries),
        **changes,
    )


def known(value: Value) -> Value:
    """The value less what is unknown about it, as far as an observation of it can settle that."""
    if value.guessed:
        return NOTHING
    kinds = value.kinds if value.doubtful else value.kinds - {Kind.UNKNOWN}
    return _mapped(value, known, kinds=kinds, external=False)


def unseen(value: Value) -> Value:
    """The value of code that did not run."""
    if not value.holds(Kind.UNKNOWN):
        return value
    return _mapped(value, unseen, doubtful=value.doubtful or _is_opaque(value))


def widened(seen: Value, derived: Value) -> Value:
    """What the workload showed, and whatever else the code could give."""
    return _assumed(join(seen, known(derived)))


def settled(derived: Value, seen: Value) -> Value:
    """Like `widened`, for a value whose history in the walk is to be kept."""
    return _assumed(join(known(derived), seen))


def _assumed(value: Value) -> Value:
    """Doubtful data is taken for what it was seen to be, and a graph's caller has to check that.

    Nothing can check what a doubtful function or object would do, so that stays unknown.
    """
    if not value.holds(Kind.UNKNOWN):
        return value
    rest = value.kinds - {Kind.UNKNOWN}
    is_checked = value.doubtful and rest and rest <= DATA and not value.holds(CALLABLES)
    return _mapped(value, _assumed, kinds=rest if is_checked else value.kinds)


def unknown_part(whole: Value) -> Value:
    """An item, attribute or result of something, which is unknown for the same reason."""
    if not whole.kinds:
        return NOTHING
    if whole.doubtful:
        return DOUBTFUL
    return EXTERNAL if whole.external or whole.guessed else UNKNOWN


def opened(value: Value) -> Value:
    """As an argument of a graph that serves many shapes."""
    is_open = value.may_be(Kind.TENSOR, Kind.ARRAY) and not value.may_be(VARIABLES) and value.ranks != {0}
    return _mapped(value, opened, dynamic=value.dynamic or is_open)


def unvarying(value: Value) -> Value:
    """How often a value changes is the workload's to show."""
    return _mapped(value, unvarying, varies=False, distinct=0, changed=False)


def detached(value: Value) -> Value:
    """The value as seen from another place in the program: its type, without its history."""
    if value.item and value.only(KERAS, Kind.OBJECT):
        value = value.but(item=None)  # what it was made from, which stood in for its attributes
    return _mapped(
        value,
        detached,
        made_at=frozenset(),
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
