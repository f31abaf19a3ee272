"""The lines of an edited file. Each knows where it came from, so nothing has to compare two texts to find out."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# Tells apart the nodes that start on one line: column, kind, further lines, end column.
Spot = tuple[int, type, int, int]


@dataclass(frozen=True, eq=False)
class Line:
    """An edit hands on the very objects of the lines that it leaves alone."""

    text: str
    number: int  # of the user's line that this is, or was made for
    origins: Mapping[Spot, ast.AST] | None = (
        None  # the user's node for each node here; None on an untouched line
    )
    is_shared: bool = False  # several changes may each add it, such as an import, and it is needed once


@dataclass(frozen=True)
class Hunk:
    """`lines` take the place of those from `start` up to `end`, counted from 0."""

    start: int
    end: int
    lines: tuple[Line, ...]

    def overlaps(self, other: Hunk) -> bool:
        return self.start < other.end and other.start < self.end


def hunks(old: Sequence[Line], new: Sequence[Line]) -> list[Hunk]:
    """What the edits that led from `old` to `new` did. A line that moved up counts as removed and added."""
    indices = {line: index for index, line in enumerate(old)}
    found = []
    done = 0
    added: list[Line] = []
    for line in new:
        index = indices.get(line, -1)
        if index < done:
            added.append(line)
            continue
        if added or index > done:
            found.append(Hunk(done, index, tuple(added)))
        done, added = index + 1, []
    if added or done < len(old):
        found.append(Hunk(done, len(old), tuple(added)))
    return found


def patched(old: Sequence[Line], changes: Sequence[Hunk]) -> list[Line]:
    """Hunks that start at one place keep their order."""
    lines: list[Line] = []
    shared: set[str] = set()
    done = 0
    for hunk in sorted(changes, key=lambda hunk: (hunk.start, hunk.end)):
        lines += old[done : hunk.start]
        lines += [line for line in hunk.lines if not (line.is_shared and line.text in shared)]
        shared |= {line.text for line in hunk.lines if line.is_shared and line.text}
        done = max(done, hunk.end)
    return lines + list(old[done:])
