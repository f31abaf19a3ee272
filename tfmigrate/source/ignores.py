"""Which files git ignores."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from pathspec import GitIgnoreSpec

Test = Callable[[Path, bool], bool]  # of a path, and whether it is a folder
_LIST_IGNORED = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


def of(top: Path) -> Test:
    """In a repository, git says. Elsewhere, or if it ignores `top` itself, the `.gitignore` files under it do."""
    with contextlib.suppress(OSError):
        # A repository's config can name any program as its monitor.
        asked = subprocess.run(
            ["git", "-c", "core.fsmonitor=false", *_LIST_IGNORED], cwd=top, capture_output=True
        )
        ignored = {top / os.fsdecode(name) for name in asked.stdout.split(b"\0") if name}
        if not asked.returncode and top not in ignored:
            return lambda path, _: path in ignored
    return functools.partial(_by_files, top, functools.cache(_rules_in))


def is_pattern(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True


def _by_files(
    top: Path, rules_in: Callable[[Path], GitIgnoreSpec | None], path: Path, is_folder: bool
) -> bool:
    """The nearest file with a word on it decides."""
    for folder in path.parents[: len(path.parts) - len(top.parts)]:
        if rules := rules_in(folder):
            verdict = rules.check_file(path.relative_to(folder).as_posix() + "/" * is_folder).include
            if verdict is not None:
                return verdict
    return False


def _rules_in(folder: Path) -> GitIgnoreSpec | None:
    """Git passes over a malformed pattern, where pathspec raises."""
    try:
        lines = (folder / ".gitignore").read_text("utf-8-sig", "replace").splitlines()
    except OSError:
        return None
    return GitIgnoreSpec.from_lines(filter(is_pattern, lines))
