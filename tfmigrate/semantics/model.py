"""What is known about one function or method of a library."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import StrEnum

from tfmigrate.semantics.kinds import Effect, Kind

# An argument, by its position or its keyword. A method's positions do not count its receiver.
Key = int | str
RECEIVER = "<receiver>"
EVERY_ARGUMENT = "<every argument>"
NOTHING: frozenset[Key] = frozenset()
ARGUMENTS: frozenset[Key] = frozenset({EVERY_ARGUMENT})
EVERYTHING: frozenset[Key] = frozenset({RECEIVER, EVERY_ARGUMENT})


class Xla(StrEnum):
    """One way in which a call that XLA compiles may not do what it does eagerly. The gravest comes last."""

    SAME = "same"
    LACKS_GRADIENT = "lacks gradient"
    DIFFERS_ON_INTEGERS = "differs on integers"
    DIFFERS_ON_NAN = "differs on nan"
    DIFFERS_ON_SOME_VALUES = "differs on some values"  # zero, negative, tied or large ones, or none at all
    DIFFERS_ON_BAD_INDEX = "differs on bad index"
    SHAPE_FROM_DATA = "shape from data"
    DRAWS_DIFFER = "draws differ"
    DROPS_ASSERTION = "drops assertion"
    UNSUPPORTED = "unsupported"


class Ambient(StrEnum):
    """State that a call reaches without being handed it."""

    ENVIRONMENT = "environment"
    FILES = "files"
    OUTPUT = "output"
    EPSILON = "epsilon"
    FLOAT_TYPE = "float type"
    DATA_FORMAT = "data format"
    DTYPE_POLICY = "dtype policy"
    LEARNING_PHASE = "learning phase"
    STRATEGY = "strategy"
    GLOBAL_SEED = "global seed"
    GLOBAL_GENERATOR = "global generator"
    KERAS_SEED = "keras seed"


Choice = str | float | None


@dataclass(frozen=True)
class Option:
    """A parameter that chooses between kinds of work. A model's `xla_differences` hold only for the checked values."""

    keys: frozenset[Key]
    checked: frozenset[Choice]
    without_gradient: frozenset[Choice] = frozenset()  # XLA compiles these too, but not their gradients
    is_open: bool = False  # a value that analysis does not know is taken to be a checked one


@dataclass(frozen=True)
class Model:
    """The defaults describe a call that touches nothing. `UNKNOWN` is the worst case.

    For a class, `xla_differences` are those of using an instance.
    """

    effect: Effect
    # What it may change in place. The value of a TensorFlow variable does not count, since a graph sees that.
    writes: frozenset[Key] = NOTHING
    stores: frozenset[Key] = NOTHING  # what it may hold on to, in its receiver or in another argument
    aliases: frozenset[Key] = NOTHING  # what its result may be, be a view of, or refer to
    shares_items: frozenset[Key] = NOTHING  # containers whose items may be in its result or its receiver
    calls: frozenset[Key] = NOTHING  # functions that it may call
    returns: Kind | None = None
    family: str = ""  # the table that has the methods of its result, where the kind does not say
    reads: frozenset[Ambient] = frozenset()
    sets: frozenset[Ambient] = frozenset()
    seed: frozenset[Key] = NOTHING
    xla_differences: frozenset[Xla] = frozenset()
    options: frozenset[Option] = frozenset()
    in_place_with: frozenset[Key] = NOTHING  # it writes its first argument only if given one of these
    aliases_with: frozenset[Key] = NOTHING  # its result is a copy unless it is given one of these
    draws_with: frozenset[Key] = NOTHING  # it draws only if given one of these
    never_fails: bool = False  # no tensor values, in the right shapes, make the op raise
    changes_dtype: bool = False  # the op's result need not have the dtype of its first argument
    has_open_shape: bool = False  # tracing cannot tell the shape of the op's result from its arguments'
    holds_layers: bool = False  # calling an instance calls whatever layers and functions it was given
    is_from_a_trace: bool = False  # it holds for one call, which a trial traced
    cost: int = 1  # roughly how many eager ops a method takes

    @property
    def is_known(self) -> bool:
        return self.effect != "unknown"

    @property
    def is_worst_case(self) -> bool:
        """Nothing is known of it, or only that it is some method of Keras's."""
        return self.effect in ("unknown", "eager") and self.writes == self.aliases == EVERYTHING

    @property
    def traces(self) -> bool:
        return self.effect in ("op", "draw", "pure")

    @property
    def draws(self) -> bool:
        """From any source: a global seed, a generator or a seed tensor."""
        return self.effect in ("draw", "random") or Xla.DRAWS_DIFFER in self.xla_differences

    @property
    def keeps(self) -> frozenset[Key]:
        """What may be reachable under another name after the call."""
        return self.stores | self.aliases

    @property
    def xla(self) -> Xla:
        """The gravest of `xla_differences`."""
        return max(self.xla_differences, key=list(Xla).index, default=Xla.SAME)

    def may_write(self, key: Key) -> bool:
        return _has(self.writes, key)

    def may_store(self, key: Key) -> bool:
        return _has(self.stores, key)

    def may_alias(self, key: Key) -> bool:
        return _has(self.aliases, key)

    def may_keep(self, key: Key) -> bool:
        return _has(self.keeps, key)

    def may_share_items(self, key: Key) -> bool:
        return _has(self.shares_items, key) or self.may_keep(key)

    def may_call(self, key: Key) -> bool:
        return _has(self.calls, key)

    def given(self, keys: Collection[Key]) -> Model:
        """The model of a call that passes exactly these arguments."""
        model = self
        if self.in_place_with and self.in_place_with.isdisjoint(keys):
            model = replace(model, writes=model.writes - {0})
        if self.aliases_with and self.aliases_with.isdisjoint(keys):
            model = replace(model, aliases=NOTHING)
        if self.draws_with and self.draws_with.isdisjoint(keys):
            model = replace(model, xla_differences=model.xla_differences - {Xla.DRAWS_DIFFER})
        return model


def _has(keys: frozenset[Key], key: Key) -> bool:
    return key in keys or (key != RECEIVER and EVERY_ARGUMENT in keys)


UNKNOWN = Model(
    "unknown",
    writes=EVERYTHING,
    stores=EVERYTHING,
    aliases=EVERYTHING,
    xla_differences=frozenset({Xla.UNSUPPORTED}),
)
