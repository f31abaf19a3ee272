"""Write a unified diff that `git apply` and `patch` take, and read it back to check it."""

from __future__ import annotations

import difflib
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unidiff import PatchSet

from tfmigrate.results import FileChange
from tfmigrate.source import notebook
from tfmigrate.source.file import Source

_NO_NEWLINE = b"\n\\ No newline at end of file\n"


@dataclass(frozen=True)
class Diff:
    patch: bytes
    files: int
    added: int
    removed: int


def shown(source: Source, old: str, new: str) -> str:
    """A change between two texts of a file, for reading. A notebook's is by cell."""
    parts = [(source.path, old.split("\n"), new.split("\n"))]
    if source.is_notebook:
        after = notebook.split(new)
        parts = [
            (f"{source.path} cell {number}", cell, after[number])
            for number, cell in notebook.split(old).items()
        ]
    return "".join(
        f"{line}\n" for label, a, b in parts for line in difflib.unified_diff(a, b, label, label, lineterm="")
    )


def unified(changes: Sequence[FileChange], root: Path, cwd: Path) -> Diff:
    """Paths are relative to `cwd` if it holds every file, as both tools expect, and else to `root`."""
    base = cwd if all((root / change.path).is_relative_to(cwd) for change in changes) else root
    patches = [_patch((root / change.path).relative_to(base).as_posix(), change) for change in changes]
    added = removed = 0
    for patch, change in zip(patches, changes, strict=True):
        (parsed,) = PatchSet(io.StringIO(patch.decode("latin-1"), newline="\n"))
        lines = len(_lines(change.before)) + parsed.added - parsed.removed
        assert lines == len(_lines(change.after)), f"the diff of {change.path} does not add up"
        added, removed = added + parsed.added, removed + parsed.removed
    return Diff(b"".join(patches), len(changes), added, removed)


def _lines(data: bytes) -> list[bytes]:
    # Unlike `splitlines`, this ends lines only where git does.
    return io.BytesIO(data).readlines()


def _patch(name: str, change: FileChange) -> bytes:
    # The tab tells `patch` where a name with spaces ends.
    label = os.fsencode(name) + (b"\t" if " " in name else b"")
    lines = difflib.diff_bytes(
        difflib.unified_diff, _lines(change.before), _lines(change.after), b"a/" + label, b"b/" + label
    )
    return b"".join(line if line.endswith(b"\n") else line + _NO_NEWLINE for line in lines)
