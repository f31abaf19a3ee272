"""Find the project's root and its Python files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from tfmigrate.errors import CannotProceed
from tfmigrate.source import ignores
from tfmigrate.trial.scratch import is_disposable

SUFFIXES = (".py", ".ipynb")
_ROOT_MARKERS = ("pyproject.toml", "setup.py", ".git")


def find_root(paths: Sequence[Path], cwd: Path) -> Path:
    """The nearest folder that looks like a project and holds every path."""
    for path in paths:
        if not path.exists():
            raise CannotProceed(f"{path}: no such file or folder.")
    folders = [path if path.is_dir() else path.parent for path in map(Path.resolve, paths)]
    common = Path(os.path.commonpath(folders))
    between = [folder for folder in (common, *common.parents) if folder.is_relative_to(cwd) and folder != cwd]
    # An installed library is a project of its own, even under the current folder.
    if library := next(
        (folder for folder in between or [common, *common.parents] if folder.parent.name == "site-packages"),
        None,
    ):
        return library
    start = cwd if common.is_relative_to(cwd) else common
    for folder in (start, *start.parents):
        if folder != start and folder == Path.home():
            break
        if any((folder / marker).exists() for marker in _ROOT_MARKERS):
            return folder
    return start


def place_in_repository(root: Path) -> str:
    """What comes before a path of the project's to make it one from the repository's root."""
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    return "".join(f"{part}/" for part in root.relative_to(top).parts)


def project_files(root: Path) -> list[str]:
    """Python files and notebooks, less virtual environments and what git ignores."""
    return sorted(_walk(root, root, ignores.of(root)))


def select(
    root: Path, paths: Sequence[Path], exclude: Sequence[str], force_exclude: bool = False
) -> tuple[list[str], list[str]]:
    """The files to work on, and those of them named outright, which git's ignore rules do not hide."""
    real, excluded = [path.resolve() for path in paths], GitIgnoreSpec.from_lines(exclude)
    named = [path.relative_to(root).as_posix() for path in real if not path.is_dir()]
    if force_exclude:
        named = [name for name in named if not excluded.match_file(name)]
    for name in named:
        if not name.endswith((*SUFFIXES, ".PY")) and not _has_python_shebang(root / name):
            raise CannotProceed(f"{name}: not a Python file or a notebook.")
    found: list[str] = []
    if folders := [path for path in real if path.is_dir()]:
        everything = project_files(root)
        for folder in folders:
            inside = [name for name in everything if (root / name).is_relative_to(folder)]
            found += inside or _walk(root, folder, ignores.of(folder))
    return sorted({*named, *excluded.match_files(found, negate=True)}), named


def _has_python_shebang(path: Path) -> bool:
    with path.open("rb") as file:
        first = file.readline(200)
    return first.startswith(b"#!") and b"python" in first


def _walk(root: Path, folder: Path, is_ignored: ignores.Test) -> Iterator[str]:
    folders = [folder]
    for current in folders:
        try:
            entries = list(os.scandir(current))
        except OSError:
            continue
        for entry in entries:
            path = Path(entry.path)
            if entry.is_dir(follow_symlinks=False):
                if not is_disposable(path) and not is_ignored(path, True):
                    folders.append(path)
            elif entry.name.endswith(SUFFIXES) and entry.is_file(follow_symlinks=False):
                if not is_ignored(path, False):
                    yield path.relative_to(root).as_posix()
