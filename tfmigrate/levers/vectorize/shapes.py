"""The values of all turns stacked along a new first axis, and how such stacks broadcast as one turn's values did."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfmigrate.rewrite.code import Part, Slice, code, signature


@dataclass(frozen=True)
class Rank:
    """Of one turn's value, by construction: a number, plus the rank of the tensor `of`."""

    plus: int = 0
    of: Part | None = None

    def shifted(self, axes: int) -> Rank:
        return replace(self, plus=self.plus + axes)

    def beyond(self, other: Rank) -> int | None:
        """By how many axes, where the code fixes that."""
        mine, theirs = (rank.of and signature(rank.of) for rank in (self, other))
        return self.plus - other.plus if mine == theirs else None

    def later_axes(self) -> Part:
        if self.of is None:
            return 1 if self.plus == 1 else code("[{axes}]", axes=list(range(1, self.plus + 1)))
        return code("list(range(1, {rank}))", rank=self.shifted(1).written())

    def written(self) -> Part:
        assert self.of is not None
        own = code("len({tensor}.shape)", tensor=self.of)
        pattern = "{own} + {number}" if self.plus > 0 else "{own} - {number}"
        return code(pattern, own=own, number=abs(self.plus)) if self.plus else own


SCALAR = Rank()


@dataclass(frozen=True)
class Batch:
    """Unless it `is_stacked`, it is the one value that all turns have."""

    code: Part
    rank: Rank | None = SCALAR
    is_stacked: bool = True

    @property
    def is_scalar(self) -> bool:
        return self.rank == SCALAR

    def widened(self, rank: Rank) -> Part | None:
        """Broadcasting adds axes at the front, and in a stack they have to come after the first."""
        missing = self.rank and rank.beyond(self.rank)
        if missing == 0 or (not self.is_stacked and (self.is_scalar or (missing or 0) > 0)):
            return self.code
        if missing and missing > 0:
            return code("{rows}[{axes}]", rows=self.code, axes=[Slice(), *[code("None")] * missing])
        return None


def spread(mask: Part, rank: Rank) -> Part:
    """One bool a turn, with as many axes as a batch of this rank."""
    widened = Batch(mask).widened(rank)
    return widened or code("tf.reshape({mask}, [-1] + [1] * {axes})", mask=mask, axes=rank.written())


def aligned(batches: Sequence[Batch]) -> tuple[list[Part], Rank | None] | None:
    """The operands of an op that broadcasts, and the rank of its result. None if that depends on the caller."""
    shaped = [batch for batch in batches if batch.is_stacked or not batch.is_scalar]
    if len(shaped) == 1 and shaped[0].is_stacked:
        return [batch.code for batch in batches], shaped[0].rank
    for rank in filter(None, (batch.rank for batch in batches)):
        parts = [part for batch in batches if (part := batch.widened(rank)) is not None]
        if len(parts) == len(batches):
            return parts, rank
    return None
