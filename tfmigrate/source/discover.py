"""Find the project's root and its Python files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from tfmigrate.errors import CannotProceed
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


def project_files(root: Path, exclude: Sequence[str] = ()) -> list[str]:
    """Python files and notebooks, less what `.gitignore` and `exclude` name and virtual environments."""
    return sorted(_walk(root, root, [(root, GitIgnoreSpec.from_lines(exclude))]))


def select(root: Path, paths: Sequence[Path], exclude: Sequence[str]) -> tuple[list[str], list[str]]:
    """The files to work on, and those of them named outright, which no ignore pattern hides."""
    real = [path.resolve() for path in paths]
    named = [path.relative_to(root).as_posix() for path in real if not path.is_dir()]
    for name in named:
        if not name.endswith((*SUFFIXES, ".PY")) and not _has_python_shebang(root / name):
            raise CannotProceed(f"{name}: not a Python file or a notebook.")
    found: list[str] = []
    if folders := [path for path in real if path.is_dir()]:
        everything = project_files(root, exclude)
        for folder in folders:
            inside = [name for name in everything if (root / name).is_relative_to(folder)]
            found += inside or _walk(root, folder, [(root, GitIgnoreSpec.from_lines(exclude))])
    return sorted({*named, *found}), named


def _has_python_shebang(path: Path) -> bool:
    with path.open("rb") as file:
        first = file.readline(200)
    return first.startswith(b"#!") and b"python" in first


def _walk(root: Path, folder: Path, ignores: list[tuple[Path, GitIgnoreSpec]]) -> Iterator[str]:
    try:
        entries = list(os.scandir(folder))
        if (folder / ".gitignore").is_file():
            lines = (folder / ".gitignore").read_text("utf-8-sig", "replace").splitlines()
            ignores = [*ignores, (folder, _lenient_spec(lines))]
    except OSError:
        return
    for entry in entries:
        path = Path(entry.path)
        is_folder = entry.is_dir(follow_symlinks=False)
        if not is_folder and not (entry.name.endswith(SUFFIXES) and entry.is_file(follow_symlinks=False)):
            continue
        slash = "/" if is_folder else ""
        if any(spec.match_file(path.relative_to(base).as_posix() + slash) for base, spec in ignores):
            continue
        if not is_folder:
            yield path.relative_to(root).as_posix()
        elif not is_disposable(path):
            yield from _walk(root, path, ignores)


def _lenient_spec(lines: list[str]) -> GitIgnoreSpec:
    """Git passes over a malformed pattern, where pathspec raises."""
    valid = []
    for line in lines:
        try:
            GitIgnoreSpec.from_lines([line])
        except ValueError:
            continue
        valid.append(line)
    return GitIgnoreSpec.from_lines(valid)
