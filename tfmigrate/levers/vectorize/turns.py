"""The turns that nested loops make, less those that tests of their indices leave out, as an array for each index."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

from tfmigrate.levers.vectorize.meanings import Condition, Index
from tfmigrate.levers.vectorize.numbers import Numbers
from tfmigrate.levers.vectorize.sheet import Sheet
from tfmigrate.rewrite.code import Part, assign, code


@dataclass(frozen=True)
class Bound:
    """`base` plus a number. The base is an outer loop's index, a tensor's size, or anything else that compares equal."""

    code: Part
    base: Hashable = None
    plus: int = 0

    def is_(self, base: Hashable, plus: int) -> bool:
        return self.base == base and self.plus == plus


ZERO = Bound(0)


def size_of(tensor: ast.expr) -> Hashable:
    return "size", ast.dump(tensor)


@dataclass(frozen=True)
class Level:
    """One loop, as a range. In its bounds an outer index goes by its own name."""

    index: Index
    start: Bound
    limit: Bound
    step: Part | None = None
    is_fixed: bool = True  # no bound depends on an outer index
    is_a_size: bool = False  # its limit is never negative

    @property
    def is_plain(self) -> bool:
        return self.start.is_(None, 0) and self.step is None

    @property
    def bounds(self) -> list[Part]:
        if self.is_plain:
            return [self.limit.code]
        return [self.start.code, self.limit.code, *([] if self.step is None else [self.step])]


@dataclass(frozen=True, eq=False)
class Turns:
    """The arrays are written when they are first asked for."""

    sheet: Sheet
    levels: tuple[Level, ...]
    filters: tuple[Condition, ...] = ()

    def nested(self, *levels: Level) -> Turns:
        return Turns(self.sheet, (*self.levels, *levels), self.filters)

    def where(self, condition: Condition) -> Turns:
        return Turns(self.sheet, self.levels, (*self.filters, condition))

    def level(self, index: Index) -> Level:
        return next(level for level in self.levels if level.index is index)

    @property
    def is_one_range(self) -> bool:
        return len(self.levels) == 1 and not self.filters

    @property
    def count(self) -> Part:
        (first, *_) = self.levels
        if not self.is_one_range:
            return code("len({indices})", indices=self.array(first.index))
        if first.is_plain and first.is_a_size:
            return first.limit.code
        return code("len(range({bounds}))", bounds=first.bounds)

    @property
    def numbers(self) -> Numbers:
        return Numbers(self.sheet, self.array)

    def array(self, index: Index) -> Part:
        if self.is_one_range:
            return code("np.arange({bounds})", bounds=self.levels[0].bounds)
        return self._names[index]

    def stays_below(self, index: Index, size: Hashable) -> bool:
        """In a way that `bounds` can see again in the arrays, which XLA depends on."""
        level, outer = self.level(index), self.levels[0]
        if self._at_once is None or level.step is not None:
            return False
        if level.is_fixed:
            return level.is_plain and (self._triangle_limit or level.limit).is_(size, 0)
        return (self._triangle_limit or outer.limit).is_(size, 0)

    @cached_property
    def _names(self) -> dict[Index, str]:
        names = {
            level.index: self.sheet.name(level.index.name, f"other_{level.index.name}")
            for level in self.levels
        }
        own = list(names.values())
        self.sheet.setup.append(assign(own, self._at_once or self._one_by_one()))
        numbers = Numbers(self.sheet, names.__getitem__)
        for condition in self.filters:
            kept = (numbers.test if condition.holds else numbers.opposite)(condition.test, condition.names)
            self.sheet.setup.append(
                assign(own, [code("{name}[{kept}]", name=name, kept=kept) for name in own])
            )
        return names

    @cached_property
    def _at_once(self) -> Part | None:
        if len(self.levels) == 1:
            return code("np.arange({bounds})", bounds=self.levels[0].bounds)
        if all(level.is_fixed and level.is_plain for level in self.levels):
            sizes = [
                level.limit.code if level.is_a_size else code("max({size}, 0)", size=level.limit.code)
                for level in self.levels
            ]
            return code("np.indices([{sizes}]).reshape({axes}, -1)", sizes=sizes, axes=len(sizes))
        if self._triangle_limit is None:
            return None
        outer, inner = self.levels
        is_upper = inner.start.base is outer.index
        offset = inner.start.plus if is_upper else inner.limit.plus - 1
        pattern = "np.triu_indices({given})" if is_upper else "np.tril_indices({given})"
        return code(pattern, given=[self._triangle_limit.code, *[offset] * bool(offset)])

    @cached_property
    def _triangle_limit(self) -> Bound | None:
        """An outer loop may leave out the rows in which the inner one has no turn."""
        if len(self.levels) != 2 or any(level.step is not None for level in self.levels):
            return None
        outer, inner = self.levels
        if inner.start.base is outer.index and outer.is_plain and inner.limit.base == outer.limit.base:
            return inner.limit if 0 <= inner.limit.plus - outer.limit.plus <= inner.start.plus else None
        if inner.is_plain and inner.limit.base is outer.index and outer.start.base is None:
            return outer.limit if 0 <= outer.start.plus <= 1 - inner.limit.plus else None
        return None

    def _one_by_one(self) -> Part:
        holes: dict[str, Part | list[Part]] = {"names": [level.index.name for level in self.levels]}
        pattern = ""
        for number, level in enumerate(self.levels):
            holes |= {f"index{number}": level.index.name, f"bounds{number}": level.bounds}
            pattern += f" for {{index{number}}} in range({{bounds{number}}})"
        turns = code(f"[[{{names}}]{pattern}]", **holes)
        return code("np.array({turns}, int).reshape(-1, {axes}).T", turns=turns, axes=len(self.levels))
