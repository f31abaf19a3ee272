"""What is known about one function or method of a library."""

from __future__ import annotations

from dataclasses import dataclass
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
    """One way in which a call that XLA compiles may not do what it does eagerly."""

    SAME = "same"
    DIFFERS_ON_NAN = "differs on nan"
    DIFFERS_ON_BAD_INDEX = "differs on bad index"
    SHAPE_FROM_DATA = "shape from data"
    DRAWS_DIFFER = "draws differ"
    DROPS_ASSERTION = "drops assertion"
    UNSUPPORTED = "unsupported"


@dataclass(frozen=True)
class Model:
    """The defaults describe a call that does nothing. `UNKNOWN` is the worst case."""

    effect: Effect
    writes: frozenset[Key] = NOTHING  # what it may change in place; the value of a TensorFlow variable aside
    stores: frozenset[Key] = NOTHING  # what it may hold on to, in its receiver or in another argument
    aliases: frozenset[Key] = NOTHING  # what its result may be, be a view of, or refer to
    shares_items: frozenset[Key] = (
        NOTHING  # containers whose items, and not they, may be in its result or receiver
    )
    returns: Kind | None = None
    xla_differences: frozenset[Xla] = frozenset()

    @property
    def is_known(self) -> bool:
        return self.effect != "unknown"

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


def _has(keys: frozenset[Key], key: Key) -> bool:
    return key in keys or (key != RECEIVER and EVERY_ARGUMENT in keys)


UNKNOWN = Model("unknown", EVERYTHING, EVERYTHING, EVERYTHING, xla_differences=frozenset({Xla.UNSUPPORTED}))
