"""What git knows of the project."""

from __future__ import annotations

import contextlib
import io
import subprocess
from pathlib import Path

from unidiff import PatchSet

from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.errors import CannotProceed
from tfmigrate.source import file
from tfmigrate.source.discover import SUFFIXES


def _git(root: Path, *arguments: str) -> bytes:
    try:
        done = subprocess.run(
            ["git", "-c", "core.quotePath=false", *arguments], cwd=root, capture_output=True, check=False
        )
    except OSError as error:
        raise CannotProceed(f"cannot run git: {error.strerror}.") from error
    if done.returncode:
        raise CannotProceed(f"git: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def _commit(root: Path, ref: str) -> str:
    _git(root, "rev-parse", "--git-dir")
    try:
        return _git(root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()
    except CannotProceed as error:
        raise CannotProceed(f"{ref} is not a commit of this repository. In CI, fetch it first.") from error


def _names(output: bytes) -> list[str]:
    return [name for name in output.decode(errors="surrogateescape").split("\0") if name.endswith(SUFFIXES)]


def _changed(root: Path, commit: str, *options: str) -> list[str]:
    return _names(
        _git(root, "diff", "--name-only", "--no-renames", "--relative", "-z", *options, commit, "--")
    )


def project_at(root: Path, ref: str, current: Project) -> Project:
    """The project with each file that existed at `ref` as it was then."""
    commit, modules = _commit(root, ref), dict(current.modules)
    for path in _changed(root, commit, "--diff-filter=DMT"):
        with contextlib.suppress(CannotProceed):
            modules[path] = Module(file.decode(path, _git(root, "show", f"{commit}:./{path}")))
    return Project(modules.values(), declared=current.declared)


def changed_lines(root: Path, ref: str) -> dict[str, set[int]]:
    """By file, the lines of the working tree that were added since `ref`, or next to which some were removed."""
    commit, lines = _commit(root, ref), {}
    for path in _changed(root, commit):
        patch = _git(
            root,
            "diff",
            "--unified=0",
            "--no-color",
            "--no-ext-diff",
            "--text",
            commit,
            "--",
            f":(literal){path}",
        )
        hunks = patch[patch.find(b"\n@@") + 1 :] if b"\n@@" in patch else b""
        parsed = PatchSet(io.StringIO("--- a\n+++ b\n" + hunks.decode("latin-1"), newline="\n"))
        spans = [(hunk.target_start, hunk.target_length or 2) for changed in parsed for hunk in changed]
        lines[path] = {line for start, length in spans for line in range(start, start + length)}
    for path in _names(_git(root, "ls-files", "--others", "--exclude-standard", "-z")):
        lines[path] = set(range(1, (root / path).read_bytes().count(b"\n") + 2))
    return lines


def files_of(old: Project, current: Project) -> dict[str, bytes]:
    return {
        path: module.source.raw
        for path, module in old.modules.items()
        if module is not current.modules.get(path)
    }
