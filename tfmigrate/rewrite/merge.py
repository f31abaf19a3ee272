"""Combine changes that were each made against the original text."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from functools import lru_cache

from tfmigrate.analysis.program.project import Project
from tfmigrate.rewrite.edit import Splice, applied


def splices_between(project: Project, texts: Mapping[str, str]) -> list[Splice]:
    return [splice for path, new in texts.items() for splice in _hunks(path, project.modules[path].text, new)]


@lru_cache(maxsize=512)
def _hunks(path: str, old: str, new: str) -> list[Splice]:
    # Every line ends in a line feed. What follows the last one is no line, and must not match a blank one.
    before, after = old.split("\n")[:-1], new.split("\n")[:-1]
    starts = [0]
    for line in before:
        starts.append(starts[-1] + len(line) + 1)
    # Most of a file is untouched, and difflib's cost grows with the square of what it is given.
    lead = next(
        (i for i, (a, b) in enumerate(zip(before, after, strict=False)) if a != b),
        min(len(before), len(after)),
    )
    matcher = difflib.SequenceMatcher(None, before[lead:], after[lead:], autojunk=False)
    return [
        Splice(
            path,
            starts[lead + a],
            starts[lead + a_end],
            "".join(x + "\n" for x in after[lead + b : lead + b_end]),
        )
        for tag, a, a_end, b, b_end in matcher.get_opcodes()
        if tag != "equal"
    ]


def conflict(a: Iterable[Splice], b: Iterable[Splice]) -> bool:
    others = list(b)
    return any(one.overlaps(other) for one in a for other in others)


def merged(project: Project, changes: Iterable[Iterable[Splice]]) -> dict[str, str]:
    """An import that several changes add is added once."""
    splices: list[Splice] = []
    for splice in (splice for change in changes for splice in change):
        lines = splice.text.splitlines(keepends=True)
        shared = splice.start == splice.end and all(_is_preamble(line) for line in lines)
        splices += (
            [Splice(splice.path, splice.start, splice.end, line) for line in lines] if shared else [splice]
        )
    return applied(project, splices)


def _is_preamble(line: str) -> bool:
    return line.startswith("import ") or ".stdout.reconfigure(" in line
