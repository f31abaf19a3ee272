"""How the value of an expression leads to the object that is being followed."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

# An index, a dict's key or an attribute's name. None stands for any.
Key = int | str | None
Move = tuple[Literal["take", "wrap"], Key]

SAME: tuple[Move, ...] = ()
SHARE: tuple[Move, ...] = (("take", None), ("wrap", None))  # a new container with the same items
_DEEPEST = 4


@dataclass(frozen=True)
class Path:
    outer: tuple[Key, ...] = ()  # lead from the value to the object
    inner: tuple[Key, ...] = ()  # lead on to what the graph reads of it
    is_vague: bool = False  # the value is the object, or holds it at some depth
    is_part: bool = False  # the object is an item of what the graph reads, and so may be a mere number
    is_sure: bool = True  # no guess was made on the way
    seeks: bool = True  # where the object came from is still open, so what is put in its place counts too
    # How many of the outer keys start with an attribute that is also followed by its name, wherever it is used.
    # The holder is then followed only for `getattr`, `vars` and the like, and losing sight of it is no loss.
    named_from: int = 0

    @property
    def is_object(self) -> bool:
        return not self.outer

    def guessed(self) -> Path:
        return replace(self, is_sure=False)

    def vague(self) -> Path:
        return replace(self, outer=(), inner=(), is_vague=True, is_part=True, is_sure=False)

    def wrapped(self, key: Key) -> Path:
        """For a container that holds the value under `key`."""
        if self.is_vague or len(self.outer) == _DEEPEST:
            return self.vague()
        return replace(self, outer=(key, *self.outer))

    def in_attribute(self, name: str) -> Path:
        """For the holder of an attribute that is also followed by its name."""
        path = self.wrapped(name)
        return replace(path, named_from=path.named_from or len(path.outer) or 1)

    def taken(self, key: Key) -> Path | None:
        """For the value's item under `key`; None if that has nothing to do with the object."""
        if self.outer:
            if not may_match(self.outer[0], key):
                return None
            named_from = self.named_from if self.named_from < len(self.outer) else 0
            return replace(self, outer=self.outer[1:], named_from=named_from)
        if self.inner and not may_match(self.inner[0], key):
            return None
        return replace(self, inner=self.inner[1:], is_part=True)

    def is_changed_at(self, key: Key) -> bool:
        """Whether a write to the value under `key` changes what the graph reads."""
        return self.is_object and (not self.inner or may_match(self.inner[0], key))


def may_match(a: Key, b: Key) -> bool:
    """A name and a position can mean one item: of a named tuple, or of a dict that was made a list."""
    return a is None or b is None or type(a) is not type(b) or a == b


def key_of(node: ast.AST | None) -> Key:
    if isinstance(node, ast.Constant) and type(node.value) in (int, str):
        assert isinstance(node.value, int | str)
        return node.value
    return None


def reverse(moves: Iterable[Move]) -> list[Move]:
    return [("wrap" if verb == "take" else "take", key) for verb, key in reversed(list(moves))]
