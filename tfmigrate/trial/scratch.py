"""A throwaway copy of the project for one trial."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfmigrate.errors import CannotProceed

MAX_BYTES = 2_000_000_000
MAX_FILES = 100_000
_PREFIX = "tfmigrate-trials-"
_DISPOSABLE = {
    ".git", ".hg", ".svn", ".tox", ".nox", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache",
    ".ipynb_checkpoints", "node_modules",
}  # fmt: skip


def is_disposable(folder: Path) -> bool:
    """Version control, caches and virtual environments: never searched, never copied."""
    return folder.name in _DISPOSABLE or (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").is_dir()


@dataclass(frozen=True)
class Layout:
    """What a copy holds, as paths relative to `root`. Listed once, copied for every trial."""

    root: Path
    folders: tuple[str, ...]
    files: tuple[str, ...]
    links: tuple[tuple[str, Path], ...]

    def copy(self, target: Path, overlay: Mapping[str, bytes]) -> None:
        try:
            for name in self.folders:
                (target / name).mkdir(parents=True, exist_ok=True)
            for name in self.files:
                shutil.copy2(self.root / name, target / name)
            for name, destination in self.links:
                inside = destination.is_relative_to(self.root) and destination != self.root / name
                (target / name).symlink_to(
                    target / destination.relative_to(self.root) if inside else destination
                )
            for name, data in overlay.items():
                if not (target / name).parent.resolve().is_relative_to(target):
                    raise CannotProceed(
                        f"{name} is in a linked folder, so trials cannot run a changed copy of it."
                    )
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                (target / name).unlink(missing_ok=True)
                (target / name).write_bytes(data)
        except OSError as error:
            raise CannotProceed(
                f"cannot make a scratch copy of {error.filename}: {error.strerror}."
            ) from error


@contextlib.contextmanager
def folder() -> Iterator[Path]:
    """A private folder for one command. Those that killed commands left behind are removed first."""
    for stale in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), (stale / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(stale, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name:
        path = Path(name).resolve()
        with (path / "new lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (path / "new lock").rename(path / "lock")
            yield path


def survey(root: Path, link: Sequence[str], skip: Path) -> Layout:
    linked = {os.path.normpath(name) for name in link}
    for name in linked:
        if not (root / name).exists():
            raise CannotProceed(f"pyproject.toml: `link` names {name}, which does not exist.")
    folders, files, links = ["."], [], []
    sizes: dict[str, int] = {}
    for folder in folders:
        try:
            entries = list(os.scandir(root / folder))
        except OSError:
            continue
        for entry in entries:
            name, path = os.path.normpath(os.path.join(folder, entry.name)), Path(entry.path)
            if entry.is_symlink():
                links.append((name, Path(os.path.realpath(path))))
            elif name in linked:
                links.append((name, path))
            elif entry.is_dir():
                if path != skip and not is_disposable(path):
                    folders.append(name)
            elif entry.is_file() and os.access(path, os.R_OK):
                files.append(name)
                top = Path(name).parts[0]
                sizes[top] = sizes.get(top, 0) + entry.stat().st_size
        if len(files) > MAX_FILES or sum(sizes.values()) > MAX_BYTES:
            largest = max(sizes, key=sizes.__getitem__)
            raise CannotProceed(
                f"{root} holds over {MAX_BYTES // 10**9} GB or {MAX_FILES:,} files, too much to copy for each "
                f'trial. Link data folders instead: `link = ["{largest}"]` under [tool.tfmigrate] in pyproject.toml.'
            )
    return Layout(root, tuple(folders), tuple(files), tuple(links))
